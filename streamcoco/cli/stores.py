"""What `backup` and `export` read: a running service, or a stopped store."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from streamcoco.client import Client, ServiceError
from streamcoco.errors import InputError
from streamcoco.host.backup import PART_ITEMS, read_backup
from streamcoco.host.errors import HostError, StoreLockedError
from streamcoco.host.folders import FILE_NAME
from streamcoco.host.sqlite_store import SqliteStore
from streamcoco.host.store import Backup

DEFAULT_URL = "http://127.0.0.1:3000"
_RETRIES = 3


class Source(NamedTuple):
    streams: list[str]
    read: Callable[[str, int], Backup]  # The part of a stream after a cursor.


@contextmanager
def opened(url: str | None, state: Path | None) -> Iterator[Source]:
    """Also turns what can go wrong in the block into one line."""
    if url and state:
        raise click.UsageError("Give --url for a running service or --state for a stopped one.")
    try:
        with _stopped(state) if state else _running(url or DEFAULT_URL) as source:
            yield source
    except (InputError, HostError, ServiceError, OSError) as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def _running(url: str) -> Iterator[Source]:
    with Client(url, retries=_RETRIES) as client:

        def read(stream: str, after: int) -> Backup:
            return client.for_stream(stream).backup(after, PART_ITEMS, Backup)

        yield Source(client.streams(), read)


@contextmanager
def _stopped(folder: Path) -> Iterator[Source]:
    if not (folder / FILE_NAME).is_file():
        raise InputError(f"{folder} holds no {FILE_NAME}. Name the folder that the server printed.")
    try:
        store = SqliteStore(folder)
    except StoreLockedError:
        raise InputError(f"A server is using {folder}. Give its --url instead.") from None
    with closing(store):
        yield Source(sorted(store.catalog()), partial(read_backup, store, limit=PART_ITEMS))
