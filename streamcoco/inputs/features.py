"""Reads features: dense rows, sparse matrices, and mappings of name to value."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamcoco.config import plain, shown
from streamcoco.core.arrays import Digests, Floats, Ints
from streamcoco.core.batch import Width
from streamcoco.errors import InputError
from streamcoco.inputs.containers import is_sparse, require_count, require_room, rows_of
from streamcoco.inputs.digests import hash_columns, hash_text
from streamcoco.inputs.limits import HASHED_FEATURES, MAX_FEATURES, MAX_MAGNITUDE
from streamcoco.inputs.matrices import check_and_absorb, matrix_of, number_of, refuse_number


def read_features(field: str, features: Any, digests: Digests) -> tuple[Floats, Width]:
    """Dense features (n, d), mixed into the digests, and the width that the caller sent."""
    width: Width
    if type(features) is not np.ndarray and is_sparse(features):
        values, width = _from_sparse(field, features, len(digests)), features.shape[-1]
    else:
        rows = rows_of(field, features)
        require_count(field, len(rows), len(digests))
        if isinstance(rows, list) and rows and isinstance(rows[0], Mapping):
            values, width = _from_mappings(field, rows), "named"
        else:
            values = matrix_of(field, rows)
            width = values.shape[1]
    if len(values) and not 0 < values.shape[1] <= MAX_FEATURES:
        raise InputError(
            f"{field} has {values.shape[1]:,} columns. Send 1 to {MAX_FEATURES:,}, or a SciPy "
            f"sparse matrix of any width, or leave {field} out."
        )
    check_and_absorb(field, values, digests)
    return values, width


def _from_sparse(field: str, matrix: Any, count: int) -> Floats:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"{field} must be a matrix of real numbers, with a row for each item.")
    require_count(field, matrix.shape[0], count)
    require_room(field, count, min(matrix.shape[1], HASHED_FEATURES))
    if matrix.shape[1] <= HASHED_FEATURES:
        return matrix_of(field, matrix.toarray())
    entries = matrix.tocoo()
    values = entries.data.astype(np.float64)
    for at in np.flatnonzero(~(np.abs(values) <= MAX_MAGNITUDE))[:1]:
        refuse_number(field, entries.row[at], f"in column {entries.col[at]}", values[at])
    hashes = hash_columns(entries.col.astype(np.uint64))
    return _fold(count, entries.row.astype(np.int64), hashes, values).astype(np.float32)


def _from_mappings(field: str, mappings: list[Any]) -> Floats:
    require_room(field, len(mappings), HASHED_FEATURES)
    rows, hashes, values = [], [], []
    for row, mapping in enumerate(mappings):
        if not isinstance(mapping, Mapping):
            raise InputError(
                f"{field}: item {row} has {shown(mapping)} where item 0 has a mapping. "
                "Give every item a mapping of name to value."
            )
        for key, value in mapping.items():
            name = key if type(key) is str else _feature_name(field, row, key)
            if isinstance(value, str):
                name, value = f"{name}={value}", 1.0
            elif not (type(value) is float and abs(value) <= MAX_MAGNITUDE):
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
    raise InputError(f"{field}: item {row} has the key {shown(key)}. Use strings or integers.")


def _fold(count: int, rows: Ints, hashes: Digests, values: Floats) -> Floats:
    """Signed feature hashing (Weinberger et al.), which keeps distances in expectation."""
    columns = (hashes % np.uint64(HASHED_FEATURES)).astype(np.int64)
    signed = np.where(hashes >> np.uint64(63), -values, values)
    sums = np.bincount(rows * HASHED_FEATURES + columns, signed, count * HASHED_FEATURES)
    return sums.astype(np.float64, copy=False).reshape(count, HASHED_FEATURES)
