"""What the page shows of one window, as plain data."""

import heapq
from typing import Any

from streamcoco.engine.quality.interval import gain_interval
from streamcoco.host.status import Change, StreamStatus
from streamcoco.results import Label
from streamcoco.stats import Stats

_CLASSES = 12
_CHANGES = 8
_COUNTS = (
    "items",
    "changed",
    "proposed_changes",
    "feedback",
    "corrections",
    "unknown_feedback",
    "fixed",
    "broken",
    "proposed_fixed",
    "proposed_broken",
    "window_items",
    "window_capacity",
    "shadow",
    "guard_active",
    "guard_trips",
    "drifts",
)


def window_view(stream: StreamStatus, version: str) -> dict[str, Any]:
    stats = stream.versions[version]
    changes = [change for change in stream.changes if change.model_version == version]
    return {
        "stream": stream.name,
        "model_version": version,
        **{name: getattr(stats, name) for name in _COUNTS},
        "recent": stats.accuracy,
        "overall": _overall_gain(stats),
        "queued_calls": stream.queued_calls,
        "fallbacks": stream.fallbacks,
        "trust": {source: float(weight) for source, weight in stats.trust.items()},
        "class_count": len(stats.classes),
        "classes": _largest_classes(stats),
        "changes": [_change_view(change) for change in changes[:_CHANGES]],
    }


def _overall_gain(stats: Stats) -> dict[str, float] | None:
    """A small gain needs more samples to show than the recent ones."""
    if not stats.feedback:
        return None
    low, high = gain_interval(stats.proposed_fixed, stats.proposed_broken, stats.feedback)
    gain = (stats.proposed_fixed - stats.proposed_broken) / stats.feedback
    return {"samples": stats.feedback, "gain": gain, "gain_low": low, "gain_high": high}


def _largest_classes(stats: Stats) -> list[dict[str, Any]]:
    columns = heapq.nlargest(_CLASSES, range(len(stats.classes)), key=stats.shares.__getitem__)
    return [
        {
            "name": str(stats.classes[column]),
            "share": stats.shares[column],
            "target": stats.target_shares and stats.target_shares[column],
            "samples": stats.class_feedback[column],
            "base_correct": stats.class_base_correct[column],
            "correct": stats.class_correct[column],
        }
        for column in sorted(columns)
    ]


def _change_view(change: Change) -> dict[str, Any]:
    explanation = change.explanation
    return {
        "time": change.time,
        "id": explanation.id,
        "base_label": _text(explanation.base_label),
        "label": _text(explanation.label),
        "served": explanation.served_label == explanation.label,
        "contributions": {name: float(nats) for name, nats in explanation.contributions.items()},
        "neighbors": len(explanation.neighbors),
        "agreeing": sum(each.label == explanation.label for each in explanation.neighbors),
    }


def _text(label: Label) -> str:
    return (", ".join(map(str, label)) or "(none)") if isinstance(label, list) else str(label)
