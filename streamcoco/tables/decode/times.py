"""A column of event times, as seconds. A time without a zone counts as UTC."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from streamcoco.config import shown
from streamcoco.core.arrays import Floats
from streamcoco.inputs.limits import MAX_TIMESTAMP
from streamcoco.inputs.timestamps import parse_iso
from streamcoco.tables.block import Block
from streamcoco.tables.decode.cells import as_names, first_value, is_text
from streamcoco.tables.decode.numbers import read_matrix
from streamcoco.tables.options import SECONDS_PER_UNIT

_NUMBER = re.compile(r"[+-]?[\d ,']*\.?[\d,]*([eE][+-]?\d+)?")
_SPREADSHEET_DAYS = (36_526, 73_051)  # The years 2000 to 2099.
_MISSING = "the time is missing. Fill it in, or remove the row."


def read_times(block: Block, name: str, time_format: str | None, *, is_first: bool) -> Floats:
    """`time_format` is a unit or a `strptime` pattern. `is_first` marks the run's first rows."""
    cells = block.column(name)
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        if cells.null_count:
            raise block.error(cells.is_null().index(True).as_py(), name, _MISSING)
        return cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).to_numpy() / 1e6
    if time_format in SECONDS_PER_UNIT:
        return read_matrix(block, [name])[:, 0] * SECONDS_PER_UNIT[time_format]
    if time_format or (is_text(cells.type) and not _is_number(first_value(cells) or "")):
        return _parse(block, name, time_format)
    seconds = read_matrix(block, [name])[:, 0]
    if len(late := np.flatnonzero(np.abs(seconds) > MAX_TIMESTAMP)):
        problem = "is too large for seconds. Name its unit, as in --time-format ms."
        raise block.error(late[0], name, f"{seconds[late[0]]:.0f} {problem}")
    first, last = _SPREADSHEET_DAYS
    if is_first and block.origin.is_delimited and first <= seconds[0] < last:
        problem = "may be seconds or a spreadsheet's date. Pass --time-format s or days."
        raise block.error(0, name, f"{seconds[0]:g} {problem}")
    return seconds


def _is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.strip()) is not None


def _parse(block: Block, name: str, pattern: str | None) -> Floats:
    seconds = np.empty(len(block))
    for row, text in enumerate(as_names(block.column(name))):
        if not text:
            raise block.error(row, name, _MISSING)
        try:
            moment = datetime.strptime(text, pattern) if pattern else parse_iso(text)
        except (ValueError, re.error):  # The latter for a pattern that has a field twice.
            problem = (
                f"does not fit --time-format {pattern!r}."
                if pattern
                else "is not an ISO 8601 time. Give its layout, as in --time-format "
                "'%d/%m/%Y %H:%M:%S'."
            )
            raise block.error(row, name, f"{shown(text)} {problem}") from None
        seconds[row] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return seconds
