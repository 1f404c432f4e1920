"""Where the model errs: kernel regressions on the errors at the labelled examples."""

from typing import NamedTuple

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.keys import EMPTY, distance_of, offer, pack, tag_of
from streamcoco.evidence.atlas import Atlas
from streamcoco.evidence.examples import HELD_OUT
from streamcoco.evidence.source import Items, Scene, Source

CORRECTION = 0.25  # The say of a label that may have been given only because the answer was wrong.
_FARTHEST = 20.0  # An example whose weight is below exp(-20) is not looked at.


class Kernel(NamedTuple):
    """An example weighs exp(−d² / (width · radius) − age / span)."""

    name: str
    prior: float
    heaviest: int  # Only this many of the heaviest examples are used.
    width: float
    span: float  # Items. A finite span leaves out the hold-out rows, which have no age.
    doubt: float  # The weight of an imagined example on which the model is right.


EXAMPLES = Kernel("examples", prior=4.0, heaviest=10, width=0.25, span=np.inf, doubt=0.02)
RECENT = Kernel("recent", prior=1.5, heaviest=20, width=1.0, span=500.0, doubt=0.1)


class Residuals(Source):
    spread = 2.0

    def __init__(self, scene: Scene, atlas: Atlas, shape: Kernel) -> None:
        super().__init__(scene)
        self.name = shape.name
        self._atlas = atlas
        self._shape = shape

    def prior(self) -> float:
        return self._shape.prior if len(self._atlas.examples) else 0.0

    def support(self, items: Items) -> Floats | None:
        atlas, shape, examples = self._atlas, self._shape, self._atlas.examples
        if not (count := len(examples)):
            return None
        sequences = examples.sequences[:count]
        is_held_out, newest = sequences == HELD_OUT, sequences.max()
        is_timed = shape.span < np.inf
        if is_timed and (newest == HELD_OUT or items.own_examples is not None):
            return None
        radius = self.scene.spaces[-1].radius if items.own_examples is None else atlas.own_radius
        scale = np.float32(1 / (shape.width * radius))
        costs = atlas.squares[:count] * scale
        if is_timed:
            costs[is_held_out] = np.inf
        fair = max(self.scene.sample.fairness, CORRECTION)
        says = np.where(examples.sampled[:count], fair, CORRECTION)
        says[is_held_out] = atlas.coverage
        # Ages count back from the newest label, so that late feedback is not all stale.
        ages = ((newest - sequences) / shape.span).astype(np.float32)
        item_ages = (np.maximum(newest - items.sequences, 0) / shape.span).astype(np.float32)
        cheapest = _cheapest(
            atlas.products(items), items.squares[-1], scale, costs, item_ages, ages, shape.heaviest
        )
        return _average(cheapest, says, atlas.residuals, shape.doubt)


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
