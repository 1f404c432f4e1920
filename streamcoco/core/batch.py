"""Validated items, as the engine takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from streamcoco.core.arrays import Digests, Floats, Ints

Width = int | Literal["named"] | None


class Layout(NamedTuple):
    """The optional inputs that a stream's first call fixes, with the widths the caller sent."""

    features: Width
    side_features: Width
    ovo: bool


@dataclass(slots=True, kw_only=True)  # Not frozen, which would take three times as long to make.
class Batch:
    """n items whose arrays are finite, C-contiguous and never written to."""

    layout: Layout
    ids: tuple[str, ...] | None  # Distinct. None until the stream makes them up.
    # (n, C) float32. Single-label probabilities sum to 1 and single-label logits peak at 0.
    scores: Floats
    features: Floats | None  # (n, d) float32, or float64 where the caller's were that precise.
    side_features: Floats | None  # (n, e), as `features`.
    ovo: Floats | None  # (n, C(C-1)/2) float32.
    links: tuple[tuple[str, ...], ...] | None
    timestamps: Floats | None  # (n,) float64 seconds.
    # (n,) hashes that tell a retry from another item under the same id. They leave out
    # timestamps, which a service fills in anew for a retry.
    digests: Digests
    # The labels that the model itself chose: (n,) columns or (n, C) marks, with -1 for none.
    base_labels: Ints | None = None
    # (n,) an excerpt of each answer that was not understood, and "" for the others.
    unread: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def with_ids(self, ids: tuple[str, ...]) -> "Batch":
        """`dataclasses.replace` takes three times as long, which shows in calls of one item."""
        return Batch(
            layout=self.layout,
            ids=ids,
            scores=self.scores,
            features=self.features,
            side_features=self.side_features,
            ovo=self.ovo,
            links=self.links,
            timestamps=self.timestamps,
            digests=self.digests,
            base_labels=self.base_labels,
            unread=self.unread,
        )

    def take(self, rows: slice | Ints) -> "Batch":
        """The given rows, in the given order."""

        def pick(column: Any) -> Any:
            if column is None:
                return None
            if isinstance(column, tuple) and not isinstance(rows, slice):
                return tuple(column[row] for row in rows)
            return column[rows]

        return Batch(layout=self.layout, **{name: pick(getattr(self, name)) for name in _COLUMNS})

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        """One batch from several that share a layout and have ids."""
        if len(batches) == 1:
            return batches[0]
        columns: dict[str, Any] = {}
        for name in _COLUMNS:
            parts = [getattr(batch, name) for batch in batches]
            if name == "links" and any(parts):
                parts = [batch.links or ((),) * len(batch) for batch in batches]
            if name in _BLANKS and (given := [part for part in parts if part is not None]):
                blank = _BLANKS[name]
                parts = [
                    np.full((len(batch), *given[0].shape[1:]), blank) if part is None else part
                    for batch, part in zip(batches, parts, strict=True)
                ]
            if any(part is None for part in parts):
                columns[name] = None
            elif isinstance(parts[0], tuple):
                columns[name] = tuple(chain.from_iterable(parts))
            else:
                columns[name] = np.concatenate(parts)
        return Batch(layout=batches[0].layout, **columns)


_COLUMNS = tuple(field.name for field in fields(Batch) if field.name != "layout")
_BLANKS = {"base_labels": -1, "unread": np.array("", object)}
