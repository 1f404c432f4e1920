"""The two kinds of Ray actor: shards, which run streams anywhere, and the keeper of their store.

Only the keeper opens the SQLite file, on its own node's disk. A shard holds nothing that the
keeper lacks, so Ray may restart it on any node.
"""

import asyncio
import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import ray

from streamcoco.cluster.placement import Placement
from streamcoco.errors import InputError
from streamcoco.host import HostError, HostStatus, Settings, StreamHost
from streamcoco.host.errors import StoreError
from streamcoco.host.sqlite_store import SqliteStore
from streamcoco.host.store import Page, Saved, Write
from streamcoco.warmup import warm_up

logger = logging.getLogger("streamcoco.cluster")


class LeaseError(Exception):
    """The shard was replaced, or the keeper has restarted since the shard last read from it."""


class Keeper:
    """Errors that callers should see are returned, because Ray wraps those that are raised."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._store: SqliteStore | None = None
        self._leases: dict[int, str] = {}

    def open(self) -> dict[str, float | None] | StoreError:
        try:
            self._store = self._store or SqliteStore(self._folder)
            return self._store.catalog()
        except StoreError as error:
            return error

    def lease(self, shard: int) -> tuple[str, dict[str, float | None] | StoreError]:
        """Shut out the shard's predecessor, which may still run behind a broken network."""
        self._leases[shard] = secrets.token_hex()
        return self._leases[shard], self.open()

    def call(self, lease: str, method: str, *arguments: Any) -> Any:
        if lease not in self._leases.values():
            raise LeaseError
        try:
            return getattr(self._store, method)(*arguments)
        except StoreError as error:
            return error

    def close(self) -> None:
        self._leases.clear()
        if self._store is not None:
            self._store.close()


class KeptStore:
    """One shard's view of the keeper, as a `Store`."""

    durable = True

    def __init__(self, keeper: Any, shard: int, placement: Placement) -> None:
        self._keeper = keeper
        # Futures, because `ray.get` warns of blocking an event loop that this code never runs on.
        lease = keeper.lease.options(max_task_retries=-1).remote(shard)
        self._lease, catalog = lease.future().result()
        if isinstance(catalog, StoreError):
            raise catalog
        self._catalog = {
            name: due for name, due in catalog.items() if placement.shard_of(name) == shard
        }

    def catalog(self) -> dict[str, float | None]:
        return self._catalog

    def load(self, stream: str) -> Saved:
        return self._call("load", stream)

    def commit(self, stream: str, writes: Sequence[Write], oldest: int) -> int:
        return self._call("commit", stream, writes, oldest)

    def read(self, stream: str, after: int, limit: int) -> Page:
        return self._call("read", stream, after, limit)

    def delete(self, stream: str) -> None:
        self._call("delete", stream)

    def close(self) -> None:
        """The keeper closes the file, after the last shard."""

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            outcome = self._keeper.call.remote(self._lease, method, *arguments).future().result()
        except ray.exceptions.RayError as error:
            # Whether the write happened is unknown. Ray starts the shard again, from the store.
            logger.error("The shard lost its store, and restarts: %s", error)
            os._exit(1)
        if isinstance(outcome, StoreError):
            raise outcome
        return outcome


class Shard:
    def __init__(self, number: int, placement: Placement, settings: Settings, keeper: Any) -> None:
        warm_up()
        self._host = StreamHost(settings, KeptStore(keeper, number, placement))

    async def call(self, name: str, stream: str, arguments: tuple[Any, ...]) -> Any:
        """The call's value, or its error."""
        try:
            return await asyncio.wrap_future(self._host.submit(name, stream, arguments))
        except (InputError, HostError) as error:
            return error

    async def status(self, refusals: Mapping[str, int]) -> HostStatus:
        """Also takes over a front's count of refusals, so that every front reports the same."""
        for code, count in refusals.items():
            for _ in range(count):
                self._host.count_refusal(code)
        return self._host.status()

    async def process(self) -> tuple[str, int]:
        """Its node and process id."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    async def close(self) -> None:
        await asyncio.to_thread(self._host.close)
