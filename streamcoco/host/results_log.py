"""A stream's finalized items, as chunks in the store and as pages for callers."""

from typing import Any

from streamcoco.config import shown
from streamcoco.engine import codec
from streamcoco.errors import InputError
from streamcoco.host.errors import CursorExpiredError
from streamcoco.host.store import Chunk, Span, Store
from streamcoco.results import Finalized, ResultsPage

MAX_PAGE = 100_000
_MAX_CURSOR = 2**62
_COLUMNS = ("ids", "labels", "base_labels", "confidence", "changed")


def to_chunk(start: int, version: str, finalized: Finalized) -> Chunk:
    columns = {name: getattr(finalized, name) for name in _COLUMNS}
    return Chunk(start, start + len(finalized), codec.pack({"version": version, **columns}))


def oldest_cursor(span: Span, max_results: int) -> int:
    """Chunks are dropped whole, so the first may hold some results that have expired."""
    return max(span.start, span.stop - max_results)


def read_page(store: Store, stream: str, after: int, limit: int, max_results: int) -> ResultsPage:
    if type(after) is not int or not 0 <= after <= _MAX_CURSOR:
        raise InputError(f"after must be 0 or the `next` of an earlier page, not {shown(after)}.")
    if type(limit) is not int or not 1 <= limit <= MAX_PAGE:
        raise InputError(f"limit must be from 1 to {MAX_PAGE:,}, not {shown(limit)}.")
    page = store.read(stream, after, limit)
    oldest = oldest_cursor(page.span, max_results)
    if after < oldest:
        raise CursorExpiredError(
            f"after: the results from {after} to {oldest} were dropped, as a stream keeps "
            f"max_results = {max_results:,}. Go on from {oldest}, and read more often.",
            oldest,
        )
    if after > page.span.stop:
        raise InputError(
            f"after: cursor {after} is past the stream's newest, {page.span.stop}. If the stream "
            "was deleted or its server kept no state, start again from 0."
        )
    columns: dict[str, list[Any]] = {name: [] for name in _COLUMNS}
    versions: list[str] = []
    for chunk in page.chunks:
        tree = codec.unpack(chunk.data)
        rows = slice(max(after - chunk.start, 0), after + limit - chunk.start)
        for name, column in columns.items():
            values = tree[name][rows]
            column.extend(values.tolist() if hasattr(values, "tolist") else values)
        versions.extend([tree["version"]] * (len(columns["ids"]) - len(versions)))
    return ResultsPage(**columns, model_versions=versions, next=after + len(versions))
