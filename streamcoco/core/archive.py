"""Items' inputs, kept for as long as a budget in bytes allows."""

from typing import NamedTuple

import numpy as np

from streamcoco.core import fusion
from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.batch import Batch
from streamcoco.core.labeling import Labeling
from streamcoco.core.state import Growing, Tree, Unrolled, run_of


class Rows(NamedTuple):
    """What the engine keeps of n items. An input that the stream lacks has no columns."""

    scores: Floats  # (n, C)
    fused: Floats  # (n, 2C): log π and the worst pairwise margins. `ovo` itself is too large.
    features: Floats  # (n, d)
    side_features: Floats  # (n, e)

    @staticmethod
    def of(batch: Batch, labeling: Labeling, scores: Floats) -> "Rows":
        """`scores` take the place of the batch's own."""
        fused = absent = np.empty((len(scores), 0), np.float32)
        if batch.ovo is not None:
            margins = fusion.one_vs_all(batch.scores, labeling.score_kind, labeling.multilabel)
            walk = np.log(fusion.random_walk(margins, batch.ovo) + 1e-30)
            worst = fusion.worst_margins(batch.ovo, labeling.classes)
            fused = np.hstack([walk, worst], dtype=np.float32)
        return Rows(
            scores,
            fused,
            absent if batch.features is None else batch.features,
            absent if batch.side_features is None else batch.side_features,
        )

    @staticmethod
    def join(first: "Rows", second: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(first, second, strict=True)))

    def take(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(*(column[rows] for column in self))

    @property
    def row_bytes(self) -> int:
        return sum(column.shape[1] * column.itemsize for column in self)


def fill_missing(values: Floats, earlier: Floats) -> Floats:
    """A copy in which each NaN is its column's median, here and in `earlier`, or else 0."""
    missing, fillers = np.isnan(values), np.zeros(values.shape[1], values.dtype)
    columns = np.flatnonzero(missing.any(axis=0))
    ascending = np.sort(np.vstack([earlier[:, columns], values[:, columns]]), axis=0)  # NaN last.
    known = (~np.isnan(ascending)).sum(axis=0)
    fillers[columns] = np.nan_to_num(ascending[(known - 1) // 2, np.arange(len(columns))])
    return np.where(missing, fillers, values)


class Archive(Growing):
    """A ring of the latest `capacity` rows, with the widths and types of `like`."""

    RINGS = Rows._fields

    def __init__(self, like: Rows, capacity: int) -> None:
        self.capacity = capacity
        rings = (np.zeros((1, part.shape[1]), part.dtype) for part in like)
        self.scores, self.fused, self.features, self.side_features = rings

    @property
    def _rings(self) -> tuple[Floats, ...]:
        return self.scores, self.fused, self.features, self.side_features

    def export(self, items: int) -> Tree:
        """Without a copy, as these rings are most of a snapshot, and calls wait for that."""
        self.reserve(items)
        return {name: Unrolled(getattr(self, name), items) for name in self.RINGS}

    def write(self, start: int, rows: Rows) -> None:
        self.reserve(start + len(rows.scores))
        slots = run_of(start, len(rows.scores), self.capacity)
        self.scores[slots], self.features[slots] = rows.scores, rows.features
        if rows.fused.size or rows.side_features.size:
            self.fused[slots], self.side_features[slots] = rows.fused, rows.side_features

    def read(self, sequences: Ints) -> Rows:
        slots = sequences % self.capacity
        return Rows(*(ring.take(slots, axis=0) for ring in self._rings))
