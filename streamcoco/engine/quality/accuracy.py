"""Accuracy on sampled feedback, scored on the answers that were given before it was known."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from streamcoco.core.arrays import Bools, Ints
from streamcoco.core.state import Stateful, Tree
from streamcoco.engine.quality.interval import gain_interval
from streamcoco.stats import Accuracy

ROLLING_SAMPLES = 2000


class Samples(NamedTuple):
    """n answered items whose true labels are known."""

    sequences: list[int]
    right: Bools  # (3, n): whether the model's, the served and the proposed answer were.
    by_class: Ints  # (3, C): true labels; those that the model named; those that were served.


class Tally(Stateful):
    """Outcomes since the stream's start, and over the latest `ROLLING_SAMPLES`."""

    STATE = ("outcomes", "by_class")

    def __init__(self, classes: int) -> None:
        self.outcomes = np.zeros((2, 2, 2), np.int64)  # Indexed by a column of `Samples.right`.
        self.by_class = np.zeros((3, classes), np.int64)
        self._recent: dict[int, list[bool]] = {}  # Those columns by sequence number, oldest first.
        self._recent_outcomes = np.zeros_like(self.outcomes)

    def add(self, samples: Samples) -> None:
        self._count(samples, 1)
        self._remember(samples.sequences, samples.right.T.tolist())

    def recount(self, before: Samples, after: Samples) -> None:
        """Count the same items anew. They keep their places among the latest."""
        self._count(before, -1)
        self._count(after, 1)
        for sequence, outcome in zip(after.sequences, after.right.T.tolist(), strict=True):
            if sequence in self._recent:
                self._roll([outcome], [self._recent[sequence]])
                self._recent[sequence] = outcome

    def rolling(self) -> Accuracy | None:
        samples = len(self._recent)
        if not samples:
            return None
        counts = self._recent_outcomes
        base, served, proposed = (int(counts.take(1, axis).sum()) / samples for axis in range(3))
        low, high = gain_interval(int(counts[0, :, 1].sum()), int(counts[1, :, 0].sum()), samples)
        return Accuracy(
            samples=samples,
            base=base,
            streamcoco=served,
            proposed=proposed,
            gain=proposed - base,
            gain_low=low,
            gain_high=high,
        )

    def _count(self, samples: Samples, sign: int) -> None:
        np.add.at(self.outcomes, tuple(samples.right.view(np.uint8)), sign)
        self.by_class += sign * samples.by_class

    def _remember(self, sequences: list[int], outcomes: list[list[bool]]) -> None:
        recent = self._recent
        recent.update(zip(sequences, outcomes, strict=True))
        oldest = list(islice(recent, max(0, len(recent) - ROLLING_SAMPLES)))
        self._roll(outcomes, [recent.pop(sequence) for sequence in oldest])

    def _roll(self, entering: list[list[bool]], leaving: list[list[bool]]) -> None:
        for outcomes, sign in ((entering, 1), (leaving, -1)):
            np.add.at(
                self._recent_outcomes, tuple(np.reshape(outcomes, (-1, 3)).T.astype(int)), sign
            )

    def export(self, items: int) -> Tree:
        recent = [[sequence, *outcome] for sequence, outcome in self._recent.items()]
        return super().export(items) | {"recent": np.array(recent, np.int64).reshape(-1, 4)}

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, items)
        recent = tree["recent"]
        self._remember(recent[:, 0].tolist(), recent[:, 1:].astype(np.bool_).tolist())
