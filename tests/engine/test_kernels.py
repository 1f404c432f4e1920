"""The sources' kernels against plain references."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from streamcoco.core import rows
from streamcoco.core.neighbors import NeighborGraph
from streamcoco.core.space import REPEAT, _further
from streamcoco.engine import limits
from streamcoco.engine.learning import changes, confidence, fit
from streamcoco.engine.sources import (
    example_index,
    kernel,
    neighbors,
    offsets,
    order,
    prototypes,
    spreading,
)

pytestmark = pytest.mark.parametrize("seed", range(5))


def places_of(slots, capacity):
    places = np.full(capacity, -1, np.int32)
    places[slots] = np.arange(len(slots))
    return places


def withheld(evidence, base, shift):
    taken = np.zeros_like(evidence)
    limits.withhold(evidence, base, 2 * shift, 2.0, taken)
    return taken


def test_mutual_edges_and_their_votes(seed):
    random, capacity, k, width = np.random.default_rng(seed), 50, 4, 1.5
    first = int(random.integers(100))
    graph = NeighborGraph(capacity, 3, k, first=first)
    graph.add(random.normal(size=(random.choice([3, capacity]), 3)).astype(np.float32))
    sequences = np.arange(first, graph.end)
    nearest, distances = graph.neighbors(sequences)
    directed = np.zeros((capacity, capacity))
    for row, rank in zip(*np.nonzero(nearest >= 0), strict=True):
        weight = neighbors.rank_weights(k)[rank] * np.exp(-distances[row, rank] / width)
        directed[sequences[row] % capacity, nearest[row, rank] % capacity] = weight
    expected = np.where(directed * directed.T > 0, (directed + directed.T) / 2, 0)

    slots, beliefs = sequences[::2] % capacity, random.random((capacity, 3), np.float32)
    places = places_of(slots, capacity)
    base, shares = random.integers(3, size=capacity), random.dirichlet(np.full(3, 0.7))
    ends = np.sort(np.broadcast_arrays(shares[base], shares[base, None]), axis=0) + 1e-6
    spared = expected * np.interp(ends[0] / ends[1], (0.2, 0.4), (0, 1))
    for labels, level, wanted, spoken in (
        (base, 0.0, expected, beliefs),
        (base, 0.4, spared, beliefs),
        (beliefs > 0.5, 0.4, expected, 2 * beliefs - 1),
    ):
        edges = (*np.empty((2, len(slots) * k), np.int64), np.zeros(len(slots) * k))
        votes, again = np.zeros((2, len(slots), 3), np.float32)
        scene = (graph.nearest, width, labels, shares, level, beliefs)
        neighbors._hear(slots, places, *scene, *edges, votes)
        found = np.zeros_like(expected)
        np.add.at(found, edges[:2], edges[2])
        np.testing.assert_allclose((found + found.T)[slots], wanted[slots], atol=1e-6)
        neighbors.vote(places, beliefs, labels.ndim == 2, *edges, again)
        np.testing.assert_allclose([votes, again], [wanted[slots] @ spoken] * 2, atol=1e-5)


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
    points, examples = (random.normal(size=(n, 4)).astype(np.float32) for n in (20, 3 + 39 * seed))
    errors = random.normal(size=(len(examples), 3)).astype(np.float32)
    items, labelled = (random.integers(900, size=len(each)) for each in (points, examples))
    item_ages, ages = (np.maximum(labelled.max() - each, 0) / 500 for each in (items, labelled))
    says = random.random(len(examples))
    costs = np.square(points[:, None] - examples).sum(axis=2) / 4 + abs(item_ages[:, None] - ages)
    weights = np.exp(-costs) * (costs.argsort(axis=1).argsort(axis=1) < heaviest)
    expected = (weights * says) @ errors / (doubt + weights.sum(axis=1, keepdims=True))

    products, squares = points @ examples.T, [np.square(each).sum(1) for each in (points, examples)]
    kernel._to_costs(products, *squares, 0.25, item_ages.astype("f"), ages.astype("f"))
    found = np.zeros((20, 3), np.float32)
    kernel._average(products, heaviest, says.astype("f"), errors, doubt, found)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_distances_and_similarities_from_dot_products(seed):
    random = np.random.default_rng(seed)
    points, others = (random.normal(size=(n, 4)).astype(np.float32) for n in (20, 1 + 19 * seed))
    squares = [np.square(each).sum(axis=1) for each in (points, others)]
    apart = np.square(points[:, None] - others).sum(axis=2)
    found = example_index.distances(points, squares[0], others, squares[1])
    np.testing.assert_allclose(found, apart, atol=1e-4)
    products, least = points @ others.T, np.empty(20, np.float32)
    example_index._least_distances(products, *squares, least)
    np.testing.assert_allclose(least, apart.min(axis=1), atol=1e-4)
    kernel._to_similarities(products, *squares, 1.5)
    bells = ((1 + apart / 96) ** -64 + (1 + apart / 96) ** -16) / 2
    np.testing.assert_allclose([products, kernel.similarity(found, 1.5)], [bells] * 2, atol=1e-4)


def test_spreading_gathers_a_weighted_mean_of_what_neighbours_pass_on(seed):
    random, capacity, k, restart = np.random.default_rng(seed), 30, 4, 0.2
    graph = NeighborGraph(capacity, 3, k, first=int(random.integers(100)))
    graph.add(random.integers(4, size=(capacity, 3)).astype(np.float32))  # Some are repeats.
    beliefs, reached = random.dirichlet(np.ones(3), (2, capacity)).astype(np.float32)
    reached[::4], known = 0, random.random((capacity, 1)) < 0.2
    passed = np.where(known | (reached == 0), beliefs, restart * beliefs + (1 - restart) * reached)
    sequences = np.arange(graph.end - capacity, graph.end)
    nearest, distances = graph.neighbors(sequences)
    heard = np.einsum("nk,nkc->nc", (distances > REPEAT) / (np.arange(k) + 4), passed[nearest % 30])
    heard = np.where(heard.any(axis=1, keepdims=True), heard, beliefs[sequences % capacity])
    slots = sequences % capacity
    found = spreading.gather(slots, graph.nearest, beliefs, reached, known, restart)
    np.testing.assert_allclose(found, heard / heard.sum(axis=1, keepdims=True), atol=1e-5)


def test_the_fit_equals_a_general_optimiser_and_leaves_cases_out_as_a_refit_would(seed):
    random = np.random.default_rng(seed)
    margins = (random.normal(size=(200, 2, 3)) + np.array([0.8, -0.3, 0.3])).astype(np.float32)
    cases = fit.Cases(margins, np.zeros((200, 2), np.float32), random.random(200), 0.2)
    prior = fit.Prior(np.array([1.0, 0, 0]), np.array([0.5, 1, 1]), np.array([0, 0, -np.inf]))

    def best(counts):
        def loss(weights):
            chances = 1 / (1 + np.exp(-margins @ weights).sum(axis=1))
            return (
                np.square((weights - prior.means) / prior.spreads).sum() / 2
                - counts @ chances**0.2 / 0.2
            )

        return minimize(loss, prior.means, bounds=[(low, None) for low in prior.floors]).x

    weights = fit.fit(cases, prior, prior.means)
    np.testing.assert_allclose(weights, best(cases.counts), atol=0.03)
    rows = np.argsort(cases.counts)[-10:]
    moved = [
        margins[row] @ (best(cases.counts * (np.arange(200) != row)) - best(cases.counts))
        for row in rows
    ]
    found = (fit.left_out(cases, prior, weights) - cases.leads(weights))[rows]
    assert np.linalg.norm(found - moved) < 0.35 * np.linalg.norm(moved)


def test_evidence_is_withheld_only_against_the_shift(seed):
    random = np.random.default_rng(seed)
    evidence, base = random.normal(size=(50, 3)).astype(np.float32), random.integers(3, size=50)
    left = evidence + withheld(evidence, base, np.array([9.0, 0, -9]))
    for before, after, own in zip(evidence, left, base, strict=True):
        is_held = (own == 0) | (np.arange(3) == 2)
        np.testing.assert_allclose(
            after, np.where(is_held, np.minimum(before, before[own]), before), atol=1e-6
        )


def test_less_is_withheld_for_a_smaller_shift(seed):
    random = np.random.default_rng(seed)
    evidence, base = random.normal(size=(50, 4)).astype(np.float32), random.integers(4, size=50)
    shift = random.normal(size=4)
    advantages = (evidence - evidence[np.arange(50), base, None]).clip(0)
    expected = advantages * np.expm1(-((shift[base, None].clip(0) + (-shift).clip(0)) ** 2))
    np.testing.assert_allclose(withheld(evidence, base, shift), expected, atol=1e-6)

    marks = random.random((50, 4)) < 0.5
    against = np.where(marks, -1, 1)
    gaps = 2 * (-against * shift).clip(0)
    expected = against * (against * evidence).clip(0) * np.expm1(-(gaps**2))
    np.testing.assert_allclose(withheld(evidence, marks, shift), expected, atol=1e-6)


@pytest.mark.parametrize("multilabel", [False, True])
def test_the_signs_of_confidence_and_their_chances(seed, multilabel):
    random = np.random.default_rng(seed)
    given = random.random((2, 32, 3), np.float32) ** 4
    given[:, :2] = np.eye(2)[:, :, None]
    kernels = random.normal(size=(32, 3)).astype(np.float32)
    if multilabel:
        labels = random.random((32, 3)) < 0.3
        chances = np.where(labels, given, 1 - given.astype(float)).prod(axis=2)
        nearby = np.where(labels, kernels, -kernels).min(axis=1)
    else:
        labels = random.integers(3, size=32)
        chances, nearby = given[:, np.arange(32), labels], kernels[np.arange(32), labels]
    costs, strangeness = 2 * random.normal(size=(2, 32))
    ours, theirs = 3 * np.arcsinh(logit(chances.astype(float).clip(1e-7, 1 - 1e-7)) / 3)
    guess = 0.2 * ours + 0.4 * theirs - 0.5 - 0.3 * (strangeness - 2).clip(0)
    fitted = (
        np.c_[np.ones(32), guess - 1, theirs - ours, strangeness.clip(max=3) / 2, 4 * nearby] / 2
    )
    weights = random.normal(size=5).astype(np.float32)
    signs, found = np.zeros((32, 7), np.float32), np.empty(32, np.float32)
    signs[:, confidence.COST], rule = costs, (0.2, 0.4, -0.5, 0.3)
    confidence.read_signs(labels, *given, kernels, strangeness, *rule, weights, signs, found)
    np.testing.assert_allclose(signs, np.c_[guess + costs, costs, fitted], atol=1e-4)
    np.testing.assert_allclose(found, expit(guess + costs + fitted @ weights), atol=1e-4)


def test_what_the_latest_items_neighbours_show(seed):
    random, capacity, k = np.random.default_rng(seed), 40, 5
    graph = NeighborGraph(capacity, 3, k, first=int(random.integers(100)))
    graph.add(random.integers(4, size=(random.choice([4, capacity]), 3)).astype(np.float32))
    sequences = np.arange(graph.first, graph.end)[-10:][1:]
    slots, by_rank = sequences % capacity, neighbors.rank_weights(k)
    nearest, distances = graph.neighbors(sequences)
    weights, theirs = by_rank * (nearest >= 0) * (distances > REPEAT), nearest % capacity

    pairs = [slots.repeat(k), theirs.ravel(), weights.ravel()]
    found = neighbors._nearest_pairs(slots, graph.nearest, by_rank)
    np.testing.assert_allclose(found, [column[pairs[2] > 0] for column in pairs])

    base, proposed = random.integers(3, size=capacity), random.integers(3, size=len(slots))
    weights *= (proposed != base[slots])[:, None]
    votes = [weights[base[theirs] == side[:, None]].sum() for side in (proposed, base[slots])]
    np.testing.assert_allclose(
        neighbors._poll(slots, proposed, graph.nearest, base, by_rank), votes
    )

    further = np.maximum((np.log(distances[:, -1] + 1e-6) - 0.3) / 0.5, -2)
    expected = np.where(np.isinf(further), 0, further)
    _further(sequences, graph.nearest, 0.3, 0.5, found := np.empty(len(sequences)))
    np.testing.assert_allclose(found, expected, atol=1e-4)

    opinions, sureness = random.random((capacity, 3), np.float32), random.normal(size=capacity)
    since = graph.first + seed % 2
    at, ranks = ((since <= nearest) & (nearest < sequences[0]))[:, :3].nonzero()
    surer = sureness[slots[at]] - sureness[theirs[at, ranks]]
    apart = np.abs(opinions[slots[at]] - opinions[theirs[at, ranks]]).sum(axis=1)
    sums = np.sum([surer, apart, distances[at, ranks], surer**2, apart**2, np.ones(len(at))], 1)
    found = changes.compare(sequences, since, graph.nearest, opinions, sureness)
    np.testing.assert_allclose(found, sums / 3, atol=1e-4)


def test_moments(seed):
    values = np.random.default_rng(seed).normal(size=(9, 4)).astype(np.float32)
    np.testing.assert_allclose(rows.moments(values), [values.sum(0), (values**2).sum(0)], atol=1e-5)


def test_nearness_to_the_centroids_for_the_last_rows(seed):
    random = np.random.default_rng(seed)
    products, (shifts, masses) = np.split(random.normal(size=(11, 4)).astype(np.float32), [9])
    squares, found = random.exponential(20, 6).astype(np.float32), np.empty((6, 4), np.float32)
    prototypes._to_scores(products, squares, shifts, masses, 0.3, 2.0, -3.0, found)
    lengths = squares[:, None]
    scores = (products[3:] / np.sqrt(lengths + 0.25) + shifts) * np.minimum(1, 25 / lengths)
    scores += 0.3 * masses
    np.testing.assert_allclose(found, (2 * (scores.T - scores.max(1)).T).clip(-3), atol=1e-5)


def test_standardised_scores(seed):
    given, (slopes, shifts) = np.split(np.random.default_rng(seed).normal(size=(9, 4)), [7])
    found = np.empty(given.shape, np.float32)
    offsets.standardise(*(each.astype(np.float32) for each in (given, slopes, shifts)), found)
    expected = (given - given.mean(axis=1, keepdims=True)) * slopes + shifts
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("width", [3, 40])
def test_the_ridge_solution_for_narrow_and_wide_rows(seed, width):
    random = np.random.default_rng(seed)
    rows, targets = random.normal(size=(20, width)), random.normal(size=(width, 4))
    expected = np.linalg.solve(rows.T @ rows + 0.3 * np.eye(width), targets)
    np.testing.assert_allclose(prototypes._solve_ridge(rows, 0.3, targets), expected, atol=1e-8)


def test_with_many_labels_the_linear_source_is_discriminant_analysis(seed):
    random = np.random.default_rng(seed)
    truths = random.choice(3, 3000, p=[0.6, 0.3, 0.1])
    inputs = (np.eye(3, 5)[truths] + random.normal(size=(3000, 5))).astype(np.float32)
    no_beliefs = np.zeros((3, 5), np.float32), np.zeros(3, np.float32)
    matrix, shifts = prototypes.discriminant(inputs, truths, np.ones(3000, np.float32), no_beliefs)
    expected = LinearDiscriminantAnalysis().fit(inputs, truths).predict_proba(inputs)
    np.testing.assert_allclose(softmax(inputs @ matrix + shifts, axis=1), expected, atol=0.02)
