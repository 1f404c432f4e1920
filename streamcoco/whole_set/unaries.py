"""Turns a model's outputs into f, each item's score for each class."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax

from streamcoco.core.arrays import Floats
from streamcoco.core.fusion import one_vs_all, random_walk, worst_margins

_TYPICAL_CONFIDENCE = 0.75
_LOWEST_PROBABILITY = 1e-6
_WALK_WEIGHT = 0.6
_LOG_SHARPNESS_RANGE = (-12.0, 12.0)


def class_scores(scores: Floats, kind: str, ovo: Floats | None) -> Floats:
    """f (n, C) for single-label items: logits or margins, or what fusion makes of them."""
    values = scores.astype(np.float64)
    if ovo is None:
        return np.log(values + _LOWEST_PROBABILITY) if kind == "prob" else values
    margins = one_vs_all(values, kind, multilabel=False)
    walk = np.log(random_walk(margins, ovo) + np.finfo(np.float64).tiny)
    if scores.shape[1] == 2:
        return walk
    worst = worst_margins(ovo, scores.shape[1]).astype(np.float64)
    return sharpness(worst) * worst + _WALK_WEIGHT * sharpness(walk) * walk


def label_scores(scores: Floats, kind: str, ovo: Floats | None) -> Floats:
    """f (n, C) for multi-label items: above 0 where a label applies."""
    margins = one_vs_all(scores.astype(np.float64), kind, multilabel=True)
    if ovo is None:
        return margins
    # π ranks an item's labels but cannot say how many apply, so it deals the margins out anew.
    ranks = random_walk(margins, ovo).argsort(axis=1).argsort(axis=1)
    return (margins + np.take_along_axis(np.sort(margins, axis=1), ranks, axis=1)) / 2


def sharpness(scores: Floats) -> float:
    """The factor on scores (n, C) that brings the mean top probability to a typical level."""

    def surplus(log_factor: float) -> float:
        top = log_softmax(np.exp(log_factor) * scores, axis=1).max(axis=1)
        return float(np.exp(top).mean() - _TYPICAL_CONFIDENCE)

    low, high = _LOG_SHARPNESS_RANGE
    if surplus(low) >= 0 or surplus(high) <= 0:  # Such as when most items are exact ties.
        return 1.0
    return float(np.exp(brentq(surplus, low, high, xtol=1e-3)))
