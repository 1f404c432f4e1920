"""What a linear head would learn from the labelled examples: linear discriminant analysis."""

import numpy as np
from scipy import linalg

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.rows import below_top
from streamcoco.core.running import Running
from streamcoco.core.scaling import Scaling, fit_scaling
from streamcoco.core.state import read_ring
from streamcoco.engine.evidence.scores import LEAD
from streamcoco.engine.evidence.source import Items, Scene, Source

SCORES = 0.35  # The length of an item's scores beside its features, whose length is about 1.
SHRINKAGE = 0.05
BORROWED = 2.0  # Each class's mean starts from this many examples' worth of the window's beliefs.
DEPTH = 12.0  # Nats below the best class at which all others are level.
REMOTE = 0.1  # The least that a hold-out row counts for, however far from the stream it lies.
_GROWTH = 0.08  # A fit is due when this share of the examples is new.
_FOLDS = 5
_FEWEST = 4
_FARTHEST = 10.0
_LEAD_SPAN = 256
_BORROW_FROM = 2048  # Items.

# Each class's sum (C, d) of the window's inputs, and its mass (C,), by the engine's beliefs.
Believed = tuple[Floats, Floats]


class Linear(Source):
    """On the scores alone it learns the confusions between classes, and a bias and scale for each.

    That has few parameters, so few labels set it. With the features too, it is a whole new head.
    Whitening those as the graph does would hide the very directions that the model misses.
    """

    STATE = ("_scalings", "_score_scale", "_matrix", "_offsets", "_lead", "_fitted")

    def __init__(self, scene: Scene, fields: list[str]) -> None:
        """`fields` names the parts of `Rows` that it sees beside the scores."""
        super().__init__(scene)
        self.name = "linear" if fields else "confusions"
        self._fields = fields
        self._scalings: list[tuple[Floats, Floats]] = []
        self._score_scale = 1.0
        self._matrix: Floats | None = None
        self._offsets = np.zeros(scene.labeling.classes, np.float32)
        self._lead = Running(_LEAD_SPAN)
        self._fitted = 0  # The count of examples at the last fit.

    def support(self, items: Items) -> Floats | None:
        if items.own_examples is not None:
            return self._cross_validate(items.own_examples)
        if self._matrix is None or self._lead.mean() < 1e-9:
            return None
        return below_top(self._scores(items), LEAD / self._lead.mean(), -DEPTH)

    def tune(self, recent: Items) -> None:
        if self._matrix is not None:
            self._lead.add(self._mean_lead(self._scores(recent)) * len(recent), len(recent))

    def study(self, slots: Ints) -> None:
        examples = self.scene.examples
        is_due = examples.added - self._fitted >= _GROWTH * len(examples)
        if is_due and len(examples) >= _FEWEST:
            self._fit(*self._training_set())

    def _mean_lead(self, scores: Floats) -> float:
        return float(self.scene.labeling.decide(scores)[1].mean())

    def _scores(self, items: Items) -> Floats:
        if items.whole is not None:
            return self._scores(items.whole)[-len(items) :]
        if self.name not in items.shared:
            assert self._matrix is not None
            inputs = self._inputs(items.logits, self._features(items.sequences))
            items.shared[self.name] = inputs @ self._matrix + self._offsets
        return items.shared[self.name]

    def _features(self, sequences: Ints) -> list[Floats]:
        return [read_ring(getattr(self.scene.archive, name), sequences) for name in self._fields]

    def _inputs(self, logits: Floats, features: list[Floats]) -> Floats:
        parts = [
            Scaling(*scaling).apply(part)
            for scaling, part in zip(self._scalings, features, strict=True)
        ]
        scores = (logits - logits.mean(axis=1, keepdims=True)) * np.float32(self._score_scale)
        inputs = np.hstack([*parts, scores])
        return inputs.clip(-_FARTHEST, _FARTHEST, out=inputs)

    def _training_set(self) -> tuple[Floats, Ints, Floats, Believed]:
        """Choose the scalings anew, and give what `discriminant` takes."""
        scene, count = self.scene, len(self.scene.examples)
        rows = scene.examples.rows
        logits = scene.labeling.logits(rows.scores[:count])
        features = [getattr(rows, name)[:count] for name in self._fields]
        centred = logits - logits.mean(axis=1, keepdims=True)
        lengths = np.linalg.norm(centred - centred.mean(axis=0), axis=1)
        self._score_scale = SCORES / max(float(np.quantile(lengths, 0.6)), 1e-6)
        self._scalings = [fit_scaling(part[:: 1 + count // 256], None) for part in features]
        truths = scene.examples.truths[:count].clip(0)
        weights = scene.example_weights(by_cost=False)
        # One line fits all examples, so rows from elsewhere would bend it for the stream too.
        weights[scene.examples.held_out()] *= max(scene.hold_out.likeness, REMOTE)
        return self._inputs(logits, features), truths, weights, self._believed()

    def _believed(self) -> Believed:
        scene = self.scene
        sequences = np.arange(max(scene.window.first, scene.judged - _BORROW_FROM), scene.judged)
        beliefs = np.square(read_ring(scene.beliefs, sequences))
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        logits = scene.labeling.logits(read_ring(scene.archive.scores, sequences))
        return beliefs.T @ self._inputs(logits, self._features(sequences)), beliefs.sum(axis=0)

    def _fit(self, inputs: Floats, truths: Ints, weights: Floats, believed: Believed) -> None:
        self._fitted = self.scene.examples.added
        self._matrix, offsets = discriminant(inputs, truths, weights, believed)
        self._offsets = offsets + self.scene.costs.tilt
        # Until items arrive, the examples give the scale. It is too high, as they were fitted.
        self._lead = Running(_LEAD_SPAN)
        self._lead.add(self._mean_lead(inputs[-64:] @ self._matrix + self._offsets), 1)

    def _cross_validate(self, slots: Ints) -> Floats | None:
        """The support for these examples, each from a fit that left it out."""
        if len(self.scene.examples) < _FEWEST:
            return None
        inputs, truths, weights, believed = self._training_set()
        self._fit(inputs, truths, weights, believed)
        scores = np.zeros((len(slots), self.scene.labeling.classes), np.float32)
        # Dealt out class by class, so that every fold has its share of each.
        order = np.argsort(truths[slots], kind="stable")
        for fold in range(_FOLDS):
            rows, kept = order[fold::_FOLDS], weights.copy()
            kept[slots[rows]] = 0
            matrix, offsets = discriminant(inputs, truths, kept, believed)
            scores[rows] = inputs[slots[rows]] @ matrix + offsets + self.scene.costs.tilt
        lead = self._mean_lead(scores)
        return below_top(scores, LEAD / lead, -DEPTH) if lead > 1e-9 else None


def discriminant(
    inputs: Floats, truths: Ints, weights: Floats, believed: Believed
) -> tuple[Floats, Floats]:
    """The matrix (d, C) and offsets (C,) of shrinkage LDA on weighted examples."""
    width, total = inputs.shape[1], float(weights.sum()) + 1e-9
    marks = np.zeros((len(truths), len(believed[1])), np.float32)
    marks[np.arange(len(truths)), truths] = weights
    centre, counts = weights @ inputs / total, marks.sum(axis=0)
    borrowed = BORROWED / (believed[1] + BORROWED)
    sums = marks.T @ (inputs - centre)
    sums += borrowed[:, None] * (believed[0] - believed[1][:, None] * centre)
    masses = counts + borrowed * believed[1] + np.float32(0.3)
    means = sums / masses[:, None]
    residuals = (inputs - centre - means[truths]) * np.sqrt(weights / total)[:, None]
    shrinkage = SHRINKAGE + (1 - SHRINKAGE) * width / (width + total)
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
