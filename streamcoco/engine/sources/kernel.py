"""A kernel on the examples: the model errs on an item as it did on similar labelled ones.

The rule: regress the model's errors on the features. `Regression` is kernel ridge regression on all
examples (Rasmussen and Williams, 2006, ch. 2), and `Recent` a kernel average that also counts time.

>>> similarity(np.float32([[0.0, 1.0, 1e6]]), width=1.0).round(2).tolist()[0][::2]
[1.0, 0.0]
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy import linalg

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import inlined, kernel
from streamcoco.core.neighbors import BLOCK
from streamcoco.core.rows import moments
from streamcoco.core.series import exp
from streamcoco.engine.context import Context, Items
from streamcoco.engine.sources.example_index import ExampleIndex, distance, distances
from streamcoco.engine.sources.source import Source

_NEAREST = 10  # The kernel's width follows the distance to the 10th nearest example.
_BLOCK = 64  # Examples whose coefficients a call's labels correct, and 4 more for each label.
_DEAREST = np.float32(16)  # An example of a higher cost has no weight to speak of.
_HALVINGS = 20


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
        if (own := items.own_examples) is not None:  # What each gets if left out, in closed form.
            inverse_factor, _ = linalg.lapack.strtri(self._solve(), lower=True)
            precisions = np.square(inverse_factor).sum(axis=0)
            estimates = self._targets(own) - index.coefficients[own] / precisions[own, None]
        elif items.rows is not None:
            estimates = self._estimate(index.products(items).copy(), index.locate(items)[1])
        else:
            estimates = self._recall(items)
        anchor = np.float32(self.tuning.kernel_anchor)
        support[:] = estimates + anchor * (index.opinions(items) - np.float32(1 / 2))
        return True

    def _recall(self, items: Items) -> Floats:
        """The window's estimates, made anew for the arrivals and for any that have expired."""
        index, old = self._index, len(items) - items.arrivals
        points, squares = index.locate(items)
        estimates, expiries = self._estimates.take(items.slots, 0), self._expiries.take(items.slots)
        (due,) = (expiries[:old] <= self._examples.added).nonzero()
        if len(due):
            products = points.take(due, 0) @ index.points[: len(self._examples)].T
            estimates[due] = self._estimate(products, squares[due])
        if items.arrivals:
            products = index.products(items.tail(items.arrivals))
            estimates[old:] = self._estimate(products, squares[old:])
            del items.shared["products"]  # They have been overwritten.
        expiries[due] = expiries[old:] = self._examples.added + self._examples.due_after
        items.shared[self.name] = estimates, expiries
        return estimates

    def _estimate(self, products: Floats, squares: Floats) -> Floats:
        _to_similarities(products, squares, self._index.squares, self._width)
        return products @ self._index.coefficients[: len(self._examples)]

    def commit(self, items: Items) -> None:
        self._estimates[items.slots], self._expiries[items.slots] = items.shared[self.name]

    def study(self, slots: Ints) -> None:
        index, count = self._index, len(self._examples)
        size = _BLOCK + 4 * len(slots)
        if count >= 2 * self._solved or 2 * size >= count:
            self._solve()
            return
        nearness = index.distances(index.points[slots], index.squares[slots]).min(axis=0)
        nearness[slots] = -1
        block = np.argpartition(nearness, size)[:size]
        rows = index.points[block] @ index.points[:count].T
        _to_similarities(rows, index.squares[block], index.squares, self._width)
        rows[np.arange(size), block] = 1 + self.tuning.kernel_ridge
        unexplained = self._targets(block) - rows @ index.coefficients[:count]
        index.coefficients[block] += linalg.lapack.sgesv(rows.take(block, 1), unexplained)[2]

    def _solve(self) -> Floats:
        """Choose the kernel's width, and solve for every coefficient. Returns Cholesky's factor."""
        index, count = self._index, len(self._examples)
        points, squares = index.points[:count], index.squares[:count]
        # Lengths count a little extra, which outweighs rounding and keeps K positive.
        squares = squares * np.float32(1 + 1e-4)
        probes, rank = self._examples.probes(count), min(_NEAREST, count - 1)
        apart = distances(points[probes], squares[probes].copy(), points, squares)
        typical = float(np.median(np.partition(apart, rank)[:, rank]))
        self._width = self.tuning.kernel_width * min(max(typical, 1e-3), _NEAREST)
        # BLAS fills one triangle, in Fortran's order, which LAPACK then factors where it lies.
        gram = linalg.blas.ssyrk(1.0, points.T, trans=True, lower=True)
        _to_similarities(gram.T, squares, squares, self._width)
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
        own, own_squares = index.locate(items)
        # Ages count back from the newest label, so that late feedback is not all stale.
        newest, scale = sequences.max(), 1 / self.context.spaces[0].radius
        ages = (
            np.maximum(newest - each, 0).astype(np.float32) / span
            for each in (items.sequences, sequences)
        )
        costs = own @ points.T
        _to_costs(costs, own_squares, squares, scale, *ages)
        _average(costs, 2 * _NEAREST, says, residuals, self.tuning.kernel_ridge, support)
        return True

    def study(self, slots: Ints) -> None:
        self._latest = None


