"""The figures as plain text, with the verdict last, where the eye lands."""

from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from streamcoco.evaluation import wording
from streamcoco.evaluation.figures import Comparison, Figures
from streamcoco.evaluation.wording import percent, points

_MOST_ROWS = 30


def render_text(figures: Figures) -> str:
    parts = [wording.setting(figures)]
    if figures.on_arrival.labelled:
        parts += [_recalls(figures), _comparisons("Accuracy", wording.answer_kinds(figures))]
    if figures.streams:
        parts.insert(-1, _comparisons("Accuracy by stream", figures.streams))
    if notes := [note for note in figures.notes if note not in figures.doubts]:
        parts.append("\n".join(f"Note: {note}" for note in notes))
    parts.append(
        f"Verdict: {wording.HEADLINES[figures.verdict].lower()}. {wording.reason(figures)}"
    )
    return "\n\n".join(parts)


def _comparisons(title: str, comparisons: Mapping[str, Comparison]) -> str:
    header = [title, "labelled", "before", "after", "change", "95% interval", "fixed", "broken"]
    rows = [
        [
            name,
            f"{c.labelled:,}",
            percent(c.base_accuracy),
            percent(c.accuracy),
            points(c.gain),
            wording.interval(c),
            f"{c.fixed:,}",
            f"{c.broken:,}",
        ]
        for name, c in comparisons.items()
    ]
    return _table(header, rows, [abs(c.fixed - c.broken) for c in comparisons.values()])


def _recalls(figures: Figures) -> str:
    classes = [c for c in figures.classes if c.labelled]
    rows = [
        [c.name, f"{c.labelled:,}", percent(c.base_recall), percent(c.recall), points(c.change)]
        for c in classes
    ]
    header = ["Recall by class", "labelled", "before", "after", "change"]
    return _table(header, rows, [abs(c.change) * c.labelled for c in classes])


def _table(header: list[str], rows: list[list[str]], weights: Sequence[float]) -> str:
    """A long table keeps its weightiest rows."""
    kept = sorted(sorted(range(len(rows)), key=lambda row: -weights[row])[:_MOST_ROWS])
    lines = [header] + [["  " + _printable(rows[row][0]), *rows[row][1:]] for row in kept]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join([name + " " * (widths[0] - cell_len(name)), *map(str.rjust, cells, widths[1:])])
        for name, *cells in lines
    ]
    if len(rows) > len(kept):
        text.append(f"  and {len(rows) - len(kept):,} that changed less. --json has them all.")
    return "\n".join(text)


def _printable(name: str) -> str:
    """A name cannot move the cursor or break the line."""
    return (name if name.isprintable() else repr(name))[:40] or '""'
