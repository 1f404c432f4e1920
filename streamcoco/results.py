"""What a `Relabeler` returns. Per-item fields have one entry for each item, in input order."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from streamcoco.core.arrays import Bools, Floats

ClassName = str | int | bool
# A list in multi-label mode. None is the model's label for an item with no answer that was read.
Label = ClassName | list[ClassName] | None


@dataclass(slots=True, kw_only=True)  # Not frozen, which would slow a call of one item.
class Labelled:
    """What every answer says of its items. Each format writes these columns, through `COLUMNS`."""

    ids: list[str]
    labels: list[Label]
    base_labels: list[Label]  # The model's own.
    confidence: Floats  # (n,) the chance that the label is right; multi-label: all of it.
    changed: Bools  # Where `labels` and `base_labels` differ.
    escalate: Bools  # A person should decide it, as judged on arrival. False without a target.

    def __len__(self) -> int:
        return len(self.ids)


class Column(NamedTuple):
    name: str
    singular: str  # Its name in a row or a message.
    kind: Any  # Of one entry: `Label` in a list, or else `float` or `bool` in an array.


_KINDS: dict[Any, Any] = {list[Label]: Label, Floats: float, Bools: bool}
COLUMNS = tuple(
    Column(each.name, each.name.removesuffix("s"), _KINDS[each.type])
    for each in fields(Labelled)
    if each.name != "ids"
)


def fields_of(record: Any) -> dict[str, Any]:
    """As `dataclasses.asdict`, but nothing is copied."""
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


@dataclass(slots=True, kw_only=True)
class Finalized(Labelled):
    """Items that left the window, oldest first. These labels have seen later items."""


@dataclass(slots=True, kw_only=True)
class OnArrival(Labelled):
    """Items as they were answered on arrival."""

    proposed_labels: list[Label]  # The engine's choice, even when it is held back.
    probabilities: Floats  # (n, C)
    unread: dict[str, str] | None = None  # By id, the start of each answer that was not understood.
    warning: str | None = None  # That some were, or that the input seems to be misread.


@dataclass(slots=True, kw_only=True)
class Result(OnArrival):
    """The answers to one `push`."""

    finalized: Finalized


@dataclass(slots=True, kw_only=True)
class Answers(OnArrival):
    """The answers of a service or a plugin. A column that an older service lacks is None."""

    classes: list[ClassName] | None = None  # The columns of `probabilities`,
    top_classes: list[list[ClassName]] | None = None  # or with `top_k`, those of each row.
    fallback: bool = False  # The plugin answered with the model's own labels.


@dataclass(frozen=True, slots=True, kw_only=True)
class ResultsPage:
    """Finalized items, oldest first. A cursor counts the stream's finalized items."""

    # The columns of `Labelled`, as lists. A stored item has None in one that is newer than it.
    ids: list[str]
    labels: list[Label]
    base_labels: list[Label]
    confidence: list[float]
    changed: list[bool]
    escalate: list[bool | None] = field(default_factory=list)  # An older service lacks it.
    model_versions: list[str]
    next: int
    # The answer given on arrival, and its Unix time. None for items from a version 1 store.
    served_labels: list[Label | None] = field(default_factory=list)
    times: list[float | None] = field(default_factory=list)
    # Of the cursors. A backup has the same, and a stream that was made anew another.
    origin: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedbackResult:
    """What became of each label given to `feedback`."""

    matched: int  # Items that had no label before.
    repeated: int  # Items that had one. A different label replaces it.
    unknown: list[str]  # Ids never seen, or older than the horizon.
    # Labels that name no class, each once. They count as errors of the model, and teach nothing.
    unknown_classes: tuple[str, ...] = ()
    # For the first few of those, the class that may have been meant.
    suggestions: dict[str, ClassName] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    """Open escalated items, and then those whose true labels are worth most. Each oldest first."""

    ids: list[str]
    labels: list[Label]  # As served.
    base_labels: list[Label]
    proposed_labels: list[Label]
    confidence: list[float]
    chances: list[float]  # Each item's chance of having been picked.

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, slots=True, kw_only=True)
class Calibration:
    """A summary of the rows given to `calibrate`."""

    rows: int
    classes_seen: int
    base_accuracy: float  # The model's, on these rows.


@dataclass(frozen=True, slots=True, kw_only=True)
class Neighbor:
    """An item that pulled on the explained one."""

    graph: str  # "features", "side_features" or "links".
    id: str
    label: Label
    weight: float  # The cost, in nats, of disagreeing with it.


@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    """Why the engine prefers `label` to `rival` for an item."""

    id: str
    label: Label  # The engine's current choice, or the served one if that was asked about.
    served_label: Label  # The answer given on arrival.
    base_label: Label
    rival: Label  # The model's label where they differ, otherwise the runner-up.
    # Nats for `label` over `rival`, by source. They sum to the log-odds of the two.
    contributions: Mapping[str, float]
    neighbors: list[Neighbor]  # Strongest first. They are not kept for a served answer.
    sentence: str = ""
