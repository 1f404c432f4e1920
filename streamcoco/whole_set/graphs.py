"""The neighbourhoods of the smoothness term, Σ_i 1/|N_i| Σ_(j∈N_i) w_ij [y_i ≠ y_j].

w_ij = exp(−d_ij² / 2σ²), where σ is the median distance between neighbours.
"""

from typing import Any

import numpy as np
from scipy import sparse

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.energy import Edges
from streamcoco.core.neighbors import NeighborGraph
from streamcoco.core.scaling import fit_scaling
from streamcoco.errors import InputError
from streamcoco.inputs.containers import rows_of
from streamcoco.inputs.matrices import matrix_of

_CHUNK_VALUES = 1 << 22

_SHRINKAGE = 0.1  # Less than a stream's, whose scaling must also fit items still to come.


def read_pairs(edges: Any, count: int) -> Ints:
    """(m, 2) row numbers."""
    rows = rows_of("edges", edges)
    pairs = matrix_of("edges", rows) if len(rows) else np.zeros((0, 2))
    if pairs.shape[1] != 2:
        raise InputError(f"edges has shape {pairs.shape}. Send (m, 2) pairs of row numbers.")
    is_row = (pairs >= 0) & (pairs < count) & (pairs == np.floor(pairs))
    if not is_row.all():
        at, side = np.argwhere(~is_row)[0]
        raise InputError(
            f"edges: pair {at} has {pairs[at, side]:.15g}. Use row numbers from 0 to {count - 1}."
        )
    return pairs.astype(np.int64)


def joint_points(views: list[Floats], groups: Ints, metric: str) -> Floats:
    """Points whose squared distances are the sum of those in each view, all scaled alike."""
    return np.hstack([_scaled(view, groups, metric) for view in views])


def nearest_graph(points: Floats, k: int) -> Edges:
    """Each item's k nearest others. O(n²d) time, in O(nk + nd) memory."""
    count = len(points)
    graph = NeighborGraph(count, points.shape[1], k)
    step = max(1, _CHUNK_VALUES // count)
    for start in range(0, count, step):
        graph.add(points[start : start + step])
    neighbors, distances = graph.neighbors(np.arange(count))
    found = neighbors >= 0
    return _weigh(count, np.nonzero(found)[0], neighbors[found], distances[found])


def link_graph(pairs: Ints, count: int, points: Floats | None) -> Edges:
    """Links make both ends neighbours. Repeats count once, and links to oneself not at all."""
    heads, tails = pairs[pairs[:, 0] != pairs[:, 1]].T
    links = sparse.csr_array((np.ones(len(heads)), (heads, tails)), shape=(count, count))
    heads, tails = (links + links.T).nonzero()
    distances = np.zeros(len(heads))
    if points is not None:
        step = max(1, _CHUNK_VALUES // points.shape[1])
        for start in range(0, len(heads), step):
            part = slice(start, start + step)
            distances[part] = np.square(points[heads[part]] - points[tails[part]]).sum(axis=1)
    return _weigh(count, heads, tails, distances)


def agreement(edges: Edges, labels: Ints) -> float:
    """κ: the weight of the edges whose ends share a label, where chance is 0 and all is 1."""
    total = edges.weights.sum()
    if total == 0:
        return 0.0
    heads, tails = labels[edges.heads], labels[edges.tails]
    ends = np.bincount(np.concatenate([heads, tails]), np.tile(edges.weights, 2)) / (2 * total)
    observed, chance = edges.weights[heads == tails].sum() / total, ends @ ends
    return float((observed - chance) / (1 - chance)) if chance < 1 - 1e-9 else 0.0


def _scaled(features: Floats, groups: Ints, metric: str) -> Floats:
    if metric == "cosine":
        lengths = np.linalg.norm(features.astype(np.float64), axis=1, keepdims=True)
        return (features / np.where(lengths > 0, lengths, 1)).astype(np.float32)
    centred = (features - np.median(features, axis=0)).astype(np.float32)
    return fit_scaling(centred, groups, _SHRINKAGE).apply(centred)


def _weigh(count: int, heads: Ints, tails: Ints, distances: Floats) -> Edges:
    """One undirected edge for each pair, from squared distances to each item's neighbours."""
    distances = distances.astype(np.float64)
    apart = distances[distances > 0]
    weights = np.exp(-distances / (2 * np.median(apart))) if len(apart) else np.ones(len(heads))
    weights /= np.bincount(heads, minlength=count)[heads]
    directed = sparse.csr_array((weights, (heads, tails)), shape=(count, count))
    both = sparse.triu(directed + directed.T, format="coo")
    return Edges(both.row.astype(np.int64), both.col.astype(np.int64), both.data)
