"""The one place where scores and probabilities become labels and confidence."""

from typing import NamedTuple

import numpy as np

from streamcoco.config import Config
from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.labeling import Labeling, Labels, MultiLabel, SingleLabel
from streamcoco.results import ClassName, Label


class Decisions(NamedTuple):
    base: Labels  # The model's.
    proposed: Labels  # The engine's.
    served: Labels
    probabilities: Floats  # As served.

    def take(self, rows: slice | Ints) -> "Decisions":
        return Decisions(*(column[rows] for column in self))

    @staticmethod
    def join(parts: list["Decisions"]) -> "Decisions":
        if len(parts) == 1:
            return parts[0]
        return Decisions(*map(np.concatenate, zip(*parts, strict=True)))


class Policy:
    def __init__(self, classes: int, config: Config) -> None:
        kind = MultiLabel if config.multilabel else SingleLabel
        self.labeling: Labeling = kind(classes, config.score_kind)

    def model_alone(self, scores: Floats) -> Decisions:
        base = self.labeling.model_labels(scores)
        return Decisions(base, base, base, self.labeling.model_probabilities(scores))

    def decide(self, scores: Floats, probabilities: Floats, hold_back: bool) -> Decisions:
        """From the model's scores and the engine's probabilities. Held back, the model's serve."""
        proposed = self.labeling.choose(probabilities)[0]
        if hold_back:
            return self.model_alone(scores)._replace(proposed=proposed)
        return Decisions(self.labeling.model_labels(scores), proposed, proposed, probabilities)

    def confidence(self, probabilities: Floats) -> Floats:
        """(n,) the probability of each served label; multi-label: of its least sure decision."""
        return self.labeling.choose(probabilities)[1]


def named(classes: tuple[ClassName, ...], labels: Labels) -> list[Label]:
    if labels.ndim == 1:
        return [classes[column] for column in labels.tolist()]
    return [[classes[column] for column in np.flatnonzero(row).tolist()] for row in labels]
