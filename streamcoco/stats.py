"""A snapshot of one stream's counts, accuracy and weights."""

from collections.abc import Mapping
from dataclasses import dataclass

from streamcoco.results import ClassName


@dataclass(frozen=True, slots=True, kw_only=True)
class Accuracy:
    """Shares of the latest sampled feedback that were right, as answered on arrival."""

    samples: int
    base: float
    streamcoco: float  # The answers served.
    proposed: float  # The engine's choices, served or held back.
    gain: float  # proposed - base, so that it keeps measuring in shadow mode and under the guard.
    gain_low: float  # The 95% confidence interval of `gain`.
    gain_high: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """Counts run from the stream's start. Tuples have one entry for each class.

    A label that replaces an earlier one is recounted, so the counts of right answers can fall.
    """

    classes: tuple[ClassName, ...]

    items: int
    changed: int  # Served with another label than the model's.
    proposed_changes: int
    retries: int
    fallbacks: int  # Items for which a host served the model's label instead of the engine's.
    finalized: int
    window_items: int
    window_capacity: int

    feedback: int  # Sampled labels: the denominator of every accuracy.
    corrections: int
    repeated_feedback: int
    unknown_feedback: int
    unknown_class_labels: int  # Feedback that named no class of the model's.
    feedback_delay: int  # Items that arrived between an answer and its sample, summed.
    base_correct: int
    correct: int
    proposed_correct: int
    fixed: int  # Served changes that feedback proved right.
    broken: int  # Served changes to a label that the model had right.
    proposed_fixed: int
    proposed_broken: int
    accuracy: Accuracy | None  # None until there is sampled feedback.
    class_feedback: tuple[int, ...]  # Samples by true class: the denominator of recall.
    class_base_correct: tuple[int, ...]
    class_correct: tuple[int, ...]

    shares: tuple[float, ...]  # Of the engine's recent labels.
    target_shares: tuple[float, ...] | None  # None when proportions are off.
    multipliers: tuple[float, ...]
    trust: Mapping[str, float]  # The weight of each source of evidence.
    cuts: int  # Minimum cuts solved.
    cut_nodes: int  # Items in them.
    shadow: bool
    guard_active: bool
    guard_trips: int
    drifts: int
