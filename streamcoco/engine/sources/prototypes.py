"""Prototypes: an item is like the centre of its class.

The rule: linear discriminant analysis with a shrunk covariance. `Centroids` takes the classes from
the engine's own beliefs, and `Linear` from the true labels, with the beliefs to fill the gaps.

>>> inputs, believed = np.float32([[-2], [-1], [1], [2]]), (np.zeros((2, 1)), np.zeros(2))
>>> matrix, offsets = discriminant(inputs, np.array([0, 0, 1, 1]), np.ones(4), believed)
>>> int((np.float32([0.5]) @ matrix + offsets).argmax())
1
"""

import math

import numpy as np
from scipy import linalg

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.rows import below_top, moments, normalise
from streamcoco.core.running import Running
from streamcoco.core.scaling import Scaling, fit_scaling
from streamcoco.core.state import read_ring
from streamcoco.engine.context import Context, Items
from streamcoco.engine.sources.neighbors import Nearest
from streamcoco.engine.sources.scores import LIMIT, Model, Scale, linearity
from streamcoco.engine.sources.source import Source
from streamcoco.engine.tuning import clipped, gate

_SHORT = 0.25  # A squared length below which a point's direction is mostly chance.
_FAR = 5.0  # A length, where 1 is typical. The classes say little about such a point.
_SHRINKAGE = 0.05  # The least, with very many examples.
_FOLDS = 5
MOST_SCORES = 1024  # With more classes, `Linear` leaves out the scores, which cost their square.

# Each class's sum (C, d) of the window's inputs, and its mass (C,), by the engine's beliefs.
Believed = tuple[Floats, Floats]


