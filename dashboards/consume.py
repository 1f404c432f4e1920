"""The dashboard of `streamcoco consume`."""

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as models

from dashboards.panels import DATASOURCE, TAG, chart
from dashboards.queries import gauge, rate

_SOURCE = 'source=~"$source"'
_LEGEND = "{{source}}"


def consume() -> dashboard.Dashboard:
    def per_second(name: str) -> str:
        return rate(f"consumer_{name}_total", by="source", where=_SOURCE)

    def lag(combine: str) -> str:
        return gauge("consumer_lag", by="source", where=_SOURCE, combine=combine)

    builder = (
        dashboard.Dashboard("streamcoco / Consumers")
        .uid("streamcoco-consumers")
        .description("Whether the consumers of Redis and Kafka keep up, and what they set aside.")
        .tags([TAG])
        .time("now-6h", "now")
        .refresh("30s")
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(
            dashboard.QueryVariable("source")
            .label("Stream or topic")
            .datasource(DATASOURCE)
            .query("label_values(streamcoco_consumer_messages_total, source)")
            .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .multi(True)
            .include_all(True)
            .all_value(".*")
            .current(models.VariableOption(selected=True, text="All", value="$__all"))
        )
    )
    for panel in (
        chart(
            "Lag",
            "Messages not yet acknowledged, at the consumer that is furthest behind.",
            {_LEGEND: lag("max")},
            unit="short",
            width=12,
        ),
        chart(
            "Rate",
            "Messages acknowledged, and finalized labels written, each second.",
            {_LEGEND: per_second("messages"), f"Finalized: {_LEGEND}": per_second("finalized")},
            unit="cps",
            width=12,
        ),
        chart(
            "Dead letters",
            "Messages set aside each second, and labels whose item was not found.",
            {
                _LEGEND: per_second("dead_letters"),
                f"Unknown ids: {_LEGEND}": per_second("unknown_labels"),
            },
            unit="cps",
            width=12,
        ),
        chart(
            "Waiting",
            "Consumers that wait for their broker or their service to come back.",
            {"{{party}}": gauge("consumer_waiting", by="party", where="")},
            unit="short",
            width=12,
        ),
    ):
        builder.with_panel(panel)
    return builder
