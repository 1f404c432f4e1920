"""A confidence interval for the gain in accuracy."""

import math

_Z = 1.959964  # 95%, two-sided.


def gain_interval(fixed: int, broken: int, samples: int) -> tuple[float, float]:
    """The 95% interval of (fixed - broken) / samples, for independent samples.

    Both labellers are scored on the same items, so only those where they differ add variance.
    This is Wald's interval for paired shares with one item added to each of the two kinds (Bonett
    and Price), which keeps its coverage when there are few changes, or none.

    >>> [round(bound, 3) for bound in gain_interval(fixed=30, broken=10, samples=1000)]
    [0.007, 0.033]
    """
    up, down = (fixed + 1) / (samples + 2), (broken + 1) / (samples + 2)
    half_width = _Z * math.sqrt((up + down - (up - down) ** 2) / (samples + 2))
    return max(-1.0, up - down - half_width), min(1.0, up - down + half_width)
