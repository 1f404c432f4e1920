"""The highest values of the counts that a revised label or a late fallback can lower.

Prometheus takes any fall for a restart from zero, so metrics hold a count at its peak until it has
caught up. The peaks are stored with the stream, or the fall would show after a restart instead.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamcoco.stats import Stats

Peaks = Mapping[str, Any]

_COUNTS = (
    *("changed", "base_correct", "correct", "proposed_correct"),
    *("fixed", "broken", "proposed_fixed", "proposed_broken"),
)
_CLASS_COUNTS = ("class_feedback", "class_base_correct", "class_correct")


def raised(peaks: Peaks, stats: Stats) -> dict[str, Any]:
    """The peaks after a moment with these counts."""
    counts = {name: max(getattr(stats, name), peaks.get(name, 0)) for name in _COUNTS}
    for name in _CLASS_COUNTS:
        now = getattr(stats, name)
        counts[name] = tuple(map(max, now, peaks.get(name, now)))
    return counts


def held(stats: Stats, peaks: Peaks) -> Stats:
    return replace(stats, **raised(peaks, stats)) if peaks else stats
