"""The answer that needs no engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from streamcoco.client import Answers
from streamcoco.config import Config
from streamcoco.inputs import Reader
from streamcoco.results import ClassName, Label


class ModelAlone:
    """Reads the model's own labels from its scores."""

    def __init__(self, classes: Sequence[ClassName], config: Config) -> None:
        self._reader = Reader(classes, config)
        self._config = config
        self.classes = self._reader.classes

    def answer(self, scores: Any, ids: Any) -> Answers:
        batch = self._reader.batch(scores=scores, ids=ids)
        values, is_probability = batch.scores, self._config.score_kind == "prob"
        labels: list[Label]
        if self._config.multilabel:
            probabilities = values if is_probability else expit(values)
            chosen = values > (0.5 if is_probability else 0.0)
            labels = [[self.classes[column] for column in np.flatnonzero(row)] for row in chosen]
        else:
            probabilities = values if is_probability else softmax(values, axis=1)
            labels = [self.classes[column] for column in values.argmax(axis=1)]
        return Answers(
            ids=list(batch.ids or ()),
            labels=labels,
            base_labels=list(labels),
            proposed_labels=list(labels),
            changed=np.zeros(len(labels), bool),
            probabilities=probabilities,
            classes=list(self.classes),
            fallback=True,
        )

    def warm_up(self) -> None:
        """Load the kernels now: a fallback is needed just when there is no time left."""
        count = len(self.classes)
        for dtype in (np.float32, np.float64):
            self.answer(np.full((1, count), 1 / count, dtype), ["warm-up"])
