"""Reads features: dense rows, sparse matrices, and mappings of name to value."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from streamcoco.config import plain, shown
from streamcoco.core.arrays import Digests, Floats, Ints
from streamcoco.core.batch import Width
from streamcoco.core.hashing import hash_text
from streamcoco.errors import InputError, item_error
from streamcoco.inputs.cells import as_numbers
from streamcoco.inputs.containers import (
    Rows,
    column_names,
    is_null,
    is_sparse,
    require_count,
    require_room,
    rows_of,
)
from streamcoco.inputs.digests import absorb_rows, hash_columns
from streamcoco.inputs.limits import HASHED_FEATURES, MAX_FEATURES, MAX_MAGNITUDE
from streamcoco.inputs.literals import parse_literal
from streamcoco.inputs.matrices import check_and_absorb, matrix_of, number_of, refuse_number

_MISSING_IN_DIGESTS = -MAX_MAGNITUDE  # NaN has many bit patterns, and a retry may use another.


def read_features(
    field: str,
    features: Any,
    digests: Digests,
    names: list[str] | None,
    order: list[str] | None = None,
) -> tuple[Floats, Width]:
    """Dense features (n, d), mixed into the digests, and the width that the caller sent.

    A missing value is NaN. `names` are a table's `feature_names`, and `order` those of an earlier
    table, which they are matched to.
    """
    width: Width
    if type(features) is not np.ndarray and is_sparse(features):
        values, width = _from_sparse(field, features, len(digests)), features.shape[-1]
    else:
        rows = rows_of(field, features)
        require_count(field, len(rows), len(digests))
        if isinstance(rows, list) and rows and isinstance(rows[0], str) and rows[0][:1] == "{":
            rows = [parse_literal(row) if isinstance(row, str) else row for row in rows]
        if isinstance(rows, list) and rows and isinstance(rows[0], Mapping):
            values, width = _from_mappings(field, rows), "named"
        else:
            values = _from_rows(field, rows)
            width = values.shape[1]
            if names and len(values) and len(names) != width:
                raise InputError(f"{field} has {width} columns, but {len(names)} names for them.")
            if names and order and len(order) == width:
                values = _in_order(field, values, names, order)
    if len(values):
        _require_width(field, values.shape[1])
    before = digests.copy()
    if absorb_rows(values, MAX_MAGNITUDE, digests) >= 0:
        digests[:], missing = before, np.isnan(values)
        check_and_absorb(field, np.where(missing, _MISSING_IN_DIGESTS, values), digests)
    return values, width


def feature_names(features: Any) -> list[str] | None:
    """A table's column names, unless they are only numbers in order, or say nothing of order."""
    if type(features) is np.ndarray or len(names := column_names(features) or []) < 2:
        return None
    texts = [str(name) for name in names]
    is_default = all(text.removeprefix("column_") == str(at) for at, text in enumerate(texts))
    return None if is_default or len(set(texts)) < len(texts) else texts


def _in_order(field: str, values: Floats, names: list[str], order: list[str]) -> Floats:
    if names == order:
        return values
    if changed := sorted(set(names) ^ set(order)):
        raise InputError(
            f"{field}: the columns differ from those of earlier calls, in {shown(changed)}. Keep "
            "their names. For a new model, start a new stream or version.",
            field=field,
        )
    position = {name: column for column, name in enumerate(names)}
    return values.take([position[name] for name in order], axis=1)


def _require_width(field: str, width: int) -> None:
    if not 0 < width <= MAX_FEATURES:
        raise InputError(
            f"{field} has {width:,} columns. Send 1 to {MAX_FEATURES:,}, or a SciPy sparse matrix "
            f"of any width, or leave {field} out."
        )


def _from_rows(field: str, rows: Rows) -> Floats:
    if isinstance(rows, list) and rows:
        _require_width(field, max(len(row) if type(row) is list else 1 for row in rows))
        with suppress(InputError):
            return matrix_of(field, rows)
        rows = as_numbers(field, rows)
    return matrix_of(field, rows)


def _from_sparse(field: str, matrix: Any, count: int) -> Floats:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"{field} must be a matrix of real numbers, with a row for each item.")
    require_count(field, matrix.shape[0], count)
    require_room(field, count, min(matrix.shape[1], HASHED_FEATURES))
    if matrix.shape[1] <= HASHED_FEATURES:
        return matrix_of(field, matrix.toarray())
    entries = matrix.tocoo()
    values = np.where(np.isnan(entries.data), 0.0, entries.data.astype(np.float64))
    for at in np.flatnonzero(~(np.abs(values) <= MAX_MAGNITUDE))[:1]:
        refuse_number(field, entries.row[at], f"in column {entries.col[at]}", values[at])
    hashes = hash_columns(entries.col.astype(np.uint64))
    return _fold(count, entries.row.astype(np.int64), hashes, values).astype(np.float32)


def _from_mappings(field: str, mappings: list[Any]) -> Floats:
    require_room(field, len(mappings), HASHED_FEATURES)
    rows, hashes, values = [], [], []
    for row, mapping in enumerate(mappings):
        if not isinstance(mapping, Mapping):
            raise item_error(
                field,
                row,
                f"has {shown(mapping)} where item 0 has a mapping. "
                "Give every item a mapping of name to value.",
            )
        for key, value in mapping.items():
            name = key if type(key) is str else _feature_name(field, row, key)
            if isinstance(value, str):
                name, value = f"{name}={value}", 1.0
            elif not (type(value) is float and abs(value) <= MAX_MAGNITUDE):
                if is_null(value):
                    continue
                value = number_of(field, row, f"for {shown(key)}", value)
            rows.append(row)
            hashes.append(hash_text(name))
            values.append(value)
    return _fold(
        len(mappings), np.array(rows, np.int64), np.array(hashes, np.uint64), np.array(values)
    )


def _feature_name(field: str, row: int, key: Any) -> str:
    """A key's text, which must be the same in every process."""
    key = plain(key)
    if isinstance(key, tuple):  # An n-gram.
        return " ".join(_feature_name(field, row, part) for part in key)
    if isinstance(key, str | float) or (isinstance(key, int) and key.bit_length() <= 64):
        return str(key)
    raise item_error(field, row, f"has the key {shown(key)}. Use strings or integers.")


def _fold(count: int, rows: Ints, hashes: Digests, values: Floats) -> Floats:
    """Signed feature hashing (Weinberger et al.), which keeps distances in expectation."""
    columns = (hashes % np.uint64(HASHED_FEATURES)).astype(np.int64)
    signed = np.where(hashes >> np.uint64(63), -values, values)
    sums = np.bincount(rows * HASHED_FEATURES + columns, signed, count * HASHED_FEATURES)
    return sums.astype(np.float64, copy=False).reshape(count, HASHED_FEATURES)
