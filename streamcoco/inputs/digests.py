"""The hashes that tell a retry from another item, and that place wide features in columns.

Saved streams hold these values, so NOTHING HERE MAY EVER CHANGE its results.

A row x of float32 bit patterns hashes to Σ_j key_j · x_j (mod 2⁶⁴), with fixed odd keys. The sum
vectorises, a change to one value always changes it, and other changes collide about once in 2³³.
It is not meant to withstand an adversary, who could only get an earlier answer repeated.
"""

from functools import lru_cache

import numpy as np

from streamcoco.core.arrays import Digests, Floats
from streamcoco.core.compiled import allocating_kernel, inlined, kernel
from streamcoco.core.hashing import hash_text

_MAGNITUDE_BITS = np.uint32(0x7FFFFFFF)


@inlined
def _scramble(value: np.uint64) -> np.uint64:
    """The SplitMix64 output function (Steele, Lea and Flood): a bijection on 64 bits."""
    value += np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


def absorb_rows(values: Floats, limit: float, digests: Digests) -> int:
    """Mix each row of values (n, d), as float32, into digests (n,), in place.

    Returns the first row with a NaN or a magnitude over `limit`, or -1. Without its sign bit, a
    float's bit pattern sorts as its magnitude does, with NaN last, so one pass does both jobs.
    """
    return _absorb(values, _keys(values.shape[1]), limit, digests)


@lru_cache(maxsize=16)
def _keys(width: int) -> Digests:
    return hash_columns(np.arange(width, dtype=np.uint64)) | np.uint64(1)


@kernel
def _absorb(values: Floats, keys: Digests, limit: float, digests: Digests) -> int:
    count, width = values.shape
    limit_bits = np.float32(limit).view(np.uint32)
    for row in range(count):
        total = np.uint64(width)
        largest = np.uint32(0)
        for column in range(width):
            bits = np.float32(values[row, column]).view(np.uint32)
            magnitude = np.uint32(bits & _MAGNITUDE_BITS)
            largest = max(largest, magnitude)
            total += keys[column] * np.uint64(bits if magnitude else magnitude)  # -0.0 is 0.0.
        if largest > limit_bits:
            return row
        digests[row] = _scramble(digests[row] ^ _scramble(total))
    return -1


@allocating_kernel
def hash_columns(columns: Digests) -> Digests:
    """A hash for each column number of a sparse matrix."""
    hashes = np.empty_like(columns)
    for index in range(len(columns)):
        hashes[index] = _scramble(columns[index])
    return hashes


def absorb_links(links: tuple[tuple[str, ...], ...], digests: Digests) -> None:
    """Mix each item's distinct links into its digest. Their order does not count."""
    digests += np.array([sum(map(hash_text, ids)) % 2**64 for ids in links], np.uint64)
