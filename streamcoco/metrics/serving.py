"""What only a web worker sees: HTTP requests, and a plugin's fallbacks."""

import os
from collections.abc import Iterable
from pathlib import Path

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric as Family
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from streamcoco.host.status import LATENCY_BUCKETS
from streamcoco.metrics import catalog
from streamcoco.metrics.kinds import Metric

MAX_FALLBACK_STREAMS = 100  # Later ones share a series without a stream.


class ServingMetrics(Collector):
    """Ordinary Prometheus instruments, so that their counts add up over a service's workers.

    BentoML runs the Prometheus client in multiprocess mode, where each worker writes its counts to
    a file and `/metrics` exports the sums. `collect` is for every other kind of process.
    """

    def __init__(self) -> None:
        self._requests = _counter(catalog.HTTP_REQUESTS, "route", "status")
        self._refusals = _counter(catalog.HTTP_REFUSALS, "reason")
        self._fallbacks = _counter(catalog.PLUGIN_FALLBACKS, "stream", "reason")
        self._seconds = Histogram(
            catalog.HTTP_SECONDS.name,
            catalog.HTTP_SECONDS.help,
            ["route"],
            buckets=LATENCY_BUCKETS,
            registry=None,
        )
        self._fallback_streams: set[str] = set()

    def observe_request(self, route: str, status: int, seconds: float) -> None:
        """`route` is one of a fixed set of names, never a path that a caller chose."""
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_refusal(self, reason: str) -> None:
        self._refusals.labels(reason).inc()

    def count_fallback(self, stream: str, reason: str, items: int) -> None:
        if len(self._fallback_streams) < MAX_FALLBACK_STREAMS:
            self._fallback_streams.add(stream)
        self._fallbacks.labels(stream if stream in self._fallback_streams else "", reason).inc(
            items
        )

    def refusals(self) -> dict[str, int]:
        """The error answers of all the server's workers, by code."""
        if folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            families = MultiProcessCollector.merge(map(str, Path(folder).glob("counter_*.db")))
        else:
            families = self._refusals.collect()
        return {
            sample.labels["reason"]: int(sample.value)
            for family in families
            for sample in family.samples
            if sample.name == catalog.HTTP_REFUSALS.name
        }

    def collect(self) -> Iterable[Family]:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            for instrument in (self._requests, self._seconds, self._refusals, self._fallbacks):
                yield from instrument.collect()


def _counter(metric: Metric, *labels: str) -> Counter:
    return Counter(metric.name, metric.help, labels, registry=None)
