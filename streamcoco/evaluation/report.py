"""The figures as one HTML page that loads nothing else."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from streamcoco.evaluation import charts, wording
from streamcoco.evaluation.figures import Figures

_MOST_BARS = 30


def render_report(figures: Figures, inputs: list[str]) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        percent=wording.percent,
        points=wording.points,
        interval=wording.interval,
        commas="{:,}".format,
        label=lambda label: label if isinstance(label, str) else ", ".join(label) or "(none)",
    )
    classes = [entry for entry in figures.classes if entry.labelled]
    most_moved = sorted(classes, key=lambda entry: -abs(entry.change) * entry.labelled)[:_MOST_BARS]
    bars = sorted(most_moved, key=lambda entry: -entry.change)
    periods = figures.over_time
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    return environment.from_string(template).render(
        figures=figures,
        result=figures.on_arrival,
        source=inputs[0] if len(inputs) == 1 else f"{inputs[0]} and {len(inputs) - 1} more",
        headline=wording.HEADLINES[figures.verdict],
        reason=wording.reason(figures),
        setting=wording.setting(figures),
        kinds=wording.answer_kinds(figures),
        classes=classes,
        bar_count=len(bars),
        time_chart=charts.accuracy_over_time(periods) if periods else None,
        class_chart=charts.change_by_class(bars) if bars else None,
    )
