"""How far the engine's probabilities have earned the place of the model's."""

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.state import Stateful

SHARES = np.linspace(0, 1, 5)
MARGIN = 2.0  # Nats by which a blend must beat the model's own log-likelihood.


class Blend(Stateful):
    """Keeps the log-likelihood of each of a few blends, on labels that the engine had not seen."""

    STATE = ("_feedback", "_hold_out", "share")

    def __init__(self) -> None:
        self._feedback: Floats = np.zeros(len(SHARES))
        self._hold_out: Floats = np.zeros(len(SHARES))
        self.share = 0.0

    def add(self, model: Floats, engine: Floats, weights: Floats, held_out: bool) -> None:
        """Take in the probabilities that each gave to true labels. Hold-out rows replace others."""
        blends = model.ravel() + SHARES[:, None] * (engine - model).ravel()
        likelihoods = np.log(blends + 1e-5) @ weights.ravel()
        if held_out:
            self._hold_out = likelihoods
        else:
            self._feedback = self._feedback + likelihoods

    def fade(self, keep: float) -> None:
        self._feedback, self._hold_out = keep * self._feedback, keep * self._hold_out

    def withdraw(self) -> None:
        self._feedback = np.zeros(len(SHARES))

    def settle(self, feedback: float, hold_out: float) -> None:
        """Choose the share, given how far each kind of label counts."""
        likelihoods = feedback * self._feedback + hold_out * self._hold_out - MARGIN * (SHARES > 0)
        self.share = float(SHARES[likelihoods.argmax()])
