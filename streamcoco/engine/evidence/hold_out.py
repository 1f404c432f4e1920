"""How well the hold-out rows stand for the stream: in their place, classes and shares."""

import math
from typing import Literal

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.labeling import Labeling
from streamcoco.core.running import Running
from streamcoco.core.state import Stateful
from streamcoco.engine.evidence.examples import Examples
from streamcoco.engine.evidence.priors import ramp

# How much further the stream may lie from the hold-out rows than they do from each other, as the
# log of a ratio of squared distances, before they count less and before they count nothing.
REMOTENESS = (0.2, 0.8)
# The share of the stream's classes that they must cover, to count at all and to count in full.
COVERAGE = (0.5, 0.8)
CLEAR = (1.0, 2.5)  # Times the χ² of pure noise, at which a difference in the mix counts.
MOVED = 0.08  # The share of the mix that must have moved before the rows are weighed again.
_RAREST = 0.05  # No class is taken to be rarer than this times its share of the rows.
_SHORTFALL = 3.0  # A class is covered unless it is this many times rarer there than in the stream.
SPREAD = 1.0  # How far a class's share may differ from the rows', as a multiple of it.
ROUGH = 0.2  # Nats by which a class's share may be off, and be left so.


class HoldOut(Stateful):
    STATE = (
        *("stream_gap", "own_gap", "coverage", "class_weights", "is_due", "accord", "errors"),
        *("_counts", "_covered", "_answers", "_variance", "_seen", "_next_check"),
    )

    def __init__(self, labeling: Labeling, examples: Examples) -> None:
        self._labeling = labeling
        self._examples = examples
        classes = labeling.classes
        self.own_gap = 0.0
        self.stream_gap = Running(span=128)
        self.coverage = 1.0  # From 0 to 1. Rows of few classes would pull every item to those.
        self.class_weights = np.ones(classes)  # They bring the rows to the stream's mix.
        self.accord = 1.0  # From 0 to 1: how far feedback shows the model as right as they do.
        self.is_due = False  # Those have changed since the rows were studied.
        self.errors = 0.0  # The model's error rate on them.
        self._counts: Floats = np.zeros(classes)
        self._covered: Floats = np.zeros(
            classes
        )  # Each class's share, as true label or as the model's.
        self._answers: Floats = np.zeros((0, classes))  # The model's mean one for each class.
        self._variance: Floats = np.zeros(classes)
        self._seen = Running(8192)
        self._next_check = 0

    @property
    def likeness(self) -> float:
        """From 0 to 1."""
        remoteness = self.stream_gap.mean(self.own_gap) - self.own_gap
        return self.coverage * (1 - ramp(remoteness, *REMOTENESS)) * self.accord

    @property
    def objection(self) -> Literal["classes", "shares", "items"] | None:
        """Why the rows count less than they might."""
        if not len(self._examples.held_out()):
            return None
        if self.coverage < 0.5:
            return "classes"
        if self.likeness < 0.5:
            return "items"
        moved = np.abs(self.class_weights - 1) @ self._counts / max(1, self._counts.sum()) / 2
        return "shares" if moved > MOVED else None

    def weights(self) -> Floats:
        """One for each row. They sum to the number of rows that would be worth as much."""
        truths = self._examples.truths[self._examples.held_out()]
        if self._labeling.multilabel:
            return np.ones(len(truths))
        weights = self.class_weights[truths]
        return weights * weights.sum() / (weights @ weights + 1e-12)

    def measure(self) -> None:
        """The rows have changed."""
        labeling, slots = self._labeling, self._examples.held_out()
        truths, scores = self._examples.truths[slots], self._examples.rows.scores[slots]
        self._counts, self._next_check = labeling.counts(truths), 0
        base = labeling.model_labels(scores)
        self.errors = float(np.mean(~labeling.is_right(base, truths)))
        self._covered = np.maximum(self._counts, labeling.counts(base) * (self._counts > 0)) / len(
            slots
        )
        if not labeling.multilabel:
            (present,) = self._counts.nonzero()
            answers = labeling.probabilities(labeling.logits(scores))[:, present]
            marks = (truths == present[:, None]) / self._counts[present, None]
            self._answers, self._variance = marks @ answers, answers.var(axis=0)

    def survey(self, logits: Floats, usual: Floats, end: int) -> None:
        """Take in the model's logits for the items up to `end`, and its usual mix of labels."""
        if not (count := self._counts.sum()) or not len(self._examples.held_out()):
            return
        usual = usual + 1e-6
        covered = np.minimum(_SHORTFALL * self._covered / usual, 1)
        self.coverage = ramp(float(np.average(covered, weights=np.sqrt(usual))), *COVERAGE)
        if not len(self._answers):
            return
        self._seen.add(self._labeling.probabilities(logits).sum(axis=0), len(logits))
        if end >= self._next_check:
            self._next_check = end + min(end // 2, 4096)
            held, shares = self._counts / count, self._stream_shares()
            if np.abs(shares - held * self.class_weights).sum() / 2 > MOVED:
                self.class_weights, self.is_due = shares / (held + 1e-12), True

    def compare(self, errors: float, labels: float) -> None:
        """Take in the model's error rate on this many fair labels."""
        rate = max(self.errors, 0.05)
        excess = (errors - self.errors - 0.05) / math.sqrt(
            rate * (1 - rate + 0.01) / (labels + 1e-9)
        )
        self.accord = 1 - ramp(excess, 2, 5)

    def _stream_shares(self) -> Floats:
        """The mix of the rows' classes that would give the model's answers on the stream."""
        (present,), shares = self._counts.nonzero(), self._counts / self._counts.sum()
        held = shares[present]
        gap = self._seen.mean()[present] - held @ self._answers
        noise = self._variance * (1 / self._counts.sum() + 1 / self._seen.weight) + 1e-9
        belief = ramp(float((gap**2 / noise).sum()) / (len(held) + 4), *CLEAR)
        # Bayesian least squares for the change in the shares, which sums to 0.
        effects = (self._answers - held @ self._answers) * (SPREAD * held)[:, None]
        steps = effects @ np.linalg.solve(effects.T @ effects + np.diag(noise), gap)
        ratios = np.log(np.maximum(1 + SPREAD * (steps - held @ steps), _RAREST))
        shares[present] *= np.exp(belief * (ratios - ratios.clip(-ROUGH, ROUGH)))
        return shares / shares.sum()
