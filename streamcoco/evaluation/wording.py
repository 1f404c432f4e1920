"""The sentences and number formats that the terminal and the report share."""

from streamcoco.evaluation.figures import FEWEST_LABELS, FEWEST_ROWS, Comparison, Figures, judge

HEADLINES = {
    "gain": "streamcoco helps",
    "no_gain": "No gain",
    "worse": "streamcoco makes it worse",
    "too_few_labels": "Too few labels to tell",
    "unsound_log": "This log cannot tell",
}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def points(difference: float | None) -> str:
    if difference is None:
        return "-"
    return f"{100 * difference:+.1f}" if round(100 * difference, 1) else "0.0"


def interval(comparison: Comparison) -> str:
    return f"{points(comparison.gain_low)} to {points(comparison.gain_high)}"


def reason(figures: Figures) -> str:
    """Why the verdict is what it is, and what to do about it."""
    if figures.doubts:
        return " ".join(doubt[0].upper() + doubt[1:] for doubt in figures.doubts)
    finalized = figures.finalized
    # Someone who relabels files gets the finalized labels, so a clearer result there matters.
    if finalized and judge(finalized, figures.changed, figures.rows) in {"gain", "worse"} - {
        figures.verdict
    }:
        return (
            f"{_reason_on_arrival(figures)} Finalized labels, which streamcoco relabel writes, "
            f"changed accuracy by {_change(finalized)}."
        )
    return _reason_on_arrival(figures)


def _change(comparison: Comparison) -> str:
    return f"{points(comparison.gain)} points (95% interval {interval(comparison)})"


def _reason_on_arrival(figures: Figures) -> str:
    result = figures.on_arrival
    if result.labelled < FEWEST_LABELS:
        return (
            f"A verdict needs at least {FEWEST_LABELS} rows with a true label, and usually a few "
            f"hundred. This log has {result.labelled}."
        )
    change = _change(result)
    if figures.verdict == "gain":
        return f"Accuracy changed by {change}."
    if figures.verdict == "worse":
        return f"Accuracy changed by {change}. Do not use it on this stream with these settings."
    if figures.verdict == "too_few_labels" and figures.rows < FEWEST_ROWS:
        return f"Too few rows to tell: the log has {figures.rows}, and needs {FEWEST_ROWS} or more."
    if figures.verdict == "too_few_labels":
        return f"The change of {change} could be chance. Four times the labels halve the interval."
    found = f"The change of {change} is within chance." if figures.changed else "No label changed."
    untried = "" if figures.feedback.share else " Feedback may help: try --feedback-share 0.05."
    return found + untried


def setting(figures: Figures) -> str:
    feedback = figures.feedback
    told = "No feedback was given."
    if feedback.share:
        told = (
            f"The engine was told {feedback.labels:,} labels ({100 * feedback.share:g}%), "
            f"{feedback.delay:,} rows late."
        )
    exact = " A row is right when all its labels are." if figures.multilabel else ""
    return (
        f"{figures.rows:,} rows, {figures.on_arrival.labelled:,} with a true label. "
        f"{figures.changed:,} changed on arrival, in batches of {figures.batch_size:,}. "
        f"{told}{exact}"
    )


def answer_kinds(figures: Figures) -> dict[str, Comparison]:
    kinds = {"on arrival": figures.on_arrival}
    return kinds | ({"finalized": figures.finalized} if figures.finalized else {})
