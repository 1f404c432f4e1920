"""The labelled examples as points in the stream's space, each with the model's error there."""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.running import Running
from streamcoco.core.state import Stateful, Tree
from streamcoco.engine.evidence.examples import CAPACITY, Examples
from streamcoco.engine.evidence.priors import ramp, score_weights
from streamcoco.engine.evidence.scores import Tempered
from streamcoco.engine.evidence.source import Items, Scene

# How much further the stream may lie from the hold-out rows than they do from each other, as the
# log of a ratio of squared distances, before they count less and before they count nothing.
REMOTENESS = (0.2, 0.8)
# The share of the stream's classes that they must cover, to count at all and to count in full.
COVERAGE = (0.5, 0.8)
CORRECTION = 0.25  # The say of a label that may have been given only because the answer was wrong.
_PROBES = 256  # Hold-out rows whose distances to the others are measured.
_PROBES_PER_REVIEW = 16
_SHORTFALL = 3.0  # A class is covered unless it is this many times rarer there than in the stream.


class ExampleIndex(Stateful):
    STATE = ("_epoch", "_stream_gap", "_own_gap", "_held_shares", "coverage")
    RINGS = ("points", "squares", "residuals", "coefficients")

    def __init__(self, scene: Scene, examples: Examples, scorers: list[Tempered]) -> None:
        self.examples = examples
        self._scene = scene
        self._scorers = scorers
        self.points = np.zeros((CAPACITY, scene.spaces[-1].width), np.float32)
        self.squares = np.zeros(CAPACITY, np.float32)
        self.residuals = np.zeros((CAPACITY, scene.labeling.classes), np.float32)
        self.coefficients = np.zeros((CAPACITY, scene.labeling.classes), np.float32)  # α.
        self.coverage = 1.0  # From 0 to 1. Rows of few classes would pull every item to those.
        self._held_shares = np.zeros(scene.labeling.classes)
        self._own_gap = 0.0
        self._stream_gap = Running(span=128)
        self._epoch = 0

    @property
    def likeness(self) -> float:
        """From 0 to 1: how well the hold-out rows stand for the stream."""
        remoteness = self._stream_gap.mean(self._own_gap) - self._own_gap
        return self.coverage * (1 - ramp(remoteness, *REMOTENESS))

    def says(self) -> Floats:
        """(examples,) from 0 to 1: how far each label is believed to stand for its surroundings."""
        examples = self.examples
        fair = max(self._scene.sample.fairness, CORRECTION)
        says = np.where(examples.sampled[: len(examples)], fair, CORRECTION)
        says[examples.held_out()] = self.coverage
        return says

    def opinions(self, items: Items) -> Floats:
        """(n, C) the model's probabilities, tempered and fused."""
        weights = score_weights(self._scene.linearity, self._scene.has_pairs)
        logits = sum(np.float32(weights[each.name]) * each.support(items) for each in self._scorers)
        return self._scene.labeling.probabilities(np.asarray(logits))

    def place(self, slots: Ints) -> None:
        """Take in the examples in these slots, which are new or have a new label."""
        labeling, truths = self._scene.labeling, self.examples.truths[slots]
        items = self._scene.outsiders(self.examples.rows.read(slots))
        residuals = labeling.spread(truths) - self.opinions(items)
        self.residuals[slots] = residuals * labeling.is_class(truths)[:, None]
        self.points[slots], self.squares[slots] = items.points[-1], items.squares[-1]

    def redraw(self) -> None:
        """Place every example again, and measure how far apart the hold-out rows are."""
        self._epoch = self._scene.spaces[-1].epoch
        if len(self.examples):
            self.place(np.arange(len(self.examples)))
        self._stream_gap = Running(span=128)
        if len(held := self.examples.held_out()):
            self._held_shares = self._scene.labeling.counts(self.examples.truths[held]) / len(held)
        if len(held) > 1:
            probes = np.arange(0, len(held), -(-len(held) // _PROBES))
            distances = self._distances(self.points[held[probes]], self.squares[held[probes]], held)
            distances[np.arange(len(probes)), probes] = np.inf
            self._own_gap = float(_log(distances.min(axis=1)).mean())

    def follow(self) -> None:
        """Keep up with the space when it has been rescaled."""
        if self._epoch != self._scene.spaces[-1].epoch:
            self.redraw()

    def survey(self, recent: Items) -> None:
        """Measure how far some of the stream's items lie from the hold-out rows."""
        if len(held := self.examples.held_out()):
            usual = self._scene.mix.usual + 1e-6
            covered = np.minimum(_SHORTFALL * self._held_shares / usual, 1)
            self.coverage = ramp(float(np.average(covered, weights=np.sqrt(usual))), *COVERAGE)
        if len(held) > 1:
            rows = slice(None, None, -(-len(recent) // _PROBES_PER_REVIEW))
            gaps = self._distances(recent.points[-1][rows], recent.squares[-1][rows], held).min(1)
            self._stream_gap.add(float(_log(gaps).sum()), len(gaps))

    def products(self, items: Items) -> Floats:
        """(n, examples) the items' inner products with each example."""
        if "example products" not in items.shared:
            items.shared["example products"] = (
                items.points[-1] @ self.points[: len(self.examples)].T
            )
        return items.shared["example products"]

    def _distances(self, points: Floats, squares: Floats, slots: Ints) -> Floats:
        products = (points @ self.points[: len(self.examples)].T)[:, slots]
        return np.maximum(squares[:, None] + self.squares[slots] - 2 * products, 0)

    # These rings count examples, not the stream's items.

    def export(self, items: int) -> Tree:
        return super().export(self.examples.added)

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, self.examples.added)

    def nbytes(self, items: int) -> int:
        return super().nbytes(self.examples.added)


def _log(distances: Floats) -> Floats:
    return np.log(distances + 1e-3)
