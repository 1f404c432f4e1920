"""The energy that a cut minimises.

    E(y) = sum_i costs[i, y_i] + sum_(i,j) w_ij [y_i != y_j]
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamcoco.core.arrays import Floats, Ints


class Edges(NamedTuple):
    """Undirected weighted pairs. A pair that is listed twice counts twice."""

    heads: Ints  # (m,) int64
    tails: Ints  # (m,) int64
    weights: Floats  # (m,) float64, finite and not negative

    def scaled(self, factor: float) -> "Edges":
        return Edges(self.heads, self.tails, self.weights * factor)

    @staticmethod
    def join(parts: Sequence["Edges"]) -> "Edges":
        if len(parts) == 1:
            return parts[0]
        return Edges(*map(np.concatenate, zip(NO_EDGES, *parts, strict=True)))


NO_EDGES = Edges(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


def energy(costs: Floats, edges: Edges, labels: Ints) -> float:
    """E(labels) for costs (n, C), in O(n + m) time.

    Below, item 1 prefers class 1, but agreeing with its neighbour is cheaper.

    >>> costs = np.array([[0.0, 2.0], [0.75, 0.5]])
    >>> edges = Edges(np.array([0]), np.array([1]), np.array([1.0]))
    >>> [energy(costs, edges, np.array(labels)) for labels in ([0, 1], [0, 0])]
    [1.5, 0.75]
    """
    is_cut = labels[edges.heads] != labels[edges.tails]
    own = costs[np.arange(len(labels)), labels].sum(dtype=np.float64)
    return float(own + edges.weights[is_cut].sum())
