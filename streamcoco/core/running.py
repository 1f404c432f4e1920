"""A mean over a stream in which old items fade."""

import math
from typing import Any

import numpy as np

from streamcoco.core.state import Stateful

SPAN = 2048  # Running statistics forget over about this many items.


class Running(Stateful):
    STATE = ("total", "weight")

    def __init__(self, span: int = SPAN) -> None:
        self._span = span
        self.total: Any = 0.0
        self.weight = 0.0

    def add(self, total: Any, weight: float) -> None:
        keep = math.exp(-weight / self._span)
        self.total = keep * self.total + total
        self.weight = keep * self.weight + weight

    def mean(self, default: Any = 0.0) -> Any:
        return self.total / self.weight if self.weight else default


class Differences(Stateful):
    """A running sum (C,) of paired differences, and its variance if they are only noise."""

    STATE = ("sums", "squares")

    def __init__(self, span: int) -> None:
        self.sums = Running(span)
        self.squares = Running(span)

    def add(self, differences: np.ndarray) -> None:
        self.sums.add(differences.sum(axis=0, dtype=np.float64), len(differences))
        self.squares.add(np.square(differences).sum(axis=0, dtype=np.float64), len(differences))

    def beyond_chance(self) -> float:
        """The sum of the mean differences' sizes, each less three standard errors."""
        excess = np.abs(self.sums.total) - 3 * np.sqrt(self.squares.total)
        return float(np.maximum(excess, 0).sum()) / self.sums.weight
