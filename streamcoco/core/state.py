"""What each part of a stream keeps, declared once. Saving, erasing and counting memory walk it.

A stored key is an attribute's name, or a field of `Decisions`, `Batch`, `Rows` or the tables'
`Schema`. So the names of facts never change. A new fact needs a default, which it keeps when an
older file lacks its key. Derived state may change freely, under a new engine revision.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from streamcoco.core.arrays import Digests, Ints

Tree = dict[str, Any]


class Stateful:
    """A part that names the attributes it needs in order to go on exactly as it would have."""

    STATE: ClassVar[tuple[str, ...]] = ()
    # Arrays with a row for each item, at its sequence number modulo their length.
    RINGS: ClassVar[tuple[str, ...]] = ()
    BLANK: ClassVar[Mapping[str, Any]] = {}  # What a ring holds for an erased item, if not 0.

    def parts(self) -> Iterator["Stateful"]:
        for name in self.STATE:
            if isinstance(value := getattr(self, name), Stateful):
                yield value

    # A part whose rings count something else than the stream's items overrides the next two.

    def written(self, items: int) -> int:
        """How many rows its rings have been given, after `items` items."""
        return items

    def rows_about(self, sequences: Ints, keys: Digests) -> Ints:
        """The numbers of its rows about the items with these sequence numbers or hashed ids."""
        return sequences

    def export(self, items: int) -> Tree:
        """The state after `items` items. Rings come oldest first, whatever their length."""
        tree: Tree = {}
        self.reserve(items := self.written(items))
        for name in self.RINGS:
            ring = getattr(self, name)
            tree[name] = read_ring(ring, np.arange(max(0, items - len(ring)), items))
        for name in self.STATE:
            value = getattr(self, name)
            tree[name] = value.export(items) if isinstance(value, Stateful) else value
        return tree

    def restore(self, tree: Tree, items: int) -> None:
        """Fill a newly built part with what `export` gave."""
        values = {name: tree[name] for name in self.STATE if name in tree}
        parts = [name for name in values if isinstance(getattr(self, name), Stateful)]
        vars(self).update({name: values[name] for name in values if name not in parts})
        items = self.written(items)
        self.reserve(items)
        for name in self.RINGS:
            ring = getattr(self, name)
            rows = tree.get(name, ring[:0])[-len(ring) :]
            write_ring(ring, items - len(rows), rows)
        for name in parts:
            getattr(self, name).restore(values[name], items)

    def restart(self) -> None:
        """Drop its running statistics."""
        for part in self.parts():
            part.restart()

    def reserve(self, items: int) -> None:
        """Make room for the first `items` rows."""

    def erase(self, sequences: Ints, keys: Digests, items: int) -> None:
        """Blank every row about these items. They stay only in sums over many items."""
        numbers, items = self.rows_about(sequences, keys), self.written(items)
        for part in self.parts():
            part.erase(numbers, keys, items)
        self.reserve(items)
        for name in self.RINGS:
            ring = getattr(self, name)
            ring[numbers[numbers >= items - len(ring)] % len(ring)] = self.BLANK.get(name, 0)

    def nbytes(self) -> int:
        """Rows that are not written yet count too, as the allocator may have used their pages."""
        values = (getattr(self, name) for name in (*self.RINGS, *self.STATE))
        total = sum(value.nbytes for value in values if isinstance(value, np.ndarray))
        return total + sum(part.nbytes() for part in self.parts())


class Growing(Stateful):
    """A part whose rings start short, and double until they reach their capacity.

    No ring wraps around before then, so an item's slot is the same at every length.
    """

    capacity: int
    _reserved = 0

    def capacity_of(self, ring: str) -> int:
        return self.capacity

    def reserve(self, items: int) -> None:
        if items <= self._reserved or self._reserved >= self.capacity:
            return
        self._reserved = 1 << (items - 1).bit_length()
        for name in self.RINGS:
            ring, length = getattr(self, name), min(self._reserved, self.capacity_of(name))
            if length > len(ring):
                longer = np.zeros((length, *ring.shape[1:]), ring.dtype)
                longer[: len(ring)] = ring
                setattr(self, name, longer)


class Unrolled:
    """A ring's rows after `items` items, oldest first, as views. It is stored as one array."""

    def __init__(self, ring: np.ndarray, items: int) -> None:
        slot = items % len(ring)
        self.runs = [ring[:items]] if items <= len(ring) else [ring[slot:], ring[:slot]]


def write_ring(ring: np.ndarray, start: int, rows: Any) -> None:
    """Store `rows`, no more than the ring holds, from sequence number `start` on."""
    slot = start % len(ring)
    room = len(ring) - slot
    if len(rows) <= room:
        ring[slot : slot + len(rows)] = rows
    else:
        ring[slot:] = rows[:room]
        ring[: len(rows) - room] = rows[room:]


def run_of(start: int, count: int, length: int) -> slice | Ints:
    """The slots of `count` items from sequence number `start` on, in rings of this length."""
    slot = start % length
    return (
        slice(slot, slot + count) if slot + count <= length else (slot + np.arange(count)) % length
    )


def fill_ring(ring: np.ndarray, start: int, count: int, value: Any) -> None:
    """`write_ring` for `count` rows that are all `value`."""
    slot = start % len(ring)
    ring[slot : slot + count] = value
    if slot + count > len(ring):
        ring[: slot + count - len(ring)] = value


def numbers_of(slots: Ints, written: int, length: int) -> Ints:
    """The numbers of the rows that now fill these slots of a ring."""
    return written - 1 - (written - 1 - slots) % length


def copy_run(ring: np.ndarray, start: int, count: int) -> np.ndarray:
    """The rows of `count` items from sequence number `start` on."""
    slot = start % len(ring)
    rows = ring[slot : slot + count]
    return rows.copy() if len(rows) == count else np.concatenate([rows, ring[: count - len(rows)]])


def read_ring(ring: np.ndarray, sequences: np.ndarray) -> np.ndarray:
    """The rows of the items with these sequence numbers."""
    return ring.take(sequences % len(ring), axis=0)
