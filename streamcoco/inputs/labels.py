"""Reads true labels."""

from typing import Any

import numpy as np

from streamcoco.config import plain, shown
from streamcoco.core.arrays import Bools, Ints
from streamcoco.errors import InputError
from streamcoco.inputs.classes import UNKNOWN, Classes
from streamcoco.inputs.containers import (
    Rows,
    column_names,
    is_collection,
    is_sparse,
    list_of,
    require_count,
    require_room,
    rows_of,
)
from streamcoco.inputs.named_scores import class_order


def read_labels(labels: Any, count: int, classes: Classes) -> Ints:
    """(n,) columns, with -1 for a class that the model does not have."""
    entries = list_of("labels", labels)
    require_count("labels", len(entries), count)
    return np.array([_column(row, name, classes) for row, name in enumerate(entries)], np.int64)


def read_label_sets(labels: Any, count: int, classes: Classes) -> Bools:
    """(n, C) from lists of names or a 0/1 matrix. Classes that the model lacks are left out."""
    require_room("labels", count, len(classes))
    if is_sparse(labels) and labels.shape == (count, len(classes)):
        labels = labels.toarray()
    rows = rows_of("labels", labels)
    require_count("labels", len(rows), count)
    if count and _is_indicator(rows, classes):
        marks = np.array([list(row) for row in rows] if isinstance(rows, list) else rows, bool)
        order = class_order("labels", column_names(labels), classes)
        return np.ascontiguousarray(marks if order is None else marks[:, order])
    truths = np.zeros((count, len(classes)), bool)
    for row, entry in enumerate(rows):
        if not is_collection(entry):
            raise InputError(
                f"labels: item {row} has {shown(entry)}. In multi-label mode give each item a "
                "list of class names, which may be empty."
            )
        columns = [_column(row, name, classes) for name in entry]
        if len(columns) > 2 and _is_marks(entry):
            raise InputError(
                f"labels: item {row} has {len(columns)} marks of 0 and 1. Give every item "
                f"{len(classes)} marks, or every item a list of class names."
            )
        truths[row, [column for column in columns if column != UNKNOWN]] = True
    return truths


def _column(row: int, name: Any, classes: Classes) -> int:
    column = classes.column(name)
    if column is None:
        raise InputError(
            f"labels: item {row} has {shown(name)}, which is not a class name. Give a string or an "
            "integer, and leave out items whose label is not known."
        )
    return column


def _is_marks(entry: Any) -> bool:
    return all(isinstance(plain(mark), int | float) and mark in (0, 1) for mark in entry)


def _is_indicator(rows: Rows, classes: Classes) -> bool:
    width = len(classes)
    if isinstance(rows, np.ndarray):
        is_numeric = rows.dtype.kind in "biuf"
        return is_numeric and rows.shape[1:] == (width,) and bool(np.isin(rows, (0, 1)).all())
    if not all(is_collection(row) and len(row) == width and _is_marks(row) for row in rows):
        return False
    # With classes 0 and 1, the list [0, 1] could be either. Names are the documented form.
    return not all(len({classes.column(mark) for mark in row} - {UNKNOWN}) == width for row in rows)
