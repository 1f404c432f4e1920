"""What a `Relabeler` returns. Per-item fields have one entry for each item, in input order."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from streamcoco.core.arrays import Bools, Floats

ClassName = str | int | bool
# A list in multi-label mode. None is the model's label for an item that it did not answer.
Label = ClassName | list[ClassName] | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Finalized:
    """Items that left the window, oldest first. These labels have seen later items."""

    ids: list[str]
    labels: list[Label]
    base_labels: list[Label]
    confidence: Floats  # (n,) probability of the label; multi-label: of its least sure decision.
    changed: Bools

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """The answers to one `push`."""

    ids: list[str]
    labels: list[Label]
    probabilities: Floats  # (n, C)
    confidence: Floats  # (n,) as in `Finalized`.
    base_labels: list[Label]  # The model's own.
    changed: Bools  # Where `labels` and `base_labels` differ.
    proposed_labels: list[Label]  # The engine's choice, even when it is held back.
    finalized: Finalized

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, slots=True, kw_only=True)
class ResultsPage:
    """Finalized items, oldest first. A cursor counts the stream's finalized items."""

    ids: list[str]
    labels: list[Label]
    base_labels: list[Label]
    confidence: list[float]
    changed: list[bool]
    model_versions: list[str]
    next: int
    # The answer given on arrival, and its Unix time. None for items from a version 1 store.
    served_labels: list[Label | None] = field(default_factory=list)
    times: list[float | None] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedbackResult:
    """What became of each label given to `feedback`."""

    matched: int  # Items that had no label before.
    repeated: int  # Items that had one. A different label replaces it.
    unknown: list[str]  # Ids never seen, or older than the horizon.
    # Labels that name no class, each once. They count as errors of the model, and teach nothing.
    unknown_classes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    """Items whose true labels are worth most now, oldest first."""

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
