"""Rows that were set aside, as JSON Lines of `error` and `row`."""

from pathlib import Path

from streamcoco.tables.block import BadRow
from streamcoco.tables.decode.cells import as_values, to_json
from streamcoco.tables.write.writers import RECORD_COLUMN, distinct


class BadRows:
    """Each row is appended at once, so that neither a crash nor a later run loses it."""

    def __init__(self, path: Path) -> None:
        self.first_error = ""
        self.count = 0
        self._file = path.open("ab", buffering=0)

    def add(self, bad: BadRow) -> None:
        row: object = bad.row
        if not isinstance(bad.row, str):
            values = (as_values(column.combine_chunks())[0] for column in bad.row.columns)
            cells = dict(zip(distinct(bad.row.column_names), values, strict=True))
            row = cells[RECORD_COLUMN].decode() if RECORD_COLUMN in cells else cells
        self._file.write(to_json({"error": bad.error, "row": row}) + b"\n")
        self.first_error = self.first_error or bad.error
        self.count += 1

    def close(self) -> None:
        self._file.close()
