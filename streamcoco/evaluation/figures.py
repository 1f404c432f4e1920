"""What a replay found. `--json` writes these, so a field's name never changes."""

from dataclasses import dataclass
from typing import Literal

from streamcoco.engine.quality.interval import gain_interval

Verdict = Literal["gain", "no_gain", "worse", "too_few_labels", "unsound_log"]

FEWEST_LABELS = 30
# An interval that holds 0 means "no gain" only if it also rules out a gain of this size.
NOTABLE_GAIN = 0.02
# The engine changes little at first, so a shorter log without a change shows nothing.
FEWEST_ROWS = 500


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """The model's labels and streamcoco's on the same rows. Shares are None without rows."""

    labelled: int
    fixed: int
    broken: int
    base_accuracy: float | None = None
    accuracy: float | None = None
    gain: float | None = None
    gain_low: float | None = None  # The 95% confidence interval of `gain`.
    gain_high: float | None = None


def compare(labelled: int, base_correct: int, fixed: int, broken: int) -> Comparison:
    if not labelled:
        return Comparison(labelled=0, fixed=0, broken=0)
    low, high = gain_interval(fixed, broken, labelled)
    return Comparison(
        labelled=labelled,
        fixed=fixed,
        broken=broken,
        base_accuracy=base_correct / labelled,
        accuracy=(base_correct + fixed - broken) / labelled,
        gain=(fixed - broken) / labelled,
        gain_low=low,
        gain_high=high,
    )


def judge(comparison: Comparison, changed: int, rows: int) -> Verdict:
    """`changed` counts all rows, labelled or not: where none changed, nothing is left to chance."""
    low, high = comparison.gain_low, comparison.gain_high
    if low is None or high is None or comparison.labelled < FEWEST_LABELS:
        return "too_few_labels"
    if low > 0:
        return "gain"
    if high < 0:
        return "worse"
    is_clear = rows >= FEWEST_ROWS and (high < NOTABLE_GAIN or not changed)
    return "no_gain" if is_clear else "too_few_labels"


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassRecall:
    name: str
    labelled: int
    base_recall: float | None
    recall: float | None

    @property
    def change(self) -> float:
        return (self.recall or 0) - (self.base_recall or 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Period:
    """Consecutive labelled rows. Rows are numbered from 1, over the whole input."""

    first_row: int
    last_row: int
    labelled: int
    base_accuracy: float
    accuracy: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    """A labelled row whose label changed."""

    outcome: Literal["fixed", "broken", "still_wrong"]
    row: int
    id: str | None
    text: str | None
    true_label: str | list[str]
    base_label: str | list[str]
    label: str | list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedbackGiven:
    share: float
    delay: int
    seed: int
    labels: int  # That reached the engine before the log ended.


@dataclass(frozen=True, slots=True, kw_only=True)
class Figures:
    version: int = 1
    verdict: Verdict
    rows: int  # Without repeats.
    changed: int
    multilabel: bool
    batch_size: int
    on_arrival: Comparison
    finalized: Comparison | None  # None with feedback, which finalized labels have seen.
    feedback: FeedbackGiven
    classes: list[ClassRecall]
    streams: dict[str, Comparison]  # Empty without a stream column.
    over_time: list[Period]
    examples: list[Example]
    notes: list[str]
    doubts: list[str]  # Those of the notes that make the verdict "unsound_log".
