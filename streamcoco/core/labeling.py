"""What differs between one class for each item and any number of them.

Either way an item has C logits. With one class they pass through a softmax, and labels are (n,)
columns. With several, each passes through a sigmoid, and labels are (n, C) booleans.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit

from streamcoco.core import cuts
from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.energy import Edges, hold_others_fixed
from streamcoco.core.fusion import log_odds
from streamcoco.core.rows import peaks, softmax, winners

Labels = np.ndarray

FLOOR = 0.003  # Added to probabilities, so that other evidence can outweigh a model's exact 0.


class Labeling(ABC):
    multilabel: bool

    def __init__(self, classes: int, score_kind: str) -> None:
        self.classes = classes
        self.score_kind = score_kind

    def model_probabilities(self, scores: Floats) -> Floats:
        """The model's own answer, as probabilities that favour its own labels."""
        return scores.copy() if self.score_kind == "prob" else self.probabilities(scores)

    def model_labels(self, scores: Floats) -> Labels:
        return self.logits(scores, floor=1e-30) > 0 if self.multilabel else scores.argmax(axis=1)

    @abstractmethod
    def logits(self, scores: Floats, floor: float = FLOOR) -> Floats:
        """The model's scores on a log scale."""

    @abstractmethod
    def probabilities(self, logits: Floats) -> Floats: ...

    @abstractmethod
    def decide(self, logits: Floats) -> tuple[Labels, Floats]:
        """The best labels, and (n,) how many nats would change each."""

    @abstractmethod
    def choose(self, probabilities: Floats) -> tuple[Labels, Floats]:
        """The likeliest labels, and (n,) their confidence."""

    @abstractmethod
    def spread(self, labels: Labels, confidence: Floats | float = 1.0) -> Floats:
        """(n, C) probabilities that give the labels this confidence, and share the rest evenly."""

    @abstractmethod
    def counts(self, labels: Labels, weights: Floats | None = None) -> Floats:
        """(C,) how many items have each class."""

    @abstractmethod
    def same(self, first: Labels, second: Labels) -> Bools:
        """(n,) whether the labels are equal."""

    @abstractmethod
    def overlap(self, first: Labels, second: Labels) -> Floats:
        """(n,) the share of their decisions on which the labels agree."""

    @abstractmethod
    def chance_overlap(self, first: Floats, second: Floats) -> float:
        """The mean `overlap` of labels drawn independently with these (C,) shares."""

    def is_class(self, truths: Labels) -> Bools:
        """(n,) false for a true class that the model lacks: an error with nothing to teach."""
        return np.ones(len(truths), np.bool_) if self.multilabel else truths >= 0

    @abstractmethod
    def blank(self, count: int) -> Labels: ...

    @abstractmethod
    def cut(
        self, logits: Floats, edges: Edges, slots: Ints, labels: Labels, rounds: int
    ) -> cuts.Solution:
        """Label the items in `slots` together, starting from and held among the window's labels.

        `logits` has a row for each of `slots`, and is overwritten. `edges` joins slots.
        """


class SingleLabel(Labeling):
    multilabel = False

    def logits(self, scores: Floats, floor: float = FLOOR) -> Floats:
        return np.log(scores + np.float32(floor)) if self.score_kind == "prob" else scores

    def probabilities(self, logits: Floats) -> Floats:
        return softmax(logits)

    def decide(self, logits: Floats) -> tuple[Labels, Floats]:
        return winners(logits)

    def choose(self, probabilities: Floats) -> tuple[Labels, Floats]:
        return peaks(probabilities)

    def spread(self, labels: Labels, confidence: Floats | float = 1.0) -> Floats:
        probabilities = np.empty((len(labels), self.classes), np.float32)
        probabilities.T[:] = (1 - confidence) / (self.classes - 1)
        probabilities[np.arange(len(labels)), labels] = confidence
        return probabilities

    def counts(self, labels: Labels, weights: Floats | None = None) -> Floats:
        return np.bincount(labels, weights, self.classes).astype(np.float64)

    def same(self, first: Labels, second: Labels) -> Bools:
        return first == second

    def overlap(self, first: Labels, second: Labels) -> Floats:
        return (first == second).astype(np.float64)

    def chance_overlap(self, first: Floats, second: Floats) -> float:
        return float(first @ second)

    def blank(self, count: int) -> Labels:
        return np.zeros(count, np.int64)

    def cut(
        self, logits: Floats, edges: Edges, slots: Ints, labels: Labels, rounds: int
    ) -> cuts.Solution:
        inner = Edges(*hold_others_fixed(logits, slots, labels, *edges))
        if not len(inner.weights):  # The usual case for a call of one item.
            return cuts.Solution(logits.argmax(axis=1), logits, 0, 0)
        return cuts.maximise(logits, inner, labels[slots], rounds)


class MultiLabel(Labeling):
    multilabel = True

    def logits(self, scores: Floats, floor: float = FLOOR) -> Floats:
        return log_odds(scores, floor) if self.score_kind == "prob" else scores

    def probabilities(self, logits: Floats) -> Floats:
        return expit(logits)

    def decide(self, logits: Floats) -> tuple[Labels, Floats]:
        return logits > 0, np.abs(logits).min(axis=1).astype(np.float64)

    def choose(self, probabilities: Floats) -> tuple[Labels, Floats]:
        return probabilities > 0.5, np.maximum(probabilities, 1 - probabilities).min(axis=1)

    def spread(self, labels: Labels, confidence: Floats | float = 1.0) -> Floats:
        return np.where(labels.T, confidence, 1 - confidence).T.astype(np.float32, order="C")

    def counts(self, labels: Labels, weights: Floats | None = None) -> Floats:
        return labels.sum(axis=0, dtype=np.float64) if weights is None else weights @ labels

    def same(self, first: Labels, second: Labels) -> Bools:
        return (first == second).all(axis=1)

    def overlap(self, first: Labels, second: Labels) -> Floats:
        return (first == second).mean(axis=1)

    def chance_overlap(self, first: Floats, second: Floats) -> float:
        return float(np.mean(first * second + (1 - first) * (1 - second)))

    def blank(self, count: int) -> Labels:
        return np.zeros((count, self.classes), np.bool_)

    def cut(
        self, logits: Floats, edges: Edges, slots: Ints, labels: Labels, rounds: int
    ) -> cuts.Solution:
        binary = SingleLabel(2, self.score_kind)
        calls = nodes = 0
        for label in range(self.classes if len(edges.weights) else 0):
            sides = np.zeros((len(slots), 2), np.float32)
            sides[:, 1] = logits[:, label]
            solution = binary.cut(sides, edges, slots, labels[:, label].astype(np.int64), rounds)
            logits[:, label] = solution.logits[:, 1] - solution.logits[:, 0]
            calls, nodes = calls + solution.cuts, nodes + solution.nodes
        return cuts.Solution(logits > 0, logits, calls, nodes)  # type: ignore[arg-type]
