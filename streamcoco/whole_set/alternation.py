"""Minimises the whole energy, by alternating cuts with steps on the multipliers."""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.cuts import Solution, solve
from streamcoco.core.energy import Edges, energy
from streamcoco.core.multipliers import LIMIT, SPAN, Multipliers
from streamcoco.core.rows import softmax

_MAX_STEPS = 40
_PATIENCE = 8  # Steps without a better labelling.


def shares_of(labels: Ints, classes: int) -> Floats:
    return np.bincount(labels, minlength=classes) / len(labels)


def steer(costs: Floats, edges: Edges, start: Solution, target: Floats) -> Ints:
    """The best labelling met while the multipliers pull the class shares toward `target`.

    Best means the lowest E(y) + n μ Σ_c |p_c(y) − Q_c|. The last one met can be far worse, as
    whole clusters flip together under strong smoothing.
    """
    count, classes = costs.shape
    multipliers = Multipliers(classes)
    solution, best, lowest, best_step = start, start.labels, np.inf, 0
    for step in range(_MAX_STEPS):
        excess = count * (shares_of(solution.labels, classes) - target)
        total = energy(costs, edges, solution.labels) + LIMIT * np.abs(excess).sum()
        if total < lowest:
            best, lowest, best_step = solution.labels, total, step
        if np.abs(excess).max() < 1 or step - best_step >= _PATIENCE:
            break
        probabilities = softmax(solution.logits)
        response = (probabilities * (1 - probabilities)).sum(axis=0)
        # Each step sees the whole set again, so earlier ones fade fast and only damp it.
        multipliers.step(excess, 2 * response, items=SPAN)
        solution = solve(costs + multipliers.values, edges, solution.labels)
    return best
