"""Replaces a large snapshot in small commits, between which calls can have their turn."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from streamcoco.core.arrays import Bytes
from streamcoco.host.errors import StoreError
from streamcoco.host.stores.store import SLICE_BYTES, Part, Snapshot, Store, Switch

Meanwhile = Callable[[], None]


class OvertakenError(Exception):
    """From `meanwhile`: a call has replaced or removed the state that was being saved."""


def touched(nbytes: int, meanwhile: Meanwhile) -> Bytes:
    """Memory for a snapshot. A page's first use can take far longer than the copy into it."""
    memory = np.empty(nbytes, np.uint8)
    step = 4 * SLICE_BYTES  # This takes no longer than storing one slice.
    for start in range(0, nbytes, step):
        memory[start : start + step] = 0
        meanwhile()
    return memory


def stage(store: Store, stream: str, snapshot: Snapshot, meanwhile: Meanwhile) -> Switch:
    """Store its data beside the snapshot that it is to replace. After the switch, call `tidy`."""
    version, tables = snapshot.version, {"snapshots": snapshot.data, "answers": snapshot.answers}
    try:
        meanwhile()
        store.commit(stream, [Part(table, version, b"") for table in tables], 0)
        for table, data in tables.items():
            for start in range(0, len(data), SLICE_BYTES):
                part = Part(table, version, bytes(data[start : start + SLICE_BYTES]))
                store.commit(stream, [part], 0)
                meanwhile()
    except StoreError:
        with suppress(StoreError):  # On a full disk, the journals need that room.
            tidy(store, stream, meanwhile)
        raise
    return Switch(snapshot._replace(data=b"", answers=b""))


def tidy(store: Store, stream: str, meanwhile: Meanwhile = lambda: None) -> None:
    while trims := store.leftovers(stream):
        store.commit(stream, trims, 0)
        meanwhile()
