"""The labelled rows that the engine has been given: hold-out rows, and items with feedback."""

import numpy as np

from streamcoco.core.archive import Archive, Rows
from streamcoco.core.arrays import Bools, Ints
from streamcoco.core.labeling import Labeling, Labels
from streamcoco.core.state import Stateful, Tree, write_ring

CAPACITY = 2048
HELD_OUT = -1  # In place of a sequence number.


class Examples(Stateful):
    """The latest `CAPACITY` labelled rows. They are facts, and every later version reads them."""

    STATE = ("added", "rows")
    RINGS = ("truths", "sequences", "sampled")

    def __init__(self, like: Rows, labeling: Labeling) -> None:
        self.added = 0
        self.rows = Archive(like, CAPACITY)
        self.truths = labeling.blank(CAPACITY)
        self.sequences = np.zeros(CAPACITY, np.int64)
        self.sampled = np.zeros(CAPACITY, np.bool_)  # False for a correction.

    def __len__(self) -> int:
        return min(self.added, CAPACITY)

    def add(self, rows: Rows, truths: Labels, sequences: Ints, sampled: Bools) -> Ints:
        """Keep up to `CAPACITY` rows in place of the oldest. Returns their slots."""
        start = self.added
        self.added += len(truths)
        self.rows.write(start, rows)
        write_ring(self.truths, start, truths)
        write_ring(self.sequences, start, sequences)
        write_ring(self.sampled, start, sampled)
        return np.arange(start, self.added) % CAPACITY

    def held_out(self) -> Ints:
        """The slots of the hold-out rows."""
        return self.find(HELD_OUT)

    def find(self, sequence: int) -> Ints:
        """The slot of a stream item, if it is still kept."""
        return np.flatnonzero(self.sequences[: len(self)] == sequence)

    # These rings count examples, not the stream's items.

    def export(self, items: int) -> Tree:
        return super().export(self.added)

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, tree["added"])

    def nbytes(self, items: int) -> int:
        return super().nbytes(self.added)
