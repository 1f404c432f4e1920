"""What differs between one class for each item and any number of them.

Either way an item has C logits. With one class they pass through a softmax, and labels are (n,)
columns. With several, each passes through a sigmoid, and labels are (n, C) booleans.
In true labels, -1 is a class that the model lacks, or a mark that is not known.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from streamcoco.core import cuts
from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.energy import Edges, hold_others_fixed, inner_edges
from streamcoco.core.fusion import log_odds
from streamcoco.core.rows import decide, peaks, to_probabilities
from streamcoco.core.series import to_logs

Labels = np.ndarray

FLOOR = 0.003  # Added to probabilities, so that other evidence can outweigh a model's exact 0.
ROUNDS = 4  # Max-flow calls for one batch.


class Work(NamedTuple):
    cuts: int  # Max-flow calls.
    nodes: int  # Nodes in them.


NO_WORK = Work(0, 0)


class Labeling(ABC):
    multilabel: bool

    def __init__(self, classes: int, score_kind: str) -> None:
        self.classes = classes
        self.score_kind = score_kind
        self.takes_probabilities = score_kind == "prob"

    def model_probabilities(self, scores: Floats) -> Floats:
        """The model's own answer, as probabilities that favour its own labels."""
        return scores if self.takes_probabilities else self.probabilities(scores)

    def model_labels(self, scores: Floats) -> Labels:
        return self.logits(scores, floor=1e-30) > 0 if self.multilabel else scores.argmax(axis=1)

    def logits(self, scores: Floats, floor: float = FLOOR) -> Floats:
        """The model's scores on a log scale."""
        return self.logits_of(scores, floor) if self.takes_probabilities else scores

    def probabilities(self, logits: Floats) -> Floats:
        probabilities = np.empty(logits.shape, logits.dtype)
        to_probabilities(logits, self.multilabel, probabilities)
        return probabilities

    @abstractmethod
    def logits_of(self, probabilities: Floats, floor: float = 1e-30) -> Floats: ...

    @abstractmethod
    def chance_of(self, probabilities: Floats, labels: Labels) -> Floats:
        """(n,) the probability of each label, or of its least likely mark."""

    def chance_of_all(self, probabilities: Floats, labels: Labels) -> Floats:
        """(n,) the probability of each label, with all of its marks."""
        return self.chance_of(probabilities, labels)

    @abstractmethod
    def favour(self, logits: Floats, labels: Labels, lead: float) -> Floats:
        """The logits, with each label that does not win lifted to lead by `lead`. -1 is none."""

    @abstractmethod
    def share_to_win(self, start: Floats, end: Floats, labels: Labels) -> Floats:
        """(n, 1) or (n, C) how far from the first probabilities to the second the labels win."""

    def decide(self, logits: Floats) -> tuple[Labels, Floats]:
        """The best labels, and (n,) how many nats would change each."""
        labels, leads = self.blank(len(logits)), np.empty(len(logits))
        decide(logits, labels, leads)
        return labels, leads

    @abstractmethod
    def choose(self, probabilities: Floats) -> tuple[Labels, Floats]:
        """The likeliest labels, and (n,) their confidence."""

    @abstractmethod
    def spread(self, labels: Labels, confidence: Floats | float = 1.0) -> Floats:
        """(n, C) probabilities that give the labels this confidence, and share the rest evenly."""

    @abstractmethod
    def counts(self, labels: Labels, weights: Floats | None = None) -> Floats:
        """(C,) how many items have each class."""

    def differ(self, first: Labels, second: Labels) -> Bools:
        """(n,) whether the labels are not equal."""
        return (first != second).any(axis=1) if self.multilabel else first != second

    def same(self, first: Labels, second: Labels) -> Bools:
        return ~self.differ(first, second)

    @abstractmethod
    def overlap(self, first: Labels, second: Labels) -> Floats:
        """(n,) the share of their decisions on which the labels agree."""

    @abstractmethod
    def chance_overlap(self, first: Floats, second: Floats) -> float:
        """The mean `overlap` of labels drawn independently with these (C,) shares."""

    def is_class(self, truths: Labels) -> Bools:
        """(n,) false for a true class that the model lacks: an error with nothing to teach."""
        return np.ones(len(truths), np.bool_) if self.multilabel else truths >= 0

    def marks(self, truths: Labels) -> Floats:
        """(n, C) 1 for each class that an item is known to have."""
        return self.spread(truths) * self.is_class(truths)[:, None]

    def is_right(self, labels: Labels, truths: Labels) -> Bools:
        """(n,) whether the labels agree with all that is known of the truth."""
        return (labels == truths) & (truths >= 0)

    @abstractmethod
    def blank(self, count: int) -> Labels: ...

    def blank_truths(self, count: int) -> Labels:
        return self.blank(count)

    @abstractmethod
    def cut(
        self, logits: Floats, edges: Edges, pull: float, slots: Ints, places: Ints, labels: Labels
    ) -> Work:
        """Label the items in `slots` together, starting from and held among the window's labels.

        `places` gives each slot's row of `logits`, which gets the pull of the neighbours' labels.
        `edges` joins slots, and its weights count `pull` times.
        """


