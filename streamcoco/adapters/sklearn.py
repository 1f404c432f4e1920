"""A scikit-learn meta-estimator that labels the rows of each `predict` call together."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, check_array, check_random_state, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, column_or_1d

from streamcoco.adapters.model_outputs import (
    Scorer,
    final_step,
    pairwise_margins,
    score_kind,
)
from streamcoco.adapters.refitting import fit_copy, fit_on_rows
from streamcoco.config import Config, shown
from streamcoco.core.arrays import Floats, Ints
from streamcoco.errors import InputError
from streamcoco.hosted import HostedRelabeler
from streamcoco.inputs.containers import column_names
from streamcoco.inputs.features import feature_names, read_features
from streamcoco.inputs.limits import MAX_FEATURES

__all__ = ["CoClassifier", "pairwise_margins"]

_LARGEST_GROUP = 8192  # Rows labelled together when the config leaves the window open.
_MOST_HELD_OUT = 4096


class CoClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Co-classifies the rows given to `predict`, on top of any scikit-learn classifier.

    A row's label depends on the other rows of the same call, but not on their order, and
    nothing is remembered between calls.

    Parameters
    ----------
    estimator : classifier
        The model, or a pipeline that ends in one. Its inputs serve as the features. Wrap a
        fitted model in `FrozenEstimator`; all rows given to `fit` then count as held out.
    config : streamcoco.Config, default=None
        The engine's settings. `score_kind` is taken from the estimator.
    holdout : float, default=0.25
        The share of each class that calibrates the engine, scored by a model fitted on the
        rest. The final model is then fitted on all rows. 0 turns calibration off.
    random_state : int, RandomState or None, default=0
        Picks the held-out rows.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    classes_ : ndarray of shape (n_classes,)
    """

    _scorer = Scorer()

    def __init__(
        self,
        estimator: Any,
        *,
        config: Config | None = None,
        holdout: float = 0.25,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.config = config
        self.holdout = holdout
        self.random_state = random_state

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Fit the estimator, and keep its outputs on held-out rows for calibration.

        `params`, such as `sample_weight`, go to the estimator's `fit`.
        """
        if not 0 <= self.holdout < 1:
            raise InputError(f"holdout must be from 0 to below 1, not {shown(self.holdout)}.")
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        X, y = indexable(X, y)
        params = {name: value for name, value in params.items() if value is not None}
        self.estimator_ = fit_copy(self.estimator, X, y, params)
        self.classes_ = self.estimator_.classes_
        spread = np.unique(np.linspace(0, len(y) - 1, _MOST_HELD_OUT).astype(np.int64))
        classifier, inputs = final_step(self.estimator_, _safe_indexing(X, spread))
        self._settings = self._settle_config(classifier)
        self._scorer = Scorer.checked(classifier, inputs)
        self._calibration = self._calibrate(X, y, params)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Class probabilities (n, C), each row's given all the others."""
        return self._answers(X)[1]

    def predict(self, X: Any) -> Any:
        """The rows' labels, chosen together. Under a threshold, not always the likeliest."""
        columns = self._answers(X)[0]
        return self.classes_[columns]

    def _answers(self, X: Any) -> tuple[Ints, Floats]:
        check_is_fitted(self)
        classifier, inputs = final_step(self.estimator_, X)
        outputs = self._scorer.outputs(classifier, inputs, self._settings) | _features(inputs)
        count = len(outputs["scores"])
        window = _LARGEST_GROUP if self._settings.window == "auto" else self._settings.window
        groups = -(-count // window)
        settings = replace(self._settings, window=-(-count // groups))
        relabeler = HostedRelabeler(range(len(self.classes_)), settings)
        if self._calibration is not None:
            held_out = dict(self._calibration)
            truths = held_out.pop("labels")
            relabeler.calibrate_batch(relabeler.prepare(**held_out), truths)
        # Sorting by content hides the rows' order, which in a sorted table gives labels away.
        batch = relabeler.prepare(**outputs)
        _, first, twins = np.unique(batch.digests, return_index=True, return_inverse=True)
        labels, probabilities = np.empty(count, np.int64), np.empty((count, len(self.classes_)))
        for rows in np.array_split(np.argsort(batch.digests, kind="stable"), groups):
            relabeler.push(**{name: values[rows] for name, values in outputs.items()})
            labels[rows], probabilities[rows] = relabeler.final_answers()
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return labels[first[twins]], probabilities[first[twins]]  # Equal rows get equal answers.

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = replace(inner.input_tags, pairwise=False)
        return tags

    def _settle_config(self, classifier: Any) -> Config:
        """The config as the engine needs it, with column numbers for class names."""
        config = replace(self.config or Config(), score_kind=score_kind(classifier))
        if config.multilabel or config.max_age_seconds is not None:
            raise InputError("CoClassifier supports neither multilabel nor max_age_seconds.")
        if config.target_accuracy is not None:
            raise InputError(
                "target_accuracy needs the labels of escalated rows, and CoClassifier keeps "
                "nothing between calls. Use a Relabeler."
            )
        if len(self.classes_) < 2:
            raise InputError("y has only one class. CoClassifier needs at least two.")
        changes: dict[str, Any] = {}
        for key in ("proportions", "thresholds", "class_weights"):
            if isinstance(given := getattr(config, key), Mapping):
                reader = HostedRelabeler(self.classes_, config).reader  # It refuses wrong names.
                changes[key] = dict(zip(reader.columns_of(given), given.values(), strict=True))
        return replace(config, **changes)

    def _calibrate(self, X: Any, y: Any, params: dict[str, Any]) -> dict[str, Any] | None:
        """The engine's input and the labels, for rows that their model was not fitted on."""
        random = check_random_state(self.random_state)
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        share = 1.0 if is_frozen and self.holdout else self.holdout
        held_out = _stratified_sample(y, min(share, _MOST_HELD_OUT / len(y)), random)
        if np.ndim(weights := params.get("sample_weight", 1)):  # A row counts as much as it weighs.
            weights = np.asarray(weights)[held_out]
            held_out = held_out[
                random.random_sample(len(weights)) * weights.max(initial=0) < weights
            ]
        if len(held_out) == 0:
            return None
        rest = np.setdiff1d(np.arange(len(y)), held_out)
        model = self.estimator_
        if not is_frozen:
            model = fit_on_rows(self.estimator, X, y, params, rest)
        rows = _safe_indexing(X, held_out)
        # A refitted transformer has other columns, so the features come from the final model.
        _, inputs = final_step(self.estimator_, rows)
        outputs = self._scorer.outputs(*final_step(model, rows), self._settings) | _features(inputs)
        columns = {name: column for column, name in enumerate(self.classes_)}
        return outputs | {"labels": [columns.get(name, -1) for name in y[held_out]]}


def _stratified_sample(y: Any, share: float, random: Any) -> Ints:
    """Rows in random order. Rounding down leaves every class in the rest."""
    by_class = [np.flatnonzero(y == name) for name in np.unique(y)]
    picks = [random.permutation(rows)[: int(share * len(rows))] for rows in by_class]
    return random.permutation(np.concatenate(picks))


def _features(X: Any) -> dict[str, Any]:
    try:
        values = check_array(
            X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False
        )
    except (TypeError, ValueError):
        if column_names(X):  # A table with categories.
            with suppress(InputError):
                return {
                    "features": read_features(
                        "X", X, np.zeros(len(X), np.uint64), feature_names(X)
                    )[0]
                }
        warnings.warn(
            "CoClassifier cannot find similar rows, as the classifier's input is not numeric. "
            "Wrap a Pipeline that encodes it first.",
            stacklevel=2,
        )
        return {}
    if sparse.issparse(values):
        return {"features": values}
    known = np.isfinite(values)
    if not known.all():
        means = np.where(known, values, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        values = np.where(known, values, means)
    return {"features": sparse.csr_array(values) if values.shape[1] > MAX_FEATURES else values}
