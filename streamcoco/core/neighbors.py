"""An exact k-nearest-neighbour graph over a sliding window.

Items leave in arrival order, so an item outlives its older neighbours and never its newer ones.
Each item therefore keeps two lists, from which its k nearest can be rebuilt without a search:

- its k nearest newer items, offered to it as they arrive;
- its skyband: the older items that fewer than k newer-and-closer ones beat, found on arrival.
  That is about k (1 + ln(W / k)) of a window's W items.

Adding n items costs one (n, d) by (d, W) product and one pass over it. Distances are squared, and
the newer item wins a tie. Neighbours are sequence numbers, padded with (-1, inf).
"""

import math

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.state import Stateful, write_ring

_BLOCK = 64  # Candidates screened at once, one for each bit of a mask.


class NeighborGraph(Stateful):
    STATE = ("first", "end")
    RINGS = (
        *("points", "norms", "neighbors", "distances"),
        *("newer", "newer_distances", "newer_radius", "band_gaps", "band_distances", "band_sizes"),
    )

    def __init__(self, capacity: int, width: int, k: int, first: int = 0) -> None:
        self.capacity = capacity
        self.first = self.end = first
        self.points = np.zeros((capacity, width), np.float32)
        self.norms = np.zeros(capacity, np.float32)
        self.neighbors = np.zeros((capacity, k), np.int64)
        self.distances = np.zeros((capacity, k), np.float32)
        self.newer = np.zeros((capacity, k), np.int64)
        self.newer_distances = np.zeros((capacity, k), np.float32)
        self.newer_radius = np.zeros(capacity, np.float32)  # Their last column, contiguous.
        band = int(1.5 * k * (1 + math.log(max(capacity / k, 1)))) + 4
        self.band_gaps = np.zeros((capacity, band), np.int32)  # How much older; ascending.
        self.band_distances = np.zeros((capacity, band), np.float32)
        self.band_sizes = np.zeros(capacity, np.int32)  # Above `band` when it did not fit.

    def add(self, points: Floats) -> None:
        """Append (n, d) float32 points. The graph must have room for them."""
        start = self.end
        self.end += len(points)
        write_ring(self.points, start, points)
        products = points @ self.points[: self.end].T
        _insert(products, start, self.first, *self._arrays())

    def evict_before(self, first: int) -> None:
        if first > self.first:
            self.first = first
            self.end = max(self.end, first)
            _refill(first, self.end, *self._arrays())

    def _arrays(self) -> list[np.ndarray]:
        return [getattr(self, name) for name in self.RINGS]


@kernel
def offer(neighbors: Ints, distances: Floats, row: int, item: int, distance: float) -> None:
    """Put `item` in a row sorted by distance, if it is among the k nearest. O(k)."""
    at = neighbors.shape[1]
    while at > 0 and (
        distance < distances[row, at - 1]
        or (distance == distances[row, at - 1] and item > neighbors[row, at - 1])
    ):
        if at < neighbors.shape[1]:
            neighbors[row, at], distances[row, at] = neighbors[row, at - 1], distances[row, at - 1]
        at -= 1
    if at < neighbors.shape[1]:
        neighbors[row, at], distances[row, at] = item, distance


@kernel
def _insert(
    products: Floats,
    start: int,
    first: int,
    points: Floats,
    norms: Floats,
    neighbors: Ints,
    distances: Floats,
    newer: Ints,
    newer_distances: Floats,
    newer_radius: Floats,
    band_gaps: Ints,
    band_distances: Floats,
    band_sizes: Ints,
) -> None:
    """Link items start, start + 1, ... given their products (n, slots) with every slot."""
    capacity, k = neighbors.shape
    block = np.empty(_BLOCK, np.float32)
    for new in range(len(products)):
        item = start + new
        row = item % capacity
        norm = norms[row] = products[new, row]
        for column in range(k):
            neighbors[row, column] = newer[row, column] = -1
            distances[row, column] = newer_distances[row, column] = np.inf
        newer_radius[row] = np.inf
        size = 0
        # Walk back from the newest item, a block of adjacent slots at a time.
        stop, stop_slot = item, row
        while stop > first:
            stop_slot = stop_slot or capacity
            count = min(_BLOCK, stop - first, stop_slot)
            stop -= count
            stop_slot -= count
            radius = distances[row, k - 1]
            hits = np.uint64(0)
            for offset in range(count):
                slot = np.uint64(stop_slot + offset)
                distance = max(
                    norm + norms[slot] - np.float32(2) * products[new, slot], np.float32(0)
                )
                block[offset] = distance
                is_hit = (distance < radius) | (distance <= newer_radius[slot])
                hits |= np.uint64(is_hit) << np.uint64(offset)
            while hits:
                offset = 63 - np.int64(leading_zeros(hits))  # type: ignore[assignment]
                hits ^= np.uint64(1) << np.uint64(offset)
                other, distance = stop_slot + offset, block[offset]
                if distance < distances[row, k - 1]:
                    offer(neighbors, distances, row, stop + offset, distance)
                    if size < band_gaps.shape[1]:
                        band_gaps[row, size] = item - stop - offset
                        band_distances[row, size] = distance
                    size += 1
                if distance <= newer_radius[other]:
                    offer(newer, newer_distances, other, item, distance)
                    newer_radius[other] = newer_distances[other, k - 1]
                    if distance <= distances[other, k - 1]:
                        offer(neighbors, distances, other, item, distance)
        band_sizes[row] = size


@kernel
def _refill(
    first: int,
    end: int,
    points: Floats,
    norms: Floats,
    neighbors: Ints,
    distances: Floats,
    newer: Ints,
    newer_distances: Floats,
    newer_radius: Floats,
    band_gaps: Ints,
    band_distances: Floats,
    band_sizes: Ints,
) -> None:
    """Rebuild the rows that name an item before `first`."""
    capacity, k = neighbors.shape
    band = band_gaps.shape[1]
    row = first % capacity - 1
    for item in range(first, end):
        row = row + 1 if row + 1 < capacity else 0
        lost = False
        for column in range(k):
            lost |= np.uint64(neighbors[row, column]) < np.uint64(first)  # Padding wraps high.
        if not lost:
            continue
        for column in range(k):
            neighbors[row, column] = newer[row, column]
            distances[row, column] = newer_distances[row, column]
        size = band_sizes[row]
        while 0 < size <= band and item - band_gaps[row, size - 1] < first:
            size -= 1
        band_sizes[row] = size
        for entry in range(min(size, band) - 1, -1, -1):
            older = item - band_gaps[row, entry]
            if older >= first and band_distances[row, entry] <= distances[row, k - 1]:
                offer(neighbors, distances, row, older, band_distances[row, entry])
        if size > band:  # Rare: the skyband was cut short, so search the rest.
            for older in range(first, item - band_gaps[row, band - 1]):
                slot = older % capacity
                distance = np.float32(0)
                for column in range(points.shape[1]):
                    distance += (points[row, column] - points[slot, column]) ** 2
                offer(neighbors, distances, row, older, distance)
