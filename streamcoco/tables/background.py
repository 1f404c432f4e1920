"""Reading and writing on their own threads, while the engine works."""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.25
_STOP_SECONDS = 3.0


class Ahead(Generic[T]):
    """Runs a generator on a thread, at most `depth` values ahead of its reader."""

    def __init__(self, values: Generator[T, None, None], depth: int, patience: float = 1.0) -> None:
        """`close` waits at most `patience` seconds for the thread to end."""
        self._patience = patience
        self._ready: queue.Queue[tuple[T] | BaseException] = queue.Queue(depth)
        self._closed = False
        # A daemon, because nothing can interrupt a read from a pipe that stays open.
        self._thread = threading.Thread(target=self._produce, args=(values,), daemon=True)
        self._thread.start()

    def _produce(self, values: Generator[T, None, None]) -> None:
        try:
            while not self._closed:
                self._ready.put((next(values),))
        except BaseException as error:  # StopIteration too.
            self._ready.put(error)
        finally:
            values.close()

    def get(self, timeout: float | None = None) -> T:
        """The next value. Raises what the generator raised, or `queue.Empty` after `timeout`."""
        value = self._ready.get(timeout=timeout)
        if isinstance(value, BaseException):
            raise value
        return value[0]

    def polled(self, stop: threading.Event) -> Iterator[T | None]:
        """The values, with None for each short while without one.

        After `stop`, a generator that stays silent is given up: it may be stuck in a read.
        """
        heard = time.monotonic()
        while not stop.is_set() or time.monotonic() < heard + _STOP_SECONDS:
            try:
                yield self.get(_POLL_SECONDS)
                heard = time.monotonic()
            except queue.Empty:
                heard = heard if stop.is_set() else time.monotonic()
                yield None
            except StopIteration:
                return

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        return self.get()

    def close(self) -> None:
        self._closed = True
        while not self._ready.empty():
            self._ready.get()
        self._thread.join(self._patience)


@contextmanager
def behind(consume: Callable[[T], None]) -> Iterator[Callable[[T], None]]:
    """A function that hands values to `consume` on a thread, one at a time and in order."""
    latest: Future[None] | None = None

    def submit(value: T) -> None:
        nonlocal latest
        if latest:
            latest.result()
        latest = pool.submit(consume, value)

    with ThreadPoolExecutor(1) as pool:
        yield submit
        if latest:
            latest.result()
