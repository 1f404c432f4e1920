"""What the engine is doing, and why."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.panels import Panel, board, chart, figure, state
from dashboards.queries import (
    BY_WINDOW,
    RANGE,
    SPAN,
    STREAM,
    WINDOW,
    WINDOW_LEGEND,
    counted,
    gauge,
    increase,
    rate,
    ratio,
)

_BY_CLASS = "stream, class"
_CLASS_LEGEND = "{{stream}}: {{class}}"


def engine() -> Dashboard:
    rows = {
        "State": _state(),
        "Decisions": _decisions(),
        "Classes": _classes(),
        "Work and storage": _work(),
    }
    return board("Engine", "What the engine is doing, and why. Best read for one stream.", rows)


def _state() -> list[Panel]:
    return [
        state(
            "Guard",
            "The guard serves the model's labels while feedback shows that changes do harm.",
            gauge("guard_active", combine="max"),
            {0: ("Standing by", "green"), 1: ("Holding back", "orange")},
        ),
        state(
            "Shadow mode",
            "In shadow mode, changes are measured but not served.",
            gauge("shadow", combine="max"),
            {0: ("Off", "green"), 1: ("On", "blue")},
        ),
        state(
            "Store",
            "Whether every server has a state folder, and its last write succeeded.",
            "min(streamcoco_store_healthy * (1 + streamcoco_durable))",
            {0: ("Failing", "red"), 1: ("Memory only", "blue"), 2: ("Saving", "green")},
        ),
        figure(
            "Guard trips",
            "Times the guard came on in the time range.",
            increase("guard_trips_total", RANGE),
            unit="short",
            missing="No data",
        ),
        figure(
            "Drifts",
            "Drifts detected in the time range.",
            increase("drifts_total", RANGE),
            unit="short",
            missing="No data",
        ),
        figure(
            "Window fill",
            "Items in the windows, against their capacity. An emptier window has less to go on.",
            ratio(gauge("window_items"), gauge("window_capacity_items")),
            unit="percentunit",
            missing="No data",
        ),
    ]


def _decisions() -> list[Panel]:
    panels = [
        chart(
            "Change rate",
            "The share of items given another label than the model's. The lines part when shadow "
            "mode or the guard holds changes back.",
            {
                "Served": ratio(rate("changed_total"), rate("items_total")),
                "Proposed": ratio(rate("proposed_changes_total"), rate("items_total")),
            },
            unit="percentunit",
        ),
        chart(
            "Trust",
            "The weight of each graph and other source of evidence. At zero it is ignored.",
            {"{{stream}}: {{evidence}}": gauge("trust", by="stream, evidence", combine="avg")},
            unit="none",
        ),
        chart(
            "Guard and drift",
            "When the guard was on, and drifts detected within the accuracy span.",
            {
                f"Guard: {WINDOW_LEGEND}": gauge("guard_active", by=BY_WINDOW, combine="max"),
                f"Drifts: {WINDOW_LEGEND}": increase("drifts_total", SPAN, by=BY_WINDOW),
            },
            unit="short",
        ),
        chart(
            "Reviewed, forgotten and inherited",
            "Items that review asked about and that were erased, within the accuracy span, and "
            "labelled examples taken over from an earlier model version.",
            {
                "Reviewed": increase("reviewed_total", SPAN),
                "Forgotten": increase("forgotten_total", SPAN),
                "Inherited": gauge("inherited_examples"),
            },
            unit="short",
        ),
    ]
    return [panel.span(6) for panel in panels]


def _classes() -> list[Panel]:
    share, target, multiplier = (
        gauge(name, by=_BY_CLASS, combine="avg")
        for name in ("class_share", "class_target_share", "multiplier")
    )
    samples, base_correct, correct = (
        counted(f"class_{name}_total", SPAN, by=_BY_CLASS)
        for name in ("feedback", "base_correct", "correct")
    )
    return [
        chart(
            "Class shares",
            "Each class's share of the engine's recent labels. Only the largest are exported.",
            {_CLASS_LEGEND: share},
            unit="percentunit",
        ),
        chart(
            "Shares against their targets",
            "Share less target. Empty when proportions are off.",
            {_CLASS_LEGEND: f"{share} - {target}"},
            unit="percentunit",
        ).axis_centered_zero(True),
        chart(
            "Multipliers",
            "The cost added to each class to steer its share. Positive makes it rarer.",
            {_CLASS_LEGEND: multiplier},
            unit="none",
        ).axis_centered_zero(True),
        chart(
            "Recall by class",
            "Of the samples that truly are of a class, the share served as that class.",
            {_CLASS_LEGEND: ratio(correct, samples)},
            unit="percentunit",
        ),
        chart(
            "Recall gained by class",
            "Recall as served, less the model's. A class below zero pays for the others' gain.",
            {_CLASS_LEGEND: ratio(f"({correct} - {base_correct})", samples)},
            unit="percentunit",
        ).axis_centered_zero(True),
        chart(
            "Recall that all changes would gain",
            "Recall of the engine's choices, served or held back, less the model's.",
            {_CLASS_LEGEND: f"{_figure('recall', 'proposed')} - {_figure('recall', 'base')}"},
            unit="percentunit",
        ).axis_centered_zero(True),
        chart(
            "Precision by class",
            "Of all samples that were given a class, the share that have it.",
            _before_and_after("precision"),
            unit="percentunit",
        ),
        chart(
            "Flag rate by class",
            "The share of all samples that were given each class.",
            _before_and_after("flag_rate"),
            unit="percentunit",
        ),
        chart(
            "F1",
            "On all samples, for the model (base), as served (streamcoco) and as proposed.",
            {
                f"{{{{stream}}}}: {mean}, {{{{source}}}}": gauge(
                    f"{mean}_f1", by="stream, source", combine="avg"
                )
                for mean in ("micro", "macro")
            },
            unit="percentunit",
        ),
    ]


def _figure(name: str, source: str) -> str:
    where = f'{WINDOW}, source="{source}"'
    return gauge(f"class_{name}", by=_BY_CLASS, where=where, combine="avg")


def _before_and_after(name: str) -> dict[str, str]:
    return {
        f"{_CLASS_LEGEND}, model alone": _figure(name, "base"),
        f"{_CLASS_LEGEND}, served": _figure(name, "streamcoco"),
    }


def _work() -> list[Panel]:
    def by_stream(name: str, combine: str = "sum") -> str:
        return gauge(name, by="stream", where=STREAM, combine=combine)

    return [
        chart(
            "Cut work",
            "Minimum cuts solved, and nodes in them, for each item answered.",
            {
                "Cuts": ratio(rate("cuts_total"), rate("items_total")),
                "Nodes": ratio(rate("cut_nodes_total"), rate("items_total")),
            },
            unit="short",
        ),
        chart(
            "Memory and journal",
            "An upper estimate of each stream's memory, and what a restart would replay.",
            {
                "Memory: {{stream}}": by_stream("memory_bytes"),
                "Journal: {{stream}}": by_stream("journal_bytes"),
            },
            unit="bytes",
        ),
        chart(
            "Snapshot age",
            "Time since the last snapshot. An old one loses nothing: the journal has the rest.",
            {"{{stream}}": by_stream("snapshot_age_seconds", "max")},
            unit="s",
        ).no_value("No state folder"),
    ]
