"""Other ways to label a window, which the speed benchmarks measure streamcoco against."""

import faiss
import maxflow
import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.neighbors import kneighbors_graph

from streamcoco.core.energy import Edges

NEIGHBORS = 10


def alpha_expansion(costs: np.ndarray, edges: Edges, sweeps: int = 100) -> np.ndarray:
    """The textbook algorithm, from cold: one cut over every item, for each class in turn."""
    heads, tails, weights = edges
    labels, count = costs.argmin(axis=1), len(costs)
    for _ in range(sweeps):
        moved = False
        for alpha in range(costs.shape[1]):
            neither = weights * (labels[heads] != labels[tails])
            only_head = weights * (labels[tails] != alpha)
            only_tail = weights * (labels[heads] != alpha)
            switching = costs[:, alpha] - costs[np.arange(count), labels]
            switching += np.bincount(heads, only_head - neither, count)
            switching -= np.bincount(tails, only_head, count)
            graph = maxflow.GraphFloat(count, len(heads))
            nodes = graph.add_nodes(count)
            graph.add_edges(heads, tails, only_head + only_tail - neither, np.zeros(len(heads)))
            graph.add_grid_tedges(nodes, switching.clip(min=0), (-switching).clip(min=0))
            graph.maxflow()
            switched = graph.get_grid_segments(nodes) & (labels != alpha)
            labels[switched] = alpha
            moved |= switched.any()
        if not moved:
            break
    return labels


def plain_recipe(logits: np.ndarray, features: np.ndarray) -> np.ndarray:
    """scikit-learn's neighbour graph and a cold α-expansion, both over the whole window."""
    graph = kneighbors_graph(features, NEIGHBORS, mode="distance").tocoo()
    squares = np.square(graph.data)
    weights = np.exp(-squares / (2 * squares.mean())) / NEIGHBORS
    return alpha_expansion(-logits.astype(np.float64), Edges(graph.row, graph.col, weights), 5)


def faiss_spreading(logits: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Exact faiss search over the window, and ten rounds of sparse label spreading."""
    count = len(features)
    _, nearest = faiss.knn(features, features, NEIGHBORS + 1)
    starts = np.arange(count + 1) * NEIGHBORS
    graph = sparse.csr_array((np.ones(starts[-1], np.float32), nearest[:, 1:].ravel(), starts))
    graph.resize(count, count)
    graph = graph + graph.T
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    graph = scale @ graph @ scale
    spread = own = softmax(logits, axis=1)
    for _ in range(10):
        spread = (graph @ spread + own) / 2
    return spread.argmax(axis=1)
