"""Confidence intervals for the gain in accuracy."""

import math

_Z = 1.959964  # 95%, two-sided.
_ALPHA = 0.05
_PRIOR_STEPS = 6.0  # The bound is tightest after about ten times this many changed samples.


def gain_interval(fixed: float, broken: float, samples: float) -> tuple[float, float]:
    """The 95% interval of (fixed - broken) / samples, for independent samples and one look.

    Both labellers are scored on the same items, so only those where they differ add variance.
    This is Wald's interval for paired shares with one item added to each of the two kinds (Bonett
    and Price), which keeps its coverage when there are few changes, or none.

    >>> [round(bound, 3) for bound in gain_interval(fixed=30, broken=10, samples=1000)]
    [0.007, 0.033]
    """
    up, down = (fixed + 1) / (samples + 2), (broken + 1) / (samples + 2)
    half_width = _Z * math.sqrt((up + down - (up - down) ** 2) / (samples + 2))
    return max(-1.0, up - down - half_width), min(1.0, up - down + half_width)


def running_interval(
    total: float, squares: float, weight: float, step: float, span: int = 1
) -> tuple[float, float]:
    """A 95% interval of total / weight that holds at every look: a confidence sequence.

    `total` and `squares` sum the samples' gains and their squares, and `step` is the most that one
    sample can add. This is Robbins's normal mixture bound. Each later `span` of samples gets a
    smaller share of the 5%, so that watching for ever is safe too.

    >>> [round(bound, 3) for bound in running_interval(20, 40, weight=1000, step=1)]
    [0.001, 0.039]
    """
    prior = _PRIOR_STEPS * step**2
    alpha = _ALPHA if span == 1 else _ALPHA / (2 * span) ** 2
    half_width = math.sqrt((squares + prior) * math.log((squares + prior) / (prior * alpha**2)))
    return max(-1.0, (total - half_width) / weight), min(1.0, (total + half_width) / weight)
