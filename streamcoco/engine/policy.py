"""The one place where scores and probabilities become answers.

The engine works on *decision scores*: the model's, tilted by the stated costs, and lifted where the
model chose a label of its own. Their best class is always the base label. The probabilities that
callers get are brought back to the model's scale.
"""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamcoco.config import Config
from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.labeling import Labeling, Labels, MultiLabel, SingleLabel
from streamcoco.core.rows import find_changes
from streamcoco.engine.costs import Costs
from streamcoco.results import ClassName, Label

CHOSEN_LEAD = 0.5  # Nats by which a label that the model chose against its scores leads.
_CLEAR = 0.25  # A changed label gets this share of the way from a tie to the engine's probability.
_NARROW_LEAD = 0.01


class Proposal(NamedTuple):
    """The engine's answers, in terms of decision scores."""

    labels: Labels
    probabilities: Floats
    leads: Floats  # (n,) nats that would change each label.
    signs: Floats  # Of `Confidence`, for the label that is served,
    confidence: Floats  # and what they give.

    def take(self, rows: slice | Ints) -> "Proposal":
        labels, probabilities, leads, signs, confidence = self
        return Proposal(
            labels[rows], probabilities[rows], leads[rows], signs[rows], confidence[rows]
        )

    @staticmethod
    def join(parts: list["Proposal"]) -> "Proposal":
        return Proposal(*map(np.concatenate, zip(*parts, strict=True)))


class Decisions(NamedTuple):
    base: Labels  # The model's.
    proposed: Labels  # The engine's.
    served: Labels
    probabilities: Floats  # As served.
    confidence: Floats
    escalate: Bools
    checked: Bools  # Escalated only as a check.

    def take(self, rows: slice | Ints) -> "Decisions":
        return Decisions._make(column[rows] for column in self)

    @staticmethod
    def join(parts: list["Decisions"]) -> "Decisions":
        if len(parts) == 1:
            return parts[0]
        return Decisions(*map(np.concatenate, zip(*parts, strict=True)))


class Settled(NamedTuple):
    """Items that left the window, with their final answers."""

    ids: list[str]
    base: Labels
    served: Labels
    confidence: Floats
    escalate: Bools
    on_arrival: Labels  # What was served then.

    @staticmethod
    def join(parts: list["Settled"]) -> "Settled":
        if len(parts) == 1:
            return parts[0]
        ids, *columns = zip(*parts, strict=True)
        return Settled(list(chain.from_iterable(ids)), *map(np.concatenate, columns))


