"""A file or a live pipe, as runs of whole lines in UTF-8."""

import codecs
import io
import queue
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from streamcoco.errors import InputError
from streamcoco.tables.background import Ahead
from streamcoco.tables.block import BLOCK_BYTES, BLOCK_ROWS, Origin, Pause, place

MAX_ROW_BYTES = 1 << 26
_LINES_AHEAD = 512

Lines = list[bytes]  # Each with its line end.


def read_runs(
    stream: io.BufferedIOBase, origin: Origin, encoding: str, max_wait: float | None
) -> Iterator[Lines | Pause]:
    """With `max_wait`, a `Pause` ends each run that takes more seconds than that to fill."""
    lines = _lines(stream, origin, encoding)
    run: Lines = []
    size = 0
    for line in lines if max_wait is None else _with_pauses(lines, max_wait):
        if isinstance(line, bytes):
            run.append(line)
            size += len(line)
        if run and (isinstance(line, Pause) or size >= BLOCK_BYTES or len(run) == BLOCK_ROWS):
            yield run
            run, size = [], 0
        if isinstance(line, Pause):
            yield line
    if run:
        yield run


def _lines(stream: Any, origin: Origin, encoding: str) -> Generator[bytes, None, None]:
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        # Bytes that are no text pass as surrogates, so that they fail on their own line.
        text: Any = io.TextIOWrapper(
            stream, "utf-8-sig" if is_utf8 else encoding, "surrogateescape", newline=""
        )
    except LookupError:
        raise InputError(f"--encoding: {encoding!r} is not a known text encoding.") from None
    text._CHUNK_SIZE = 1 << 18  # Each read has to win the GIL back from the engine.
    number = 1
    try:
        while line := text.readline(MAX_ROW_BYTES + 1).encode():
            if len(line) > MAX_ROW_BYTES:
                raise InputError(f"{place(origin, number)}: a row may take at most 64 MiB.")
            yield line
            number += 1
    except UnicodeError:
        raise InputError(
            f"{place(origin, number)}: this is not {encoding} text. Name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16."
        ) from None
    finally:
        if not text.closed:
            text.detach()  # The file is its opener's to close.


def _with_pauses(lines: Generator[bytes, None, None], max_wait: float) -> Iterator[bytes | Pause]:
    """Only time spent waiting counts, so a pipe that keeps up is read exactly as a file is."""
    patience: float | None = None  # None while no row is owed an answer.
    size = 0
    with closing(Ahead(lines, depth=_LINES_AHEAD, patience=0)) as arriving:
        while True:
            started = time.monotonic()
            try:
                line = arriving.get(patience)
            except StopIteration:
                return
            except queue.Empty:
                yield Pause()
                patience = None
                continue
            size += len(line)
            if patience is None or size >= BLOCK_BYTES // 8:
                patience, size = max_wait, 0
            else:
                patience = max(patience - (time.monotonic() - started), 0)
            yield line
