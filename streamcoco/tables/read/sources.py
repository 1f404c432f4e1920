"""Files, folders and standard input, as one sequence of blocks."""

import gzip
import io
import json
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamcoco.errors import InputError
from streamcoco.tables.block import Block, Live, Origin, Pause, SetAside, refuse
from streamcoco.tables.options import STANDARD_STREAM, Syntax
from streamcoco.tables.read.delimited import Recognizer, read_delimited
from streamcoco.tables.read.folders import format_by_name, is_pipe, partition
from streamcoco.tables.read.jsonl import read_jsonl
from streamcoco.tables.read.lines import read_runs
from streamcoco.tables.read.parquet import read_parquet

_FOREIGN_FORMATS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"ARROW1", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")

Progress = Callable[[float | None], None]  # Takes the share read so far, where that is known.


def read_blocks(
    files: Sequence[Path],
    syntax: Syntax,
    recognize: Recognizer,
    *,
    folders: Sequence[Path] = (),
    live: Live | None = None,
    set_aside: SetAside = refuse,
    progress: Progress = lambda share: None,
) -> Generator[Block | Pause, None, None]:
    """Blocks in input order. A `Pause` comes only when `live`, and only from a pipe.

    Below any of `folders`, a file in a folder named `key=value` gains that column.
    """
    sizes = [0 if is_pipe(path) else path.stat().st_size for path in files]
    total, done = sum(sizes), 0

    first_in_folder: Origin | None = None

    def report(share: float) -> None:
        progress((done + share * size) / total if size else None)

    for path, size in zip(files, sizes, strict=True):
        name = "standard input" if path == STANDARD_STREAM else str(path)
        try:
            with ExitStack() as stack:
                stream, origin, raw = _open(path, name, syntax, stack)
                blocks: Iterator[Block | Pause]
                if origin.format == "parquet":
                    source = path if size and stream is raw else _seekable(stream, stack)
                    blocks = read_parquet(source, origin, report)
                else:
                    lines = read_runs(
                        stream, origin, syntax.encoding, live if is_pipe(path) else None
                    )
                    blocks = (
                        read_jsonl(lines, origin, set_aside)
                        if origin.format == "jsonl"
                        else read_delimited(lines, origin, syntax.delimiter, recognize, set_aside)
                    )
                values = partition(path, folders)
                for block in blocks:
                    if origin.format != "parquet":
                        report(raw.tell() / size if size else 0)
                    if folders and path not in folders:
                        first_in_folder = first_in_folder or origin
                        _refuse_earlier_output(first_in_folder, origin)
                    yield block if isinstance(block, Pause) else _with_columns(block, values)
        except (pa.ArrowException, zlib.error, EOFError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(f"{name} is damaged or cut short: {error}") from None
        done += size


def _open(
    path: Path, name: str, syntax: Syntax, stack: ExitStack
) -> tuple[io.BufferedIOBase, Origin, io.BufferedIOBase]:
    """The file's content, what it is, and the file itself, which differs when it is compressed."""
    raw: Any
    if path == STANDARD_STREAM:
        # Python aborts at exit if a thread still waits in its own buffer of standard input.
        raw = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    elif is_pipe(path):
        raw = path.open("rb")  # Closing it would wait for that thread.
    else:
        raw = stack.enter_context(path.open("rb"))
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f") else raw
    start = stream.peek(64)[:64]
    if start.startswith(_FOREIGN_FORMATS):
        raise InputError(
            f"{name} is a workbook, an archive or another binary format. Save it as CSV, TSV, "
            "JSON Lines or Parquet."
        )
    if start.startswith(b"PAR1"):
        apparent = "parquet"
    elif start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
        apparent = "jsonl"
    else:
        apparent = "csv"
    origin = Origin(
        name=name,
        format=syntax.input_format or format_by_name(path) or apparent,
        quotes=not syntax.no_quotes,
        decimal=syntax.decimal,
        decimal_is_stated=syntax.decimal is not None,
    )
    return stream, origin, raw


def _refuse_earlier_output(first: Origin, origin: Origin) -> None:
    if first.is_relabeled != origin.is_relabeled:
        raise InputError(
            f"{(first if first.is_relabeled else origin).name} is the output of an earlier run, so "
            "its rows may come twice. Move it out of the folder, or name the files to read."
        )


def _with_columns(block: Block, values: dict[str, str | None]) -> Block:
    new = {name: value for name, value in values.items() if name not in block.table.column_names}
    if not new:
        return block
    table, records = block.table, block.records
    for name, value in new.items():
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(block)))
    if records is not None:
        ending = b"," + json.dumps(new).encode()[1:]
        records = pa.array([record[:-1] + ending for record in records.to_pylist()], pa.binary())
    return replace(block, table=table, records=records)


def _seekable(stream: io.BufferedIOBase, stack: ExitStack) -> io.BufferedIOBase:
    """A copy on disk, since Parquet is read from its end."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return copy