@kernel
def similarity(distances: Floats, width: float) -> Floats:
    """k, in place."""
    for row in range(len(distances)):
        for column in range(distances.shape[1]):
            distances[row, column] = _bell(distances[row, column], np.float32(1 / (64 * width)))
    return distances


@kernel
def _to_similarities(products: Floats, squares: Floats, others: Floats, width: float) -> None:
    for row in range(len(products)):
        for column in range(products.shape[1]):
            apart = distance(products[row, column], squares[row], others[column])
            products[row, column] = _bell(apart, np.float32(1 / (64 * width)))


@inlined
def _bell(apart: np.float32, scale: np.float32) -> np.float32:
    """The mean of a bell of the kernel's width and one that is four times as wide.

    The bells are rational quadratics, (1 + x / 16)⁻¹⁶ for exp(−x), which take no exponential.
    """
    one = np.float32(1)
    # Further out k is as good as 0, and its powers would be slow subnormals.
    wide = one / (one + min(apart * scale, np.float32(2)))
    for _ in range(4):
        wide *= wide
    square = wide * wide
    return (wide + square * square) / np.float32(2)


@kernel
def _to_costs(
    products: Floats, squares: Floats, others: Floats, scale: float, ages: Floats, theirs: Floats
) -> None:
    """In place: minus the log of each example's weight."""
    for row in range(len(products)):
        for column in range(products.shape[1]):
            apart = distance(products[row, column], squares[row], others[column])
            products[row, column] = apart * np.float32(scale) + abs(ages[row] - theirs[column])


@kernel
def _average(
    costs: Floats, count: int, says: Floats, residuals: Floats, doubt: float, means: Floats
) -> None:
    """Add to zeros the weighted mean residual of each row's `count` examples of least cost."""
    for row in range(len(costs)):
        bar, total = _bar(costs, row, count), np.float32(doubt)
        for start in range(0, costs.shape[1], BLOCK):
            hits = np.uint64(0)
            for offset in range(min(BLOCK, costs.shape[1] - start)):
                hits |= np.uint64(costs[row, np.uint64(start + offset)] <= bar) << np.uint64(offset)
            while hits:
                slot = start + np.int64(trailing_zeros(hits))  # type: ignore[call-arg]
                hits &= hits - np.uint64(1)
                weight = exp(-costs[row, slot])
                total += weight
                share = np.float32(weight * says[slot])
                for column in range(residuals.shape[1]):
                    means[row, column] += share * residuals[slot, column]
        for column in range(residuals.shape[1]):
            means[row, column] /= total


@inlined
def _bar(costs: Floats, row: int, count: int) -> np.float32:
    """The cost that a row's `count` least are under, with any that tie. It needs no sorting."""
    low, high = np.float32(0), _DEAREST
    for _ in range(_HALVINGS):
        bar, under = (low + high) / np.float32(2), np.int32(0)
        for column in range(costs.shape[1]):
            under = np.int32(under + (costs[row, column] <= bar))
        if under == count:
            return bar
        low, high = (bar, high) if under < count else (low, bar)
    return high
