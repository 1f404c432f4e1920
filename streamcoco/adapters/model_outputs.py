"""Gets scores, pairwise margins and features out of a fitted scikit-learn classifier."""

from copy import copy
from dataclasses import dataclass, replace
from itertools import combinations
from math import comb
from typing import Any, Literal

import numpy as np
from scipy.special import expit, logit
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, NuSVC

from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.fusion import worst_margins
from streamcoco.errors import InputError

_SUREST = 1e-6  # Probabilities of 0 and 1 count as this far from them.
_LEAST_AGREEMENT = 0.6
_THRESHOLDED = (FixedThresholdClassifier, TunedThresholdClassifierCV)


def final_step(model: Any, X: Any) -> tuple[Any, Any]:
    """The classifier inside pipelines, searches and frozen wrappers, and the rows that it sees."""
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, Pipeline):
            for _, step in model.steps[:-1]:
                # Samplers, in imbalanced-learn's pipelines, act only while fitting.
                X = step.transform(X) if hasattr(step, "transform") else X
            model = model[-1]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            return model, X


def has_pairs(classifier: Any) -> bool:
    return isinstance(classifier, SVC | NuSVC | OneVsOneClassifier)


def pairwise_margins(model: Any, X: Any) -> Floats:
    """One-vs-one margins (n, C(C-1)/2) for `push(ovo=...)`: positive favours a pair's first class.

    `model` is a fitted `SVC`, `NuSVC` or `OneVsOneClassifier`, or a pipeline that ends in one.
    scikit-learn uses this sign only for an SVC with three or more classes.
    """
    classifier, X = final_step(model, X)
    if not has_pairs(classifier):
        raise InputError(
            f"{type(classifier).__name__} has no pairwise margins. Use SVC, NuSVC or "
            "OneVsOneClassifier."
        )
    if isinstance(classifier, OneVsOneClassifier):
        # Its estimators were fitted on bare arrays, and would warn about a data frame's names.
        X = X.to_numpy() if hasattr(X, "to_numpy") else X
        return -np.column_stack([_binary_margin(pair, X) for pair in classifier.estimators_])
    by_pairs = copy(classifier)
    by_pairs.decision_function_shape = "ovo"
    margins = by_pairs.decision_function(X)
    return -margins[:, None] if margins.ndim == 1 else margins


def score_kind(classifier: Any) -> Literal["prob", "margin"]:
    # A one-vs-one model's probabilities can contradict its own predictions.
    is_margin = has_pairs(classifier) or (
        hasattr(classifier, "decision_function") and not hasattr(classifier, "predict_proba")
    )
    return "margin" if is_margin else "prob"


@dataclass(frozen=True, slots=True)
class Scorer:
    """Reads a classifier's scores so that their best class is the one that it predicts."""

    are_pairs: bool = False  # Its `decision_function` gives one-vs-one margins.
    threshold: float | None = (
        None  # The log-odds or margin from which it predicts the second class.
    )
    follows_predict: bool = False

    @classmethod
    def checked(cls, classifier: Any, X: Any) -> "Scorer":
        """The reading under which the scores explain what the classifier predicts for `X`."""
        scorer = cls()
        if has_pairs(classifier):
            return scorer
        predicted, count = _predicted_columns(classifier, X), len(classifier.classes_)
        scores = scorer.scores(classifier, X)["scores"]
        agreement = _agreement(scores, predicted) if scores.shape[1] in (1, count) else 0.0
        if count == 2 and (agreement < 1 or isinstance(classifier, _THRESHOLDED)):
            threshold = _boundary(_second_class_lead(scores), predicted == 1)
            scorer = cls(threshold=threshold, follows_predict=True)
            agreement = _agreement(_shifted(scores, threshold), predicted)
        elif score_kind(classifier) == "margin" and scores.shape[1] == comb(count, 2) > 1:
            by_votes = _agreement(_votes(scores, count), predicted)
            if by_votes > agreement:
                scorer, agreement = cls(are_pairs=True), by_votes
        if agreement < _LEAST_AGREEMENT:
            raise InputError(
                f"The scores of {type(classifier).__name__} favour the class that it predicts in "
                f"only {agreement:.0%} of the rows. Wrap a classifier whose predict_proba or "
                "decision_function has a column for each class."
            )
        return replace(scorer, follows_predict=True) if agreement < 1 else scorer

    def scores(self, classifier: Any, X: Any) -> dict[str, Floats]:
        """`push`'s scores, of the kind that `score_kind` names, and its ovo if there are pairs."""
        classes = classifier.classes_
        if has_pairs(classifier) or self.are_pairs:
            # Their own class scores count pairs won, which says little about how sure they are.
            margins = (
                classifier.decision_function(X)
                if self.are_pairs
                else pairwise_margins(classifier, X)
            )
            ovo = np.ascontiguousarray(margins)
            if len(classes) == 2:
                return {"scores": -ovo}
            return {"scores": worst_margins(ovo, len(classes)), "ovo": ovo}
        if hasattr(classifier, "predict_proba"):
            scores = classifier.predict_proba(X)
        elif hasattr(classifier, "decision_function"):
            scores = classifier.decision_function(X)
        else:
            scores = classifier.predict(X)[:, None] == classes
        scores = np.asarray(scores, np.float64 if self.follows_predict else None)
        scores = scores.reshape(len(scores), -1)
        if self.threshold is not None:
            scores = _shifted(scores, self.threshold)
        if self.follows_predict:
            scores = _favouring(scores, _predicted_columns(classifier, X))
        return {"scores": scores}


def _predicted_columns(classifier: Any, X: Any) -> Ints:
    return (np.ravel(classifier.predict(X))[:, None] == classifier.classes_).argmax(axis=1)


def _agreement(scores: Floats, predicted: Ints) -> float:
    best = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
    return float(np.mean(best == predicted))


def _votes(ovo: Floats, count: int) -> Floats:
    votes = np.zeros((len(ovo), count))
    for margins, (first, second) in zip(ovo.T, combinations(range(count), 2), strict=True):
        votes[:, first] += margins > 0
        votes[:, second] += margins <= 0
    return votes


def _second_class_lead(scores: Floats) -> Floats:
    """From one column of margins, or two of probabilities."""
    return scores[:, 0] if scores.shape[1] == 1 else logit(scores[:, 1].clip(_SUREST, 1 - _SUREST))


def _boundary(leads: Floats, is_second: Bools) -> float:
    """Between the leads of the rows that get the first class, and those that get the second."""
    ascending = np.sort(leads)
    ascending = np.concatenate([ascending[:1] - 1, ascending, ascending[-1:] + 1])
    firsts = int((~is_second).sum())
    return float(ascending[firsts : firsts + 2].mean())


def _shifted(scores: Floats, threshold: float) -> Floats:
    lead = (_second_class_lead(scores) - threshold)[:, None]
    return lead if scores.shape[1] == 1 else expit(np.hstack([-lead, lead]))


def _favouring(scores: Floats, columns: Ints) -> Floats:
    """Where another class has the best score, the predicted one trades scores with it."""
    scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores.copy()
    rows, best = np.arange(len(scores)), scores.argmax(axis=1)
    top = scores[rows, best]
    scores[rows, best] = scores[rows, columns]
    scores[rows, columns] = top + _SUREST * (best != columns)
    return scores


def _binary_margin(classifier: Any, X: Any) -> Floats:
    if hasattr(classifier, "decision_function"):
        return np.ravel(classifier.decision_function(X))
    return logit(classifier.predict_proba(X)[:, 1].clip(_SUREST, 1 - _SUREST))
