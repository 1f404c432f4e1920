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
from streamcoco.cluster.session import ray_session
from streamcoco.errors import InputError
from streamcoco.host.calls import call_size
from streamcoco.host.errors import HostError, QueueFullError, UnavailableError
from streamcoco.host.front import Front
from streamcoco.host.status import HostStatus, StreamEntry

# Ray sends a call again when its shard dies. These would not be safe to apply twice.
_SENT_ONCE = frozenset({"calibrate", "reset", "delete"})
_RESENDS = 5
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
        self._resent = [shard.call.options(max_task_retries=_RESENDS) for shard in self._shards]
        self._changed = threading.Condition()
        self._pending = [0] * len(self._shards)  # Bytes sent to each shard and not yet answered.
        self._refusals = Counter[str]()
        self._closing = threading.Event()
        self._reports: list[Any] = [None] * len(self._shards)
        self._status = self._poll()
        self._poller = threading.Thread(target=self._keep_polling, daemon=True)
        self._poller.start()

    def submit(self, name: str, stream: str, arguments: tuple[Any, ...]) -> Future[Any]:
        if name == "streams":
            lists = [self._send_to(shard, name, "", ()) for shard in range(len(self._shards))]
            return gather(lists, _join_entries)
        if stream not in self._placement.splits:
            return self._send(name, stream, arguments)
        try:
            return split.submit(self._send, self._placement.parts(stream), name, arguments)
        except InputError as error:
            return self._refused(error)

    def count_refusal(self, code: str) -> None:
        with self._changed:
            self._refusals[code] += 1

    def status(self) -> HostStatus:
        return self._status

    def close(self) -> None:
        with self._changed:
            self._closing.set()
            self._changed.wait_for(lambda: not any(self._pending), _SILENT_SECONDS)
        self._poller.join()
        self._session.close()

    def _send(self, name: str, stream: str, arguments: tuple[Any, ...]) -> Future[Any]:
        return self._send_to(self._placement.shard_of(stream), name, stream, arguments)

    def _send_to(
        self, shard: int, name: str, stream: str, arguments: tuple[Any, ...]
    ) -> Future[Any]:
        nbytes = call_size(arguments)
        try:
            self._reserve(shard, nbytes)
        except HostError as error:
            return self._refused(error)

        def finish(outcomes: list[Any]) -> Any:
            self._release(shard, nbytes)
            if not isinstance(outcomes[0], self._ray.exceptions.RayError):
                return outcomes[0]
            self.count_refusal(UnavailableError.code)
            return UnavailableError(
                f"Shard {shard} is down, and the call may or may not have been applied. Send it "
                "again in a moment, with the same ids."
            )

        method = self._shards[shard].call if name in _SENT_ONCE else self._resent[shard]
        try:
            return gather([method.remote(name, stream, arguments).future()], finish)
        except TypeError as error:  # Ray cannot serialize it.
            self._release(shard, nbytes)
            return self._refused(InputError(f"Send arrays, lists or mappings. {error}"))

    def _reserve(self, shard: int, nbytes: int) -> None:
        """Calls wait here while their shard restarts, so this side needs a bound too."""
        with self._changed:
            if self._closing.is_set():
                raise UnavailableError("The host is shutting down. Send the call again later.")
            room = 2 * self._locator.max_queue_bytes  # A running shard refuses first.
            if self._pending[shard] and self._pending[shard] + nbytes > room:
                raise QueueFullError(f"Shard {shard} is behind. Send the call again in a moment.")
            self._pending[shard] += nbytes

    def _release(self, shard: int, nbytes: int) -> None:
        with self._changed:
            self._pending[shard] -= nbytes
            self._changed.notify_all()

    def _keep_polling(self) -> None:
        cost = 0.0
        while not self._closing.wait(max(_POLL_SECONDS, cost / _POLL_SHARE)):
            start = time.thread_time()
            self._status = self._poll()
            cost = time.thread_time() - start

    def _poll(self) -> HostStatus:
        for number, shard in enumerate(self._shards):
            if self._reports[number] is None:  # One question at a time for a silent shard.
                with self._changed:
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
