import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from streamcoco import Config, InputError, coclassify
from streamcoco.whole_set.graphs import link_graph, nearest_graph
from tests.support.data import blobs, digits


def accuracy(stream, *arguments, **keywords):
    return np.mean(coclassify(stream.scores, *arguments, **keywords) == stream.truth)


def same_class_links(truth, per_item=3):
    random = np.random.default_rng(0)
    return [
        (row, other)
        for row, name in enumerate(truth)
        for other in random.choice(np.flatnonzero(truth == name), per_item)
    ]


def dense(edges, count):
    weights = np.zeros((count, count))
    np.add.at(weights, (edges.heads, edges.tails), edges.weights)
    return weights + weights.T


def published_weights(distances, is_neighbor):
    weights = np.exp(-distances / (2 * np.median(distances[is_neighbor]))) * is_neighbor
    weights /= np.maximum(is_neighbor.sum(axis=1, keepdims=True), 1)
    return weights + weights.T


def test_graphs_have_the_published_weights():
    points = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    distances = cdist(points, points, "sqeuclidean")
    ranks = distances.argsort(axis=1).argsort(axis=1)
    expected = published_weights(distances, (ranks > 0) & (ranks <= 5))
    np.testing.assert_allclose(dense(nearest_graph(points, 5), 30), expected, atol=1e-5)

    pairs = np.array([[0, 1], [1, 0], [1, 2], [4, 1], [7, 8], [9, 9]])
    linked = np.zeros((30, 30), bool)
    linked[*pairs[:-1].T] = True
    expected = published_weights(distances, linked | linked.T)
    np.testing.assert_allclose(dense(link_graph(pairs, 30, points), 30), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_two_classes_reach_the_minimum_of_the_published_energy(seed):
    random = np.random.default_rng(seed)
    margins = random.normal(size=(9, 2))
    linked = np.triu(random.random((9, 9)) < 0.3, 1)
    neighbors = [np.flatnonzero(row) for row in linked | linked.T]

    def energy(labels):
        labels = np.array(labels)
        cut = sum(np.mean(labels[n] != labels[i]) for i, n in enumerate(neighbors) if len(n))
        return -margins[range(9), labels].sum() + 0.8 * cut

    config = Config(score_kind="margin", smoothness=0.8, proportions=None)
    found = coclassify(margins, edges=np.argwhere(linked), config=config)
    assert energy(found) == pytest.approx(min(map(energy, itertools.product((0, 1), repeat=9))))


def test_with_nothing_to_go_on_the_labels_are_the_models():
    stream = digits()
    own = stream.scores.argmax(axis=1)
    np.testing.assert_array_equal(coclassify(stream.scores), own)
    np.testing.assert_array_equal(coclassify(stream.scores, edges=[]), own)
    unsmoothed = coclassify(stream.scores, stream.features, config=Config(smoothness=0))
    np.testing.assert_array_equal(unsmoothed, own)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbours_raise_accuracy_on_digits(metric):
    stream = digits()
    gained = accuracy(stream, stream.features, config=Config(metric=metric))
    assert gained > stream.base_accuracy + 0.015


def test_links_and_a_second_modality_raise_accuracy():
    stream = blobs()
    side = np.eye(3)[stream.truth] + np.random.default_rng(0).normal(0, 0.2, (len(stream), 3))
    own = accuracy(stream, stream.features)
    assert accuracy(stream, stream.features, side) > own + 0.02
    assert accuracy(stream, stream.features, edges=same_class_links(stream.truth)) > own + 0.05


def test_noise_is_ignored():
    stream, random = digits(), np.random.default_rng(0)
    assert accuracy(stream, random.normal(size=(len(stream), 20))) == stream.base_accuracy
    links = random.integers(len(stream), size=(5000, 2))
    assert accuracy(stream, edges=links) == stream.base_accuracy


def test_the_scale_and_offset_of_features_do_not_matter():
    stream = blobs()
    raw = np.column_stack([stream.features.astype(float) * 1e-3 + 1e6, np.ones(len(stream))])
    assert (
        np.mean(coclassify(stream.scores, raw) == coclassify(stream.scores, stream.features)) > 0.99
    )


@pytest.mark.parametrize("smoothness", ["auto", 10])
def test_known_proportions_undo_a_biased_model(smoothness):
    stream = blobs()
    logits = np.log(stream.scores) + np.array([2, 0, 0])
    counts = np.bincount(stream.truth)
    config = Config(score_kind="logit", smoothness=smoothness, proportions=dict(enumerate(counts)))
    labels = coclassify(logits, stream.features, config=config)
    assert np.abs(np.bincount(labels) - counts).max() < 0.03 * len(stream)
    assert np.mean(labels == stream.truth) > np.mean(logits.argmax(axis=1) == stream.truth) + 0.05


def test_proportions_go_by_number_by_header_or_in_order():
    scores = blobs().scores
    expected = coclassify(scores, config=Config(proportions={0: 6, 1: 3, 2: 1}))
    assert np.bincount(expected)[0] > 550
    table = pd.DataFrame(scores, columns=["score_a", "score_b", "score_c"])
    for given, shares in [
        (scores, {2: 1, "0": 6, 1: 3}),
        (scores, {"z": 6, "y": 3, "x": 1}),
        (table, {"c": 1, "a": 6, "b": 3}),
    ]:
        np.testing.assert_array_equal(
            coclassify(given, config=Config(proportions=shares)), expected
        )


@pytest.mark.parametrize("classes", [2, 4])
def test_pairwise_margins_overrule_weak_scores(classes):
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=200)
    firsts, seconds = np.triu_indices(classes, 1)
    ovo = 2.0 * (firsts == truth[:, None]) - 2.0 * (seconds == truth[:, None])
    scores = random.dirichlet([20] * classes, 200)
    np.testing.assert_array_equal(coclassify(scores, ovo=ovo), truth)


