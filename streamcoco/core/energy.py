"""The energy that a cut minimises.

E(y) = sum_i costs[i, y_i] + sum_(i,j) w_ij [y_i != y_j]
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel


class Edges(NamedTuple):
    """Undirected weighted pairs. A pair that is listed twice counts twice."""

    heads: Ints  # (m,) int64
    tails: Ints  # (m,) int64
    weights: Floats  # (m,) float64, finite and not negative

    @staticmethod
    def join(parts: Sequence[tuple["Edges", float]]) -> "Edges":
        """Each part's weights are multiplied by its factor."""
        scaled = [(heads, tails, weights * factor) for (heads, tails, weights), factor in parts]
        return Edges(*map(np.concatenate, zip(*scaled, strict=True))) if parts else NO_EDGES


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


@kernel
def hold_others_fixed(
    gains: Floats,
    places: Ints,
    labels: Ints,
    heads: Ints,
    tails: Ints,
    weights: Floats,
    pull: float,
) -> bool:
    """Narrow an energy over a window, whose edges weigh `pull` times this, to some items.

    `places` has each slot's row of `gains`, or -1. An edge to any other item becomes a gain (a
    negated cost) for that item's label. Returns whether there are `inner_edges`.
    """
    has_inner = False
    for edge in range(len(heads)):
        head, tail, weight = places[heads[edge]], places[tails[edge]], pull * weights[edge]
        if head >= 0 and tail >= 0:
            has_inner |= weight > 0
        elif head >= 0:
            gains[head, labels[tails[edge]]] += weight
        elif tail >= 0:
            gains[tail, labels[heads[edge]]] += weight
    return has_inner


def inner_edges(places: Ints, edges: Edges, pull: float) -> Edges:
    """Those that `hold_others_fixed` leaves, between rows."""
    heads, tails = places.take(edges.heads), places.take(edges.tails)
    (inner,) = ((heads >= 0) & (tails >= 0) & (edges.weights > 0)).nonzero()
    heads, tails = heads.take(inner).astype(np.int64), tails.take(inner).astype(np.int64)
    return Edges(heads, tails, pull * edges.weights.take(inner))
