"""Is it helping, and is it healthy?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.panels import Panel, board, chart, figure, state
from dashboards.queries import (
    BY_WINDOW,
    RANGE,
    SPAN,
    STREAM,
    WINDOW_LEGEND,
    accuracy,
    gain,
    gain_bound,
    gauge,
    increase,
    quantile,
    rate,
    ratio,
    verdict,
)


def overview() -> Dashboard:
    rows = {"Is it helping?": _verdict(), "Accuracy": _accuracy(), "Is it healthy?": _health()}
    return board("Overview", "Is it helping, and is it healthy?", rows)


def _verdict() -> list[Panel]:
    return [
        state(
            "Verdict",
            "Whether the engine's choices beat the model over the time range, at 95% confidence. "
            "Choices that shadow mode or the guard held back count too.",
            verdict(RANGE),
            {1: ("Better", "green"), 0: ("No clear difference", "gray"), -1: ("Worse", "red")},
            missing="No feedback",
        ),
        figure(
            "Model alone",
            "The model's accuracy on the sampled feedback of the time range.",
            accuracy("base", RANGE),
            unit="percentunit",
        ).span(3),
        figure(
            "With streamcoco",
            "The accuracy of the answers served, on the same feedback.",
            accuracy("streamcoco", RANGE),
            unit="percentunit",
        ).span(3),
        figure(
            "Gain",
            "The accuracy of the engine's choices, served or held back, less the model's.",
            gain(RANGE),
            unit="percentunit",
        ).span(3),
        figure(
            "Samples",
            "The sampled labels behind these figures.",
            increase("feedback_total", RANGE),
            unit="short",
        ).span(3),
        state(
            "Changes are",
            "Whether the engine's changes reach callers now. With several streams, the worst case.",
            f"2 * ({gauge('guard_active', combine='max')} > 0) or {gauge('shadow', combine='max')}",
            {0: ("Served", "green"), 1: ("In shadow", "blue"), 2: ("Held by guard", "orange")},
        ),
        state(
            "Service",
            "Whether every server is reachable, is ready, has all its shards and can write.",
            'min(up{job="streamcoco"} == 0 or streamcoco_ready * streamcoco_store_healthy '
            "* (streamcoco_shards_down == bool 0))",
            {0: ("Failing", "red"), 1: ("Up", "green")},
        ),
    ]


def _accuracy() -> list[Panel]:
    feedback = increase("feedback_total", SPAN)
    return [
        chart(
            "Accuracy",
            "Both are scored on the same sampled feedback, as answered on arrival.",
            {
                "Model alone": accuracy("base", SPAN),
                "With streamcoco": accuracy("streamcoco", SPAN),
            },
            unit="percentunit",
        ),
        chart(
            "Gain and its 95% interval",
            "The gain is beyond chance where the whole interval lies above zero.",
            {"Gain": gain(SPAN), "Low": gain_bound("-", SPAN), "High": gain_bound("+", SPAN)},
            unit="percentunit",
        ).axis_centered_zero(True),
        chart(
            "Gain by stream",
            "A loss on one stream or model version can hide in the total.",
            {WINDOW_LEGEND: gain(SPAN, by=BY_WINDOW)},
            unit="percentunit",
        ).axis_centered_zero(True),
        chart(
            "Fixed and broken",
            "Served changes that feedback proved right, and those that spoiled a right answer.",
            {"Fixed": increase("fixed_total", SPAN), "Broken": increase("broken_total", SPAN)},
            unit="short",
        ),
        chart(
            "Feedback coverage",
            "Labels for each item. Uncounted ones are corrections, repeats and unknown ids.",
            {
                "Sampled": ratio(feedback, increase("items_total", SPAN)),
                "Uncounted": ratio(
                    increase("uncounted_feedback_total", SPAN), increase("items_total", SPAN)
                ),
            },
            unit="percentunit",
        ),
        chart(
            "Feedback delay",
            "Items between an answer and its label, on average. Past the horizon, labels are lost.",
            {"Items": ratio(increase("feedback_delay_items_total", SPAN), feedback)},
            unit="short",
        ),
    ]


def _health() -> list[Panel]:
    total, named = f'{STREAM}, stage="total"', f'{STREAM}, stream!=""'
    return [
        chart(
            "Throughput",
            "Items and calls a second.",
            {
                "Items": rate("items_total"),
                "{{call}} calls": rate("requests_total", by="call", where=STREAM),
            },
            unit="cps",
        ),
        chart(
            "Latency",
            "Of a relabel call, from entering the queue to its answer.",
            {
                "Median": quantile(0.5, "stage_seconds", where=total),
                "99th percentile": quantile(0.99, "stage_seconds", where=total),
            },
            unit="s",
        ),
        chart(
            "Latency by stage",
            "The 99th percentile of the wait in the queue, the engine step and the disk write.",
            {
                "{{stage}}": quantile(
                    0.99, "stage_seconds", by="stage", where=f'{STREAM}, stage!="total"'
                )
            },
            unit="s",
        ),
        chart(
            "Queue depth",
            "Calls that wait their turn. A full queue refuses calls.",
            {"{{stream}}": gauge("queued_calls", by="stream", where=STREAM)},
            unit="short",
        ),
        chart(
            "Refusals",
            "Error answers a second by code, for all streams.",
            {"{{reason}}": rate("http_refusals_total", by="reason", where="")},
            unit="reqps",
        ).no_value("None"),
        chart(
            "Fallbacks",
            "Items a second for which a plugin served the model's label. The plugin's own count "
            "is used where it is scraped, as it also covers a service that is down.",
            {
                "{{stream}}": f"{rate('plugin_fallbacks_total', by='stream', where=STREAM)} "
                f"or {rate('fallbacks_total', by='stream', where=named)}"
            },
            unit="cps",
        ),
    ]
