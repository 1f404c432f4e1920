"""Row-wise kernels on (n, C) scores, to float32 precision. NumPy is slow on short rows."""

import numpy as np

from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.compiled import allocating_kernel, inlined, kernel
from streamcoco.core.series import exp

_ONE = np.float32(1)


@inlined
def _ordered(bits: np.int32) -> np.int32:
    """Turns a float's bits into an integer that sorts as the float does, and back again.

    The maximum of integers vectorises, and that of floats does not.
    """
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inlined
def _top(scores: Floats, row: int, but: int) -> np.float32:
    """A row's maximum without the column `but`."""
    lowest = top = np.int32(-0x7F800001)  # -inf
    for column in range(scores.shape[1]):
        value = _ordered(np.float32(scores[row, column]).view(np.int32))
        top = max(top, lowest if np.int32(column) == np.int32(but) else value)
    return np.int32(_ordered(top)).view(np.float32)


@inlined
def _first(scores: Floats, row: int, value: np.float32) -> int:
    first = last = np.int32(scores.shape[1] - 1)
    for column in range(scores.shape[1]):
        first = min(first, np.int32(column) if np.float32(scores[row, column]) == value else last)
    return int(first)


@inlined
def best_and_lead(scores: Floats, row: int) -> tuple[int, float]:
    """A row's first highest column, and how far it leads the next."""
    top = _top(scores, row, -1)
    best = _first(scores, row, top)
    return best, float(top - _top(scores, row, best))


@inlined
def has_class(labels: np.ndarray, row: int, column: int) -> bool:
    """For (n,) columns or (n, C) marks. numba compiles only the branch that the type needs."""
    if labels.ndim == 1:
        return labels[row] == column
    return labels[row, column]


@inlined
def differs(labels: np.ndarray, others: np.ndarray, row: int) -> bool:
    if labels.ndim == 1:
        return labels[row] != others[row]
    found = False
    for column in range(labels.shape[1]):
        found |= labels[row, column] != others[row, column]
    return found


@kernel
def find_changes(labels: np.ndarray, others: np.ndarray, changed: Bools) -> None:
    for row in range(len(changed)):
        changed[row] = differs(labels, others, row)


@inlined
def chance_of(probabilities: Floats, labels: np.ndarray, row: int) -> np.float32:
    """The probability of a label, or of its least likely mark."""
    if labels.ndim == 1:
        return probabilities[row, labels[row]]
    least = _ONE
    for column in range(labels.shape[1]):
        chance = probabilities[row, column]
        least = min(least, chance if labels[row, column] else _ONE - chance)
    return least


@inlined
def copy_row(target: np.ndarray, row: int, source: np.ndarray, other: int) -> None:
    if target.ndim == 1:
        target[row] = source[other]
    else:
        for column in range(target.shape[1]):
            target[row, column] = source[other, column]


@kernel
def decide(logits: Floats, labels: np.ndarray, leads: Floats) -> None:
    """Fill in the best labels, and how many nats would change each."""
    for row in range(len(logits)):
        if labels.ndim == 1:
            labels[row], leads[row] = best_and_lead(logits, row)
        else:
            leads[row] = np.inf
            for column in range(logits.shape[1]):
                labels[row, column] = logits[row, column] > 0
                leads[row] = min(leads[row], abs(logits[row, column]))


@allocating_kernel
def peaks(scores: Floats) -> tuple[Ints, Floats]:
    """Each row's first highest column, and its value."""
    best, tops = np.empty(len(scores), np.int64), np.empty(len(scores), scores.dtype)
    for row in range(len(scores)):
        best[row] = _first(scores, row, _top(scores, row, -1))
        tops[row] = scores[row, best[row]]
    return best, tops


@kernel
def add_terms(total: Floats, terms: Floats, weights: Floats) -> None:
    """Add to `total` the weighted terms (T, n, C), of which it may have only the last rows.

    Terms beyond the weights count in full.
    """
    flat, given = total.flat, terms.flat
    for term in range(len(terms)):
        weight = np.float32(weights[term]) if term < len(weights) else _ONE
        start = (term + 1) * terms.shape[1] * terms.shape[2] - total.size
        for at in range(total.size if weight else 0):
            flat[at] += weight * given[start + at]


def weighted(terms: Floats, weights: Floats, rows: int | None = None) -> Floats:
    """`add_terms`, from 0."""
    total = np.zeros((terms.shape[1] if rows is None else rows, terms.shape[2]), np.float32)
    add_terms(total, terms, weights)
    return total


@allocating_kernel
def moments(values: Floats) -> Floats:
    """(2, C) each column's sum, and its sum of squares."""
    sums = np.zeros((2, values.shape[1]))
    for row in range(len(values)):
        for column in range(values.shape[1]):
            sums[0, column] += values[row, column]
            sums[1, column] += values[row, column] ** 2
    return sums


def softmax(logits: Floats) -> Floats:
    """Probabilities from (n, C) logits, in their dtype."""
    probabilities = np.empty(logits.shape, logits.dtype)
    to_probabilities(logits, False, probabilities)
    return probabilities


@kernel
def to_probabilities(logits: Floats, multilabel: bool, out: Floats) -> None:
    """A softmax of each row, or a sigmoid of each logit."""
    flat, given = out.flat, logits.flat
    if multilabel:
        for at in range(out.size):
            odds = exp(-abs(given[at]))
            flat[at] = (_ONE if given[at] > 0 else odds) / (_ONE + odds)
    else:
        below_top(logits, 1.0, -np.inf, out)
        for at in range(out.size):
            flat[at] = exp(flat[at])
        normalise(out)


@kernel
def below_top(logits: Floats, scale: float, floor: float, out: Floats) -> None:
    """Each row less its maximum, times `scale`, and no lower than `floor`."""
    factor, lowest = np.float32(scale), np.float32(floor)
    for row in range(len(logits)):
        top = _top(logits, row, -1)
        for column in range(logits.shape[1]):
            out[row, column] = max((logits[row, column] - top) * factor, lowest)


@kernel
def normalise(values: Floats) -> None:
    for row in range(len(values)):
        total = np.float32(0)
        for column in range(values.shape[1]):
            total += values[row, column]
        scale = np.float32(1) / total
        for column in range(values.shape[1]):
            values[row, column] *= scale