class SingleLabel(Labeling):
    multilabel = False

    def logits_of(self, probabilities: Floats, floor: float = 1e-30) -> Floats:
        logits = np.empty(probabilities.shape, probabilities.dtype)
        to_logs(probabilities, floor, logits)
        return logits

    def chance_of(self, probabilities: Floats, labels: Labels) -> Floats:
        return probabilities[np.arange(len(labels)), labels]

    def favour(self, logits: Floats, labels: Labels, lead: float) -> Floats:
        (best, tops), logits = peaks(logits), logits.copy()
        (rows,) = ((labels >= 0) & (labels != best)).nonzero()
        logits[rows, labels[rows]] = tops[rows] + lead
        return logits

    def share_to_win(self, start: Floats, end: Floats, labels: Labels) -> Floats:
        behind = start - self.chance_of(start, labels)[:, None]
        return _crossing(behind, self.chance_of(end, labels)[:, None] - end).max(1, keepdims=True)

    def choose(self, probabilities: Floats) -> tuple[Labels, Floats]:
        return peaks(probabilities)

    def spread(self, labels: Labels, confidence: Floats | float = 1.0) -> Floats:
        probabilities = np.empty((len(labels), self.classes), np.float32)
        probabilities.T[:] = (1 - confidence) / (self.classes - 1)
        probabilities[np.arange(len(labels)), labels] = confidence
        return probabilities

    def counts(self, labels: Labels, weights: Floats | None = None) -> Floats:
        return np.bincount(labels, weights, self.classes).astype(np.float64, copy=False)

    def overlap(self, first: Labels, second: Labels) -> Floats:
        return (first == second).astype(np.float64)

    def chance_overlap(self, first: Floats, second: Floats) -> float:
        return float(first @ second)

    def blank(self, count: int) -> Labels:
        return np.zeros(count, np.int64)

    def cut(
        self, logits: Floats, edges: Edges, pull: float, slots: Ints, places: Ints, labels: Labels
    ) -> Work:
        if not hold_others_fixed(logits, places, labels, *edges, pull):
            return NO_WORK  # The usual case for a call of one item.
        return Work(
            *cuts.maximise(logits, inner_edges(places, edges, pull), labels[slots], ROUNDS)[2:]
        )


class MultiLabel(Labeling):
    multilabel = True

    def logits_of(self, probabilities: Floats, floor: float = 1e-30) -> Floats:
        return log_odds(probabilities, floor)

    def chance_of(self, probabilities: Floats, labels: Labels) -> Floats:
        return np.where(labels, probabilities, 1 - probabilities).min(axis=1)

    def chance_of_all(self, probabilities: Floats, labels: Labels) -> Floats:
        return np.where(labels, probabilities, 1 - probabilities).prod(axis=1)

    def favour(self, logits: Floats, labels: Labels, lead: float) -> Floats:
        is_against = (labels >= 0) & ((labels > 0) != (logits > 0))
        return np.where(is_against, np.where(labels > 0, lead, -lead), logits).astype(np.float32)

    def share_to_win(self, start: Floats, end: Floats, labels: Labels) -> Floats:
        signs = np.where(labels, 1, -1)
        return _crossing((0.5 - start) * signs, (end - 0.5) * signs)

    def is_right(self, labels: Labels, truths: Labels) -> Bools:
        return ((labels == truths) | (truths < 0)).all(axis=1)

    def blank_truths(self, count: int) -> Labels:
        return np.zeros((count, self.classes), np.int8)

    def choose(self, probabilities: Floats) -> tuple[Labels, Floats]:
        return probabilities > 0.5, np.maximum(probabilities, 1 - probabilities).min(axis=1)

    def spread(self, labels: Labels, confidence: Floats | float = 1.0) -> Floats:
        return np.where(labels.T > 0, confidence, 1 - confidence).T.astype(np.float32, order="C")

    def counts(self, labels: Labels, weights: Floats | None = None) -> Floats:
        marks = labels > 0
        return marks.sum(axis=0, dtype=np.float64) if weights is None else weights @ marks

    def overlap(self, first: Labels, second: Labels) -> Floats:
        return (first == second).mean(axis=1)

    def chance_overlap(self, first: Floats, second: Floats) -> float:
        return float(np.mean(first * second + (1 - first) * (1 - second)))

    def blank(self, count: int) -> Labels:
        return np.zeros((count, self.classes), np.bool_)

    def cut(
        self, logits: Floats, edges: Edges, pull: float, slots: Ints, places: Ints, labels: Labels
    ) -> Work:
        binary = SingleLabel(2, self.score_kind)
        calls = nodes = 0
        for label in range(self.classes if len(edges.weights) else 0):
            sides = np.zeros((len(slots), 2), np.float32)
            sides[:, 1] = logits[:, label]
            work = binary.cut(sides, edges, pull, slots, places, labels[:, label].astype(np.int64))
            logits[:, label] = sides[:, 1] - sides[:, 0]
            calls, nodes = calls + work.cuts, nodes + work.nodes
        return Work(calls, nodes)


def _crossing(behind: Floats, ahead: Floats) -> Floats:
    """Where, from 0 to 1, a line that starts `behind` and ends `ahead` draws level."""
    behind = np.maximum(behind, 0)
    return behind / (behind + np.maximum(ahead, 0) + np.float32(1e-30))
