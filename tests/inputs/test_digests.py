import json

import numpy as np
from scipy import sparse

from streamcoco import Config
from streamcoco.inputs import Reader
from streamcoco.inputs.digests import absorb_rows

READER = Reader(["a", "b", "c"], Config(score_kind="logit"))
ITEM = {
    "scores": [[0.1, -2.0, 3.0]],
    "features": [[1.5, 0.0]],
    "side_features": [[7.0]],
    "ovo": [[1.0, -1.0, 0.3]],
    "links": [["x", "é"]],
}


def digest(**changes):
    return int(READER.batch(**ITEM | changes).digests[0])


def scramble(value):
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def test_the_kernel_equals_plain_integer_arithmetic():
    for width in (1, 7, 77, 384):
        values = np.random.default_rng(width).normal(size=(3, width)).astype(np.float32)
        digests = np.zeros(3, np.uint64)
        assert absorb_rows(values, 1e15, digests) == -1
        for found, bits in zip(digests.tolist(), values.view(np.uint32).tolist(), strict=True):
            total = width + sum((scramble(at) | 1) * word for at, word in enumerate(bits))
            assert found == scramble(scramble(total % 2**64))


def test_stored_digests_never_change():
    wide = sparse.csr_array(([2.0, 3.0], ([0, 0], [5, 70_000])), shape=(1, 100_000))
    assert digest() == 0xB4168B6DD13D5188
    assert (
        digest(scores=[{"c": 1.0}], features=[{"size": 2, "colour": "red"}]) == 0xD22CE4ED51A43FB7
    )
    assert digest(features=wide) == 0xC89D5C56EAF7934D


def test_any_change_of_content_changes_the_digest():
    changes = [
        {},
        {"scores": [[0.1, 3.0, -2.0]]},
        {"features": [[0.0, 1.5]]},
        {"features": [[-1.5, 0.0]]},
        {"features": [[7.0]], "side_features": [[1.5, 0.0]]},
        {"ovo": [[-1.0, 1.0, 0.3]]},
        {"links": [["x"]]},
        {"links": None},
    ]
    assert len({digest(**change) for change in changes}) == len(changes)


def test_what_a_retry_may_change_does_not_count():
    assert digest(links=[["é", "x", "x"]], features=[[1.5, -0.0]], timestamps=[5]) == digest()
    assert digest(links=[[]]) == digest(links=None)


def test_json_and_binary_retries_agree_in_any_batch():
    values = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    shortest_decimals = [json.loads(f"[{','.join(map(str, row))}]") for row in values]
    whole = READER.batch(scores=values, features=values).digests
    alone = [READER.batch(scores=[row], features=[row]).digests[0] for row in shortest_decimals]
    assert whole.tolist() == alone
