"""The answer that needs no engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcoco.config import Config
from streamcoco.engine.policy import Policy
from streamcoco.inputs import Reader
from streamcoco.results import Answers, ClassName


class ModelAlone:
    """Reads the model's own labels from its scores."""

    def __init__(self, classes: Sequence[ClassName], config: Config) -> None:
        self.config = config
        self._reader = Reader(classes, config)
        self.classes = self._reader.classes
        self._policy = Policy(self.classes, config)

    def answer(self, scores: Any, ids: Any, base_labels: Any = None) -> Answers:
        batch = self._reader.batch(scores=scores, ids=ids, base_labels=base_labels)
        decisions = self._policy.model_alone(batch.scores, batch.base_labels)
        return Answers(
            ids=list(batch.ids or ()),
            **self._policy.columns(decisions),
            proposed_labels=self._policy.named(decisions.base),
            probabilities=decisions.probabilities,
            **self._reader.remarks(batch.ids or (), batch),
            classes=list(self.classes),
            fallback=True,
        )

    def warm_up(self) -> None:
        """Load the kernels now: a fallback is needed just when there is no time left."""
        count, kind = len(self.classes), self.config.score_kind
        label: Any = [[]] if self.config.multilabel else self.classes[:1]
        for dtype in (np.float32, np.float64):
            scores = np.full((1, count), 1 / count if kind == "prob" else -count, dtype)
            for chosen in (None, label):
                self.answer(label if kind == "label" else scores, ["warm-up"], chosen)
