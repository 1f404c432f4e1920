"""Neighbours: similar or linked items tend to share a class.

The rule: a graph's pull λ follows how far the model's own labels agree along its edges. Half of it
acts as the neighbours' votes, and half as the Potts edges of the cut (Boykov et al., 2001).

>>> beliefs, edge = np.float32([[1, 0], [0.5, 0.5]]), (np.array([0]), np.array([1]))
>>> votes = np.zeros((1, 2), np.float32)
>>> vote(np.array([-1, 0]), beliefs, False, *edge, np.array([0.5]), votes)
>>> votes.tolist()
[[0.5, 0.0]]
"""

import math
from functools import cache
from typing import ClassVar

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import allocating_kernel, inlined, kernel
from streamcoco.core.energy import Edges
from streamcoco.core.keys import EMPTY, distance_of, tag_of
from streamcoco.core.labeling import Labels
from streamcoco.core.running import Running
from streamcoco.core.series import exp
from streamcoco.core.space import REPEAT, Space
from streamcoco.engine.context import Context, Items
from streamcoco.engine.sources.source import Agreement, Source
from streamcoco.engine.tuning import clipped, gate

CUT_SHARE = 0.5
_REACH = 8.0  # Times a typical squared distance, an edge has fallen to 1 / e of its weight.


class Graph(Source):
    KEPT = ("agreement",)
    STATE: ClassVar[tuple[str, ...]] = KEPT
    relational = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.agreement = Agreement(context.labeling)
        self._is_tuned = context.config.smoothness == "auto"
        self.spread = self.tuning.vote_spread * self._is_tuned

    def _full_pull(self) -> float:
        """λ at full agreement."""
        return self.tuning.unseen_neighbors

    def prior(self) -> float:
        smoothness = self.context.config.smoothness
        return self._full_pull() * self.agreement.strength if smoothness == "auto" else smoothness

    def edges(self, items: Items) -> Edges:
        """Those that `write` found, between slots. Each item's weigh about 1 in all."""
        return items.shared[self.name]


class Nearest(Graph):
    """Each item and its k nearest in one space."""

    STATE = (*Graph.STATE, "_backed", "_opposed")

    def __init__(self, context: Context, space: Space) -> None:
        super().__init__(context)
        self.name = space.field
        self._space = space
        self._rare_edge = self.tuning.rare_edge * self._is_tuned
        self._backed, self._opposed = Running(), Running()

    @property
    def maturity(self) -> float:
        """From 0 to 1. The few neighbours of a new stream know less than the model."""
        members = self.context.window.end * self.context.mix.typical_share
        return gate(members, self.tuning.members) * self.clustering

    @property
    def clustering(self) -> float:
        """From 0 to 1. Noise has neighbours too. Some models' labels are noisier than others'."""
        config, level = self.context.config, self.tuning.clustering
        return gate(
            self.agreement.kappa, level / 3 if config.zero_shot or config.multilabel else level
        )

    @property
    def news(self) -> float:
        """From 0 to 1. Very close neighbours get the same scores, right or wrong."""
        return self.maturity * gate(self._space.radius, self.tuning.radius)

    @property
    def backing(self) -> float:
        """The share of the votes in `poll` that were for the changes, over one half."""
        votes = self._backed.total + self._opposed.total + 1
        return (self._backed.total - self._opposed.total - math.sqrt(votes) / 2) / (2 * votes)

    def poll(self, recent: Items, proposed: Ints) -> None:
        """Count the neighbours that back another source's changes, and those that oppose them."""
        nearest, base = self._space.graph.nearest, self.context.base
        backed, opposed = _poll(
            recent.slots, proposed, nearest, base, rank_weights(nearest.shape[1])
        )
        self._backed.add(backed, len(recent))
        self._opposed.add(opposed, len(recent))

    def _full_pull(self) -> float:
        tuning = self.tuning
        if self.name == "side_features":  # The model has weighed what its features explain of them.
            return super()._full_pull() * gate(1 - self.context.redundancy, tuning.novelty)
        if self.context.labeling.multilabel:  # Each label's operating point guards it instead.
            return tuning.neighbors * self.maturity * max(self.news, 1 - self.agreement.kappa)
        return tuning.neighbors * self.news * clipped(self.backing / tuning.backing + 1 / 2)

    def write(self, items: Items, support: Floats) -> bool:
        space, context, slots = self._space, self.context, items.slots
        room = len(slots) * space.k
        heads, tails, weights = np.empty(room, np.int64), np.empty(room, np.int64), np.zeros(room)
        items.shared[self.name] = Edges(heads, tails, weights)
        _hear(
            slots, items.places, space.graph.nearest, space.radius * _REACH,
            context.base, context.mix.usual, self._rare_edge, context.beliefs,
            heads, tails, weights, support,
        )  # fmt: skip
        return True

    def tune(self, recent: Items) -> None:
        nearest, base = self._space.graph.nearest, self.context.base
        heads, tails, weights = _nearest_pairs(
            recent.slots, nearest, rank_weights(nearest.shape[1])
        )
        self.agreement.add(base.take(heads, axis=0), base.take(tails, axis=0), weights)


