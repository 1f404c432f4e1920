"""A confidence interval for the gain in accuracy."""

import math

_ALPHA = 0.05
_PRIOR_STEPS = 6.0  # The bound is tightest after about ten times this many changed samples.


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
