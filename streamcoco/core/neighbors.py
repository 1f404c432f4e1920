"""An exact k-nearest-neighbour graph over a sliding window.

Items leave in arrival order, so an item outlives its older neighbours and never its newer ones.
Each item therefore keeps two lists, from which its k nearest can be rebuilt without a search:

- its k nearest newer items, offered to it as they arrive;
- its skyband: the older items that fewer than k newer-and-closer ones beat, found on arrival.
  That is about k (1 + ln(W / k)) of a window's W items.

Adding n items costs one (n, d) by (d, W) product and one pass over it. Distances are squared, and
the newer item wins a tie. Lists hold `keys` whose tag is how much older the neighbour is.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from streamcoco.core.arrays import Digests, Floats, Ints
from streamcoco.core.compiled import inlined, kernel
from streamcoco.core.keys import EMPTY, distance_of, distances_of, offer, pack, tag_of, tags_of
from streamcoco.core.state import Growing, read_ring, write_ring

FAR = 1e6  # The squared length that an erased point is given.
BLOCK = 64  # Candidates screened at once, one for each bit of a mask.


class NeighborGraph(Growing):
    STATE = ("first", "end")
    RINGS = ("points", "norms", "nearest", "oldest", "newer", "newer_radius", "band", "band_sizes")
    # An erased item has no neighbours, takes none, and is too far away to be another's.
    BLANK: ClassVar[Mapping[str, Any]] = {
        "norms": FAR,
        "nearest": EMPTY,
        "newer": EMPTY,
        "newer_radius": -1,
    }

    def __init__(self, capacity: int, width: int, k: int, first: int = 0) -> None:
        self.capacity = capacity
        self.first = self.end = first
        self.points = np.zeros((1, width), np.float32)  # The one wide ring, so it alone grows.
        self.norms = np.zeros(capacity, np.float32)
        self.nearest = np.zeros((capacity, k), np.int64)
        self.oldest = np.zeros(capacity, np.int64)  # None of an item's nearest came before this.
        self.newer = np.zeros((capacity, k), np.int64)
        self.newer_radius = np.zeros(capacity, np.float32)  # Their last distance, contiguous.
        room = int(1.5 * k * (1 + math.log(max(capacity / k, 1)))) + 4
        self.band = np.zeros((capacity, room), np.int64)  # Newest first.
        self.band_sizes = np.zeros(capacity, np.int32)  # Above `room` when it did not fit.
        self._rings = [getattr(self, name) for name in self.RINGS[1:]]
        self.reserve(first)

    def add(self, points: Floats) -> None:
        """Append (n, d) float32 points. The graph must have room for them."""
        start = self.end
        self.end += len(points)
        self.reserve(self.end)
        write_ring(self.points, start, points)
        _insert(points.dot(self.points[: self.end].T), start, self.first, *self._rings)

    def evict_before(self, first: int) -> None:
        if first > self.first:
            self.first = first
            self.end = max(self.end, first)
            self.reserve(self.end)
            lists = (self.nearest, self.oldest, self.newer, self.band, self.band_sizes)
            _refill(first, self.end, self.points, self.norms, *lists)

    def erase(self, sequences: Ints, keys: Digests, items: int) -> None:
        """Distances to an item would give its place away, so rows that name it are found anew."""
        super().erase(sequences[sequences < self.end], keys, self.end)
        held = np.arange(max(0, self.end - self.capacity), self.end)
        slots = held % self.capacity
        self.band[slots] *= np.arange(self.band.shape[1]) < self.band_sizes[slots, None]
        ages = tags_of(np.hstack([self.nearest[slots], self.newer[slots], self.band[slots]]))
        names_one = (np.isin(held[:, None] - ages, sequences) & (ages != 0)).any(axis=1)
        for item in held[names_one].tolist():
            products = self.points[: self.end] @ self.points[item % self.capacity]
            _relink(products, item, self.first, self.end, *self._rings)

    def neighbors(self, sequences: Ints) -> tuple[Ints, Floats]:
        """(n, k) the items' nearest as sequence numbers, and their distances, or (-1, inf)."""
        keys = read_ring(self.nearest, sequences)
        return np.where(keys == EMPTY, -1, sequences[:, None] - tags_of(keys)), distances_of(keys)


