"""Accuracy on sampled feedback, scored on the answers that were given before it was known."""

from typing import Any, NamedTuple

import numpy as np

from streamcoco.core.arrays import Bools, Ints
from streamcoco.core.state import Stateful, Tree
from streamcoco.quality.interval import gain_interval
from streamcoco.stats import Accuracy

ROLLING_SAMPLES = 2000


class Outcome(NamedTuple):
    """Which answers for one item were right."""

    base: bool
    served: bool
    proposed: bool


class Tally(Stateful):
    """Outcomes since the stream's start, and over the latest `ROLLING_SAMPLES`."""

    STATE = ("outcomes", "by_class")

    def __init__(self, classes: int) -> None:
        self.outcomes = np.zeros((2, 2, 2), np.int64)  # Indexed by an Outcome.
        self.by_class = np.zeros((3, classes), np.int64)  # Samples; model right; served right.
        self._recent: dict[int, Outcome] = {}  # By sequence number, oldest label first.
        self._rolling: list[Any] = []
        self._recent_fixed = 0

    def add(self, sequence: int, outcome: Outcome, classes: Ints, recalled: Bools) -> None:
        """Count a sample. `recalled` (2, len(classes)): model and served named each true class."""
        self._count(outcome, classes, recalled, 1)
        self._remember(sequence, outcome)

    def remove(self, sequence: int, outcome: Outcome, classes: Ints, recalled: Bools) -> None:
        """Take back what `add` counted, so that the item can be counted anew."""
        self._count(outcome, classes, recalled, -1)
        if sequence in self._recent:
            self._forget(sequence)

    def rolling(self) -> Accuracy | None:
        samples = len(self._recent)
        if not samples:
            return None
        base, served, proposed = (metric.get() for metric in self._rolling)
        broken = self._recent_fixed - round((proposed - base) * samples)
        low, high = gain_interval(self._recent_fixed, broken, samples)
        return Accuracy(
            samples=samples,
            base=base,
            streamcoco=served,
            proposed=proposed,
            gain=proposed - base,
            gain_low=low,
            gain_high=high,
        )

    def _count(self, outcome: Outcome, classes: Ints, recalled: Bools, sign: int) -> None:
        self.outcomes[tuple(map(int, outcome))] += sign
        self.by_class[0, classes] += sign
        self.by_class[1:, classes] += sign * recalled

    def _remember(self, sequence: int, outcome: Outcome) -> None:
        if not self._rolling:
            from river import metrics  # Takes seconds, which a stream with no feedback is spared.

            self._rolling = [metrics.Accuracy() for _ in Outcome._fields]
        self._recent[sequence] = outcome
        self._recent_fixed += outcome.proposed and not outcome.base
        for metric, right in zip(self._rolling, outcome, strict=True):
            metric.update(True, right)
        if len(self._recent) > ROLLING_SAMPLES:
            self._forget(next(iter(self._recent)))

    def _forget(self, sequence: int) -> None:
        outcome = self._recent.pop(sequence)
        self._recent_fixed -= outcome.proposed and not outcome.base
        for metric, right in zip(self._rolling, outcome, strict=True):
            metric.revert(True, right)

    def export(self, items: int) -> Tree:
        recent = [[sequence, *outcome] for sequence, outcome in self._recent.items()]
        return super().export(items) | {"recent": np.array(recent, np.int64).reshape(-1, 4)}

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, items)
        for sequence, *rights in tree["recent"].tolist():
            self._remember(sequence, Outcome(*map(bool, rights)))
