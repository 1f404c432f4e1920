"""A queue of tables that overflows to disk."""

import tempfile
from collections import deque
from pathlib import Path

import pyarrow as pa

MEMORY_BYTES = 1 << 25


class Spool:
    def __init__(self) -> None:
        self._entries: deque[pa.Table | Path] = deque()
        self._bytes_in_memory = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._spilled = 0

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, table: pa.Table) -> None:
        if self._bytes_in_memory < MEMORY_BYTES:
            self._bytes_in_memory += table.get_total_buffer_size()
            self._entries.append(table)
            return
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="streamcoco-")
        self._spilled += 1
        path = Path(self._folder.name, f"{self._spilled}.arrows")
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
        self._entries.append(path)

    def popleft(self) -> pa.Table:
        entry = self._entries.popleft()
        if not isinstance(entry, Path):
            self._bytes_in_memory -= entry.get_total_buffer_size()
            return entry
        with pa.OSFile(str(entry)) as file:
            table = pa.ipc.open_stream(file).read_all()
        entry.unlink()
        return table

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
