"""The queue between callers and the writer: bounded in bytes, fair between streams."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from streamcoco.host.errors import QueueFullError, UnavailableError
from streamcoco.host.interface import Request

# One step's share of the writer, so that a busy stream cannot keep the others waiting.
_MAX_STEP_CALLS = 256
_MAX_STEP_BYTES = 4 * 2**20
# A queued `relabel` may be merged into a step ahead of these. No other call changes places.
_PASSABLE = frozenset({"relabel", "feedback", "results", "review", "explain", "describe", "backup"})
_CALL_BYTES = 2048  # The call itself and its future.
_OBJECT_BYTES = 32  # A Python number, and the pointer to it.


class Call:
    __slots__ = ("arguments", "arrived", "future", "name", "nbytes", "stream")

    def __init__(self, name: str, stream: str, arguments: tuple[Any, ...]) -> None:
        self.name = name
        self.stream = stream
        self.arguments = arguments
        self.nbytes = _call_size(arguments)
        self.arrived = time.perf_counter()
        self.future = Future[Any]()
        self.future.set_running_or_notify_cancel()  # A caller who gives up cannot withdraw it.

    @property
    def version(self) -> str:
        """Of a `relabel` call."""
        return self.arguments[0].target.model_version


def settle(future: Future[Any], outcome: Any) -> None:
    """Give a future its value, or its error."""
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


def _call_size(arguments: tuple[Any, ...]) -> int:
    """About how much memory unchecked arguments hold, in time that follows their rows."""
    return _CALL_BYTES + sum(map(_size_of, arguments))


def _size_of(value: Any) -> int:
    if isinstance(value, Request):
        value = value.items
    if isinstance(value, Mapping):
        return sum(map(_column_size, value.values()))
    return _column_size(value)


def _column_size(column: Any) -> int:
    if isinstance(column, list | tuple):
        if set(map(type, column)) == {str}:
            return 2 * _OBJECT_BYTES * len(column) + sum(map(len, column))
        return sum(map(_row_size, column))
    return _row_size(column)


def _row_size(row: Any) -> int:
    if isinstance(row, str):
        return 2 * _OBJECT_BYTES + len(row)
    if isinstance(row, list | tuple | dict):
        return _OBJECT_BYTES * (2 + len(row))
    if hasattr(row, "nbytes"):
        return int(row.nbytes)
    size = getattr(row, "size", None)  # Sparse matrices and data frames count their values here.
    return 12 * size if isinstance(size, int) else _OBJECT_BYTES


class CallQueue:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._changed = threading.Condition()
        self._waiting: dict[str, deque[Call]] = {}  # In the order in which streams get a turn.
        self._stream_bytes: dict[str, int] = {}
        self._bytes = 0
        self.closed = False

    def put(self, call: Call) -> None:
        # A fallback is reported just when the queue is full, so it has room of its own.
        room = self._max_bytes * (2 if call.name == "mark_fallback" else 1)
        with self._changed:
            if self.closed:
                raise UnavailableError("The host is shutting down. Send the call again later.")
            own = self._stream_bytes.get(call.stream, 0)
            # One stream may take half, so that it cannot shut the others out.
            if (own and own + call.nbytes > room / 2) or (
                self._bytes and self._bytes + call.nbytes > room
            ):
                raise QueueFullError(
                    f"The queue is full (max_queue_bytes = {self._max_bytes:,}, half of it for "
                    "one stream). Send the call again in a moment."
                )
            self._waiting.setdefault(call.stream, deque()).append(call)
            self._stream_bytes[call.stream] = own + call.nbytes
            self._bytes += call.nbytes
            self._changed.notify()

    def take(self, timeout: float) -> list[Call]:
        """The next stream's first call, with the `relabel` calls that can share its step.

        Empty after `timeout` seconds without a call, or once the queue is closed and drained.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self.closed, timeout)
            if not self._waiting:
                return []
            stream = next(iter(self._waiting))
            waiting = self._waiting.pop(stream)
            calls = _merge(waiting)
            nbytes = sum(call.nbytes for call in calls)
            self._bytes -= nbytes
            if waiting:
                self._waiting[stream] = waiting
                self._stream_bytes[stream] -= nbytes
            else:
                del self._stream_bytes[stream]
            return calls

    def depths(self) -> dict[str, tuple[int, int]]:
        """Waiting calls and their bytes, by stream."""
        with self._changed:
            return {
                stream: (len(waiting), self._stream_bytes[stream])
                for stream, waiting in self._waiting.items()
            }

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify()

    def abandon(self) -> None:
        """The writer has stopped: no caller may be left waiting for it."""
        self.close()
        while calls := self.take(0):
            for call in calls:
                call.future.set_exception(UnavailableError("The host has stopped. See its log."))


def _merge(waiting: deque[Call]) -> list[Call]:
    first = waiting.popleft()
    if first.name != "relabel":
        return [first]
    calls, passed, nbytes = [first], list[Call](), first.nbytes
    while waiting and waiting[0].name in _PASSABLE and len(calls) + len(passed) < _MAX_STEP_CALLS:
        call = waiting[0]
        if call.name != "relabel" or call.version != first.version:
            passed.append(call)
        elif nbytes + call.nbytes > _MAX_STEP_BYTES:
            break
        else:
            calls.append(call)
            nbytes += call.nbytes
        waiting.popleft()
    waiting.extendleft(reversed(passed))
    return calls
