"""Reads true labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcoco.config import plain, shown
from streamcoco.core.arrays import Ints
from streamcoco.errors import item_error
from streamcoco.inputs.classes import UNKNOWN, Classes
from streamcoco.inputs.containers import (
    Rows,
    column_names,
    is_collection,
    is_null,
    is_sparse,
    require_count,
    require_room,
    rows_of,
    singles_of,
)
from streamcoco.inputs.named_scores import class_order

UNSTATED = -1  # A mark for a label of which nothing is known.


def read_labels(labels: Any, count: int, classes: Classes) -> Ints:
    """(n,) columns, with -1 for a class that the model does not have."""
    entries = singles_of("labels", labels)
    require_count("labels", len(entries), count)
    return np.array([_column(row, name, classes) for row, name in enumerate(entries)], np.int64)


def read_chosen(labels: Any, count: int, classes: Classes, multilabel: bool) -> NDArray[Any]:
    """The labels that the model itself chose, as true labels are read. A null one is -1."""
    if multilabel:
        return read_marks(labels, count, classes)
    entries = singles_of("base_labels", labels)
    require_count("base_labels", len(entries), count)
    columns = np.full(count, -1)
    for row, name in enumerate(entries):
        if not is_null(name):
            if (column := classes.column(name)) in (None, UNKNOWN):
                raise item_error("base_labels", row, f"has {shown(name)}, which is not a class.")
            columns[row] = column
    return columns


def read_marks(labels: Any, count: int, classes: Classes) -> NDArray[np.int8]:
    """(n, C) of 1, 0 and UNSTATED, from a matrix, lists of names, or mappings of name to mark.

    Classes that the model lacks are left out.
    """
    require_room("labels", count, len(classes))
    if is_sparse(labels) and labels.shape == (count, len(classes)):
        labels = labels.toarray()
    rows = rows_of("labels", labels)
    require_count("labels", len(rows), count)
    if count and not isinstance(rows[0], Mapping) and _is_indicator(rows, classes):
        if isinstance(rows, list):
            rows = np.array([[UNSTATED if is_null(m) else m for m in row] for row in rows])
        marks = np.where(rows == rows, rows, np.int8(UNSTATED)).astype(np.int8)
        order = class_order("labels", column_names(labels), classes)
        return np.ascontiguousarray(marks if order is None else marks[:, order])
    truths = np.zeros((count, len(classes)), np.int8)
    for row, entry in enumerate(rows):
        if isinstance(entry, Mapping):
            truths[row] = _stated_marks(row, entry, classes)
            continue
        if not is_collection(entry):
            raise item_error(
                "labels",
                row,
                f"has {shown(entry)}. In multi-label mode give each item a "
                "list of class names, which may be empty.",
            )
        columns = [_column(row, name, classes) for name in entry]
        known = set(columns) - {UNKNOWN}
        if len(columns) > max(len(known), 1 + bool(known)) and _is_marks(entry):
            raise item_error(
                "labels",
                row,
                f"has {len(columns)} marks of 0 and 1. Give every item "
                f"{len(classes)} marks, or every item a list of class names.",
            )
        truths[row, [column for column in columns if column != UNKNOWN]] = 1
    return truths


def _stated_marks(row: int, entry: Mapping[Any, Any], classes: Classes) -> NDArray[np.int8]:
    marks = np.full(len(classes), UNSTATED, np.int8)
    for name, mark in entry.items():
        if not _is_marks([mark]):
            raise item_error(
                "labels", row, f"has {shown(mark)} for {shown(name)}. Give true or false."
            )
        if (column := _column(row, name, classes)) != UNKNOWN and not is_null(mark):
            marks[column] = mark
    return marks


def _column(row: int, name: Any, classes: Classes) -> int:
    column = classes.column(name)
    if column is None:
        raise item_error(
            "labels",
            row,
            f"has {shown(name)}, which is not a class name. Give a string or an "
            "integer, and leave out items whose label is not known.",
        )
    return column


def _is_marks(entry: Any) -> bool:
    return all(
        is_null(mark) or (isinstance(plain(mark), int | float) and mark in (UNSTATED, 0, 1))
        for mark in entry
    )


def _is_indicator(rows: Rows, classes: Classes) -> bool:
    width = len(classes)
    if isinstance(rows, np.ndarray):
        if rows.dtype.kind not in "biuf" or rows.shape[1:] != (width,):
            return False
        return bool((np.isin(rows, (UNSTATED, 0, 1)) | np.isnan(rows)).all())
    if not all(is_collection(row) and len(row) == width and _is_marks(row) for row in rows):
        return False
    # With classes 0 and 1, the list [0, 1] could be either. Names are the documented form.
    return not all(
        len({classes.column(mark) for mark in row} - {UNKNOWN, None}) == width for row in rows
    )
