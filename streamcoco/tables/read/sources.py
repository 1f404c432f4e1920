"""Files, folders and standard input, as one sequence of blocks."""

import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streamcoco.errors import InputError
from streamcoco.tables.block import Block, Origin, Pause
from streamcoco.tables.names import natural_order
from streamcoco.tables.options import STANDARD_STREAM, Syntax
from streamcoco.tables.read.delimited import Recognizer, read_delimited
from streamcoco.tables.read.jsonl import read_jsonl
from streamcoco.tables.read.lines import read_runs
from streamcoco.tables.read.parquet import read_parquet

_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_FOREIGN_FORMATS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"ARROW1", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")

Progress = Callable[[float | None], None]  # Takes the share read so far, where that is known.


def format_by_name(path: Path) -> str | None:
    return _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def is_pipe(path: Path) -> bool:
    """Whether it can be read or written only once, from start to end."""
    return path == STANDARD_STREAM or (path.exists() and not (path.is_file() or path.is_dir()))


def list_files(inputs: Sequence[Path], leave_out: Collection[Path | None] = ()) -> list[Path]:
    """The inputs, with each folder replaced by its tables: by name, and part-2 before part-10."""
    unwanted = {path.resolve() for path in leave_out if path}
    files = []
    for path in inputs:
        if path == STANDARD_STREAM or not path.is_dir():
            if not (is_pipe(path) or path.exists()):
                raise InputError(f"{path}: no such file or folder.")
            files.append(path)
            continue
        found = [
            file
            for file in path.rglob("*")
            if format_by_name(file)
            and file.is_file()
            and file.resolve() not in unwanted
            and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        ]
        if not found:
            raise InputError(f"{path}: the folder has no .csv, .tsv, .jsonl or .parquet file.")
        files += sorted(found, key=lambda file: [natural_order(part) for part in file.parts])
    return files


def read_blocks(
    files: Sequence[Path],
    syntax: Syntax,
    recognize: Recognizer,
    *,
    folders: Sequence[Path] = (),
    max_wait: float | None = None,
    progress: Progress = lambda share: None,
) -> Generator[Block | Pause, None, None]:
    """Blocks in input order. A `Pause` comes only with `max_wait`, and only from a pipe.

    Below any of `folders`, a Parquet file in a folder named `key=value` gains that column.
    """
    sizes = [0 if is_pipe(path) else path.stat().st_size for path in files]
    total, done = sum(sizes), 0

    def report(share: float) -> None:
        progress((done + share * size) / total if size else None)

    for path, size in zip(files, sizes, strict=True):
        name = "standard input" if path == STANDARD_STREAM else str(path)
        try:
            with ExitStack() as stack:
                stream, origin, raw = _open(path, name, syntax, stack)
                if origin.format == "parquet":
                    source = path if size and stream is raw else _seekable(stream, stack)
                    yield from read_parquet(source, origin, _partition(path, folders), report)
                else:
                    live = max_wait if is_pipe(path) else None
                    for block in _read_text(stream, origin, syntax, recognize, live):
                        report(raw.tell() / size if size else 0)
                        yield block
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


def _read_text(
    stream: io.BufferedIOBase,
    origin: Origin,
    syntax: Syntax,
    recognize: Recognizer,
    max_wait: float | None,
) -> Iterator[Block | Pause]:
    lines = read_runs(stream, origin, syntax.encoding, max_wait)
    if origin.format == "jsonl":
        return read_jsonl(lines, origin)
    return read_delimited(lines, origin, syntax.delimiter, recognize)


def _seekable(stream: io.BufferedIOBase, stack: ExitStack) -> io.BufferedIOBase:
    """A copy on disk, since Parquet is read from its end."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return copy


def _partition(path: Path, folders: Sequence[Path]) -> dict[str, str]:
    for folder in folders:
        if folder in path.parents:
            pairs = (part.partition("=") for part in path.parent.relative_to(folder).parts)
            return {key: unquote(value) for key, equals, value in pairs if equals}
    return {}