class Policy:
    def __init__(self, classes: tuple[ClassName, ...], config: Config) -> None:
        self._classes, self._names = classes, np.array([*classes, None], object)
        self.has_target = config.target_accuracy is not None
        kind = MultiLabel if config.multilabel else SingleLabel
        self.labeling: Labeling = kind(len(classes), config.score_kind)
        self.costs = Costs(classes, config)
        # With no costs and no operating point, the engine's likeliest label is its label.
        self._is_plain = len(classes) > 2 and not (config.multilabel or self.costs.is_stated)
        self._may_lack_answers = config.score_kind in ("label", "logprob") and not config.multilabel

    def decision_scores(self, scores: Floats, chosen: Labels | None = None) -> Floats:
        """`chosen` holds the labels that the model itself chose, with -1 where it gave none."""
        if chosen is None and not self.costs.is_stated:
            return scores
        logits = self.labeling.logits(scores, floor=1e-30) + self.costs.tilt
        if chosen is not None:
            logits = self.labeling.favour(logits, chosen, CHOSEN_LEAD)
        return self.labeling.probabilities(logits) if self.labeling.takes_probabilities else logits

    def retilt(self, scores: Floats, change: Floats) -> Floats:
        logits = self.labeling.logits(scores, floor=1e-30) + change
        return self.labeling.probabilities(logits) if self.labeling.takes_probabilities else logits

    def base_labels(self, scores: Floats, decision_scores: Floats) -> Labels:
        """The model's labels, with -1 for an item that an LLM did not answer."""
        base = self.labeling.model_labels(decision_scores)
        return np.where(scores.any(axis=1), base, -1) if self._may_lack_answers else base

    def model_alone(self, scores: Floats, chosen: Labels | None = None) -> Decisions:
        base = self.base_labels(scores, self.decision_scores(scores, chosen))
        return self.unjudged(base, base, base, self.labeling.model_probabilities(scores).copy())

    def unjudged(
        self, base: Labels, proposed: Labels, served: Labels, probabilities: Floats
    ) -> Decisions:
        """Answers that nothing vouches for. Their probability stands in for their confidence."""
        confidence = self.labeling.chance_of_all(probabilities, served) * _is_answered(served)
        escalate = np.full(len(base), self.has_target)
        return Decisions(
            base, proposed, served, probabilities, confidence, escalate, escalate & False
        )

    def held_back(self, base: Labels, confidence: Floats) -> tuple[Labels, Floats]:
        """The labels and confidence of answers whose changes are held back."""
        return base, confidence * _is_answered(base)

    def probabilities(
        self, scores: Floats, base: Labels, served: Labels, engine: Floats, earned: float
    ) -> Floats:
        """The model's own, moved toward the engine's by the share that is `earned`."""
        if self._is_plain and earned == 1:
            return engine
        model = self.labeling.model_probabilities(scores).copy()
        if earned:
            return self._blend(model, base, served, engine, earned)
        if served.tobytes() != base.tobytes():
            (rows,) = self.labeling.differ(served, base).nonzero()
            model[rows] = self._blend(model[rows], base[rows], served[rows], engine[rows], 0.0)
        return model

    def named(self, labels: Labels) -> list[Label]:
        if labels.ndim == 1:
            return self._names.take(labels).tolist()
        return named(self._classes, labels)

    def columns(self, answers: Decisions | Settled) -> dict[str, Any]:
        """The columns of `results.Labelled`, less the ids."""
        base, served = answers.base, answers.served
        find_changes(served, base, changed := np.empty(len(base), np.bool_))
        return {
            "labels": self.named(served),
            "base_labels": self.named(base),
            "confidence": answers.confidence,
            "changed": changed,
            "escalate": answers.escalate,
        }

    def _blend(
        self, model: Floats, base: Labels, labels: Labels, engine: Floats, earned: float
    ) -> Floats:
        """Move from the model's probabilities as far as is earned, or as a changed label needs."""
        labeling, model = self.labeling, self._tilted(model, 1)
        needed = labeling.share_to_win(model, engine, labels)
        is_changed = (labels != base).reshape(len(labels), -1)
        share = np.maximum(earned, is_changed * (_CLEAR + (1 - _CLEAR) * needed))
        blend = model + share.astype(np.float32) * (engine - model)
        # A safeguard may have kept a label that is not the likeliest. One that the model chose
        # against its own scores needs no lift.
        must_win = (is_changed | (needed == 0)).reshape(labels.shape)
        is_kept = must_win & (labeling.choose(blend)[0] != labels)
        if is_kept.any():
            (rows,) = is_kept.reshape(len(labels), -1).any(axis=1).nonzero()
            logits = labeling.logits_of(blend[rows])
            wanted = np.where(is_kept[rows], labels[rows], -1)
            blend[rows] = labeling.probabilities(labeling.favour(logits, wanted, _NARROW_LEAD))
        return self._tilted(blend, -1)

    def _tilted(self, probabilities: Floats, sign: int) -> Floats:
        if not self.costs.is_stated:
            return probabilities
        logits = self.labeling.logits_of(probabilities)
        return self.labeling.probabilities(logits + sign * self.costs.tilt)


def _is_answered(labels: Labels) -> Bools | bool:
    return labels.ndim == 2 or labels >= 0


def named(classes: tuple[ClassName, ...], labels: Labels) -> list[Label]:
    if labels.ndim == 1:
        return [classes[column] if column >= 0 else None for column in labels.tolist()]
    return [[classes[column] for column in np.flatnonzero(row > 0).tolist()] for row in labels]
