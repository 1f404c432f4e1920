"""Minimising the energy by graph cuts. The only module that imports PyMaxflow.

Most items are decided by a bound, with no cut. The rest start from the labels given and improve
by α-expansion. One round solves every label's expansion in a single max-flow call, so the number
of calls does not grow with the number of classes.
"""

from typing import NamedTuple

import maxflow
import numpy as np

from streamcoco.core import moves
from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.energy import Edges


class Solution(NamedTuple):
    labels: Ints  # (n,)
    logits: Floats  # (n, C) negated cost of each class, given the neighbours' labels.
    cuts: int  # Max-flow calls.
    nodes: int  # Nodes in them.


def solve(costs: Floats, edges: Edges, start: Ints, rounds: int = 100) -> Solution:
    """Lower the energy from the labels `start`, with at most `rounds` max-flow calls.

    Two classes are solved exactly. With more, the energy never rises, and given enough rounds no
    expansion move can lower it.
    """
    return maximise(-costs, edges, start, rounds)


def maximise(gains: Floats, edges: Edges, start: Ints, rounds: int) -> Solution:
    """`solve` on negated costs (n, C), which it overwrites."""
    labels = start.astype(np.int64)
    lists = moves.adjacency(len(labels), *edges)
    is_open, reach, remaining = moves.decide_clear_items(gains, labels, *lists)
    if not remaining:
        return Solution(labels, gains, 0, 0)
    if gains.shape[1] == 2:  # Expanding class 1 over all zeros reaches every labelling.
        labels[is_open], rounds = 0, 1
    problem = (gains, labels, is_open, *lists)
    cuts = nodes = 0
    while cuts < rounds:
        firsts, items, targets = moves.list_switches(gains, labels, is_open, reach)
        deltas, heads, tails, capacities = moves.build_expansions(*problem, firsts, items, targets)
        if not (deltas < 0).any():
            break
        chosen = np.flatnonzero(minimum_cut(deltas, Edges(heads, tails, capacities)))
        cuts += 1
        nodes += len(items)
        chosen = chosen[targets[chosen].argsort(kind="stable")]
        if not moves.apply_expansions(*problem, items[chosen], targets[chosen]):
            break
    moves.add_open_pulls(*problem)
    return Solution(labels, gains, cuts, nodes)


def minimum_cut(deltas: Floats, edges: Edges) -> Bools:
    """The x that minimises sum_v deltas[v] x_v + sum_(u,v) w_uv [x_u != x_v]."""
    # PyMaxflow hangs on NaN, and gives a wrong cut for a negative capacity.
    if not np.isfinite(deltas.sum() + edges.weights.sum()) or (edges.weights < 0).any():
        raise ValueError("a cut needs finite costs, and weights that are not negative")
    graph = maxflow.GraphFloat(len(deltas), len(edges.weights))
    nodes = graph.add_nodes(len(deltas))
    if len(edges.weights):
        graph.add_edges(edges.heads, edges.tails, edges.weights, edges.weights)
    graph.add_grid_tedges(nodes, np.maximum(deltas, 0), np.maximum(-deltas, 0))
    graph.maxflow()
    return graph.get_grid_segments(nodes)