@kernel
def _insert(
    products: Floats,
    start: int,
    first: int,
    norms: Floats,
    nearest: Ints,
    oldest: Ints,
    newer: Ints,
    newer_radius: Floats,
    band: Ints,
    band_sizes: Ints,
) -> None:
    """Link items start, start + 1, ... given their products (n, slots) with every slot.

    The products are overwritten.
    """
    capacity, k = nearest.shape
    for new in range(len(products)):
        item = start + new
        row = item % capacity
        norm = norms[row] = products[new, row]
        for column in range(k):
            nearest[row, column] = newer[row, column] = EMPTY
        radius = newer_radius[row] = np.float32(np.inf)
        size = 0
        # Walk back from the newest item, a block of adjacent slots at a time.
        stop, stop_slot = item, row
        while stop > first:
            stop_slot = stop_slot or capacity
            count = min(BLOCK, stop - first, stop_slot)
            stop -= count
            stop_slot -= count
            hits = np.uint64(0)
            for offset in range(count):
                slot = np.uint64(stop_slot + offset)
                distance = norm + norms[slot] - np.float32(2) * products[new, slot]
                products[new, slot] = distance
                is_hit = (distance < radius) | (distance <= newer_radius[slot])
                hits |= np.uint64(is_hit) << np.uint64(offset)
            while hits:
                offset = 63 - np.int64(leading_zeros(hits))  # type: ignore[assignment, call-arg]
                hits ^= np.uint64(1) << np.uint64(offset)
                other, age = stop_slot + offset, item - stop - offset
                distance = max(products[new, other], np.float32(0))
                if distance < radius:
                    key = pack(distance, age)
                    offer(nearest, row, key)
                    radius = distance_of(nearest[row, k - 1])
                    if size < band.shape[1]:
                        band[row, size] = key
                    size += 1
                if distance <= newer_radius[other]:
                    key = pack(distance, -age)
                    offer(newer, other, key)
                    newer_radius[other] = distance_of(newer[other, k - 1])
                    if key < nearest[other, k - 1]:
                        offer(nearest, other, key)
        band_sizes[row] = size
        oldest[row] = item - _greatest_age(nearest, row)


@kernel
def _relink(
    products: Floats,
    item: int,
    first: int,
    end: int,
    norms: Floats,
    nearest: Ints,
    oldest: Ints,
    newer: Ints,
    newer_radius: Floats,
    band: Ints,
    band_sizes: Ints,
) -> None:
    """Find one item's lists by a full search, given its products with every slot."""
    (capacity, k), size = nearest.shape, 0
    row = item % capacity
    nearest[row], newer[row], band[row] = EMPTY, EMPTY, 0
    # The older items come first, newest first, as the skyband needs.
    for turn in range(1, end - first if item >= first else 0):
        other = item - turn if turn <= item - first else first + turn
        distance = norms[row] + norms[other % capacity] - np.float32(2) * products[other % capacity]
        key = pack(max(distance, np.float32(0)), item - other)
        if other > item:
            offer(newer, row, key)
        elif key < nearest[row, k - 1]:
            if size < band.shape[1]:
                band[row, size] = key
            size += 1
        offer(nearest, row, key)
    newer_radius[row], band_sizes[row] = distance_of(newer[row, k - 1]), size
    oldest[row] = item - _greatest_age(nearest, row)


@kernel
def _refill(
    first: int,
    end: int,
    points: Floats,
    norms: Floats,
    nearest: Ints,
    oldest: Ints,
    newer: Ints,
    band: Ints,
    band_sizes: Ints,
) -> None:
    """Fill up the rows that name an item before `first`."""
    (capacity, k), room = nearest.shape, band.shape[1]
    item, row = first - 1, first % capacity - 1
    while item < end - 1:
        item, row = item + 1, row + 1 if row + 1 < capacity else 0
        if row % BLOCK == 0:
            run = min(BLOCK, capacity - row)
            if not any_below(oldest, row, run, first):
                item, row = item + run - 1, row + run - 1
        if oldest[np.uint64(row)] >= first:
            continue
        reach = item - first
        if _greatest_age(nearest, row) > reach:
            last, kept = nearest[row, k - 1], 0
            for column in range(k):
                key = nearest[row, kept] = nearest[row, column]
                kept += tag_of(key) <= reach
            size = band_sizes[row]
            while 0 < size <= room and tag_of(band[row, size - 1]) > reach:
                size -= 1
            band_sizes[row], key = size, last
            for column in range(kept, k):  # Whatever is nearer than the last is in the row already.
                key = nearest[row, column] = min(
                    _next_after(key, newer, row, k, reach),
                    _next_after(key, band, row, min(size, room), reach),
                )
            if size > room:  # Rare: the skyband was cut short, so search the rest.
                for age in range(tag_of(band[row, room - 1]) + 1, reach + 1):
                    slot, product = (item - age) % capacity, np.float32(0)
                    for column in range(points.shape[1]):
                        product += points[row, column] * points[slot, column]
                    distance = max(norms[row] + norms[slot] - (product + product), np.float32(0))
                    if not _names(nearest, row, age):
                        offer(nearest, row, pack(distance, age))
        oldest[row] = item - _greatest_age(nearest, row)


@inlined
def any_below(values: np.ndarray, start: int, count: int, bar: int) -> bool:
    """With no early exit it vectorises, so a scan for a few values can skip whole blocks."""
    found = False
    for offset in range(count):
        found |= values[np.uint64(start + offset)] < bar
    return found


@inlined
def _next_after(floor: int, lists: Ints, row: int, size: int, reach: int) -> int:
    """The least key above `floor` among a row's first `size`, of those within reach."""
    least = EMPTY
    for column in range(size):
        key = lists[np.uint64(row), np.uint64(column)]
        least = min(least, key if (key > floor) & (tag_of(key) <= reach) else EMPTY)
    return least


@inlined
def _names(nearest: Ints, row: int, age: int) -> bool:
    found = False
    for column in range(nearest.shape[1]):
        found |= tag_of(nearest[row, column]) == age
    return found


@inlined
def _greatest_age(nearest: Ints, row: int) -> int:
    age = 0
    for column in range(nearest.shape[1]):
        age = max(age, tag_of(nearest[row, column]))
    return age
