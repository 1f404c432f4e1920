"""How far each source is trusted: one weight θ_s, so that an item's logits are Σ_s θ_s support_s.

Each source proposes a prior weight from what it can see without labels. Labels then move the
weights by Bayesian logistic regression on the support that each item had when it was answered.
The likelihood is kept as a running quadratic (Laplace's approximation), in which old labels fade.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.labeling import Labeling, Labels
from streamcoco.core.state import Stateful, read_ring
from streamcoco.evidence.source import Source

SPAN = 500  # Labels.
_NEWTON_STEPS = 4
_UNIT = 512  # Support is recorded in 16 bits, as this many steps to the nat.


class Trust(Stateful):
    STATE = ("weights", "credence", "_curvature", "_pull")
    RINGS = ("_recorded",)

    def __init__(self, sources: Sequence[Source], labeling: Labeling, capacity: int) -> None:
        count = len(sources)
        self._sources = sources
        self._labeling = labeling
        self.weights = np.zeros(count)
        self.credence = 1.0  # How far the labels look like a fair sample of the stream.
        self._curvature = np.zeros((count, count))
        self._pull = np.zeros(count)
        self._recorded = np.zeros((capacity, count, labeling.classes), np.int16)

    def settle(self) -> None:
        """Bring the weights up to date with the sources' priors."""
        self.weights = self._posterior(self._curvature, self._pull)

    def record(self, source: int, start: int, count: int, support: Floats | None) -> None:
        """Keep a source's support for arrivals, the first `count` rows, until labels come."""
        if support is not None:
            _quantise(self._recorded, source, start, count, support)

    def clear(self, start: int, count: int) -> None:
        self._recorded[np.arange(start, start + count) % len(self._recorded)] = 0

    def recall(self, sequences: Ints) -> Floats:
        """(n, S, C) the support that these items had on arrival."""
        return read_ring(self._recorded, sequences) / np.float32(_UNIT)

    def learn(self, support: Floats, truths: Labels, weight: float = 1.0) -> None:
        """Take in labelled rows with their support (n, S, C), each counting `weight` times."""
        self.fade(math.exp(-weight * len(truths) / SPAN))
        targets = self._labeling.spread(truths)
        weights = self.weights
        for _ in range(_NEWTON_STEPS):
            gradient, hessian = self._derivatives(support, targets, weights)
            curvature = self._curvature + weight * hessian
            pull = self._pull + weight * (hessian @ weights + gradient)
            step = self._posterior(curvature, pull) - weights
            size = np.abs(step).max()
            if size < 0.1:
                break
            weights = weights + step / max(1.0, size)  # A full step overshoots from far away.
        self._curvature, self._pull = curvature, pull
        self.settle()

    def fade(self, keep: float) -> None:
        self._curvature, self._pull = keep * self._curvature, keep * self._pull

    def _derivatives(
        self, support: Floats, targets: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        """The log-likelihood's gradient (S,) and negated Hessian (S, S) at `weights`."""
        probabilities = self._labeling.probabilities(weights.astype(np.float32) @ support)
        if self._labeling.multilabel:
            variances = probabilities * (1 - probabilities)
        else:
            support, variances = support - support @ probabilities[:, :, None], probabilities
        gradient = (support @ (targets - probabilities)[:, :, None]).sum(axis=(0, 2), dtype=float)
        hessian = (support * variances[:, None]) @ support.transpose(0, 2, 1)
        return gradient, hessian.sum(axis=0, dtype=float)

    def _posterior(self, curvature: Floats, pull: Floats) -> Floats:
        priors = np.array([source.prior() for source in self._sources])
        if not curvature.any():
            return priors
        spreads = np.array([source.spread for source in self._sources])
        return _most_probable(self.credence * curvature, self.credence * pull, priors, spreads)


@kernel
def _most_probable(curvature: Floats, pull: Floats, priors: Floats, spreads: Floats) -> Floats:
    """Minimise θᵀAθ/2 − bᵀθ + Σ ((θ − prior) / spread)² / 2 over θ ≥ 0, a coordinate at a time."""
    weights = priors.copy()
    for _ in range(200):
        largest = 0.0
        for s in range(len(weights)):
            slope = pull[s]
            for other in range(len(weights)):
                slope -= curvature[s, other] * weights[other]
            variance = spreads[s] ** 2
            step = (variance * slope + priors[s] - weights[s]) / (variance * curvature[s, s] + 1)
            step = max(step, -weights[s])
            weights[s] += step
            largest = max(largest, abs(step))
        if largest < 1e-4:
            break
    return weights


@kernel
def _quantise(recorded: Ints, source: int, start: int, count: int, support: Floats) -> None:
    for row in range(count):
        slot, given = (start + row) % len(recorded), min(row, len(support) - 1)
        for column in range(support.shape[1]):
            value = support[given, column] * np.float32(_UNIT)
            recorded[slot, source, column] = min(max(value, np.float32(-32e3)), np.float32(32e3))
