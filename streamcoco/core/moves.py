"""Kernels around the minimum cut: ruling labels out, and building and applying expansion moves.

Edges come as adjacency lists: item i's neighbours are others[starts[i]:starts[i + 1]].
"""

import numpy as np

from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.compiled import allocating_kernel, kernel
from streamcoco.core.rows import best_and_lead

MAX_CANDIDATES = 16  # Labels tried for one item in one round, which bounds the size of a cut.
_TOLERANCE = 1e-9


@allocating_kernel
def adjacency(count: int, heads: Ints, tails: Ints, weights: Floats) -> tuple[Ints, Ints, Floats]:
    """(starts, others, weights), with each edge under both of its ends. Refuses bad weights."""
    starts = np.zeros(count + 2, np.int64)
    for edge in range(len(heads)):
        if not 0 <= weights[edge] < np.inf:
            raise ValueError("edge weights must be finite and not negative")
        if weights[edge] > 0 and heads[edge] != tails[edge]:
            starts[heads[edge] + 2] += 1
            starts[tails[edge] + 2] += 1
    for item in range(count):
        starts[item + 2] += starts[item + 1]
    others, strengths = np.empty(starts[-1], np.int64), np.empty(starts[-1])
    for edge in range(len(heads)):
        if weights[edge] > 0 and heads[edge] != tails[edge]:
            for item, other in ((heads[edge], tails[edge]), (tails[edge], heads[edge])):
                others[starts[item + 1]], strengths[starts[item + 1]] = other, weights[edge]
                starts[item + 1] += 1
    return starts[:-1], others, strengths


@allocating_kernel
def decide_clear_items(
    gains: Floats, labels: Ints, starts: Ints, others: Ints, weights: Floats
) -> tuple[Bools, Floats, int]:
    """Fix each item whose best class leads by more than its open neighbours could outweigh.

    `gains` (n, C) are negated costs. A fixed item's pull is added to its neighbours' gains, which
    may decide them in turn. Some optimal labelling agrees with every such decision. Returns which
    items stay open, the weight that joins each to open neighbours, and how many are open.
    """
    count = len(labels)
    is_open, is_stale = np.ones(count, np.bool_), np.ones(count, np.bool_)
    reach = np.zeros(count)
    for item in range(count):
        for edge in range(starts[item], starts[item + 1]):
            reach[item] += weights[edge]
    remaining, before = count, count + 1
    while 0 < remaining < before:
        before = remaining
        for item in range(count):
            if not (is_open[item] and is_stale[item]):
                continue
            is_stale[item] = False
            best, lead = best_and_lead(gains, item)
            if lead >= reach[item] - _TOLERANCE:
                labels[item], is_open[item] = best, False
                remaining -= 1
                for edge in range(starts[item], starts[item + 1]):
                    gains[others[edge], best] += weights[edge]
                    reach[others[edge]] -= weights[edge]
                    is_stale[others[edge]] = True
    return is_open, reach, remaining


@allocating_kernel
def list_switches(
    gains: Floats, labels: Ints, is_open: Bools, reach: Floats
) -> tuple[Ints, Ints, Ints]:
    """The (item, label) switches that could lower the energy: (first of each item, item, label)."""
    count, classes = gains.shape
    firsts = np.zeros(count + 1, np.int64)
    items = np.empty(is_open.sum() * min(classes, MAX_CANDIDATES), np.int64)
    targets = np.empty_like(items)
    size = 0
    for item in range(count):
        if is_open[item]:
            floor = gains[item, labels[item]] - reach[item]
            for label in range(classes):
                if label == labels[item] or gains[item, label] <= floor:
                    continue
                if size - firsts[item] < MAX_CANDIDATES:
                    items[size], targets[size] = item, label
                    size += 1
                    continue
                weakest = firsts[item]
                for node in range(weakest + 1, size):
                    if gains[item, targets[node]] < gains[item, targets[weakest]]:
                        weakest = node
                floor = gains[item, targets[weakest]]
                if gains[item, label] > floor:
                    targets[weakest] = label
        firsts[item + 1] = size
    return firsts, items[:size], targets[:size]


@allocating_kernel
def build_expansions(
    gains: Floats,
    labels: Ints,
    is_open: Bools,
    starts: Ints,
    others: Ints,
    weights: Floats,
    firsts: Ints,
    items: Ints,
    targets: Ints,
) -> tuple[Floats, Ints, Ints, Floats]:
    """Every label's expansion move, as the disjoint parts of one binary problem.

    Node v means "items[v] switches to targets[v]". Switching costs deltas[v], and an edge costs
    its capacity when only one end switches. Returns (deltas, heads, tails, capacities).
    """
    limit = 0
    for item in items:
        limit += starts[item + 1] - starts[item]
    deltas, capacities = np.empty(len(items)), np.empty(limit)
    heads, tails = np.empty(limit, np.int64), np.empty(limit, np.int64)
    size = 0
    for node in range(len(items)):
        item, target = items[node], targets[node]
        delta = np.float64(gains[item, labels[item]]) - gains[item, target]
        for edge in range(starts[item], starts[item + 1]):
            other, weight = others[edge], weights[edge]
            if not is_open[other]:
                continue
            agree = labels[item] == labels[other]
            twin = -1
            for candidate in range(firsts[other], firsts[other + 1]):
                if targets[candidate] == target:
                    twin = candidate
            if twin < 0:
                delta += weight * (int(agree) - int(labels[other] == target))
                continue
            if not agree:  # They pay `weight` unless both switch.
                weight /= 2
                delta -= weight
            if node < twin:
                heads[size], tails[size], capacities[size] = node, twin, weight
                size += 1
        deltas[node] = delta
    return deltas, heads[:size], tails[:size], capacities[:size]


@allocating_kernel
def apply_expansions(
    gains: Floats,
    labels: Ints,
    is_open: Bools,
    starts: Ints,
    others: Ints,
    weights: Floats,
    items: Ints,
    targets: Ints,
) -> int:
    """Make the chosen switches, which are sorted by label. Returns how many were kept.

    The moves were all solved from the same labels, so each is kept only if it still lowers the
    energy after those before it.
    """
    before = labels.copy()
    kept = begin = 0
    while begin < len(items):
        target, stop, change, switched = targets[begin], begin, 0.0, 0
        while stop < len(items) and targets[stop] == target:
            item = items[stop]
            stop += 1
            if labels[item] != before[item]:
                continue
            change += np.float64(gains[item, labels[item]]) - gains[item, target]
            for edge in range(starts[item], starts[item + 1]):
                if is_open[others[edge]]:
                    beside = labels[others[edge]]
                    change += weights[edge] * (int(beside == labels[item]) - int(beside == target))
            labels[item] = target
            switched += 1
        if change < -_TOLERANCE:
            kept += switched
        else:
            for item in items[begin:stop]:
                if labels[item] == target:
                    labels[item] = before[item]
        begin = stop
    return kept


@kernel
def add_open_pulls(
    gains: Floats, labels: Ints, is_open: Bools, starts: Ints, others: Ints, weights: Floats
) -> None:
    """Add the pull of the items that the cut decided to their neighbours' gains."""
    for item in range(len(labels)):
        if is_open[item]:
            for edge in range(starts[item], starts[item + 1]):
                gains[others[edge], labels[item]] += weights[edge]
