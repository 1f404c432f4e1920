"""A kernel on the examples: the model errs on an item as it did on similar labelled ones.

The rule: regress the model's errors on the features. `Regression` is kernel ridge regression on all
examples (Rasmussen and Williams, 2006, ch. 2), and `Recent` a kernel average that also counts time.

>>> similarity(np.float32([[0.0, 1.0, 1e6]]), width=1.0).round(2).tolist()[0][::2]
[1.0, 0.0]
"""

import numpy as np
from scipy import linalg

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import allocating_kernel, kernel
from streamcoco.core.keys import EMPTY, distance_of, offer, pack, tag_of
from streamcoco.core.rows import moments
from streamcoco.core.state import fill_ring
from streamcoco.engine.context import Context, Items
from streamcoco.engine.sources.example_index import ExampleIndex, distances
from streamcoco.engine.sources.source import Source

_NEAREST = 10  # The kernel's width follows the distance to the 10th nearest example.
_BLOCK = 64  # Examples whose coefficients a call's labels correct, and 4 more for each label.


class Regression(Source):
    """The coefficients α solve (K + ridge · I) α = what the model's opinions leave unexplained.

    They are solved in full only now and then. In between, each new label corrects α in a small
    block of the examples around it.
    """

    STATE = ("_width", "_solved")
    RINGS = ("_estimates", "_expiries")
    name = "examples"
    from_examples = needs_labels = True

    def __init__(self, context: Context, index: ExampleIndex) -> None:
        super().__init__(context)
        self.spread = self.tuning.kernel_spread
        self._index, self._examples = index, context.examples
        self._width = 1.0
        self._solved = 0  # The count of examples at the last full solve.
        # Each item's last estimate, and the count of examples at which it must be made again.
        self._estimates = np.zeros_like(context.beliefs)
        self._expiries = np.zeros(1, np.int64)

    def write(self, items: Items, support: Floats) -> bool:
        index, count = self._index, len(self._examples)
        if not count:
            return False
        points, squares = index.locate(items)
        if (own := items.own_examples) is not None:  # What each gets if left out, in closed form.
            inverse_factor, _ = linalg.lapack.strtri(self._solve(), lower=True)
            precisions = np.square(inverse_factor).sum(axis=0)
            estimates = self._targets(own) - index.coefficients[own] / precisions[own, None]
        elif items.rows is not None:
            estimates = self._similarity(points, squares) @ index.coefficients[:count]
        else:
            estimates = self._estimates.take(items.slots, axis=0)
            (due,) = (self._expiries[items.slots] <= self._examples.added).nonzero()
            fresh = (
                self._similarity(points.take(due, axis=0), squares[due])
                @ index.coefficients[:count]
            )
            estimates[due], items.shared[self.name] = fresh, (items.slots[due], fresh)
        anchor = np.float32(self.tuning.kernel_anchor)
        support[:] = estimates + anchor * (index.opinions(items) - np.float32(1 / 2))
        return True

    def commit(self, items: Items) -> None:
        if self.name in items.shared:
            slots, self._estimates[items.shared[self.name][0]] = items.shared[self.name]
            self._expiries[slots] = self._examples.added + self._examples.due_after

    def observe(self, count: int) -> None:
        fill_ring(self._expiries, self.context.window.end - count, count, 0)

    def study(self, slots: Ints) -> None:
        index, count = self._index, len(self._examples)
        size = _BLOCK + 4 * len(slots)
        if count >= 2 * self._solved or 2 * size >= count:
            self._solve()
            return
        nearness = index.distances(index.points[slots], index.squares[slots]).min(axis=0)
        nearness[slots] = -1
        block = np.argpartition(nearness, size)[:size]
        rows = self._similarity(index.points[block], index.squares[block])
        rows[np.arange(size), block] = 1 + self.tuning.kernel_ridge
        unexplained = self._targets(block) - rows @ index.coefficients[:count]
        index.coefficients[block] += np.linalg.solve(rows[:, block], unexplained)

    def _solve(self) -> Floats:
        """Choose the kernel's width, and solve for every coefficient. Returns Cholesky's factor."""
        index, count = self._index, len(self._examples)
        points, squares = index.points[:count], index.squares[:count]
        # Lengths count a little extra, which outweighs rounding and keeps K positive.
        apart = index.distances(points, squares) + np.float32(1e-4) * (squares[:, None] + squares)
        probes, rank = self._examples.probes(count), min(_NEAREST, count - 1)
        typical = float(np.median(np.partition(apart[probes], rank)[:, rank]))
        self._width = self.tuning.kernel_width * min(max(typical, 1e-3), _NEAREST)
        gram = similarity(apart, self._width)
        np.fill_diagonal(gram, 1 + self.tuning.kernel_ridge)
        factor = linalg.cholesky(gram, lower=True, overwrite_a=True, check_finite=False)
        solution = linalg.cho_solve(
            (factor, True), self._targets(np.arange(count)), check_finite=False
        )
        index.coefficients[:count] = solution * (self._examples.weights[:count, None] > 0)
        self._expiries[:], self._solved = 0, count
        return factor

    def _targets(self, slots: Ints) -> Floats:
        """Truths less the anchor's share of each opinion, and the mean opinion for the rest."""
        labeling, truths = self.context.labeling, self._examples.truths[: len(self._examples)]
        residuals, says = (
            self._index.residuals[: len(truths)],
            self._examples.says(self.context.costs),
        )
        usual = (labeling.counts(truths[labeling.is_class(truths)]) - moments(residuals)[0]) / len(
            truths
        )
        rest = labeling.marks(truths[slots]) - residuals[slots] - usual.astype(np.float32)
        return (residuals[slots] + np.float32(1 - self.tuning.kernel_anchor) * rest) * says[
            slots, None
        ]

    def _similarity(self, points: Floats, squares: Floats) -> Floats:
        return similarity(self._index.distances(points, squares), self._width)


