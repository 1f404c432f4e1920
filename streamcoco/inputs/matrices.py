"""Reads rows of numbers. The checks are cheap, and the cause is looked for only on failure."""

from array import array
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from streamcoco.config import plain, shown
from streamcoco.core.arrays import Digests, Floats
from streamcoco.errors import InputError, item_error
from streamcoco.inputs.containers import Rows
from streamcoco.inputs.digests import absorb_rows
from streamcoco.inputs.limits import MAX_MAGNITUDE

_NOT_A_NUMBER = (TypeError, ValueError, OverflowError)
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def matrix_of(field: str, rows: Rows) -> Floats:
    """(n, width) float32 or float64, as kernels take it. One number for each item is (n, 1)."""
    if type(rows) is np.ndarray and rows.ndim == 2 and rows.dtype in _FLOATS and rows.flags.carray:
        return rows
    values = _from_list(field, rows) if isinstance(rows, list) else rows
    if values.ndim == 3 and values.shape[1] == 1:  # Each item was a batch of one.
        values = values[:, 0]
    if values.ndim != 2:
        if values.ndim != 1:
            raise InputError(
                f"{field} has shape {values.shape}. Send one flat row of numbers for each item."
            )
        values = values[:, None]
    if values.dtype.kind not in "biuf":
        raise InputError(f"{field} holds {values.dtype} values. Send numbers.")
    fits_float32 = values.itemsize <= (4 if values.dtype.kind == "f" else 2)
    values = np.ascontiguousarray(values, np.float32 if fits_float32 else np.float64)
    # numba would compile each kernel again for read-only or unaligned arrays.
    return values if values.flags.behaved else values.copy()


def check_and_absorb(
    field: str, values: Floats, digests: Digests, limit: float = MAX_MAGNITUDE
) -> None:
    """Mix each row into its digest, and refuse NaN, infinity and magnitudes over `limit`."""
    row = absorb_rows(values, limit, digests)
    if row >= 0:
        column = int(np.argmax(np.abs(values[row])))  # NaN counts as the largest.
        refuse_number(field, row, f"in column {column}", values[row, column], limit)


def number_of(field: str, row: int, place: str, value: Any, limit: float = MAX_MAGNITUDE) -> float:
    """One finite number of at most `limit` in magnitude."""
    try:
        number = value if type(value) is float else array("d", [plain(value)])[0]
    except _NOT_A_NUMBER:
        refuse_number(field, row, place, value, limit)
    if not abs(number) <= limit:
        refuse_number(field, row, place, value, limit)
    return number


def refuse_number(
    field: str, row: int, place: str, value: Any, limit: float = MAX_MAGNITUDE
) -> NoReturn:
    raise item_error(
        field,
        row,
        f"has {shown(value)} {place}. Replace it with a finite number within "
        f"±{limit:.2g}, or leave the item out.",
    )


def is_batch_of_one(row: Any) -> bool:
    return type(row) is list and len(row) == 1 and _length(row[0]) is not None


def _from_list(field: str, rows: list[Any]) -> Any:
    """Unlike `np.array`, this parses no text and never descends into nested junk."""
    if not rows:
        return np.empty((0, 0))
    if is_batch_of_one(rows[0]):
        rows = [row[0] if is_batch_of_one(row) else row for row in rows]
    first = rows[0]
    if isinstance(first, np.ndarray) and all(_is_like(row, first) for row in rows):
        return np.array(rows)
    numbers = array("d")
    width = _length(first)
    try:
        if width is None:
            numbers.fromlist(rows)
            return np.frombuffer(numbers)
        for row in rows:
            if _length(row) != width:
                _diagnose(field, rows)
            numbers.fromlist(row if type(row) is list else list(map(plain, row)))
    except _NOT_A_NUMBER:
        _diagnose(field, rows)
    return np.frombuffer(numbers).reshape(len(rows), width)


def _is_like(row: Any, first: Any) -> bool:
    return type(row) is np.ndarray and row.shape == first.shape and row.dtype.kind in "biuf"


def _length(row: Any) -> int | None:
    """How many values a row has, or None when it is not a row."""
    if isinstance(row, list | tuple) or getattr(row, "ndim", None) == 1:
        return len(row)
    return None


def _diagnose(field: str, rows: list[Any]) -> NoReturn:
    width = _length(rows[0])
    for index, row in enumerate(rows):
        length = _length(row)
        if length != width or isinstance(row, Mapping):
            found = shown(row) if length is None else f"{length} values"
            expected = "one value" if width is None else f"{width} values"
            raise item_error(
                field,
                index,
                f"has {found} where item 0 has {expected}. "
                "Send a row of numbers of the same length for every item.",
            ) from None
        for column, value in enumerate([row] if width is None else row):
            if not isinstance(value, float):  # NaN and infinity are the caller's to judge.
                number_of(field, index, f"in column {column}", value)
    raise InputError(f"{field} cannot be read as numbers. Send a row of numbers for each item.")
