"""Lagrange multipliers that steer class shares to a target.

ξ_c is added to every item's cost for class c. It takes the step ξ_c ← ξ_c + η (p_c − Q_c), where
the step size η is Newton's: one over how strongly the items seen so far respond to ξ_c, plus a
stiffness that holds ξ near zero while there are few. Old items fade, so that ξ follows drift.
"""

import math

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.state import Stateful

LIMIT = 3.0  # Nats. An unreachable target must not override the model altogether.
MAX_STEP = 0.5  # Whole classes flip back and forth when steps are larger.
SPAN = 16_384  # Items.
STIFFNESS = 0.5
BAND = 1.5  # Standard deviations of an excess that are put down to chance.


class Multipliers(Stateful):
    STATE = ("values", "_response", "_pulls", "_variance")

    def __init__(self, classes: int) -> None:
        self.values = np.zeros(classes)
        self._response = np.zeros(classes)
        self._pulls = np.zeros((2, classes))
        self._variance = np.zeros(classes)

    def step(
        self, excess: Floats, response: Floats, items: int, variance: Floats | float = 0.0
    ) -> None:
        """Take in `items` more items, labelled under the current multipliers.

        `excess` (C,) is how many more of them got each class than should have, and `response` (C,)
        how many fewer would have for each nat added to its multiplier. Given two counts of the
        excess (2, C), the more modest stands. What chance explains, by `variance`, is left alone.
        """
        keep = math.exp(-items / SPAN)
        self._response = keep * self._response + response
        self._variance = keep * self._variance + variance
        self._pulls = keep * self._pulls + excess + response * self.values
        band = BAND * np.sqrt(self._variance)
        up = np.maximum(np.minimum(*self._pulls) - band, 0)
        down = np.minimum(np.maximum(*self._pulls) + band, 0)
        change = (up + down) / (self._response + STIFFNESS) - self.values
        self.values = (self.values + change.clip(-MAX_STEP, MAX_STEP)).clip(-LIMIT, LIMIT)
