"""The labelled examples as points in the stream's space, each with the model's error there."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import inlined, kernel
from streamcoco.core.neighbors import FAR
from streamcoco.engine.context import Context, Items
from streamcoco.engine.examples import ByExample
from streamcoco.engine.sources.source import Source


class ExampleIndex(ByExample):
    STATE = ("epoch",)
    RINGS = ("points", "squares", "residuals", "coefficients")
    BLANK: ClassVar[Mapping[str, Any]] = {"squares": FAR}

    def __init__(self, context: Context, scorers: list[Source]) -> None:
        super().__init__(context.examples)
        self._context = context
        self._scorers = scorers
        self.points = np.zeros((1, sum(space.width for space in context.spaces)), np.float32)
        self.squares = np.zeros(1, np.float32)
        self.residuals = np.zeros((1, context.labeling.classes), np.float32)
        self.coefficients = np.zeros((1, context.labeling.classes), np.float32)  # The kernel's α.
        self.epoch = 0

    def opinions(self, items: Items) -> Floats:
        """(n, C) the model's probabilities, tempered and fused."""
        logits: Any = 0
        for scorer in self._scorers:
            logits = logits + np.float32(scorer.prior()) * scorer.support(items)  # type: ignore[operator]
        return self._context.labeling.probabilities(logits)

    def locate(self, items: Items) -> tuple[Floats, Floats]:
        """The items' points in all spaces side by side, and their squared lengths."""
        if (spaces := len(items.points)) == 1:
            return items.points[0], items.squares[0]
        return np.hstack(items.points) * np.float32(spaces**-0.5), np.mean(items.squares, axis=0)

    def distances(self, points: Floats, squares: Floats) -> Floats:
        """(n, examples) squared distances to all examples."""
        slots = slice(len(self.examples))
        return distances(points, squares, self.points[slots], self.squares[slots])

    def products(self, items: Items) -> Floats:
        """(n, examples) dot products. Those of a call's arrivals are worked out once for all."""
        whole = items if items.whole is None or len(items) > items.whole.arrivals else items.whole
        if len(whole.shared.get("products", ())) < len(items):
            points = self.locate(whole)[0][-max(len(items), whole.arrivals) :]
            whole.shared["products"] = points @ self.points[: len(self.examples)].T
        return whole.shared["products"][-len(items) :]

    def nearest(self, items: Items) -> Floats:
        """(n,) each item's squared distance to the nearest example but itself."""
        products, found = self.products(items), np.empty(len(items), np.float32)
        if items.own_examples is not None:
            products = products.copy()
            products[np.arange(len(items)), items.own_examples] = -np.inf
        _least_distances(products, self.locate(items)[1], self.squares, found)
        return found

    def place(self, slots: Ints) -> None:
        """Take in the examples in these slots, which are new or have a new label."""
        self.reserve(self.examples.added)
        labeling, truths = self._context.labeling, self.examples.truths[slots]
        items = self._context.outsiders(self.examples.rows.read(slots))
        is_present = self.examples.is_present()[slots, None]
        is_known = (truths >= 0) if labeling.multilabel else is_present
        self.residuals[slots] = (labeling.marks(truths) - self.opinions(items)) * is_known
        points, squares = self.locate(items)
        # An erased one is put out of every item's reach.
        self.points[slots], self.squares[slots] = (
            points * is_present,
            np.where(is_present[:, 0], squares, FAR),
        )


def distances(points: Floats, squares: Floats, others: Floats, their_squares: Floats) -> Floats:
    found = points @ others.T
    _to_distances(found, squares, their_squares)
    return found


@inlined
def distance(product: np.float32, square: np.float32, other: np.float32) -> np.float32:
    """Squared, between two points with this dot product and these squared lengths."""
    return max(square + other - (product + product), np.float32(0))


@kernel
def _to_distances(products: Floats, squares: Floats, others: Floats) -> None:
    for row in range(len(products)):
        for column in range(products.shape[1]):
            products[row, column] = distance(products[row, column], squares[row], others[column])


@kernel
def _least_distances(products: Floats, squares: Floats, others: Floats, found: Floats) -> None:
    for row in range(len(products)):
        least = np.float32(np.inf).view(np.int32)  # The minimum of integers vectorises.
        for column in range(products.shape[1]):
            apart = distance(products[row, column], squares[row], others[column])
            least = min(least, np.float32(apart).view(np.int32))
        found[row] = np.int32(least).view(np.float32)
