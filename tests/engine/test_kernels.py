"""The sources' kernels against plain references."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from streamcoco.core.neighbors import NeighborGraph
from streamcoco.engine import safeguards
from streamcoco.engine.evidence import graphs, linear, order, recent, scores, spreading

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


def test_spreading_gathers_a_weighted_mean_of_what_neighbours_pass_on(seed):
    random, capacity, k, restart = np.random.default_rng(seed), 30, 4, 0.2
    graph = NeighborGraph(capacity, 3, k, first=int(random.integers(100)))
    graph.add(random.normal(size=(capacity, 3)).astype(np.float32))
    beliefs, reached = random.dirichlet(np.ones(3), (2, capacity)).astype(np.float32)
    reached[::4], known = 0, random.random((capacity, 1)) < 0.2
    passed = np.where(known | (reached == 0), beliefs, restart * beliefs + (1 - restart) * reached)
    sequences = np.arange(graph.end - capacity, graph.end)
    neighbors, distances = graph.neighbors(sequences)
    twin = float(np.median(distances[:, 0])) * 1.001
    heard = np.einsum("nk,nkc->nc", (distances > twin) / (np.arange(k) + 4), passed[neighbors % 30])
    heard = np.where(heard.any(axis=1, keepdims=True), heard, beliefs[sequences % capacity])
    slots = sequences % capacity
    found = spreading.gather(slots, graph.nearest, twin, beliefs, reached, known, restart)
    np.testing.assert_allclose(found, heard / heard.sum(axis=1, keepdims=True), atol=1e-5)


def test_the_ceiling_lets_just_the_allowed_changes_through(seed):
    random, capacity, span, end = np.random.default_rng(seed), 50, 40, 70 + seed
    logits, base = random.normal(size=(span, 3)).astype(np.float32), random.integers(3, size=50)
    own = np.eye(3)[base[np.arange(end - span, end) % capacity]]
    wanted = np.count_nonzero(logits.argmax(axis=1) != own.argmax(axis=1))
    for allowed in (2, 10, span):
        bonus = safeguards.bar(logits, base, np.zeros(capacity, np.float32), end, span, allowed)
        changes = np.count_nonzero((logits + bonus * own).argmax(axis=1) != own.argmax(axis=1))
        assert changes == min(allowed, wanted)


def test_familiarity_is_the_allowed_count_of_a_label_over_its_count(seed):
    random, capacity, span, count, end = np.random.default_rng(seed), 50, 40, 15, 70 + seed
    base, values = random.integers(3, size=capacity), np.zeros(capacity, np.float32)
    shares, known = np.array([0.01, 0.09, 0.9]), np.array([1, 1, 0.5])
    safeguards.familiarity(base, values, end, count, span, shares, known)
    slots = np.arange(end - span, end) % capacity
    allowed = safeguards.SURGE * span * shares + safeguards.SLACK
    by_label = np.minimum(1, allowed / np.bincount(base[slots])) * known
    np.testing.assert_allclose(values[slots[-count:]], by_label[base[slots[-count:]]], rtol=1e-6)


def test_rescaled_scores(seed):
    given, (slopes, offsets) = np.split(np.random.default_rng(seed).normal(size=(9, 4)), [7])
    found = scores.rescale(*(each.astype(np.float32) for each in (given, slopes, offsets)))
    expected = (given - given.mean(axis=1, keepdims=True)) * slopes + offsets
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("width", [3, 40])
def test_the_ridge_solution_for_narrow_and_wide_rows(seed, width):
    random = np.random.default_rng(seed)
    rows, targets = random.normal(size=(20, width)), random.normal(size=(width, 4))
    expected = np.linalg.solve(rows.T @ rows + 0.3 * np.eye(width), targets)
    np.testing.assert_allclose(linear._solve_ridge(rows, 0.3, targets), expected, atol=1e-8)


def test_with_many_labels_the_linear_source_is_discriminant_analysis(seed):
    random = np.random.default_rng(seed)
    truths = random.choice(3, 3000, p=[0.6, 0.3, 0.1])
    inputs = (np.eye(3, 5)[truths] + random.normal(size=(3000, 5))).astype(np.float32)
    no_beliefs = np.zeros((3, 5), np.float32), np.zeros(3, np.float32)
    matrix, offsets = linear.discriminant(inputs, truths, np.ones(3000, np.float32), no_beliefs)
    expected = LinearDiscriminantAnalysis().fit(inputs, truths).predict_proba(inputs)
    np.testing.assert_allclose(softmax(inputs @ matrix + offsets, axis=1), expected, atol=0.02)