def test_multilabel_items_get_one_cut_for_each_label():
    random = np.random.default_rng(0)
    groups = random.integers(3, size=400)
    truth = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]])[groups]
    margins = 2 * truth - 1 + random.normal(size=truth.shape)
    config = Config(score_kind="margin", multilabel=True)
    np.testing.assert_array_equal(coclassify(margins, config=config), margins > 0)
    labels = coclassify(margins, edges=same_class_links(groups), config=config)
    assert np.mean(labels == truth) > np.mean((margins > 0) == truth) + 0.08

    rates = Config(score_kind="margin", multilabel=True, proportions={0: 0.2, 1: 0.8, 2: 0.5})
    labels = coclassify(margins, ovo=np.zeros((400, 3)), config=rates)
    np.testing.assert_allclose(labels.mean(axis=0), [0.2, 0.8, 0.5], atol=0.03)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("count", [0, 1, 2, 5, 40])
def test_tiny_sets_and_identical_points(count, metric):
    scores = np.tile([0.0, 1.0, 0.0], (count, 1))
    for features in (np.zeros((count, 2)), np.arange(count) % 2 * 2 - 1):
        assert coclassify(scores, features, config=Config(metric=metric)).tolist() == [1] * count


def test_a_far_outlier_keeps_its_label():
    stream = blobs()
    scores = np.vstack([stream.scores, [0.3, 0.3, 0.4]])
    features = np.vstack([stream.features, np.full(8, 1e12)])
    assert coclassify(scores, features, config=Config(smoothness=100))[-1] == 2


def test_memory_does_not_grow_with_the_square_of_the_items():
    stream = blobs(12_000)
    coclassify(stream.scores[:500], stream.features[:500])
    tracemalloc.start()
    coclassify(stream.scores, stream.features)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(stream) ** 2 / 2  # An eighth of one float32 matrix of all pairs.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edges": [[0, 2]]}, "pair 0 has 2.*0 to 1"),
        ({"edges": [[0, 1], [-1, 0]]}, "pair 1"),
        ({"edges": [[0, 0.5]]}, "pair 0"),
        ({"edges": [[0, 1, 1]]}, r"\(m, 2\)"),
        ({"features": [[1], [np.inf]]}, "features: item 1"),
        ({"config": Config(proportions={0: 1})}, "1 shares for 2 classes"),
        ({"config": {"smoothness": 1}}, "Config"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        coclassify([0.2, 0.7], **arguments)


@pytest.mark.parametrize("costs", [{"thresholds": {"fraud": 0.1}}, {"class_weights": {1: 9}}])
def test_stated_costs_move_the_decision(costs):
    scores = pd.DataFrame({"score_fine": [0.95, 0.85, 0.4], "score_fraud": [0.05, 0.15, 0.6]})
    scores = scores if "thresholds" in costs else scores.to_numpy()
    assert coclassify(scores, config=Config(**costs)).tolist() == [0, 1, 1]
