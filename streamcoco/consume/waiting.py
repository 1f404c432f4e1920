"""Waiting for a broker or a service to come back, and stopping when asked."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from streamcoco.consume.metrics import Metrics

logger = logging.getLogger("streamcoco.consume")

_Value = TypeVar("_Value")

TICK_SECONDS = 0.25  # The longest that a request to stop goes unnoticed.
_FIRST_SECONDS = 0.1
_LONGEST_SECONDS = 2.0
_REMINDER_SECONDS = 60.0


class TransientError(Exception):
    """The same call may succeed in a moment."""


class StopRequestedError(Exception):
    """A wait was given up. What it was for is unacknowledged, and will be delivered again."""


class Waiter:
    def __init__(self, metrics: Metrics) -> None:
        self.stopping = False  # A plain flag, so that a signal handler may set it.
        self._metrics = metrics

    def retry(
        self, party: str, call: Callable[[], _Value], meanwhile: Callable[[], None] = lambda: None
    ) -> _Value:
        """Repeat `call` for as long as it raises `TransientError`."""
        pause, warned = _FIRST_SECONDS, None
        while True:
            try:
                value = call()
            except TransientError as error:
                if warned is None or time.monotonic() > warned + _REMINDER_SECONDS:
                    logger.warning("Waiting for the %s: %s", party, error)
                    self._metrics.waiting.labels(party).set(1)
                    warned = time.monotonic()
            else:
                if warned is not None:
                    logger.info("The %s answers again.", party)
                    self._metrics.waiting.labels(party).set(0)
                return value
            meanwhile()
            self._sleep(pause)
            pause = min(2 * pause, _LONGEST_SECONDS)

    def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.stopping:
            if (left := deadline - time.monotonic()) <= 0:
                return
            time.sleep(min(left, TICK_SECONDS))
        raise StopRequestedError
