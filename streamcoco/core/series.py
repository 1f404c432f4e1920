"""exp and log by their series, to float32 precision.

In a kernel the C library's do not vectorise, and NumPy's have a high cost for each call.
"""

import math
from typing import Any

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.compiled import inlined, kernel

_LOWEST = np.float32(-60)  # Keeps exp clear of subnormal numbers, which are very slow.
_ONE, _LOG_TWO = np.float32(1), np.float32(math.log(2))
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))
_ARTANH = tuple(np.float32(2 / power) for power in range(9, 0, -2))
_ROOT_HALF = np.float32(0.5**0.5).view(np.int32)


@inlined
def exp(power: Any) -> Any:
    """For a power that is not positive."""
    rest, value = max(np.float32(power), _LOWEST), np.float32(0)
    twos = np.int32(rest * (_ONE / _LOG_TWO) - np.float32(0.5))
    rest -= np.float32(twos) * _LOG_TWO
    for term in _TAYLOR:
        value = value * rest + term
    return value * np.int32((twos + 127) << 23).view(np.float32)


@kernel
def to_logs(values: Floats, floor: float, out: Floats) -> None:
    """log(value + floor), by the series of the inverse tanh. The sum must be a normal float32."""
    flat, given = out.flat, values.flat
    for at in range(out.size):
        bits = np.float32(np.float32(given[at]) + np.float32(floor)).view(np.int32)
        twos = np.int32((bits - _ROOT_HALF) >> 23)
        rest = np.int32(bits - (twos << 23)).view(np.float32)  # From √½ to √2.
        ratio, total = (rest - _ONE) / (rest + _ONE), np.float32(0)
        for term in _ARTANH:
            total = total * ratio * ratio + term
        flat[at] = total * ratio + np.float32(twos) * _LOG_TWO
