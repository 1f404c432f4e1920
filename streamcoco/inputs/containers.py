"""Unwraps tables, series and tensors into a list or an array, with one entry for each item.

pandas, Polars and Arrow are recognised by their types' modules, so none of them is imported.
"""

import sys
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcoco.config import shown
from streamcoco.errors import InputError
from streamcoco.inputs.limits import MAX_EXPANDED_SCORES, MAX_EXPANDED_VALUES

Rows = list[Any] | NDArray[Any]


@dataclass(frozen=True, slots=True)
class Table:
    """Rows with the names of their columns, for a caller that has no table library."""

    names: list[Any]
    rows: Any

    def __len__(self) -> int:
        return len(self.rows)


def rows_of(field: str, value: Any) -> Rows:
    """The entries of `value`, as a list or as an array of numbers or times."""
    if type(value) is np.ndarray and value.ndim and value.dtype.kind == "f":
        return value
    if type(value) is Table:
        value = value.rows
    if type(value) is list:
        return value
    if type(value) is not np.ndarray:
        try:
            value = _unwrap(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{field} cannot be read ({error}). Send a NumPy array.") from error
    if isinstance(value, list):
        return value
    if not isinstance(value, np.ndarray) or value.ndim == 0:
        raise InputError(
            f"{field} must be a list or an array with one entry for each item, not "
            f"{shown(value)}. Wrap a single item in a list."
        )
    return value if value.dtype.kind in "biufmM" else value.tolist()


def list_of(field: str, value: Any) -> list[Any]:
    """The entries of `value` as Python objects. A table of one column counts as that column."""
    rows = rows_of(field, value)
    return rows if isinstance(rows, list) else rows.tolist()


def singles_of(field: str, value: Any) -> list[Any]:
    """As `list_of`, where each item has one value. An (n, 1) array counts as its column."""
    entries = list_of(field, value)
    if entries and all(type(entry) is list and len(entry) == 1 for entry in entries):
        return [entry[0] for entry in entries]
    return entries


def is_null(value: Any) -> bool:
    """Whether it is None, NaN, or one of pandas' own missing values."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def is_collection(value: Any) -> bool:
    """Whether one item's entry holds several values: a list, tuple, set or 1-D array."""
    return isinstance(value, list | tuple | Set) or getattr(value, "ndim", None) == 1


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


def column_names(value: Any) -> list[Any] | None:
    """A table's column names, or None for anything else."""
    if type(value) is Table:
        return value.names
    library = _library(value)
    if library is None or len(getattr(value, "shape", ())) != 2:
        return None
    return list(value.column_names if library == "pyarrow" else value.columns)


def class_headers(value: Any) -> list[Any] | None:
    """As `column_names`. The numbers that pandas gives to unnamed columns name no classes."""
    names, kind = column_names(value), type(getattr(value, "columns", None)).__name__
    return None if kind == "RangeIndex" and names == list(range(len(names or ()))) else names


def require_count(field: str, found: int, count: int) -> None:
    if found != count:
        hint = " Wrap a single item's values in a list." if count == 1 else ""
        raise InputError(
            f"{field} has {found} entries for {count} items. Send one for each item.{hint}"
        )


def require_same_rows(**arguments: Any) -> None:
    """Refuse pandas objects whose indexes have the same rows in different orders."""
    first = None
    for field, value in arguments.items():
        if value is None or type(value) is np.ndarray or _library(value) != "pandas":
            continue
        index = getattr(value, "index", None)
        # Numbers from 0 up are what pandas gives rows that have no names.
        if index is None or index.equals(sys.modules["pandas"].RangeIndex(len(index))):
            continue
        first = first or (field, index)
        if not index.equals(first[1]) and set(index) == set(first[1]):
            raise InputError(
                f"{field} has the rows of {first[0]} in another order, going by their indexes. "
                f"Put them in one order, as with {field}.loc[{first[0]}.index]."
            )


def require_room(field: str, count: int, width: int, limit: int = MAX_EXPANDED_VALUES) -> None:
    """Refuse to expand `count` compact items into more dense values than the limit."""
    if count * width > limit:
        raise InputError(
            f"{field}: {count:,} items of {width:,} columns are too many for one call. "
            f"Send at most {limit // width:,} at a time."
        )


def require_room_for_scores(count: int, classes: int) -> None:
    require_room("scores", count, classes, MAX_EXPANDED_SCORES)


def _library(value: Any) -> str | None:
    name = type(value).__module__.partition(".")[0]
    return name if name in ("pandas", "polars", "pyarrow") else None


def _unwrap(value: Any) -> Any:
    library = _library(value)
    if (names := column_names(value)) is not None:
        return _table(value, library, len(names))
    if library == "pyarrow" and hasattr(value, "to_pylist"):
        return _arrow_column(value)
    if library == "polars" and hasattr(value, "to_list"):
        return _polars_column(value)
    if isinstance(value, np.ma.MaskedArray):
        return value.tolist()  # Masked entries become None.
    if isinstance(value, str | bytes | bytearray | Mapping | Set) or is_sparse(value):
        return value
    if hasattr(value, "model_dump"):  # One response of an SDK, which would list its fields.
        return value
    if hasattr(value, "__array__"):
        return np.asarray(value)
    return list(value) if isinstance(value, Iterable) else value


def _table(table: Any, library: str | None, width: int) -> Any:
    if library == "pandas":
        return _unwrap(table.iloc[:, 0]) if width == 1 else table.to_numpy()
    columns = [_unwrap(c) for c in (table.columns if library == "pyarrow" else table)]
    if width == 1:
        return columns[0]
    if all(isinstance(c, np.ndarray) and c.dtype.kind in "biuf" for c in columns):
        return np.column_stack(columns)
    return [list(row) for row in zip(*columns, strict=True)]


def _arrow_column(column: Any) -> Rows:
    arrow = sys.modules["pyarrow"]
    if isinstance(column, arrow.ChunkedArray):
        column = column.combine_chunks()
    if arrow.types.is_struct(column.type):
        return _without_null_fields(column.to_pylist())
    if column.null_count == 0:
        if arrow.types.is_primitive(column.type):
            return column.to_numpy(zero_copy_only=False)
        is_list = hasattr(column, "value_lengths") and len(column) > 0
        if is_list and arrow.types.is_floating(column.type.field(0).type):
            lengths = column.value_lengths().to_numpy()
            if (lengths == lengths[0]).all():
                values = column.flatten().to_numpy(zero_copy_only=False)
                return values.reshape(len(column), lengths[0])
    return column.to_pylist()


def _polars_column(column: Any) -> Rows:
    if isinstance(column.dtype, sys.modules["polars"].Struct):
        return _without_null_fields(column.to_list())
    values = getattr(column.dtype, "inner", column.dtype)
    is_numeric = values.is_float() or (values.is_integer() and not column.dtype.is_nested())
    return column.to_numpy() if is_numeric and not column.has_nulls() else column.to_list()


def _without_null_fields(records: list[Any]) -> list[Any]:
    """A struct column gives every record every field, with null for the ones that it lacks."""
    return [
        record and {key: value for key, value in record.items() if value is not None}
        for record in records
    ]
