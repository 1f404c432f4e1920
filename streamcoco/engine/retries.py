"""Checking requests against a stream's state, and merging what is new in them into one batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xxhash

from streamcoco.config import shown
from streamcoco.core.arrays import Ints
from streamcoco.core.batch import Batch, Layout
from streamcoco.core.state import run_of
from streamcoco.core.window import Window
from streamcoco.engine.quality.ledger import Ledger
from streamcoco.errors import InputError

_HISTORY = 2  # Items. The smallest ledger holds this many.


class RetryFilter:
    """The requests of one step. It changes nothing in the stream."""

    def __init__(self, window: Window, ledger: Ledger, layout: Layout | None) -> None:
        self._window = window
        self._ledger = ledger
        self._layout = layout
        self._new: list[Batch] = []
        self._rows: dict[str, int] = {}  # Of the merged batch.
        self._digests: list[int] = []
        self._indexed = 0  # Of `_new`, those that are in the two above.
        self.retried: list[int] = []  # Sequence numbers of items that earlier steps answered.

    def accept(self, batch: Batch) -> tuple[Sequence[str], slice | Ints]:
        """Take one request or refuse it whole. Returns its ids, and where its answers will be.

        That is a row of the merged batch, or ~i for `retried[i]`.
        """
        if not (count := len(batch.scores)):
            return (), slice(0, 0)
        check_layout(self._layout, batch.layout)
        if self._window.max_age is not None and batch.timestamps is None:
            raise InputError(
                "timestamps: this stream has max_age_seconds, so every item needs its time in "
                "seconds. Send timestamps, or leave max_age_seconds unset."
            )
        if self._new:
            self._index()
        start, ids = len(self._rows), batch.ids
        places: slice | Ints = slice(start, start + count)
        if ids is None:
            batch = batch.with_ids(ids := self._make_ids(batch, count))
        elif self._may_know(ids):
            places = self._place(batch, ids)
            batch = batch.take(np.flatnonzero(places >= start))
        if batch.ids:
            self._layout = batch.layout
            self._new.append(batch)
        return ids, places

    def merged(self) -> Batch | None:
        """The new items, with each link between two of them on the later one."""
        if not self._new:
            return None
        batch = Batch.join(self._new)
        if batch.links is None or batch.ids is None:
            return batch
        self._index()
        links: list[list[str]] = [[] for _ in batch.ids]
        for row, (item_id, targets) in enumerate(zip(batch.ids, batch.links, strict=True)):
            for target in targets:
                if (later := self._rows.get(target, -1)) > row:
                    links[later].append(item_id)
                else:
                    links[row].append(target)
        return replace(batch, links=tuple(map(tuple, links)))

    def _index(self) -> None:
        """It waits until it is needed, as most steps have one request."""
        for batch in self._new[self._indexed :]:
            start = len(self._rows)
            self._rows.update(zip(batch.ids or (), range(start, start + len(batch)), strict=True))
            self._digests += batch.digests.tolist()
        self._indexed = len(self._new)

    def _may_know(self, ids: Sequence[str]) -> bool:
        return self._window.may_know(ids) or bool(self._rows and self._rows.keys() & ids)

    def _make_ids(self, batch: Batch, count: int) -> tuple[str, ...]:
        """Ids that hash this call and the items before it, so that no other stream has them."""
        end = self._window.end
        ring = self._ledger.digests
        before = ring[run_of(max(0, end - _HISTORY), min(end, _HISTORY), len(ring))]
        mark = xxhash.xxh3_64_hexdigest(before.tobytes() + batch.digests.tobytes())
        start, prefix = end + len(self._rows), f"auto-{mark[:10]}-"
        while True:
            ids = tuple([f"{prefix}{number}" for number in range(start, start + count)])
            if not self._may_know(ids):
                return ids
            prefix += "-"  # A caller has used one of them.

    def _place(self, batch: Batch, ids: Sequence[str]) -> Ints:
        retried: list[int] = []
        places: list[int] = []
        next_row = len(self._rows)
        for item_id, digest in zip(ids, batch.digests.tolist(), strict=True):
            if (row := self._rows.get(item_id)) is not None:
                first_digest = self._digests[row]
            elif (sequence := self._window.sequence(item_id)) is not None:
                first_digest = int(self._ledger.digests[sequence % self._ledger.capacity])
                row = ~(len(self.retried) + len(retried))
                retried.append(sequence)
            else:
                first_digest, row, next_row = digest, next_row, next_row + 1
            if digest != first_digest:
                raise InputError(
                    f"ids: {shown(item_id)} was sent before with other content. Send a retry "
                    "unchanged, and give a new item a new id.",
                    field="ids",
                    item=len(places),
                )
            places.append(row)
        self.retried += retried
        return np.array(places, np.int64)


def check_layout(fixed: Layout | None, given: Layout) -> None:
    """Refuse inputs that differ from those of the stream's first call."""
    if fixed is None or fixed == given:
        return
    name, expected, got = next(
        entry for entry in zip(Layout._fields, fixed, given, strict=True) if entry[1] != entry[2]
    )
    raise InputError(
        f"{name}: this stream's first call had {_described(expected)}, and this one has "
        f"{_described(got)}. Send the same inputs in every call. For a new model, start a new "
        "stream (a new Relabeler), or in the service send a new model_version.",
        field=name,
    )


def _described(width: object) -> str:
    if width is None or width is False:
        return "none"
    if width is True:
        return "them"
    return "named values" if width == "named" else f"{width} columns"
