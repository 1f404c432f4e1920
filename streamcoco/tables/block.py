"""Consecutive rows of one file, which know where they came from."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from streamcoco.config import shown
from streamcoco.core.arrays import Floats, Ints
from streamcoco.errors import InputError

BLOCK_BYTES = 1 << 21
BLOCK_ROWS = 8000  # At a power of two, turning columns into rows would thrash the cache.


@dataclass(slots=True, kw_only=True)
class Origin:
    """A file, and what its rows have shown so far about how it is written."""

    name: str
    format: str
    delimiter: str = ","
    quotes: bool = True
    decimal: str | None = None
    decimal_is_stated: bool = False

    @property
    def is_delimited(self) -> bool:
        return self.format in ("csv", "tsv")

    @property
    def unit(self) -> Literal["row", "line"]:
        return "row" if self.format == "parquet" else "line"


@dataclass(frozen=True, slots=True, kw_only=True)
class Block:
    origin: Origin
    table: pa.Table  # From CSV and TSV, every column is text.
    lines: Ints  # (n,) the line on which each row starts, from 1. In Parquet, its row.
    records: pa.Array | None = None  # From JSON Lines, each row as it was written.
    # The text columns that were read as numbers, for formats that have types.
    numbers: dict[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def column(self, name: str) -> pa.Array:
        """The named column, or nulls for a key that none of these JSON objects has."""
        if self.table.schema.get_field_index(name) < 0:
            return pa.nulls(len(self))
        column = self.table.column(name)
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if isinstance(array.type, pa.FixedShapeTensorType):
            return array.storage
        return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array

    def take(self, rows: Ints) -> "Block":
        records = None if self.records is None else self.records.take(rows)
        table = self.table.take(rows)
        return replace(self, table=table, lines=self.lines[rows], records=records, numbers={})

    def error(self, row: int, column: str, problem: str) -> InputError:
        return InputError(
            f"{place(self.origin, self.lines[row])}, column {shown(column)}: {problem}"
        )


class Pause:
    """Stands between blocks where a live pipe went quiet."""


def place(origin: Origin, line: int) -> str:
    return f"{origin.name}, {origin.unit} {line}"


def line_numbers(numbers: list[int]) -> Ints:
    return np.array(numbers, dtype=np.int64)
