"""One view of a cluster's metrics for all of a server's workers.

Each worker hears from the shards at other moments. If each reported its own view, a counter would
fall between two scrapes that reach different workers, and Prometheus would take that for a reset.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prometheus_client import CollectorRegistry, write_to_textfile

from streamcoco.host import Host
from streamcoco.metrics import HostCollector

logger = logging.getLogger("streamcoco")

_PAUSE_SECONDS = 0.5
_TIME_SHARE = 0.05  # Of one core, however many streams there are.


@contextmanager
def writing_metrics(host: Host, file: Path) -> Iterator[None]:
    """Keep `file` up to date while the block lasts. It is replaced in one step each time."""
    registry, stopping = CollectorRegistry(), threading.Event()
    registry.register(HostCollector(host))
    write_to_textfile(str(file), registry)

    def keep_writing() -> None:
        cost = 0.0
        while not stopping.wait(max(_PAUSE_SECONDS, cost / _TIME_SHARE)):
            start = time.thread_time()
            try:
                write_to_textfile(str(file), registry)
            except OSError as error:
                logger.error("The metrics cannot be updated: %s", error)
            cost = time.thread_time() - start

    thread = threading.Thread(target=keep_writing, name="streamcoco-metrics", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
