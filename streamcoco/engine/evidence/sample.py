"""What fair feedback says about the stream as a whole."""

from streamcoco.core.arrays import Floats
from streamcoco.core.running import Differences, Running
from streamcoco.core.state import Stateful

SPAN = 500  # Labels.
CAUTION = 1.5  # Times the χ² of pure noise, which a shift must exceed.
_DOUBT = 10  # Imagined labels on which the model is right.


class Sample(Stateful):
    STATE = ("_errors", "_wrong", "fairness", "shift")

    def __init__(self) -> None:
        self._errors = Differences(SPAN)
        self._wrong = Running(SPAN)
        self.fairness = 1.0  # From 0 to 1: how far the labels stand for the stream as it is now.
        self.shift: Floats | None = None  # (C,) true shares less the model's, once that is clear.

    @property
    def errors(self) -> float:
        """The model's error rate, or less while there are few labels."""
        return self.fairness * self._wrong.total / (self._wrong.weight + _DOUBT)

    @property
    def labels(self) -> float:
        return self.fairness * self._wrong.weight

    def add(self, errors: Floats, weights: Floats, fairness: float) -> None:
        """Take in, as (n, C) marks, true labels less the model's."""
        self.fairness = fairness
        self._wrong.add(float(weights @ errors.any(axis=1)), float(weights.sum()))
        # Differences from the model's labels vary far less than the true labels' own counts.
        self._errors.add(errors * weights[:, None])
        sums, squares = self._errors.sums, self._errors.squares.total
        chi_square = float((sums.total**2 / (squares + 1)).sum())
        belief = fairness * (1 - CAUTION * (len(squares) + 4) / (chi_square + 1e-9))
        self.shift = belief * sums.mean() if belief > 0 else None

    def recall(self, errors: float, labels: int) -> None:
        """Start the error rate from the stream's records, if another revision did not keep it."""
        if not self._wrong.weight:
            self._wrong.add(errors * min(labels, SPAN), min(labels, SPAN))

    def withdraw(self) -> None:
        """The latest labels have turned out to be no fair sample."""
        self._errors, self._wrong = Differences(SPAN), Running(SPAN)
        self.fairness, self.shift = 0.0, None
