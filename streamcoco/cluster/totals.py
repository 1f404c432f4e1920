"""Joins the shards' statuses, so that no count falls when a shard is silent or restarts."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from streamcoco.host.status import HostStatus, StreamStatus


class Totals:
    def __init__(self) -> None:
        self._started = time.time()
        self._latest: dict[int, HostStatus] = {}
        self._ended: list[HostStatus] = []  # The last word of each shard that has restarted.
        self._streams: dict[int, dict[str, StreamStatus]] = {}

    def start_again(self) -> None:
        """Other shards take over, and streams may move between them."""
        for number in list(self._latest):
            self._end(number)
        self._streams.clear()

    def join(self, reports: Mapping[int, HostStatus], shards: int, durable: bool) -> HostStatus:
        """`reports` has the shards that answered, by number."""
        for number, status in reports.items():
            self._note(number, status)
        live, latest = list(reports.values()), list(self._latest.values())
        ever = [*latest, *self._ended]
        resident = {stream.name: stream for status in live for stream in status.streams}
        known = (stream for streams in self._streams.values() for stream in streams.values())
        return HostStatus(
            streams=tuple(resident[name] for name in sorted(resident)),
            stored=tuple(stream for stream in known if stream.name not in resident),
            known_streams=sum(status.known_streams for status in latest),
            refusals=_summed(status.refusals for status in ever),
            fallbacks=sum(status.fallbacks for status in ever),
            dropped_results=sum(status.dropped_results for status in ever),
            expired_versions=_summed(status.expired_versions for status in ever),
            started=self._started,
            queued_calls=sum(status.queued_calls for status in live),
            queued_bytes=sum(status.queued_bytes for status in live),
            durable=durable,
            store_failures=sum(status.store_failures for status in ever),
            store_healthy=all(status.store_healthy for status in live),
            ready=any(status.ready for status in live),
            shards_down=shards - len(live),
        )

    def _note(self, number: int, status: HostStatus) -> None:
        if number in self._latest and self._latest[number].started != status.started:
            self._end(number)
        self._latest[number] = status
        streams = _by_name([*status.stored, *status.streams])
        if len(streams) < status.known_streams:  # It has yet to read some from the store.
            streams = self._streams.get(number, {}) | streams
        self._streams[number] = streams

    def _end(self, number: int) -> None:
        self._ended.append(replace(self._latest.pop(number), streams=(), stored=()))


def _by_name(streams: Sequence[StreamStatus]) -> dict[str, StreamStatus]:
    return {stream.name: stream for stream in streams}


def _summed(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for each in counts:
        total.update(each)  # Unlike `+`, it keeps zeros.
    return dict(total)
