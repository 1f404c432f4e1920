"""Where the model has erred lately: a kernel average of its errors on recent feedback.

An example weighs exp(−d² / radius − age / SPAN). Hold-out rows have no age, and do not count.
"""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.keys import EMPTY, distance_of, offer, pack, tag_of
from streamcoco.engine.evidence.example_index import ExampleIndex
from streamcoco.engine.evidence.source import Items, Scene, Source

SPAN = 500  # Items.
DOUBT = 0.05  # The weight of an imagined example on which the model is right.
LATEST = 512  # Examples. Earlier ones are seldom recent, and would cost as much time.
_HEAVIEST = 20  # Only this many examples are used for an item,
_FARTHEST = 20.0  # and none that weighs less than exp(-20).


class Recent(Source):
    name = "recent"
    spread = 2.0

    def __init__(self, scene: Scene, index: ExampleIndex) -> None:
        super().__init__(scene)
        self._index = index

    def support(self, items: Items) -> Floats | None:
        index = self._index
        if not (count := len(index.examples)) or items.own_examples is not None:
            return None
        slots = np.arange(max(0, index.examples.added - LATEST), index.examples.added) % count
        sequences = index.examples.sequences[slots]
        if (newest := sequences.max()) < 0:
            return None
        scale = np.float32(1 / self.scene.spaces[-1].radius)
        costs = index.squares[slots] * scale
        costs[sequences < 0] = np.inf
        # Ages count back from the newest label, so that late feedback is not all stale.
        ages = ((newest - sequences) / SPAN).astype(np.float32)
        item_ages = (np.maximum(newest - items.sequences, 0) / SPAN).astype(np.float32)
        products = items.points[-1] @ index.points[slots].T
        cheapest = _cheapest(products, items.squares[-1], scale, costs, item_ages, ages, _HEAVIEST)
        says = self.scene.example_weights()[slots]
        return _average(cheapest, says, index.residuals[slots], DOUBT)


@kernel
def _cheapest(
    products: Floats,
    squares: Floats,
    scale: np.float32,
    example_costs: Floats,
    item_ages: Floats,
    example_ages: Floats,
    count: int,
) -> Ints:
    """Keys for each item's `count` examples of least cost, which is minus their log weight."""
    cheapest = np.full((len(products), count), EMPTY)
    costs = np.empty(products.shape[1], np.float32)
    for row in range(len(products)):
        square, age = squares[row], item_ages[row]
        for slot in range(len(costs)):
            apart = (square - np.float32(2) * products[row, slot]) * scale + example_costs[slot]
            costs[slot] = max(apart, np.float32(0)) + abs(age - example_ages[slot])
        bar = np.float32(_FARTHEST)
        for slot in range(len(costs) - 1, -1, -1):
            if costs[slot] < bar:
                offer(cheapest, row, pack(costs[slot], slot))
                bar = min(bar, distance_of(cheapest[row, count - 1]))
    return cheapest


@kernel
def _average(cheapest: Ints, says: Floats, residuals: Floats, doubt: float) -> Floats:
    means = np.zeros((len(cheapest), residuals.shape[1]), np.float32)
    for row in range(len(cheapest)):
        total = np.float32(doubt)
        for key in cheapest[row]:
            slot, weight = tag_of(key), np.exp(-distance_of(key))
            total += weight
            share = np.float32(weight * says[slot])
            for column in range(residuals.shape[1]):
                means[row, column] += share * residuals[slot, column]
        for column in range(residuals.shape[1]):
            means[row, column] /= total
    return means
