"""Known ids, and calls that are refused whole."""

from dataclasses import replace

import numpy as np
import pytest

from streamcoco import InputError, Relabeler
from tests.support.data import blobs
from tests.support.streams import assert_same, ids, push, relabeler_for

STREAM = blobs()


def test_a_retry_gets_its_first_answer_and_is_counted_once():
    once, twice = (relabeler_for(STREAM, window=50) for _ in range(2))
    for relabeler in (once, twice):
        first = push(relabeler, STREAM, 0, 100)
        push(relabeler, STREAM, 100, 130)
        relabeler.feedback(first.ids, STREAM.labels[:100])
    again = push(twice, STREAM, 0, 100)
    assert again.finalized.ids == []
    assert_same(replace(again, finalized=first.finalized), first)
    assert twice.stats() == replace(once.stats(), retries=100)
    assert_same(push(twice, STREAM, 130, 200), push(once, STREAM, 130, 200))


def test_retries_and_new_items_may_be_mixed_in_any_order():
    relabeler = relabeler_for(STREAM, window=10, horizon=20)
    first = push(relabeler, STREAM, 0, 20)
    rows = np.random.default_rng(0).permutation(100)  # Enough to push the retries out of memory.
    names = [f"item {row}" for row in rows]
    mixed = relabeler.push(STREAM.scores[rows], features=STREAM.features[rows], ids=names)
    assert mixed.ids == names
    assert mixed.base_labels == [STREAM.classes[top] for top in STREAM.scores[rows].argmax(axis=1)]
    np.testing.assert_array_equal(mixed.probabilities[rows.argsort()[:20]], first.probabilities)
    assert (relabeler.stats().items, relabeler.stats().retries) == (100, 20)


def test_an_id_beyond_the_horizon_is_a_new_item():
    relabeler = relabeler_for(STREAM, window=10, horizon=30)
    push(relabeler, STREAM, 0, 31)
    assert relabeler.feedback(ids(0, 2), ["c0", "c0"]).unknown == ["item 0"]
    with pytest.raises(InputError, match="other content"):
        push(relabeler, STREAM, 50, 51, ids=["item 1"])
    push(relabeler, STREAM, 50, 51, ids=["item 0"])
    assert relabeler.stats().items == 32
    assert relabeler.feedback(["item 0"], ["c0"]).matched == 1


def test_a_very_late_retry_among_many_classes_keeps_its_label_and_confidence():
    scores = np.random.default_rng(0).dirichlet(np.full(4000, 0.01), 256)
    relabeler = relabeler_for(replace(STREAM, classes=list(range(4000))), window=32, shadow=True)
    first = relabeler.push(scores, ids=ids(0, 256))
    for _ in range(8):
        relabeler.push(scores)
    again = relabeler.push(scores, ids=ids(0, 256))
    assert again.labels == first.labels == again.probabilities.argmax(axis=1).tolist()
    np.testing.assert_array_equal(again.probabilities.max(axis=1), first.probabilities.max(axis=1))
    np.testing.assert_allclose(again.probabilities.sum(axis=1), 1, atol=1e-4)


def spoiled(array, value):
    """A copy whose last item, which is past the engine's first step, holds `value`."""
    array = array.copy()
    array[-1, 0] = value
    return array


NEXT = STREAM[100:400]
PUSH = {"scores": NEXT.scores, "features": NEXT.features, "timestamps": np.full(300, 1.7e9)}
CALIBRATE = {"scores": NEXT.scores, "features": NEXT.features, "labels": NEXT.labels}
NEW_MODEL = "start a new stream"


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("push", PUSH | {"scores": spoiled(NEXT.scores, np.nan)}, "scores: item 299"),
        ("push", PUSH | {"scores": np.log(NEXT.scores)}, "score_kind"),
        ("push", PUSH | {"scores": np.full((300, 4), 0.25)}, NEW_MODEL),
        ("push", PUSH | {"scores": [{"new class": 1.0}] * 300}, NEW_MODEL),
        ("push", PUSH | {"features": spoiled(NEXT.features, 1e30)}, "features: item 299"),
        ("push", PUSH | {"features": NEXT.features[:, 1:]}, f"8 columns.* 7 columns.*{NEW_MODEL}"),
        ("push", PUSH | {"features": None}, "features: this stream's first call"),
        ("push", PUSH | {"side_features": NEXT.features}, "side_features: this stream's first"),
        ("push", PUSH | {"ovo": NEXT.scores}, "ovo: this stream's first call"),
        ("push", PUSH | {"ids": [*ids(100, 399), "item 100"]}, "the same id"),
        ("push", PUSH | {"ids": [*ids(100, 399), "item 3"]}, "'item 3' was sent before"),
        ("push", PUSH | {"timestamps": None}, "max_age_seconds"),
        ("push", PUSH | {"timestamps": np.full(300, 1.7e12)}, "milliseconds"),
        ("feedback", {"ids": ids(0, 2), "labels": ["c0", None]}, "labels: item 1"),
        ("feedback", {"ids": ids(0, 2), "labels": ["c0"]}, "labels"),
        ("feedback", {"ids": ids(0, 1), "labels": ["c0"], "kind": "guess"}, "kind"),
        ("calibrate", CALIBRATE | {"features": None}, "features: this stream's first call"),
        ("calibrate", CALIBRATE | {"labels": NEXT.labels[1:]}, "labels"),
        ("calibrate", {"scores": [], "labels": []}, "no rows"),
        ("explain", {"id": "item 0"}, "finalized"),
        ("explain", {"id": "nobody"}, "unknown"),
    ],
)
def test_a_refused_call_names_its_cause_and_changes_nothing(call, arguments, message):
    relabeler = relabeler_for(STREAM, window=50, max_age_seconds=60)
    push(relabeler, STREAM, 0, 100, timestamps=np.full(100, 1.7e9))
    before = relabeler.to_bytes()
    with pytest.raises(InputError, match=message):
        getattr(relabeler, call)(**arguments)
    assert relabeler.to_bytes() == before


def test_a_refused_first_call_does_not_fix_the_inputs():
    relabeler = Relabeler(["a", "b"])
    with pytest.raises(ValueError, match="same id"):
        relabeler.push([0.1, 0.9], features=[[1.0], [2.0]], ids=["x", "x"])
    assert relabeler.push([0.9], ids=["x"]).labels == ["b"]