class Recent(Source):
    """An example weighs exp(−d² / radius − age / span). Hold-out rows have no age, and no say."""

    name = "recent"
    needs_labels = True

    def __init__(self, context: Context, index: ExampleIndex) -> None:
        super().__init__(context)
        self.spread = self.tuning.kernel_spread / 2
        self._index = index
        self._latest: list[np.ndarray] | None = None  # Copies of the latest examples' columns.

    def write(self, items: Items, support: Floats) -> bool:
        index, examples, span = self._index, self.context.examples, self.tuning.labels
        if not len(examples) or items.rows is not None:
            return False
        if self._latest is None:
            slots = np.arange(max(0, examples.added - span), examples.added) % len(examples)
            slots = slots[examples.sequences[slots] >= 0]
            columns = (index.points, index.squares, index.residuals, examples.sequences)
            says = examples.says(self.context.costs)
            self._latest = [column[slots] for column in (*columns, says)]
        points, squares, residuals, sequences, says = self._latest
        if not len(points):
            return False
        scale = np.float32(1 / self.context.spaces[0].radius)
        apart = distances(*index.locate(items), points, squares)
        cheapest = _cheapest(apart, scale, items.sequences, sequences, span, 2 * _NEAREST)
        support[:] = _average(cheapest, says, residuals, self.tuning.kernel_ridge)
        return True

    def study(self, slots: Ints) -> None:
        self._latest = None


@kernel
def similarity(distances: Floats, width: float) -> Floats:
    """k, in place: the mean of a bell of this width and one that is four times as wide.

    The bells are rational quadratics, (1 + x / 16)⁻¹⁶ for exp(−x), which take no exponential.
    """
    scale, one = np.float32(1 / (64 * width)), np.float32(1)
    for row in range(len(distances)):
        for column in range(distances.shape[1]):
            # Further out k is as good as 0, and its powers would be slow subnormals.
            wide = one / (one + min(distances[row, column] * scale, np.float32(2)))
            for _ in range(4):
                wide *= wide
            square = wide * wide
            distances[row, column] = (wide + square * square) / np.float32(2)
    return distances


@allocating_kernel
def _cheapest(
    distances: Floats, scale: np.float32, items: Ints, examples: Ints, span: int, count: int
) -> Ints:
    """Keys for each item's `count` examples of least cost, which is minus their log weight."""
    cheapest = np.full((len(distances), count), EMPTY)
    costs, ages = np.empty(len(examples), np.float32), np.empty(len(examples), np.float32)
    # Ages count back from the newest label, so that late feedback is not all stale.
    newest = 0
    for sequence in examples:
        newest = max(newest, sequence)
    for slot in range(len(examples)):
        ages[slot] = (newest - examples[slot]) / span
    for row in range(len(distances)):
        age = np.float32(max(newest - items[row], 0) / span)
        for slot in range(len(costs)):
            costs[slot] = distances[row, slot] * scale + abs(age - ages[slot])
        bar = np.float32(np.inf)
        for slot in range(len(costs) - 1, -1, -1):
            if costs[slot] < bar:
                offer(cheapest, row, pack(costs[slot], slot))
                bar = distance_of(cheapest[row, count - 1])
    return cheapest


@allocating_kernel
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
