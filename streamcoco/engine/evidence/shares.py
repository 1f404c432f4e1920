"""The mix of the model's labels: what is usual, and how far it wanders."""

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.running import Running
from streamcoco.core.state import Stateful

LONG_SPAN = 8192
SHORT_SPAN = 128


class ModelShares(Stateful):
    STATE = ("_usual", "_lately", "_excess", "_room")

    def __init__(self, classes: int) -> None:
        self._even = np.full(classes, 1 / classes)
        self._usual = Running(LONG_SPAN)
        self._lately = Running(SHORT_SPAN)
        self._excess = Running(LONG_SPAN)
        self._room = Running(LONG_SPAN)

    def add(self, counts: Floats, items: int) -> None:
        """Measure how well the recent past predicted these counts, and then take them in."""
        usual = self.usual
        deviation = counts - items * usual
        self._excess.add(float(deviation @ (self._lately.mean(usual) - usual)), items)
        self._room.add(items * float(usual @ (1 - usual)), items)
        self._usual.add(counts, items)
        self._lately.add(counts, items)

    @property
    def usual(self) -> Floats:
        return self._usual.mean(self._even)

    @property
    def evenness(self) -> float:
        """The share of the classes that the labels are in effect spread over."""
        return 1 / (len(self._even) * float(self.usual @ self.usual) + 1e-12)

    @property
    def wander(self) -> float:
        """The correlation between the labels of items about `SHORT_SPAN` apart. 0 if shuffled."""
        return max(0.0, self._excess.total / (self._room.total + SHORT_SPAN))
