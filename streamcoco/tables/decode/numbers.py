"""Columns of numbers, whether typed, in lists, or spelled as people save them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from streamcoco.config import shown
from streamcoco.core.arrays import Floats
from streamcoco.tables.block import Block, Origin
from streamcoco.tables.decode.cells import as_lists, as_text, holds_lists, is_text, text_bytes

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# By decimal mark: a number with its thousands in groups.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
_SINGLE_PRECISION_BELOW = 1024.0


class _BadCell(Exception):
    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = index, problem


def read_matrix(block: Block, names: Sequence[str], *, allow_blank: bool = False) -> Floats:
    """(n, width) finite numbers. A column of lists gives as many columns as each list is long.

    With `allow_blank`, an empty cell gives NaN.
    """
    arrays = {name: block.column(name) for name in names}
    scalars = {name: array for name, array in arrays.items() if not holds_lists(array)}
    matrix = _read_scalars(block, scalars, allow_blank)
    if len(scalars) == len(arrays):
        return matrix
    columns = dict(zip(scalars, np.hsplit(matrix, range(1, len(scalars))), strict=False))
    return np.hstack(
        [columns[name] if name in columns else _read_lists(block, name) for name in names]
    )


def at_one_precision(values: Floats) -> Floats:
    """Round as float32 does, so that 0.1 in a CSV file equals the float32 it was printed from.

    Large values keep their digits: a feature may vary by little around a million.
    """
    large = np.abs(values) >= _SINGLE_PRECISION_BELOW
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32).astype(np.float64, order="C")
    if large.any():
        rounded[large] = values[large]
    return rounded


def _read_scalars(block: Block, arrays: dict[str, pa.Array], allow_blank: bool) -> Floats:
    # Columns of one type are converted in one call: each call has to win the GIL back.
    by_type: dict[pa.DataType, list[str]] = {}
    for name, array in arrays.items():
        by_type.setdefault(array.type, []).append(name)
    index_of = {name: index for index, name in enumerate(arrays)}
    matrix = np.empty((len(arrays), len(block)))
    for names in by_type.values():
        cells = pa.concat_arrays([arrays[name] for name in names])
        try:
            values = _read_cells(cells, block.origin, allow_blank).reshape(len(names), len(block))
        except _BadCell as bad:
            column, row = divmod(bad.index, len(block))
            raise block.error(row, names[column], bad.problem) from None
        matrix[[index_of[name] for name in names]] = values
        if block.origin.is_delimited:
            block.numbers.update(zip(names, values, strict=True))
    return matrix.T


def _read_lists(block: Block, name: str) -> Floats:
    lists = as_lists(block.column(name))
    widths = compute.list_value_length(lists).fill_null(0).to_numpy()
    width = int(widths[np.bincount(widths)[widths].argmax()] or widths.max())  # The usual one.
    if len(odd := np.flatnonzero((widths != width) | (widths == 0))):
        others = f", but other rows have {width}" if width else ""
        problem = f"the list has {widths[odd[0]]} values{others}. Fill it in, or remove the row."
        raise block.error(odd[0], name, problem)
    try:
        inside = Origin(name=block.origin.name, format="jsonl", decimal=".")
        return _read_cells(lists.flatten(), inside, allow_blank=False).reshape(len(block), width)
    except _BadCell as bad:
        row, position = divmod(bad.index, width)
        raise block.error(row, name, f"at index {position}, {bad.problem}") from None


def _read_cells(cells: pa.Array, origin: Origin, allow_blank: bool) -> Floats:
    values = None if is_text(cells.type) else _cast(cells)
    if values is None:
        values = _parse_text(as_text(cells), origin)
    for index in np.flatnonzero(~np.isfinite(values)).tolist():
        cell = cells[index].as_py()
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            if not allow_blank:
                raise _BadCell(index, "the value is missing. Fill it in, or remove the row.")
        elif not (allow_blank and cell != cell):  # pandas stores a missing number as NaN.
            raise _BadCell(index, _complaint(cell, origin))
    return values


def _complaint(cell: object, origin: Origin) -> str:
    text = str(cell).strip()
    if _AMBIGUOUS.fullmatch(text):
        return (
            f"{text!r} may have a decimal mark or a thousands mark. Say which is the decimal "
            "mark: --decimal , or --decimal ."
        )
    if origin.decimal and _number(text, _OTHER_MARK[origin.decimal], stated=True) is not None:
        return f"{shown(text)} lacks this file's decimal mark {origin.decimal!r} (--decimal)."
    return f"{shown(cell)} is not a finite number. Write it like -0.25, or remove the row."


def _cast(cells: pa.Array) -> Floats | None:
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _parse_text(cells: pa.Array, origin: Origin) -> Floats:
    """NaN for each cell that is no number. Arrow does the work unless the spelling is unusual."""
    data = text_bytes(cells)
    marks = [mark for mark in ".," if mark.encode() in data]
    if origin.decimal is None and marks:
        origin.decimal = _decimal_mark(cells, marks, origin)
    mark = origin.decimal or "."
    if _OTHER_MARK[mark] not in marks:
        plain = compute.replace_substring(cells, ",", ".") if mark == "," else cells
        values = _cast(compute.utf8_trim_whitespace(plain) if b" " in data else plain)
        if values is not None:
            return values
    numbers = (_number(text or "", mark, origin.decimal_is_stated) for text in cells.to_pylist())
    return np.array([np.nan if number is None else number for number in numbers])


def _decimal_mark(cells: pa.Array, marks: list[str], origin: Origin) -> str | None:
    """The mark of the first number that can be read in one way only."""
    if marks == ["."] and origin.delimiter == ",":
        return "."
    for cell in cells:
        text = (cell.as_py() or "").strip()
        readings = [mark for mark in ".," if _number(text, mark, stated=True) is not None]
        if len(readings) == 1:
            return readings[0]
    return None


def _number(text: str, mark: str, stated: bool) -> float | None:
    text = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    if _GROUPED[mark].fullmatch(text):
        if _AMBIGUOUS.fullmatch(text) and not stated:
            return None
        text = re.sub(f"[ '{_OTHER_MARK[mark]}]", "", text)
    if _OTHER_MARK[mark] in text:
        return None
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) else None
