"""Bytes from a file or a live pipe, as runs of whole UTF-8 lines."""

import codecs
import queue
import time
from collections.abc import Generator, Iterator
from io import BufferedIOBase

from streamcoco.errors import InputError
from streamcoco.tables.background import Ahead
from streamcoco.tables.block import BLOCK_BYTES, BLOCK_ROWS, Origin, Pause, place

MAX_ROW_BYTES = 1 << 26

Lines = list[bytes]  # Each with its line end.


def file_chunks(stream: BufferedIOBase) -> Iterator[bytes]:
    while chunk := stream.read(BLOCK_BYTES):
        yield chunk


def live_chunks(stream: BufferedIOBase, max_wait: float) -> Iterator[bytes | Pause]:
    """Chunks of a pipe. When a block takes over `max_wait` seconds to fill, a `Pause` ends it.

    Only time spent waiting counts, so a pipe that keeps up is read exactly as a file is.
    """

    def pieces() -> Generator[bytes, None, None]:
        while True:
            yield stream.read1(1 << 16)

    arriving = Ahead(pieces(), depth=8)
    chunk = bytearray()
    patience: float | None = None  # None while no row is owed an answer.
    try:
        while True:
            started = time.monotonic()
            try:
                piece = arriving.get(patience)
            except queue.Empty:
                yield bytes(chunk)
                yield Pause()
                chunk, patience = bytearray(), None
                continue
            if not piece:
                yield bytes(chunk)
                return
            chunk += piece
            waited = time.monotonic() - started
            patience = max_wait if patience is None else max(patience - waited, 0)
            if len(chunk) >= BLOCK_BYTES // 8:
                yield bytes(chunk)
                chunk, patience = bytearray(), max_wait
    finally:
        arriving.close(patience=0)


def split_lines(
    chunks: Iterator[bytes | Pause], origin: Origin, encoding: str
) -> Iterator[Lines | Pause]:
    """Every line, in runs of at most `BLOCK_ROWS`. A line ends with LF, CRLF or CR."""
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        "".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding: {encoding!r} is not a known text encoding.") from None
    decoder = codecs.getincrementaldecoder("utf-8-sig" if is_utf8 else encoding)()
    rest, count = b"", 0

    def decode(chunk: bytes, final: bool) -> bytes:
        try:
            return decoder.decode(chunk, final).encode()
        except UnicodeError as error:
            readable = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            line = count + len((rest + readable + b".").splitlines())
            raise InputError(
                f"{place(origin, line)}: this is not {encoding} text. Name its encoding, as in "
                "--encoding cp1252 or --encoding utf-16."
            ) from None

    for chunk in chunks:
        if isinstance(chunk, Pause):
            yield chunk
            continue
        lines = (rest + decode(chunk, final=False)).splitlines(keepends=True)
        # A last CR waits too: its LF may be in the next chunk.
        rest = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        for start in range(0, len(lines), BLOCK_ROWS):
            yield lines[start : start + BLOCK_ROWS]
        count += len(lines)
        if len(rest) > MAX_ROW_BYTES:
            raise InputError(f"{place(origin, count + 1)}: a row may take at most 64 MiB.")
    if rest := rest + decode(b"", final=True):
        yield [rest]
