"""The sources' kernels against plain references."""

import numpy as np
import pytest

from streamcoco.core.neighbors import NeighborGraph
from streamcoco.engine.evidence import graphs, order, recent

pytestmark = pytest.mark.parametrize("seed", range(5))


def test_mutual_edges_and_their_votes(seed):
    random, capacity, k, width = np.random.default_rng(seed), 50, 4, 1.5
    first = int(random.integers(100))
    graph = NeighborGraph(capacity, 3, k, first=first)
    graph.add(random.normal(size=(random.choice([3, capacity]), 3)).astype(np.float32))
    sequences = np.arange(first, graph.end)
    neighbors, distances = graph.neighbors(sequences)
    directed = np.zeros((capacity, capacity))
    for row, rank in zip(*np.nonzero(neighbors >= 0), strict=True):
        weight = graphs.rank_weights(k)[rank] * np.exp(-distances[row, rank] / (2 * width))
        directed[sequences[row] % capacity, neighbors[row, rank] % capacity] = weight
    expected = np.where(directed * directed.T > 0, (directed + directed.T) / 2, 0)

    slots = sequences[::2] % capacity
    heads, tails, weights = graphs._mutual_edges(slots, graph.nearest, width)
    found = np.zeros_like(expected)
    np.add.at(found, (heads, tails), weights)
    np.testing.assert_allclose((found + found.T)[slots], expected[slots], atol=1e-6)
    beliefs = random.random((capacity, 3), np.float32)
    for signed, spoken in ((False, beliefs), (True, 2 * beliefs - 1)):
        votes = graphs.vote(slots, beliefs, signed, heads, tails, weights)
        np.testing.assert_allclose(votes, expected[slots] @ spoken, atol=1e-5)


def test_the_chain_equals_the_forward_backward_algorithm(seed):
    random, count, stickiness = np.random.default_rng(seed), 12, 0.7
    beliefs = random.dirichlet(np.ones(3), count).astype(np.float32)
    usual = random.dirichlet(np.full(3, 5.0)).astype(np.float32)
    moves = stickiness * np.eye(3) + (1 - stickiness) * usual
    emissions = np.sqrt(beliefs / usual)

    def posterior_without(item):
        before, after = usual, np.ones(3)
        for row in range(item):
            before = (before * emissions[row]) @ moves
        for row in range(count - 1, item, -1):
            after = moves @ (after * emissions[row])
        return before * after / (before @ after)

    items = np.sort(random.choice(count, 5, replace=False))
    found = usual * order.chain(items, 0, count, beliefs, usual, stickiness)
    expected = [posterior_without(item) for item in items]
    np.testing.assert_allclose(found / found.sum(axis=1, keepdims=True), expected, atol=1e-4)


def test_recent_errors_are_a_kernel_average_over_the_heaviest_examples(seed):
    random, heaviest, doubt = np.random.default_rng(seed), 5, 0.1
    points, examples = (random.normal(size=(n, 4)).astype(np.float32) for n in (20, 3 + 9 * seed))
    errors = random.normal(size=(len(examples), 3)).astype(np.float32)
    item_ages, ages = (random.random(len(each), np.float32) for each in (points, examples))
    says = random.random(len(examples))
    costs = np.square(points[:, None] - examples).sum(axis=2) / 4 + abs(item_ages[:, None] - ages)
    weights = np.exp(-costs) * (costs.argsort(axis=1).argsort(axis=1) < heaviest)
    expected = (weights * says) @ errors / (doubt + weights.sum(axis=1, keepdims=True))

    squares, own = np.square(points).sum(axis=1), np.square(examples).sum(axis=1) / 4
    arguments = (points @ examples.T, squares, np.float32(0.25), own, item_ages, ages, heaviest)
    found = recent._average(recent._cheapest(*arguments), says, errors, doubt)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_edges_fade_with_the_ratio_of_their_classes_shares(seed):
    random = np.random.default_rng(seed)
    base, shares = random.integers(5, size=30), random.dirichlet(np.full(5, 0.7))
    heads, tails, weights = *random.integers(30, size=(2, 100)), random.random(100)
    ends = np.sort(shares[base[[heads, tails]]] + 1e-6, axis=0)
    expected = weights * np.interp(ends[0] / ends[1], graphs.BALANCE, (0, 1))
    kept = [column[expected > 0] for column in (heads, tails, expected)]
    found = graphs._spare_the_rare(heads, tails, weights, base, shares, *graphs.BALANCE)
    np.testing.assert_allclose(found, kept)