class Links(Graph):
    """Pairs that the caller says are related."""

    name = "links"

    def write(self, items: Items, support: Floats) -> bool:
        context = self.context
        if not len(context.links.pairs):
            return False
        edges = items.shared[self.name] = self._find_edges(items.slots)
        vote(items.places, context.beliefs, context.labeling.multilabel, *edges, support)
        return True

    def _find_edges(self, slots: Ints) -> Edges:
        window, pairs = self.context.window, self.context.links.pairs
        pairs = pairs[(pairs[:, 0] >= window.first) & (pairs[:, 1] < window.end)] % window.capacity
        degrees = np.bincount(pairs.ravel(), minlength=window.capacity)
        wanted = np.zeros(window.capacity, np.bool_)
        wanted[slots] = True
        heads, tails = np.ascontiguousarray(pairs[wanted[pairs].any(axis=1)].T)
        weights = (degrees[heads] * degrees[tails]) ** -0.25
        if self.context.spaces:
            points = self.context.spaces[0].graph.points
            # Unrelated points are about 2 apart, squared, so only a far outlier is discounted much.
            weights *= np.exp(-((points[heads] - points[tails]) ** 2).sum(axis=1) / _REACH)
        return Edges(heads, tails, weights)

    def tune(self, recent: Items) -> None:
        if len(pairs := self.context.links.pairs):
            base, (start, last) = self.context.base, recent.sequences[[0, -1]]
            is_new = (start <= pairs[:, 1]) & (pairs[:, 1] <= last)
            earlier, later = (pairs[is_new] % self.capacity).T
            self.agreement.add(base[earlier], base[later], np.ones(len(earlier)))


@cache
def rank_weights(k: int) -> Floats:
    """(k,) in proportion to 1 / rank, and 1 in all."""
    weights = 1 / np.arange(1, k + 1)
    return weights / weights.sum()


@kernel
def vote(
    rows: Ints,
    beliefs: Floats,
    signed: bool,
    heads: Ints,
    tails: Ints,
    weights: Floats,
    votes: Floats,
) -> None:
    """Add to `votes` (n, C) each item's neighbours' weighted beliefs; from -1 to 1 if `signed`."""
    for edge in range(len(heads)):
        _pass_on(weights[edge], beliefs, tails[edge], signed, votes, rows[heads[edge]])
        _pass_on(weights[edge], beliefs, heads[edge], signed, votes, rows[tails[edge]])


@inlined
def _pass_on(
    weight: float, beliefs: Floats, slot: int, signed: bool, votes: Floats, row: int
) -> None:
    scale, shift = np.float32(weight * (1 + signed)), np.float32(weight * signed)
    for column in range(beliefs.shape[1] if row >= 0 else 0):
        votes[row, column] += scale * beliefs[slot, column] - shift


@inlined
def neighbor(nearest: Ints, slot: int, rank: int) -> int:
    """The slot of an item's neighbour, or -1 if there is none or it only repeats the item."""
    key, capacity = nearest[slot, rank], len(nearest)
    other = slot - tag_of(key)
    other += capacity * ((other < 0) - (other >= capacity))
    return -1 if key == EMPTY or distance_of(key) <= REPEAT else other


@allocating_kernel
def _nearest_pairs(slots: Ints, nearest: Ints, by_rank: Floats) -> tuple[Ints, Ints, Floats]:
    """Each item with each of its neighbours, and that one's weight."""
    room, size = len(slots) * len(by_rank), 0
    heads, tails, weights = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    for slot in slots:
        for rank in range(len(by_rank)):
            other = neighbor(nearest, slot, rank)
            if other >= 0:
                heads[size], tails[size], weights[size] = slot, other, by_rank[rank]
                size += 1
    return heads[:size], tails[:size], weights[:size]


@kernel
def _poll(
    slots: Ints, proposed: Ints, nearest: Ints, base: Ints, by_rank: Floats
) -> tuple[float, float]:
    backed = opposed = 0.0
    for row, slot in enumerate(slots):
        for rank in range(len(by_rank) if proposed[row] != base[slot] else 0):
            other = neighbor(nearest, slot, rank)
            if other >= 0:
                backed += by_rank[rank] * (base[other] == proposed[row])
                opposed += by_rank[rank] * (base[other] == base[slot])
    return backed, opposed


@kernel
def _hear(
    slots: Ints,
    rows: Ints,
    nearest: Ints,
    width: float,
    base: Labels,
    shares: Floats,
    rare_edge: float,
    beliefs: Floats,
    heads: Ints,
    tails: Ints,
    weights: Floats,
    votes: Floats,
) -> None:
    """Fill in an edge for each item in `slots` and each of its neighbours, and add their votes.

    It weighs exp(−d² / width) times the mean of the two `rank_weights` if they name each other,
    and otherwise stays at 0. Hubs, which many name and which name few of them back, so have no more
    say than other items.
    """
    capacity, k = nearest.shape
    total, signed = 0.0, base.ndim == 2
    for rank in range(k):
        total += 2 / (rank + 1)
    for row in range(len(slots)):
        for rank in range(k):
            head, edge = slots[row], row * k + rank
            key = nearest[head, rank]
            age = tag_of(key)
            tail = head - age
            tail += capacity * ((tail < 0) - (tail >= capacity))
            heads[edge], tails[edge] = head, tail
            if key == EMPTY or (rows[tail] >= 0 and age < 0):  # The newer end lists the pair.
                continue
            rank_back = 0
            for column in range(k):
                rank_back += (column + 1) * (tag_of(nearest[tail, column]) == -age)
            if rank_back:
                weight = (1 / (rank + 1) + 1 / rank_back) / total * exp(-distance_of(key) / width)
                if base.ndim == 1:
                    weight *= _sparing(shares[base[head]], shares[base[tail]], rare_edge)
                weights[edge] = weight
                _pass_on(weight, beliefs, tail, signed, votes, row)
                _pass_on(weight, beliefs, head, signed, votes, rows[tail])


@inlined
def _sparing(one: float, other: float, level: float) -> float:
    """From 0 to 1: what is left of an edge between classes with these shares.

    An item of a rare class is among strangers even when the model is right about it.
    """
    ratio = (min(one, other) + 1e-6) / (max(one, other) + 1e-6)
    return 1.0 if ratio >= level else max(2 * ratio / level - 1, 0.0)
