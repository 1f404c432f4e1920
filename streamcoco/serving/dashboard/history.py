"""The recent past of one window, as the page's charts draw it."""

from collections import deque
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from streamcoco.host.status import LATENCY_BUCKETS, StreamStatus
from streamcoco.stats import Stats

POINTS = 900
_SMOOTHING = 5  # Rates and latencies cover this many samples.
_FEWEST_SAMPLES = 20  # Accuracy on fewer swings so widely that it flattens the rest of the chart.


class Point(NamedTuple):
    time: float  # Unix seconds.
    base: float | None
    served: float | None
    proposed: float | None
    items_per_second: float | None
    changes_per_second: float | None  # As served.
    median_seconds: float | None
    p99_seconds: float | None


class _Counts(NamedTuple):
    time: float
    created: float | None
    items: int
    changes: int
    fallbacks: int
    samples: int
    latencies: tuple[int, ...]


class History:
    """It runs on through a reset of the stream, with a gap in accuracy."""

    def __init__(self) -> None:
        self._points = deque[Point](maxlen=POINTS)
        self._counts = deque[_Counts](maxlen=_SMOOTHING + 1)

    def record(self, time: float, stream: StreamStatus, version: str) -> None:
        stats = stream.versions[version]
        total = stream.latency.get("total")
        now = _Counts(
            time,
            stream.created.get(version),
            stats.items,
            stats.changed,
            stream.fallbacks,
            stats.feedback,
            total.counts if total else (0,) * (len(LATENCY_BUCKETS) + 1),
        )
        if self._counts and self._counts[-1].created != now.created:
            self._counts.clear()
        if self._counts and now.samples < self._counts[-1].samples:  # They were no fair sample.
            blank = [each._replace(base=None, served=None, proposed=None) for each in self._points]
            self._points = deque(blank, maxlen=POINTS)
        self._counts.append(now)
        then = self._counts[0]
        seconds = now.time - then.time
        calls = [max(0, new - old) for new, old in zip(now.latencies, then.latencies, strict=True)]
        self._points.append(
            Point(
                time,
                *_accuracies(stats),
                (now.items - then.items) / seconds if seconds > 0 else None,
                max(0, now.changes - then.changes) / seconds if seconds > 0 else None,
                quantile(0.5, calls),
                quantile(0.99, calls),
            )
        )

    @property
    def is_falling_back(self) -> bool:
        """Whether that was the fate of most items in the last few samples."""
        if not self._counts:
            return False
        then, now = self._counts[0], self._counts[-1]
        return 2 * (now.fallbacks - then.fallbacks) > now.items - then.items

    def columns(self, stats: Stats) -> dict[str, list[float | None]]:
        """Each field of the points. The last accuracy is that of `stats`, as in the verdict."""
        points = list(self._points)
        if points:
            base, served, proposed = _accuracies(stats)
            points[-1] = points[-1]._replace(base=base, served=served, proposed=proposed)
        return {name: [getattr(point, name) for point in points] for name in Point._fields}


def quantile(share: float, counts: list[int]) -> float | None:
    """Interpolate within the buckets of a latency histogram, as Prometheus does."""
    if not any(counts):
        return None
    bounds = [0.0, *LATENCY_BUCKETS, LATENCY_BUCKETS[-1]]
    return float(np.interp(share * sum(counts), [0, *accumulate(counts)], bounds))


def _accuracies(stats: Stats) -> tuple[float | None, float | None, float | None]:
    recent = stats.accuracy
    if recent is None or recent.samples < _FEWEST_SAMPLES:
        return None, None, None
    return recent.base, recent.streamcoco, recent.proposed
