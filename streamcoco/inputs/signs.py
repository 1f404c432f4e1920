"""Signs, over many rows, that scores are not of the kind that they are taken for."""

import math

import numpy as np

from streamcoco.config import Config
from streamcoco.core.arrays import Floats

ENOUGH_ROWS = 200


class ScoreSigns:
    """Sees rows of numbers as they were sent. A doubt ends at the first row that rules it out."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._lowest, self._highest = math.inf, -math.inf
        self._sum_to_one = self._are_ranked = True
        self._is_one_score = False
        self._doubt: str | None = None
        self.rows = 0

    def add(self, scores: Floats) -> None:
        if self.rows and not self._doubt:
            return
        self.rows += len(scores)
        self._lowest = min(self._lowest, scores.min())
        self._highest = max(self._highest, scores.max())
        self._is_one_score = scores.shape[1] == 1 and not self._config.multilabel
        self._sum_to_one &= bool(np.abs(scores.sum(axis=1) - 1).max() <= 0.02)
        self._are_ranked &= scores.shape[1] > 2 and bool((scores[:, 1:] < scores[:, :-1]).all())
        self._doubt = self._sign()

    def doubt(self) -> str | None:
        return self._doubt if self.rows >= ENOUGH_ROWS else None

    @property
    def are_all_positive(self) -> bool:
        """Whether probabilities that are taken for logits or margins give every row one label."""
        return self._are_probabilities() and (self._is_one_score or self._config.multilabel)

    @property
    def may_be_winners(self) -> bool:
        """Whether a lone score has never been below a half, like that of the likelier class."""
        if self._config.score_kind == "prob":
            return self._is_one_score and self._lowest >= 0.5
        return self._is_one_score and math.log(0.5) <= self._lowest <= self._highest <= 0

    def _are_probabilities(self) -> bool:
        is_unbounded = self._config.score_kind in ("logit", "margin")
        return is_unbounded and 0 <= self._lowest <= self._highest <= 1

    def _sign(self) -> str | None:
        if self.are_all_positive or (self._are_probabilities() and self._sum_to_one):
            return 'the scores look like probabilities. If they are, set score_kind to "prob".'
        if self._config.score_kind == "logit" and self._is_one_score and self._highest <= 0:
            return (
                'no logit is above 0. If they are log-probabilities, set score_kind to "logprob".'
            )
        if self._are_ranked:
            return "every row's scores fall. If they are ranked, give their names too, as `labels`."
        if self.may_be_winners:
            return (
                "no score is below a half. If it is that of the model's label and not of the "
                'second class, send the two as {"label", "score"}.'
            )
        return None
