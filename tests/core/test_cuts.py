"""The solver against enumeration."""

from itertools import pairwise, product

import maxflow
import numpy as np
import pytest

from streamcoco.core import cuts
from streamcoco.core.energy import NO_EDGES, Edges, energy, hold_others_fixed, inner_edges


def problem(seed, count, classes, degree=2):
    """Costs, edges and starting labels. Edges repeat and loop, and odd seeds bring ties."""
    random = np.random.default_rng(seed)
    costs = random.normal(size=(count, classes))
    weights = random.exponential(random.choice([0.2, 0.5, 2]), degree * count)
    if seed % 2:
        costs, weights = costs.round(), weights.round()
    edges = Edges(*random.integers(count, size=(2, len(weights))), weights)
    return costs, edges, random.integers(classes, size=count)


def lowest_energy(costs, edges, choices):
    """The minimum over every labelling in which item i takes one of choices[i]."""
    labels = np.array(list(product(*choices)))
    own = costs[np.arange(len(costs)), labels].sum(axis=1)
    return (own + (labels[:, edges.heads] != labels[:, edges.tails]) @ edges.weights).min()


@pytest.mark.parametrize("count", [1, 2, 5, 11])
def test_two_classes_are_exact_in_one_cut(count):
    solved = 0
    for seed in range(60):
        costs, edges, start = problem(seed, count, 2)
        solution = cuts.solve(costs, edges, start)
        best = lowest_energy(costs, edges, [(0, 1)] * count)
        assert energy(costs, edges, solution.labels) == pytest.approx(best)
        assert solution.cuts <= 1
        solved += solution.cuts
    assert solved or count == 1  # The bound alone must not have decided them all.


@pytest.mark.parametrize("classes", [3, 8, 40])
def test_no_round_of_expansions_raises_the_energy(classes):
    for seed in range(30):
        costs, edges, start = problem(seed, 60, classes)
        steps = [start] + [cuts.solve(costs, edges, start, rounds).labels for rounds in range(6)]
        energies = [energy(costs, edges, labels) for labels in steps]
        assert all(later <= earlier + 1e-9 for earlier, later in pairwise(energies))
        assert energies[-1] < energies[0]


@pytest.mark.parametrize("classes", [3, 5])
def test_no_expansion_move_improves_a_finished_solution(classes):
    for seed in range(60):
        costs, edges, start = problem(seed, 8, classes)
        labels = cuts.solve(costs, edges, start).labels
        for target in range(classes):
            best_move = lowest_energy(costs, edges, [(label, target) for label in labels])
            assert best_move == pytest.approx(energy(costs, edges, labels))


def test_a_group_switches_when_no_member_would_alone():
    costs = np.tile([1.0, 2.0, 0.0], (3, 1))
    triangle = Edges(np.array([0, 1, 2]), np.array([1, 2, 0]), np.full(3, 5.0))
    assert cuts.solve(costs, triangle, np.zeros(3, np.int64)).labels.tolist() == [2, 2, 2]


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("count", [0, 1, 50])
def test_with_no_edges_each_item_takes_its_cheapest_class(count, classes):
    costs = np.random.default_rng(0).normal(size=(count, classes))
    solution = cuts.solve(costs, NO_EDGES, costs.argmax(axis=1))
    np.testing.assert_array_equal(solution.labels, costs.argmin(axis=1))
    assert solution.cuts == 0


@pytest.mark.parametrize("classes", [2, 4])
def test_logits_are_the_negated_costs_given_the_neighbours_labels(classes):
    for seed in range(10):
        costs, edges, start = problem(seed, 12, classes)
        solution = cuts.solve(costs, edges, start)
        for item in range(len(costs)):
            trials = np.tile(solution.labels, (classes, 1))
            trials[:, item] = np.arange(classes)
            gaps = solution.logits[item] + [energy(costs, edges, trial) for trial in trials]
            np.testing.assert_allclose(gaps, gaps[0])


def test_a_warm_start_does_less_work_than_a_cold_one():
    warm = cold = 0
    for seed in range(0, 20, 2):
        random = np.random.default_rng(seed)
        truth = np.arange(300) // 30
        costs = random.normal(size=(300, 10)) - 1.5 * np.eye(10)[truth]
        heads = np.repeat(np.arange(300), 4)
        edges = Edges(heads, 30 * truth[heads] + random.integers(30, size=1200), np.full(1200, 0.5))
        before = cuts.solve(costs, edges, costs.argmin(axis=1)).labels
        costs[::10] += random.normal(size=(30, 10))  # A tenth of the window is new.
        warm += cuts.solve(costs, edges, before).nodes
        cold += cuts.solve(costs, edges, costs.argmin(axis=1)).nodes
    assert warm < 0.7 * cold


def test_the_callers_costs_and_labels_are_left_alone():
    costs, edges, start = problem(0, 30, 4)
    cuts.solve(costs, edges, start)
    untouched = problem(0, 30, 4)
    np.testing.assert_array_equal(costs, untouched[0])
    np.testing.assert_array_equal(start, untouched[2])


def test_holding_others_fixed_keeps_every_difference_in_energy():
    costs, edges, labels = problem(0, 30, 4)
    random = np.random.default_rng(0)
    slots = random.permutation(30)[:12]
    gains = -costs[slots]
    places, halves = np.full(30, -1), edges._replace(weights=edges.weights / 2)
    places[slots] = np.arange(12)
    assert hold_others_fixed(gains, places, labels, *halves, 2.0)
    inner = inner_edges(places, halves, 2.0)
    gaps = []
    for _ in range(20):
        labels[slots] = random.integers(4, size=12)
        gaps.append(energy(costs, edges, labels) - energy(-gains, inner, labels[slots]))
    np.testing.assert_allclose(gaps, gaps[0])


@pytest.fixture
def no_maxflow(monkeypatch):
    """PyMaxflow hangs on NaN, so a test that reaches it has to fail first."""
    monkeypatch.setattr(maxflow, "GraphFloat", lambda *_: pytest.fail("PyMaxflow was reached"))


@pytest.mark.usefixtures("no_maxflow")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0])
def test_a_bad_weight_never_reaches_pymaxflow(bad):
    edges = Edges(np.array([0, 1]), np.array([1, 2]), np.array([5.0, bad]))
    with pytest.raises(ValueError, match="negative"):
        cuts.solve(np.eye(3), edges, np.arange(3))
    with pytest.raises(ValueError, match="negative"):
        cuts.minimum_cut(np.array([1.0, -1.0, 0.0]), edges)


@pytest.mark.usefixtures("no_maxflow")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_cost_that_is_not_finite_never_reaches_pymaxflow(bad):
    with pytest.raises(ValueError, match="finite"):
        cuts.minimum_cut(np.array([-1.0, bad]), Edges(np.array([0]), np.array([1]), np.ones(1)))
