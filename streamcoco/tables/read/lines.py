"""A file or a live pipe, as runs of whole lines in UTF-8."""

import codecs
import io
import math
import queue
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from streamcoco.errors import InputError
from streamcoco.tables.background import Ahead
from streamcoco.tables.block import BLOCK_BYTES, BLOCK_ROWS, Live, Origin, Pause, place

MAX_ROW_BYTES = 1 << 26
_LINES_AHEAD = 512
_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 1.0  # For lines that had arrived when the run was told to stop.

Lines = list[bytes]  # Each with its line end.


def read_runs(
    stream: io.BufferedIOBase, origin: Origin, encoding: str, live: Live | None
) -> Iterator[Lines | Pause]:
    """When `live`, a `Pause` ends each run that takes too long to fill."""
    lines = _lines(stream, origin, encoding)
    run: Lines = []
    size = 0
    try:
        for line in lines if live is None else _with_pauses(lines, live):
            if isinstance(line, bytes):
                run.append(line)
                size += len(line)
            if run and (isinstance(line, Pause) or size >= BLOCK_BYTES or len(run) == BLOCK_ROWS):
                yield run
                run, size = [], 0
            if isinstance(line, Pause):
                yield line
    except InputError:
        if run:  # The lines before the bad one are good.
            yield run
        raise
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


def _with_pauses(lines: Generator[bytes, None, None], live: Live) -> Iterator[bytes | Pause]:
    """Only time spent waiting counts, so a pipe that keeps up is read exactly as a file is."""
    patience: float | None = None  # None while no row is owed an answer.
    size, deadline = 0, math.inf
    with closing(Ahead(lines, depth=_LINES_AHEAD, patience=0)) as arriving:
        while (started := time.monotonic()) < deadline:
            if is_stopping := live.stop.is_set():
                deadline = min(deadline, started + _DRAIN_SECONDS)
            wait = _POLL_SECONDS if patience is None or is_stopping else patience
            line = None
            try:
                line = arriving.get(min(wait, _POLL_SECONDS))
            except StopIteration:
                return
            except queue.Empty:
                if is_stopping:
                    return
            if patience is not None:
                patience = max(patience - (time.monotonic() - started), 0)
            if line is not None:
                size += len(line)
                if patience is None or size >= BLOCK_BYTES // 8:
                    patience, size = live.max_wait, 0
                yield line
            elif patience == 0:
                yield Pause()
                patience = None