class Centroids(Source):
    """In the whitened space of the features."""

    STATE = (
        *("_sums", "_mass", "_square_mass", "_length", "_scale", "_means", "_offsets"),
        "_fidelity",
        "_log_mass",
    )
    name = "centroids"
    from_stream = from_beliefs = True

    def __init__(self, context: Context, model: Model, graph: Nearest) -> None:
        super().__init__(context)
        self._model, self._graph = model, graph
        self._scale = Scale(context)
        self._fidelity = Running(self.tuning.recent_items)  # Its agreement with the surer half.
        self._clear()

    def _clear(self) -> None:
        classes, width = self.context.labeling.classes, self.context.spaces[0].width
        self._sums = np.zeros((classes, width), np.float32)
        self._mass = np.zeros(classes, np.float32)
        self._log_mass: Floats = np.zeros(classes, np.float32)
        self._square_mass = np.zeros(classes, np.float32)
        self._length = Running()
        self._means: Floats | None = None
        self._offsets = np.zeros(classes, np.float32)

    def prior(self) -> float:
        """It counts when neighbours back its changes, or clusters drift under a linear model."""
        context, tuning, mix = self.context, self.tuning, self.context.mix
        if context.config.zero_shot:
            return self._graph.clustering
        looseness = 1 - min(self._graph.agreement.kappa, self._fidelity.mean())
        drift = mix.burstiness * (1 - gate(mix.wander, tuning.runs)) * linearity(context)
        drift *= gate(1 - mix.typical_share, tuning.evenness)  # One class alone is no landmark.
        drift *= self._graph.maturity * (1 - gate(looseness, tuning.looseness))
        backed = self._graph.news * clipped(self._graph.backing / tuning.backing)
        return max(tuning.centroids * backed, drift)

    def rescale(self, count: int) -> None:
        """Start again from the window."""
        window = self.context.window
        self._clear()
        if (stop := window.end - count) > window.first:
            start = max(window.first, stop - self.tuning.past_items // 2)
            self.learn(self.context.items(np.arange(start, stop)))

    def tune(self, recent: Items) -> None:
        if self._means is None:
            return
        scores = np.empty(recent.logits.shape, np.float32)
        self._score(recent, 0.0, 1.0, -np.inf, scores)
        self._scale.add(scores)
        self.write(recent, scores)
        model = self._model.support(recent)
        old, leads = self.context.labeling.decide(model)
        is_sure = leads >= np.partition(leads, len(leads) // 2)[len(leads) // 2]
        agrees = (scores.argmax(axis=1) == old)[is_sure]
        self._fidelity.add(np.count_nonzero(agrees), len(agrees))
        self._graph.poll(recent, (model + self.tuning.centroids * scores).argmax(axis=1))

    def write(self, items: Items, support: Floats) -> bool:
        if self._means is None:
            return False
        # Between two centres, the larger has more items.
        factor, tuning = self._scale.factor, self.tuning
        mass = 0.0 if self.context.config.zero_shot else tuning.centroid_mass / factor
        self._score(items, mass, factor, -tuning.centroid_depth, support)
        return True

    def learn(self, recent: Items) -> None:
        points, squares = recent.points[0], recent.squares[0]
        # Each point is brought to nearly unit length, so that none outweighs the rest.
        shrink = 1 / np.sqrt(squares + np.float32(_SHORT))
        weights = _sharpened(self.context.beliefs[recent.slots])
        keep = math.exp(-2 * len(recent) / self.tuning.past_items)
        self._sums *= keep
        self._sums += (weights * shrink[:, None]).T @ points
        mass, square_mass = moments(weights).astype(np.float32)
        self._mass = keep * self._mass + mass
        self._square_mass = keep**2 * self._square_mass + square_mass
        self._length.add(float(squares @ shrink**2), len(recent))

        centre, counts = self._sums.sum(axis=0) / self._mass.sum(), self._mass + 1
        self._log_mass = np.log(counts)
        means = self._means = (self._sums - self._mass[:, None] * centre) / counts[:, None]
        # A mean of few items is long by chance, which would count against rare classes.
        noise = self._square_mass / counts**2 * (self._length.mean() - centre @ centre)
        lengths = np.maximum(np.einsum("cd,cd->c", means, means) - noise, 0)
        self._offsets = -(means @ centre) - lengths / 2

    def _score(self, items: Items, mass: float, factor: float, floor: float, out: Floats) -> None:
        whole = items if items.whole is None else items.whole
        if (products := whole.shared.get(self.name)) is None:
            assert self._means is not None
            products = whole.shared[self.name] = whole.points[0].dot(self._means.T)
        _to_scores(
            products, items.squares[0], self._offsets, self._log_mass, mass, factor, floor, out
        )


class Linear(Source):
    """On the scores and all features: a new head. With no features, it learns the confusions.

    Whitening the features as the graph does would hide the very directions that the model misses.
    """

    STATE = ("_scalings", "_score_scale", "_matrix", "_offsets", "_scale", "_unstudied")
    name = "linear"
    from_examples = needs_labels = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._fields = [space.field for space in context.spaces]
        self._scalings: list[tuple[Floats, Floats]] = []
        self._score_scale = 1.0
        self._matrix: Floats | None = None
        self._offsets = np.zeros(context.labeling.classes, np.float32)
        self._scale = Scale(context)
        self._unstudied = 0  # Examples since the last fit.

    def write(self, items: Items, support: Floats) -> bool:
        if self._matrix is None:
            return False
        own = items.own_examples
        scores = self._scores(items) if own is None else self._cross_validate(own)
        below_top(scores, self._scale.factor, -LIMIT / 2, support)
        return True

    def tune(self, recent: Items) -> None:
        if self._matrix is not None:
            self._scale.add(self._scores(recent))

    def study(self, slots: Ints) -> None:
        self._unstudied += len(slots)
        if self.context.examples.is_due(self._unstudied):
            self._unstudied, training = 0, self._training_set()
            self._matrix, offsets = discriminant(*training)
            self._offsets = offsets + self.context.costs.tilt
            # Until items arrive, the examples give the scale. It is too high, as they were fitted.
            inputs, self._scale = training[0][-self.tuning.recent_items :], Scale(self.context)
            self._scale.add(inputs @ self._matrix + self._offsets, 1 / len(inputs))

    def _scores(self, items: Items) -> Floats:
        if items.whole is not None:
            return self._scores(items.whole)[-len(items) :]
        if self.name not in items.shared:
            assert self._matrix is not None
            features = [getattr(items.rows, name) for name in self._fields] if items.rows else None
            inputs = self._inputs(items.logits, features or self._features(items.sequences))
            items.shared[self.name] = inputs @ self._matrix + self._offsets
        return items.shared[self.name]

    def _features(self, sequences: Ints) -> list[Floats]:
        return [read_ring(getattr(self.context.archive, name), sequences) for name in self._fields]

    def _inputs(self, logits: Floats, features: list[Floats]) -> Floats:
        parts = [
            Scaling(*scaling).apply(part)
            for scaling, part in zip(self._scalings, features, strict=True)
        ]
        if (classes := logits.shape[1]) <= MOST_SCORES:
            centred = logits - np.add.reduce(logits, axis=1, keepdims=True) / classes
            parts.append(centred * np.float32(self._score_scale))
        inputs = np.concatenate(parts, axis=1)
        return inputs.clip(-_FAR, _FAR, out=inputs)

    def _training_set(self) -> tuple[Floats, Ints, Floats, Believed]:
        """Choose the scalings anew, and give what `discriminant` takes."""
        context, examples = self.context, self.context.examples
        slots = examples.usable()
        rows = examples.rows.read(slots)
        logits = context.labeling.logits(rows.scores)
        features = [getattr(rows, name) for name in self._fields]
        centred = logits - logits.mean(axis=1, keepdims=True)
        lengths = np.linalg.norm(centred - centred.mean(axis=0), axis=1)
        self._score_scale = self.tuning.head_scores / max(float(np.median(lengths)), 1e-6)
        self._scalings = [fit_scaling(part[examples.probes(len(part))], None) for part in features]
        inputs, truths = self._inputs(logits, features), examples.truths[slots]
        return inputs, truths, examples.weights[slots], self._believed()

    def _believed(self) -> Believed:
        context, borrowed = self.context, self.tuning.head_borrowed
        start = max(context.window.first, context.judged - context.examples.capacity)
        sequences = np.arange(start, context.judged)
        beliefs = _sharpened(read_ring(context.beliefs, sequences))
        logits = context.labeling.logits(read_ring(context.archive.scores, sequences))
        beliefs *= borrowed / (beliefs.sum(axis=0) + borrowed)
        return beliefs.T @ self._inputs(logits, self._features(sequences)), beliefs.sum(axis=0)

    def _cross_validate(self, slots: Ints) -> Floats:
        """The scores of these examples, each from a fit that left it out."""
        inputs, truths, weights, believed = self._training_set()
        rows = np.searchsorted(self.context.examples.usable(), slots)
        scores = np.zeros((len(slots), self.context.labeling.classes), np.float32)
        # Dealt out class by class, so that every fold has its share of each.
        order = np.argsort(truths[rows], kind="stable")
        for fold in (order[start::_FOLDS] for start in range(_FOLDS)):
            kept = weights.copy()
            kept[rows[fold]] = 0
            matrix, offsets = discriminant(inputs, truths, kept, believed)
            scores[fold] = inputs[rows[fold]] @ matrix + offsets + self.context.costs.tilt
        self._scale = Scale(self.context)
        self._scale.add(scores, 1 / len(scores))
        return scores


def discriminant(
    inputs: Floats, truths: Ints, weights: Floats, believed: Believed
) -> tuple[Floats, Floats]:
    """The matrix (d, C) and offsets (C,) of shrinkage LDA on weighted examples."""
    width, total = inputs.shape[1], float(weights.sum()) + 1e-9
    marks = np.zeros((len(truths), len(believed[1])), np.float32)
    marks[np.arange(len(truths)), truths] = weights
    centre, counts = weights @ inputs / total, marks.sum(axis=0)
    sums = marks.T @ (inputs - centre) + believed[0] - believed[1][:, None] * centre
    means = sums / (counts + believed[1] + np.float32(_SHORT))[:, None]
    residuals = (inputs - centre - means[truths]) * np.sqrt(weights / total)[:, None]
    shrinkage = _SHRINKAGE + (1 - _SHRINKAGE) * width / (width + total)
    ridge = shrinkage / (1 - shrinkage + 1e-6) * float(np.square(residuals).sum()) / width + 1e-9
    directions = _solve_ridge(residuals, ridge, means.T) / (1 - shrinkage + 1e-6)
    offsets = (
        np.log(counts + 1) - centre @ directions - np.einsum("cd,dc->c", means, directions) / 2
    )
    return directions.astype(np.float32, order="C"), offsets.astype(np.float32)


def _solve_ridge(rows: Floats, ridge: float, targets: Floats) -> Floats:
    """(RᵀR + ridge · I)⁻¹ targets, through whichever of RᵀR and RRᵀ is smaller."""
    is_wide = rows.shape[1] > len(rows)
    gram = (rows @ rows.T if is_wide else rows.T @ rows).astype(np.float64)
    gram[np.diag_indices_from(gram)] += ridge
    factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    if is_wide:
        return (targets - rows.T @ linalg.cho_solve(factor, rows @ targets)) / ridge
    return linalg.cho_solve(factor, targets)


def _sharpened(beliefs: Floats) -> Floats:
    squares = np.square(beliefs)
    normalise(squares)
    return squares


@kernel
def _to_scores(
    products: Floats,
    squares: Floats,
    offsets: Floats,
    log_mass: Floats,
    mass: float,
    factor: float,
    floor: float,
    out: Floats,
) -> None:
    for row in range(len(squares)):
        square, given = squares[row], len(products) - len(squares) + row
        say = np.float32(_FAR**2 / max(square, _FAR**2))
        shrink = np.float32(1 / np.sqrt(square + _SHORT))
        for column in range(len(offsets)):
            score = (products[given, column] * shrink + offsets[column]) * say
            out[row, column] = score + np.float32(mass) * log_mass[column]
    below_top(out, factor, floor, out)
