"""Scores that come with class names: table columns, mappings, and {label, score} lists."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamcoco.config import shown
from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.errors import InputError
from streamcoco.inputs.classes import NEW_MODEL_HINT, UNKNOWN, Classes
from streamcoco.inputs.containers import is_collection, require_room
from streamcoco.inputs.matrices import number_of

_ROUNDING = 0.01
# How far below zero, and below the scores given, a left-out label of a multi-label item lies.
_ABSENT_LOGIT_GAP = 6.0
_ABSENT_MARGIN_GAP = 1.0


def column_of_header(name: Any, classes: Classes) -> int:
    """The class that a table column `cat` or `score_cat` stands for, or UNKNOWN."""
    column = classes.column(name)
    if column == UNKNOWN and isinstance(name, str):
        column = classes.column(name.removeprefix("score_"))
    return UNKNOWN if column is None else column


def class_order(field: str, names: list[Any] | None, classes: Classes) -> Ints | None:
    """Each class's column in a table with these column names. None keeps the order given."""
    if names is None or len(names) == 1:
        return None
    columns = [column_of_header(name, classes) for name in names]
    if sorted(columns) == list(range(len(classes))):
        return np.argsort(columns)
    if all(str(name).removeprefix("column_") == str(at) for at, name in enumerate(names)):
        return None
    if UNKNOWN in columns:
        cause = f"the column {shown(names[columns.index(UNKNOWN)])} is not one of the classes"
    elif missing := set(range(len(classes))) - set(columns):
        cause = f"no column is named after the class {shown(classes.names[min(missing)])}"
    else:
        cause = "two columns name the same class"
    raise InputError(
        f"{field}: {cause}. Name one column `<class>` or `score_<class>` for each of "
        f"{shown(classes.names)}, or send an array in that order. {NEW_MODEL_HINT}"
    )


def are_named(rows: list[Any]) -> bool:
    """Whether the first item that has any scores gives them by name."""
    for row in rows:
        if not is_collection(row):
            return isinstance(row, Mapping)
        for entry in row:
            return isinstance(entry, Mapping) or _is_pair(entry)
    return bool(rows)


def read_named(rows: list[Any], classes: Classes, limit: float) -> tuple[Floats, Bools]:
    """Scores (n, C), with 0 for the classes left out, and which of them were given."""
    require_room("scores", len(rows), len(classes))
    values = np.full((len(rows), len(classes)), np.nan)
    for row, entry in enumerate(rows):
        scores: dict[int, float] = {}
        for name, score in _pairs(row, entry, classes):
            column = classes.column(name)
            if column is None or column == UNKNOWN:
                raise InputError(
                    f"scores: item {row} names {shown(name)}, which is not one of the classes "
                    f"{shown(classes.names)}. {NEW_MODEL_HINT}"
                )
            if column in scores:
                raise InputError(f"scores: item {row} names {shown(name)} twice. Give it once.")
            if not (type(score) is float and abs(score) <= limit):
                score = number_of("scores", row, f"for {shown(name)}", score, limit)
            scores[column] = score
        values[row, list(scores)] = list(scores.values())
    given = ~np.isnan(values)
    return np.where(given, values, 0.0), given


def fill_left_out(values: Floats, given: Bools, kind: str, multilabel: bool) -> Floats:
    """Give a score to each class that a top-k answer left out."""
    left_out = (~given).sum(axis=1, keepdims=True)
    if kind == "prob":
        return values if multilabel else np.where(given, values, _remainder(values, left_out))
    lowest = np.where(given, values, values.max(axis=1, keepdims=True)).min(axis=1, keepdims=True)
    if kind == "logit" and not multilabel:
        # Together they weigh a little less than the weakest class that was given.
        filler = lowest - np.log1p(left_out)
    else:
        gap = _ABSENT_LOGIT_GAP if kind == "logit" else _ABSENT_MARGIN_GAP
        filler = np.minimum(lowest, 0.0) - gap
    return np.where(given, values, filler)


def _remainder(values: Floats, left_out: Ints) -> Floats:
    share = np.maximum(1 - values.sum(axis=1, keepdims=True), 0) / np.maximum(left_out, 1)
    top = values.max(axis=1, keepdims=True)
    # Rounding, as in {"fox": 0.33} of three classes, must not hand the win to a class left out.
    wins_by_rounding = (top > 0) & (top <= share) & (share <= top + _ROUNDING)
    return np.where(wins_by_rounding, np.nextafter(top, 0), share)


def _is_pair(entry: Any) -> bool:
    """A (class, score) pair, as in an Arrow map or `dict.items()`."""
    if not isinstance(entry, tuple | list) or len(entry) != 2:
        return False
    return isinstance(entry, tuple) or isinstance(entry[0], str)


def _is_record(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "label" in entry and "score" in entry


def _pairs(row: int, entry: Any, classes: Classes) -> Iterable[tuple[Any, Any]]:
    if _is_record(entry) and classes.column("label") == UNKNOWN:
        entry = [entry]
    if isinstance(entry, Mapping):
        return entry.items()
    if is_collection(entry) and all(_is_record(part) or _is_pair(part) for part in entry):
        return [(part["label"], part["score"]) if _is_record(part) else part for part in entry]
    raise InputError(
        f"scores: item {row} has {shown(entry)}. Give every item a mapping of class to score, or "
        'a list of {"label": ..., "score": ...}; or give every item a row of numbers.'
    )
