"""What sampled feedback says about the stream as a whole, and whether it is a fair sample."""

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.running import Running
from streamcoco.core.state import Stateful

SPAN = 500  # Labels.
UNFAIR = 0.15  # A mix of model labels this far from the stream's, beyond chance, is not believed.
CAUTION = 1.5  # Times the χ² of pure noise, which a shift must exceed.


class _Difference(Stateful):
    """A running sum (C,) of paired differences, and its variance if they are only noise."""

    STATE = ("sums", "squares")

    def __init__(self) -> None:
        self.sums = Running(SPAN)
        self.squares = Running(SPAN)

    def add(self, differences: Floats) -> None:
        self.sums.add(differences.sum(axis=0, dtype=np.float64), len(differences))
        self.squares.add(np.square(differences).sum(axis=0, dtype=np.float64), len(differences))


class Sample(Stateful):
    STATE = ("_errors", "_selection", "fairness", "shift")

    def __init__(self) -> None:
        self._errors = _Difference()
        self._selection = _Difference()
        self.fairness = 1.0  # From 0 to 1.
        self.shift: Floats | None = None  # (C,) true shares less the model's, once that is clear.

    def add(self, truths: Floats, answers: Floats, bystanders: Floats, staleness: float) -> None:
        """Take in, as (n, C) marks, true labels, the model's, and the model's for items nearby.

        `staleness`, from 0 to 1, is how far the stream has moved on since those items.
        """
        self._selection.add(answers - bystanders)
        sums, squares = self._selection.sums, self._selection.squares.total
        beyond_chance = np.maximum(np.abs(sums.total) - 3 * np.sqrt(squares), 0).sum() / 2
        self.fairness = max(0.0, 1 - float(beyond_chance) / sums.weight / UNFAIR)
        self.fairness *= 1 - staleness

        # Differences from the model's labels vary far less than the true labels' own counts.
        self._errors.add(truths - answers)
        sums, squares = self._errors.sums, self._errors.squares.total
        chi_square = float((sums.total**2 / (squares + 1)).sum())
        belief = self.fairness * (1 - CAUTION * (len(squares) + 4) / (chi_square + 1e-9))
        self.shift = belief * sums.mean() if belief > 0 else None
