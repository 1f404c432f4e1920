"""Row-wise kernels on (n, C) scores. NumPy's own reductions are slow on rows this short."""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel

_LOWEST_LOGIT = -60.0  # Keeps exp clear of subnormal numbers, which are very slow.


@kernel
def best_and_lead(scores: Floats, row: int) -> tuple[int, float]:
    """A row's first highest column, and how far it leads the next."""
    best, top, second = 0, scores[row, 0], -np.inf
    for column in range(1, scores.shape[1]):
        value = scores[row, column]
        if value > second:
            if value > top:
                best, top, second = column, value, top
            else:
                second = value
    return best, top - second


@kernel
def winners(scores: Floats) -> tuple[Ints, Floats]:
    """`best_and_lead` for every row."""
    best, leads = np.empty(len(scores), np.int64), np.empty(len(scores))
    for row in range(len(scores)):
        best[row], leads[row] = best_and_lead(scores, row)
    return best, leads


def softmax(logits: Floats) -> Floats:
    """Probabilities from (n, C) logits, in their dtype."""
    shifted = below_top(logits, _LOWEST_LOGIT)
    _normalise(np.exp(shifted, out=shifted))
    return shifted


@kernel
def below_top(logits: Floats, floor: float) -> Floats:
    """Each row less its maximum, and no lower than `floor`."""
    shifted = np.empty_like(logits)
    lowest = logits.dtype.type(floor)
    for row in range(len(logits)):
        top = logits[row, 0]
        for column in range(logits.shape[1]):
            top = max(top, logits[row, column])
        for column in range(logits.shape[1]):
            shifted[row, column] = max(logits[row, column] - top, lowest)
    return shifted


@kernel
def _normalise(values: Floats) -> None:
    for row in range(len(values)):
        total = values.dtype.type(0)
        for column in range(values.shape[1]):
            total += values[row, column]
        scale = values.dtype.type(1) / total
        for column in range(values.shape[1]):
            values[row, column] *= scale
