"""The host whose streams run on shard actors. It holds no state, so there may be many."""

import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

from streamcoco.cluster import split
from streamcoco.cluster.deployment import Locator
from streamcoco.cluster.futures import gather
from streamcoco.cluster.link import ShardLink
from streamcoco.cluster.session import ray_session
from streamcoco.errors import InputError
from streamcoco.host.front import Front
from streamcoco.host.status import HostStatus, StreamEntry

_POLL_SECONDS = 0.5
_POLL_SHARE = 0.05  # Of this process's time, however many streams there are.
_SILENT_SECONDS = 5.0  # A shard that takes longer to report counts as down.


class ClusterHost(Front):
    """A `Host` in front of the shards that `start_shards` started and described in `locator`."""

    def __init__(self, locator: str) -> None:
        self._locator = Locator.parse(locator)
        self._placement = self._locator.placement
        self._session = ExitStack()
        self._ray = self._session.enter_context(ray_session(self._locator.address))
        self._shards = self._locator.shards(self._ray)
        room = 2 * self._locator.max_queue_bytes  # A running shard refuses before this is full.
        self._links = [ShardLink(self._ray, s, room, self.count_refusal) for s in self._shards]
        self._lock = threading.Lock()
        self._refusals = Counter[str]()
        self._closing = threading.Event()
        self._reports: list[Any] = [None] * len(self._shards)
        self._status = self._poll()
        self._poller = threading.Thread(target=self._keep_polling, daemon=True)
        self._poller.start()

    def submit(self, name: str, stream: str, arguments: tuple[Any, ...]) -> Future[Any]:
        if name == "streams":
            lists = [link.send(name, "", ()) for link in self._links]
            return gather(lists, _join_entries)
        if stream not in self._placement.splits:
            return self._send(name, stream, arguments)
        try:
            return split.submit(self._send, self._placement.parts(stream), name, arguments)
        except InputError as error:
            return self._refused(error)

    def count_refusal(self, code: str) -> None:
        with self._lock:
            self._refusals[code] += 1

    def status(self) -> HostStatus:
        return self._status

    def close(self) -> None:
        self._closing.set()
        for link in self._links:
            link.close()
        self._poller.join()
        self._session.close()

    def _send(self, name: str, stream: str, arguments: tuple[Any, ...]) -> Future[Any]:
        return self._links[self._placement.shard_of(stream)].send(name, stream, arguments)

    def _keep_polling(self) -> None:
        cost = 0.0
        while not self._closing.wait(max(_POLL_SECONDS, cost / _POLL_SHARE)):
            start = time.thread_time()
            self._status = self._poll()
            cost = time.thread_time() - start

    def _poll(self) -> HostStatus:
        for number, shard in enumerate(self._shards):
            if self._reports[number] is None:  # One question at a time for a silent shard.
                with self._lock:
                    refusals, self._refusals = self._refusals, Counter()
                self._reports[number] = shard.status.remote(dict(refusals))
        count = len(self._reports)
        done, _ = self._ray.wait(self._reports, num_returns=count, timeout=_SILENT_SECONDS)
        statuses = []
        for report in done:
            self._reports[self._reports.index(report)] = None
            try:
                statuses.append(self._ray.get(report))
            except self._ray.exceptions.RayError:
                continue
        return _join_statuses(statuses, count, self._locator.durable)


def _join_entries(outcomes: list[Any]) -> list[StreamEntry] | Exception:
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            return outcome
    return sorted((entry for entries in outcomes for entry in entries), key=lambda e: e.name)


def _join_statuses(statuses: list[HostStatus], shards: int, durable: bool) -> HostStatus:
    streams = (stream for status in statuses for stream in status.streams)
    return HostStatus(
        streams=tuple(sorted(streams, key=lambda stream: stream.name)),
        known_streams=sum(status.known_streams for status in statuses),
        refusals=dict(sum((Counter(status.refusals) for status in statuses), Counter[str]())),
        fallbacks=sum(status.fallbacks for status in statuses),
        dropped_results=sum(status.dropped_results for status in statuses),
        queued_calls=sum(status.queued_calls for status in statuses),
        queued_bytes=sum(status.queued_bytes for status in statuses),
        durable=durable,
        store_failures=sum(status.store_failures for status in statuses),
        store_healthy=all(status.store_healthy for status in statuses),
        ready=any(status.ready for status in statuses),
        shards_down=shards - len(statuses),
    )
