"""The parts that both dashboards are made of."""

from collections.abc import Mapping
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

# A variable, because a provisioned dashboard cannot resolve an import-time input.
DATASOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
TAG = "streamcoco"

# By legend. Grafana's own palette would paint "Model alone" green and "Broken" yellow.
_COLORS = {
    "Model alone": "gray",
    "With streamcoco": "blue",
    "Fixed": "green",
    "Broken": "red",
}

Panel = stat.Panel | timeseries.Panel


def board(name: str, description: str, rows: Mapping[str, list[Panel]]) -> dashboard.Dashboard:
    builder = (
        dashboard.Dashboard(f"streamcoco / {name}")
        .uid(f"streamcoco-{name.lower()}")
        .description(description)
        .tags([TAG])
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(
            dashboard.DashboardLink("streamcoco")
            .type(models.DashboardLinkType.DASHBOARDS)
            .tags([TAG])
            .include_vars(True)
            .keep_time(True)
        )
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(_label_variable("stream", "Stream", ""))
        .with_variable(_label_variable("model_version", "Model version", '{stream=~"$stream"}'))
        .with_variable(
            dashboard.CustomVariable("span")
            .label("Accuracy span")
            .description("How much feedback each point of an accuracy chart covers.")
            .values("5m,15m,1h,6h,1d")
            .current(models.VariableOption(selected=True, text="1h", value="1h"))
        )
    )
    for title, panels in rows.items():
        builder.with_row(dashboard.Row(title))
        for panel in panels:
            builder.with_panel(panel)
    return builder


def figure(
    title: str, description: str, query: str, *, unit: str, missing: str = "No feedback"
) -> stat.Panel:
    """One large number."""
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
        .unit(unit)
        .decimals(1 if unit == "percentunit" else 0)
        .no_value(missing)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .color_mode(styles.BigValueColorMode.NONE)
        .span(4)
        .height(4)
    )


def state(
    title: str,
    description: str,
    query: str,
    words: Mapping[float, tuple[str, str]],
    missing: str = "No data",
) -> stat.Panel:
    """A coloured word. `words` gives the text and the colour of each value."""
    options = {
        str(value): models.ValueMappingResult(text=text, color=color)
        for value, (text, color) in words.items()
    }
    grey = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE)
    return (
        figure(title, description, query, unit="none", missing=missing)
        .mappings([models.ValueMap(options=options)])
        .thresholds(grey.steps([models.Threshold(color="gray")]))
        .color_mode(styles.BigValueColorMode.BACKGROUND)
    )


def names(title: str, description: str, queries: Mapping[str, str]) -> stat.Panel:
    """The legends of whatever series there are."""
    return (
        figure(title, description, "", unit="none", missing="None")
        .targets([target.instant() for target in _targets(queries)])
        .text_mode(styles.BigValueTextMode.NAME)
        .span(10)
    )


def chart(
    title: str, description: str, queries: Mapping[str, str], *, unit: str, width: int = 8
) -> timeseries.Panel:
    """Lines over time. `queries` maps each legend to its query."""
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .targets([target.range() for target in _targets(queries)])
        .unit(unit)
        .line_width(2)
        .show_points(styles.VisibilityMode.NEVER)
        .legend(
            common.VizLegendOptions()
            .show_legend(True)
            .display_mode(styles.LegendDisplayMode.LIST)
            .placement(styles.LegendPlacement.BOTTOM)
        )
        .tooltip(
            common.VizTooltipOptions()
            .mode(styles.TooltipDisplayMode.MULTI)
            .sort(styles.SortOrder.DESCENDING)
        )
        .span(width)
        .height(8)
    )
    for legend in filter(_COLORS.__contains__, queries):
        color = models.FieldColor(models.FieldColorModeId.FIXED, fixed_color=_COLORS[legend])
        panel.override_by_name(legend, [models.DynamicConfigValue("color", color)])
    return panel


def _targets(queries: Mapping[str, str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend)
        for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False)
    ]


def _label_variable(label: str, title: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(title)
        .datasource(DATASOURCE)
        .query(f"label_values(streamcoco_items_total{selector}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")  # Also matches series that lack the label.
        .current(models.VariableOption(selected=True, text="All", value="$__all"))
    )
