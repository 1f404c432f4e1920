"""Sources that join items by weighted edges: nearest neighbours, and the caller's links."""

from functools import cache
from typing import Any

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.energy import NO_EDGES, Edges
from streamcoco.core.keys import EMPTY, distance_of, tag_of
from streamcoco.engine.evidence.source import Agreement, Items, Scene, Source

BALANCE = (0.15, 0.4)  # The ratios of its classes' shares between which an edge fades in.
WIDTH = 4.0  # σ², in typical squared distances to the k-th neighbour.


class Graph(Source):
    """Its weight is λ. Part acts through neighbours' beliefs, and part through the cut's edges."""

    STATE = KEPT = ("_agreement",)
    relational = True
    spread = 1.5

    def __init__(self, scene: Scene, smoothness: float | None) -> None:
        super().__init__(scene)
        self._smoothness = smoothness
        self._agreement = Agreement(scene.labeling)
        if smoothness is not None:
            self.spread, self.is_local = 0.0, True

    def _find_edges(self, slots: Ints) -> Edges:
        raise NotImplementedError

    def signals(self) -> dict[str, Any]:
        return {f"{self.name}_kappa": self._agreement.kappa, "smoothness": self._smoothness}

    def edges(self, items: Items) -> Edges:
        """The edges, between slots, that touch these items. Each item's weigh about 1 in all."""
        if self.name not in items.shared:
            items.shared[self.name] = self._find_edges(items.slots)
        return items.shared[self.name]

    def support(self, items: Items) -> Floats | None:
        edges, scene = self.edges(items), self.scene
        if not len(edges.weights):
            return None
        return vote(items.slots, scene.beliefs, scene.labeling.multilabel, *edges)


class Nearest(Graph):
    """Each item and its k nearest in one of the scene's spaces."""

    def __init__(self, scene: Scene, smoothness: float | None, name: str, space: int) -> None:
        super().__init__(scene, smoothness)
        self.name = name
        self._space = scene.spaces[space]

    def signals(self) -> dict[str, Any]:
        return super().signals() | {f"{self.name}_radius": self._space.radius}

    def _find_edges(self, slots: Ints) -> Edges:
        space, scene = self._space, self.scene
        edges = _mutual_edges(slots, space.graph.nearest, space.radius * WIDTH)
        if self._smoothness is None and not scene.labeling.multilabel:
            edges = _spare_the_rare(*edges, scene.base, scene.mix.usual, *BALANCE)
        return Edges(*edges)

    def tune(self, recent: Items) -> None:
        graph, base = self._space.graph, self.scene.base
        neighbors, _ = graph.neighbors(recent.sequences)
        rows, ranks = np.nonzero(neighbors >= 0)
        tails = neighbors[rows, ranks] % graph.capacity
        weights = rank_weights(neighbors.shape[1])[ranks]
        self._agreement.add(base[recent.slots[rows]], base[tails], weights)


class Links(Graph):
    """Pairs that the caller says are related."""

    name = "links"
    is_local = True

    def _find_edges(self, slots: Ints) -> Edges:
        window, pairs = self.scene.window, self.scene.links.pairs
        if not len(pairs):
            return NO_EDGES
        pairs = pairs[(pairs[:, 0] >= window.first) & (pairs[:, 1] < window.end)] % window.capacity
        degrees = np.bincount(pairs.ravel(), minlength=window.capacity)
        wanted = np.zeros(window.capacity, np.bool_)
        wanted[slots] = True
        heads, tails = np.ascontiguousarray(pairs[wanted[pairs].any(axis=1)].T)
        weights = (degrees[heads] * degrees[tails]) ** -0.25
        if self.scene.spaces:
            points = self.scene.spaces[0].graph.points
            # Unrelated points are about 2 apart, squared, so only a far outlier is discounted much.
            weights *= np.exp(-((points[heads] - points[tails]) ** 2).sum(axis=1) / 8)
        return Edges(heads, tails, weights)

    def tune(self, recent: Items) -> None:
        if len(pairs := self.scene.links.pairs):
            base, (start, last) = self.scene.base, recent.sequences[[0, -1]]
            earlier, later = (pairs[(start <= pairs[:, 1]) & (pairs[:, 1] <= last)] % len(base)).T
            self._agreement.add(base[earlier], base[later], np.ones(len(earlier)))


@cache
def rank_weights(k: int) -> Floats:
    """(k,) in proportion to 1 / rank, and 1 in all."""
    weights = 1 / np.arange(1, k + 1)
    return weights / weights.sum()


@kernel
def vote(
    slots: Ints, beliefs: Floats, signed: bool, heads: Ints, tails: Ints, weights: Floats
) -> Floats:
    """(n, C) the weighted sum of each item's neighbours' beliefs; from -1 to 1 when `signed`."""
    rows = np.full(len(beliefs), -1, np.int32)
    for row in range(len(slots)):
        rows[slots[row]] = row
    votes = np.zeros((len(slots), beliefs.shape[1]), np.float32)
    for edge in range(len(heads)):
        weight = np.float32(weights[edge])
        scale, shift = (weight + weight, weight) if signed else (weight, np.float32(0))
        for row, other in ((rows[heads[edge]], tails[edge]), (rows[tails[edge]], heads[edge])):
            if row >= 0:
                for column in range(beliefs.shape[1]):
                    votes[row, column] += scale * beliefs[other, column] - shift
    return votes


@kernel
def _mutual_edges(slots: Ints, nearest: Ints, width: float) -> tuple[Ints, Ints, Floats]:
    """An edge between two items that name each other as neighbours, where either is in `slots`.

    It weighs exp(−d² / 2σ²) times the mean of the two `rank_weights`. Hubs, which many name and
    which name few of them back, so have no more say than other items.
    """
    capacity, k = nearest.shape
    wanted = np.zeros(capacity, np.bool_)
    for slot in slots:
        wanted[slot] = True
    heads, tails = np.empty(len(slots) * k, np.int64), np.empty(len(slots) * k, np.int64)
    weights = np.empty(len(slots) * k)
    unit = 0.5 / (1 / np.arange(1, k + 1)).sum()
    size = 0
    for head in slots:
        for rank in range(k):
            key = nearest[head, rank]
            age = tag_of(key)
            tail = head - age
            tail += capacity * (int(tail < 0) - int(tail >= capacity))
            if key == EMPTY or (wanted[tail] and age < 0):
                continue
            rank_back = 0
            for column in range(k):
                rank_back += (column + 1) * (tag_of(nearest[tail, column]) == -age)
            if rank_back:
                closeness = np.exp(np.float32(-distance_of(key) / (2 * width)))
                heads[size], tails[size] = head, tail
                weights[size] = unit * (1 / (rank + 1) + 1 / rank_back) * closeness
                size += 1
    return heads[:size], tails[:size], weights[:size]


@kernel
def _spare_the_rare(
    heads: Ints, tails: Ints, weights: Floats, base: Ints, shares: Floats, low: float, high: float
) -> tuple[Ints, Ints, Floats]:
    """Weaken, in place, the edges between a rare class and a common one.

    An item of a rare class is among strangers even when the model is right about it.
    """
    size = 0
    for edge in range(len(heads)):
        one, other = shares[base[heads[edge]]] + 1e-6, shares[base[tails[edge]]] + 1e-6
        say = (min(one, other) / max(one, other) - low) / (high - low)
        if say > 0:
            heads[size], tails[size] = heads[edge], tails[edge]
            weights[size] = weights[edge] * min(say, 1.0)
            size += 1
    return heads[:size], tails[:size], weights[:size]
