"""Fits a scikit-learn estimator, on all rows or on some, with what was given for each row."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from streamcoco.core.arrays import Ints


def fit_copy(estimator: Any, X: Any, y: Any, params: Mapping[str, Any]) -> Any:
    """A pipeline's `sample_weight` goes to its last step."""
    params, step, prefix = dict(params), estimator, ""
    while isinstance(step, Pipeline):
        prefix, step = f"{prefix}{step.steps[-1][0]}__", step[-1]
    if "sample_weight" in params and not get_config()["enable_metadata_routing"]:
        params[f"{prefix}sample_weight"] = params.pop("sample_weight")
    return clone(estimator).fit(X, y, **params)


def fit_on_rows(estimator: Any, X: Any, y: Any, params: Mapping[str, Any], rows: Ints) -> Any:
    """Splits that name rows by their numbers are renumbered for these `rows`, which ascend."""
    splits = {
        name: _splits_within(value, rows)
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "cv" and _lists_rows(value)
    }
    own = {
        name: _safe_indexing(value, rows) if _is_by_row(value, len(y)) else value
        for name, value in params.items()
    }
    return fit_copy(clone(estimator).set_params(**splits), _safe_indexing(X, rows), y[rows], own)


def _lists_rows(cv: Any) -> bool:
    return isinstance(cv, list | tuple | np.ndarray | PredefinedSplit)


def _splits_within(cv: Any, rows: Ints) -> list[tuple[Ints, ...]]:
    def renumbered(side: Any) -> Ints:
        side = np.flatnonzero(side) if np.asarray(side).dtype == bool else side
        return np.flatnonzero(np.isin(rows, side))

    splits = cv.split() if isinstance(cv, PredefinedSplit) else cv
    within = [tuple(map(renumbered, split)) for split in splits]
    return [split for split in within if all(map(len, split))]


def _is_by_row(value: Any, count: int) -> bool:
    return (isinstance(value, list) or hasattr(value, "ndim")) and np.shape(value)[:1] == (count,)
