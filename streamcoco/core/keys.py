"""Lists of the k nearest, kept sorted without a branch that a processor could mispredict.

A key is one int64: a float32 distance in its high half and a signed tag in its low half. The bits
of a float that is not negative sort as its value does, so keys sort by distance and then by tag.
"""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import inlined

_BIAS = 1 << 31
EMPTY = 0x7F800000 << 32 | _BIAS  # Infinitely far, with the tag 0.


@inlined
def pack(distance: np.float32, tag: int) -> int:
    bits = np.int64(np.float32(distance).view(np.int32)) & 0x7FFFFFFF  # -0.0 is 0.0.
    return bits << 32 | (tag + _BIAS)  # type: ignore[return-value]


@inlined
def distance_of(key: int) -> np.float32:
    return np.int32(key >> 32).view(np.float32)


@inlined
def tag_of(key: int) -> int:
    return (key & 0xFFFFFFFF) - _BIAS


def distances_of(keys: Ints) -> Floats:
    return (keys >> 32).astype(np.int32).view(np.float32)


def tags_of(keys: Ints) -> Ints:
    return (keys & 0xFFFFFFFF) - _BIAS


@inlined
def offer(lists: Ints, row: int, key: int) -> None:
    """Put `key` in a sorted row, and drop the largest. O(k)."""
    at = np.uint64(row)  # Unsigned indices skip numba's check for negative ones.
    for column in range(lists.shape[1]):
        held = lists[at, np.uint64(column)]
        lists[at, np.uint64(column)] = min(held, key)
        key = max(held, key)
