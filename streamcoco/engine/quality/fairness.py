"""Whether the feedback that is sent as a sample is a fair one.

Three things give an unfair one away: nearly all of its answers were wrong, the model's labels for
it are another mix than for the items around it, or the model was less sure of it.
"""

import math
from typing import Literal

import numpy as np
from scipy.special import expit

from streamcoco.core.arrays import Bools, Floats
from streamcoco.core.running import Differences
from streamcoco.core.state import Stateful

Cause = Literal["errors", "classes", "confidence"]

SPAN = 200  # Labels.
FEWEST = 20  # No fewer are called unfair.
COMPLAINTS_RIGHT = 0.03  # The share of right answers among complaints.
GAP = 0.15  # A difference from the items nearby that, beyond chance, leaves no belief.
UNFAIR, FAIR_AGAIN = 0.02, 0.5


class Fairness(Stateful):
    STATE = ("belief", "cause", "_right", "_wrong", "_mix", "_confidence")

    def __init__(self, chance: float) -> None:
        """`chance` is how often a guess is right."""
        self._weak_model_right = 0.2 + 0.8 * chance if chance else 0.1
        self._right = self._wrong = 0.0
        self._mix, self._confidence = Differences(SPAN), Differences(SPAN)
        self.belief = 1.0  # From 0 to 1.
        self.cause: Cause | None = None

    def add(self, is_right: Bools, marks: Floats, ranks: Floats) -> None:
        """Take in labelled items, each compared with the items around it.

        `marks` (n, C) is the model's label less their mean one, and `ranks` (n,) from -1 to 1 how
        its confidence ranks among theirs.
        """
        fading = np.exp(-np.arange(len(is_right) + 1)[::-1] / SPAN)
        self._right = float(fading[0] * self._right + fading[1:] @ is_right)
        self._wrong = float(fading[0] * self._wrong + fading[1:] @ ~is_right)
        self._mix.add(marks)
        self._confidence.add(ranks[:, None])
        weak = self._weak_model_right
        log_odds = self._right * math.log(weak / COMPLAINTS_RIGHT)
        log_odds += self._wrong * math.log((1 - weak) / (1 - COMPLAINTS_RIGHT))
        beliefs: dict[Cause, float] = {
            "errors": float(expit(log_odds)),
            "classes": max(0.0, 1 - self._mix.beyond_chance() / 2 / GAP),
            "confidence": max(0.0, 1 - self._confidence.beyond_chance() / GAP),
        }
        self.belief = min(beliefs.values())
        if self.belief < UNFAIR and self._right + self._wrong >= FEWEST * (1 - FEWEST / SPAN / 2):
            self.cause = next(cause for cause in beliefs if beliefs[cause] < UNFAIR)
        elif self.belief > FAIR_AGAIN:
            self.cause = None
