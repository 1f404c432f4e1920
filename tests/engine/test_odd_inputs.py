"""Input that is valid but odd. tests/inputs covers how it is read, and this what comes of it."""

import numpy as np
import pytest
from scipy import sparse

from streamcoco import Config, Relabeler
from tests.support.data import blobs
from tests.support.streams import assert_same, relabeler_for

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

STREAM = blobs()[:300]
SIGNS = np.resize([1.0, -1.0, 0.0], (300, 1))


def answers(scores, features, **settings):
    """Every probability and confidence of a stream that has hold-out rows and feedback."""
    relabeler, numbers = relabeler_for(STREAM, window=128, **settings), []
    relabeler.calibrate(scores[:20], STREAM.labels[:20], features=features[:20])
    for rows in (slice(0, 1), slice(1, 3), slice(3, 100), slice(100, 300)):
        result = relabeler.push(scores[rows], features=features[rows])
        relabeler.feedback(result.ids[::4], STREAM.labels[rows][::4])
        numbers += [result.probabilities.ravel(), result.finalized.confidence]
    assert np.isfinite(list(relabeler.explain(result.ids[-1]).contributions.values())).all()
    assert np.isfinite(list(relabeler.stats().trust.values())).all()
    numbers = np.concatenate([*numbers, relabeler.flush().confidence])
    assert ((numbers >= 0) & (numbers <= 1)).all()
    return numbers


@pytest.mark.parametrize("smoothness", ["auto", 2])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    "features",
    [
        pytest.param(np.ones((300, 4)), id="identical"),
        pytest.param(np.zeros((300, 4)), id="zero"),
        pytest.param(SIGNS * [1, 2, 3], id="opposite"),
        pytest.param(STREAM.features[:, 0], id="one column"),
        pytest.param(1e-30 * STREAM.features, id="tiny"),
        pytest.param(1e14 * STREAM.features, id="huge"),
        pytest.param(np.vstack([1e-20 * STREAM.features[:290], np.full((10, 8), 1e15)]), id="both"),
    ],
)
def test_degenerate_features_give_sound_and_repeatable_answers(features, metric, smoothness):
    runs = [answers(STREAM.scores, features, metric=metric, smoothness=smoothness) for _ in "ab"]
    np.testing.assert_array_equal(*runs)


@pytest.mark.parametrize(
    ("kind", "scores"),
    [
        pytest.param("prob", np.eye(3)[STREAM.scores.argmax(axis=1)], id="zero and one"),
        pytest.param("prob", STREAM.scores.round(2), id="rounded"),
        pytest.param("prob", np.full((300, 3), 1 / 3), id="no opinion"),
        pytest.param("logit", 1000 * np.sign(STREAM.scores - 0.4), id="thousands"),
        pytest.param("logit", np.where(STREAM.scores > 0.2, 0, -3.4e38), id="masked"),
        pytest.param("margin", 1e15 * STREAM.scores.astype(float), id="huge margins"),
        pytest.param("margin", np.zeros((300, 3)), id="zero margins"),
    ],
)
def test_extreme_scores_give_sound_answers(kind, scores):
    answers(scores, STREAM.features, score_kind=kind)


@pytest.mark.parametrize("shift", [1000, -1000])
def test_shifted_logits_give_the_same_answers(shift):
    logits = (64 * np.log(STREAM.scores)).round() / 64  # Shifting these loses no bits.
    runs = [answers(logits + by, STREAM.features, score_kind="logit") for by in (0, shift)]
    np.testing.assert_array_equal(*runs)


def test_two_classes_get_the_same_labels_from_each_shape():
    stream = blobs(classes=2)
    labels = [
        relabeler_for(stream).push(scores, features=stream.features).labels
        for scores in (stream.scores, stream.scores[:, 1], stream.scores[:, 1:])
    ]
    assert labels[0] == labels[1] == labels[2]


@pytest.mark.parametrize("smoothness", ["auto", 5])
@pytest.mark.parametrize("distance", [1e3, 1e14])
def test_an_item_far_from_all_others_keeps_the_models_label(distance, smoothness):
    for label in range(3):
        relabeler = relabeler_for(STREAM, smoothness=smoothness)
        relabeler.push(STREAM.scores, features=STREAM.features)
        result = relabeler.push([0.2 + 0.4 * np.eye(3)[label]], features=np.full((1, 8), distance))
        assert result.labels == relabeler.flush().labels[-1:] == [STREAM.classes[label]]


def test_a_huge_sparse_vocabulary_finds_its_neighbours():
    random = np.random.default_rng(0)
    topics = np.repeat(STREAM.truth, 12)
    words = 10_000_000 * topics + random.integers(25, size=len(topics))
    places = (np.repeat(np.arange(300), 12), words)
    matrix = sparse.csr_array((np.ones(len(words)), places), shape=(300, 50_000_000))
    relabeler = relabeler_for(STREAM, smoothness=1)
    topic = dict(zip(relabeler.push(STREAM.scores, features=matrix).ids, STREAM.truth, strict=True))
    for item in list(topic)[::30]:
        assert topic[relabeler.explain(item).neighbors[0].id] == topic[item]


def test_features_by_name_may_differ_in_keys_from_call_to_call():
    relabeler = Relabeler(["a", "b"], Config(window=4))
    for features in ({"size": 1.0}, {}, {"colour": "red", "size": 2}, {"new": 1e6}):
        assert relabeler.push([0.01, 0.01], features=[features] * 2).labels == ["a", "a"]


def test_a_thousand_classes_with_ten_present_stay_among_the_ten():
    stream, present = blobs(400, classes=10), np.arange(10) * 97
    scores = np.zeros((400, 1000), np.float32)
    scores[:, present] = stream.scores
    result = Relabeler(range(1000)).push(scores, features=stream.features)
    assert set(result.labels) <= set(present)


def test_names_stay_text(tmp_path):
    names = ['"a", b', "<b>", "=1+1", "../x", "猫\n"]
    relabeler = Relabeler(names, Config(proportions=dict.fromkeys(names, 1)))
    result = relabeler.push(np.eye(5), ids=names)
    assert result.ids == result.labels == names
    relabeler.save(tmp_path / "saved")
    assert_same(Relabeler.load(tmp_path / "saved").push(np.eye(5), ids=names), result)
