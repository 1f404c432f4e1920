"""Fitting weights to labelled cases: Bayesian logistic regression with a bounded loss.

A case has a row for each of R rival classes, with the P sources' margins for the truth over that
rival. Under weights θ the truth's probability is p = 1 / (1 + Σ_r exp(−θ · margins_r)). The fit
maximises Σ count · p^q / q, the generalised cross-entropy of Zhang and Sabuncu (2018), which
follows accuracy and not a few sure errors.
"""

from typing import NamedTuple

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.compiled import kernel
from streamcoco.engine.sources.scores import LIMIT

_STEPS = 8  # Newton steps, and halvings of each.
_TOLERANCE = 0.01


class Cases(NamedTuple):
    margins: Floats  # (n, R, P) float32.
    fixed: Floats  # (n, R) margins that no weight scales.
    counts: Floats  # (n,)
    q: float

    def leads(self, weights: Floats) -> Floats:
        rows = self.margins.reshape(-1, len(weights))
        return self.fixed + (rows @ weights.astype(np.float32)).reshape(self.fixed.shape)

    def utilities(self, leads: Floats) -> Floats:
        return self.counts * chances(leads) ** self.q / self.q

    def derivatives(self, leads: Floats) -> tuple[Floats, Floats]:
        """Each case's gradient (n, P), and the sum of their negated Hessians (P, P)."""
        own = chances(leads)
        rivals, counts = _odds(leads) * own[:, None], (self.counts * own**self.q).astype(np.float32)
        means, scaled = np.zeros_like(self.margins[:, 0]), np.empty_like(self.margins)
        _scale(self.margins, rivals, counts, means, scaled)
        rows, gradients = scaled.reshape(-1, means.shape[1]), means * counts[:, None]
        return gradients, (rows.T @ rows - gradients.T @ means).astype(np.float64)


class Prior(NamedTuple):
    means: Floats
    spreads: Floats  # Standard deviations. 0 fixes a weight.
    floors: Floats  # The least that each may be.


def chances(leads: Floats) -> Floats:
    return 1 / (1 + _odds(leads) @ np.ones(leads.shape[1], leads.dtype))


def _odds(leads: Floats) -> Floats:
    return np.exp(-leads.clip(-LIMIT, LIMIT))


def fit(cases: Cases, prior: Prior, start: Floats) -> Floats:
    """The most probable weights, by Newton's method."""

    def scored(weights: Floats) -> tuple[float, Floats, Floats]:
        strain = np.square((weights - prior.means) / (prior.spreads + 1e-9)).sum() / 2
        return float(cases.utilities(leads := cases.leads(weights)).sum() - strain), weights, leads

    best, weights, leads = scored(np.where(prior.spreads > 0, start, prior.means))
    for _ in range(_STEPS):
        gradients, curvature = cases.derivatives(leads)
        pull = curvature @ weights + np.ones(len(gradients), np.float32) @ gradients
        step = _most_probable(curvature, pull, *prior, weights.copy()) - weights
        # From far away a full step overshoots.
        trials = (scored(weights + step / 2**halvings) for halvings in range(_STEPS))
        value, weights, leads = next((t for t in trials if t[0] >= best), (best, weights, leads))
        if value - best < _TOLERANCE:
            break
        best = value
    return weights


def left_out(cases: Cases, prior: Prior, weights: Floats) -> Floats:
    """Each case's leads under a fit that had not seen it, to first order."""
    gradients, curvature = cases.derivatives(leads := cases.leads(weights))
    free = prior.spreads * (weights > prior.floors)
    covariance = np.linalg.inv(free[:, None] * curvature * free + np.eye(len(free)))
    influences = (gradients @ (free[:, None] * covariance * free)).astype(np.float32)
    return leads - np.einsum("nrp,np->nr", cases.margins, influences)


@kernel
def _scale(margins: Floats, rivals: Floats, counts: Floats, means: Floats, scaled: Floats) -> None:
    """Add up each case's margins by its rivals' chances, and scale them for their squares' sum."""
    for case in range(len(margins)):
        for rival in range(margins.shape[1]):
            chance = rivals[case, rival]
            root = np.sqrt(chance * counts[case])
            for column in range(margins.shape[2]):
                means[case, column] += chance * margins[case, rival, column]
                scaled[case, rival, column] = root * margins[case, rival, column]


@kernel
def _most_probable(
    curvature: Floats, pull: Floats, means: Floats, spreads: Floats, floors: Floats, weights: Floats
) -> Floats:
    """Minimise θᵀAθ/2 − bᵀθ + Σ ((θ − mean) / spread)² / 2 over θ ≥ floor, by coordinates."""
    for _ in range(_STEPS**2):
        for s in range(len(weights)):
            slope = pull[s]
            for other in range(len(weights)):
                slope -= curvature[s, other] * weights[other]
            variance = spreads[s] ** 2
            step = (variance * slope + means[s] - weights[s]) / (variance * curvature[s, s] + 1)
            weights[s] = max(weights[s] + step, floors[s])
    return weights
