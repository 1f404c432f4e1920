"""The evidence that each item had when it was answered, kept until its label may come."""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.rows import copy_row
from streamcoco.core.state import Growing, read_ring

_UNIT = 512  # Support is kept in 16 bits, as this many steps to the nat.
_LARGEST = np.float32(np.iinfo(np.int16).max)


class Records(Growing):
    STATE = ("first",)
    RINGS = ("_support", "_weights", "_signs")

    def __init__(self, terms: int, classes: int, signs: int, capacity: int) -> None:
        self.capacity = capacity
        self.first = 0  # Earlier items were answered by another revision.
        self._support = np.zeros((1, terms, classes), np.int16)
        self._weights = np.zeros((1, terms), np.float32)
        self._signs = np.zeros((1, signs), np.float32)  # Of its confidence.

    def write(self, start: int, signs: Floats, terms: Floats, weights: Floats) -> None:
        """Of the terms (T, n, C), the last rows are these items'. Any beyond the weights have 1."""
        self.reserve(start + len(signs))
        _quantise(self._support, self._weights, self._signs, start, signs, terms, weights)

    def has(self, sequences: Ints | int, end: int) -> np.ndarray:
        return np.greater_equal(sequences, max(self.first, end - self.capacity))

    def support(self, sequences: Ints) -> Floats:
        """(n, terms, C)"""
        return read_ring(self._support, sequences) / np.float32(_UNIT)

    def signs(self, sequences: Ints) -> Floats:
        return read_ring(self._signs, sequences)

    def weights(self, sequences: Ints) -> Floats:
        return read_ring(self._weights, sequences)


@kernel
def _quantise(
    support: Ints,
    kept: Floats,
    ring: Floats,
    start: int,
    signs: Floats,
    terms: Floats,
    weights: Floats,
) -> None:
    for row in range(len(signs)):
        slot, given = (start + row) % len(support), terms.shape[1] - len(signs) + row
        copy_row(ring, slot, signs, row)
        for term in range(len(terms)):
            kept[slot, term] = weights[term] if term < len(weights) else 1
            for column in range(terms.shape[2]):
                value = terms[term, given, column] * np.float32(_UNIT)
                support[slot, term, column] = min(max(value, -_LARGEST), _LARGEST)
