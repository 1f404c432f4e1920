"""Turning the engine's parts into plain trees and back, for saving."""

from typing import Any, ClassVar

import numpy as np

Tree = dict[str, Any]


class Stateful:
    """A part that names the attributes it needs in order to go on exactly as it would have."""

    STATE: ClassVar[tuple[str, ...]] = ()
    # Arrays with a row for each item, at its sequence number modulo their length.
    RINGS: ClassVar[tuple[str, ...]] = ()

    def export(self, items: int) -> Tree:
        """The state, less the rows that a stream of `items` items has not reached."""
        tree = {name: getattr(self, name)[:items] for name in self.RINGS}
        for name in self.STATE:
            value = getattr(self, name)
            tree[name] = value.export(items) if isinstance(value, Stateful) else value
        return tree

    def restore(self, tree: Tree) -> None:
        """Fill a newly built part with what `export` gave."""
        for name in self.RINGS:
            getattr(self, name)[: len(tree[name])] = tree[name]
        for name in self.STATE:
            current = getattr(self, name)
            if isinstance(current, Stateful):
                current.restore(tree[name])
            else:
                setattr(self, name, tree[name])


def tree_bytes(tree: Any) -> int:
    """The memory that the arrays of an exported tree take."""
    if isinstance(tree, dict):
        return sum(map(tree_bytes, tree.values()))
    return tree.nbytes if isinstance(tree, np.ndarray) else 0


def write_ring(ring: np.ndarray, start: int, rows: Any) -> None:
    """Store `rows`, no more than the ring holds, from sequence number `start` on."""
    slot = start % len(ring)
    room = len(ring) - slot
    if len(rows) <= room:
        ring[slot : slot + len(rows)] = rows
    else:
        ring[slot:] = rows[:room]
        ring[: len(rows) - room] = rows[room:]


def read_ring(ring: np.ndarray, sequences: np.ndarray) -> np.ndarray:
    """The rows of the items with these sequence numbers."""
    return ring.take(sequences % len(ring), axis=0)
