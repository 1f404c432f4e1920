"""Samples a host's status in the background, and answers the page's requests for data."""

import logging
import threading
import time
from collections import deque

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from streamcoco.host import Host
from streamcoco.host.status import HostStatus, StreamStatus
from streamcoco.metrics import ServingMetrics
from streamcoco.serving.dashboard.history import History
from streamcoco.serving.dashboard.view import window_view

_SAMPLE_SECONDS = 2.0
_BUSIEST = 50  # Windows that have a history before anyone looks at them.
_WATCHED = 10  # And the last few that someone did look at.

Key = tuple[str, str]  # Stream and model version.

logger = logging.getLogger("streamcoco")


class Dashboard:
    def __init__(self, host: Host, metrics: ServingMetrics) -> None:
        self._host = host
        self._metrics = metrics
        self._lock = threading.Lock()
        self._histories: dict[Key, History] = {}
        self._watched = deque[Key](maxlen=_WATCHED)
        self._closed = threading.Event()
        self._sampler = threading.Thread(target=self._run, name="streamcoco-page", daemon=True)

    def start(self) -> None:
        self._sampler.start()

    def close(self) -> None:
        self._closed.set()
        self._sampler.join()

    async def data(self, request: Request) -> Response:
        """The window named by `stream` and `model_version`, or else the one with most items."""
        query = request.query_params
        wanted = (query.get("stream", ""), query.get("model_version", ""))
        body = await run_in_threadpool(self._encode, wanted)
        return Response(body, media_type="application/json", headers={"Cache-Control": "no-store"})

    def _run(self) -> None:
        while not self._closed.wait(_SAMPLE_SECONDS):
            try:
                self._sample()
            except Exception:
                logger.exception("The live page missed a sample.")

    def _sample(self) -> None:
        status, now = self._host.status(), time.time()
        windows = _windows(status)
        # A stream that was just reset has no window, and keeps its charts for its next one.
        emptied = {stream.name for stream in status.streams if not stream.versions}
        with self._lock:
            histories = {key: each for key, each in self._histories.items() if key[0] in emptied}
            for key in {*list(windows)[:_BUSIEST], *self._watched} & windows.keys():
                histories[key] = self._histories.get(key) or History()
                histories[key].record(now, windows[key], key[1])
            self._histories = histories

    def _encode(self, wanted: Key) -> bytes:
        status = self._host.status()
        windows = _windows(status)
        key = wanted if wanted in windows else next(iter(windows), None)
        return msgspec.json.encode(
            {
                "time": time.time(),
                "server": {
                    "ready": status.ready,
                    "durable": status.durable,
                    "store_healthy": status.store_healthy,
                    "shards_down": status.shards_down,
                    "known_streams": status.known_streams,
                    "refusals": self._metrics.refusals(),
                },
                "streams": sorted(windows),
                "window": key and window_view(windows[key], key[1]),
                "history": key and self._columns(key, windows[key]),
            }
        )

    def _columns(self, key: Key, stream: StreamStatus) -> dict[str, list[float | None]]:
        with self._lock:
            if key not in self._watched:
                self._watched.append(key)
            return self._histories.get(key, History()).columns(stream.versions[key[1]])


def _windows(status: HostStatus) -> dict[Key, StreamStatus]:
    """Every window's stream, the window with most items first."""
    pairs = [(stream, version) for stream in status.streams for version in stream.versions]
    pairs.sort(key=lambda pair: -pair[0].versions[pair[1]].items)
    return {(stream.name, version): stream for stream, version in pairs}
