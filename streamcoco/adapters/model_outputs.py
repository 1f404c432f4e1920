"""Gets scores, pairwise margins and features out of a fitted scikit-learn classifier."""

from copy import copy
from typing import Any, Literal

import numpy as np
from scipy.special import logit
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, NuSVC

from streamcoco.core.arrays import Floats
from streamcoco.core.fusion import worst_margins
from streamcoco.errors import InputError

_SUREST = 1e-6  # Probabilities of 0 and 1 count as this far from them.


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


def model_scores(classifier: Any, X: Any) -> dict[str, Floats]:
    """`push`'s scores, of the kind that `score_kind` names, and its ovo where there are pairs."""
    if has_pairs(classifier):
        # Their own class scores count pairs won, which says little about how sure they are.
        ovo, classes = np.ascontiguousarray(pairwise_margins(classifier, X)), classifier.classes_
        if len(classes) == 2:
            return {"scores": -ovo}
        return {"scores": worst_margins(ovo, len(classes)), "ovo": ovo}
    if hasattr(classifier, "predict_proba"):
        return {"scores": classifier.predict_proba(X)}
    if hasattr(classifier, "decision_function"):
        return {"scores": classifier.decision_function(X)}
    return {"scores": (classifier.predict(X)[:, None] == classifier.classes_).astype(np.float64)}


def _binary_margin(classifier: Any, X: Any) -> Floats:
    if hasattr(classifier, "decision_function"):
        return np.ravel(classifier.decision_function(X))
    return logit(classifier.predict_proba(X)[:, 1].clip(_SUREST, 1 - _SUREST))
