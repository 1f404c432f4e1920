"""MessagePack for trees of dicts, lists, scalars, arrays and batches. None of it can run code."""

import secrets
import struct
from dataclasses import fields
from typing import Any

import msgspec
import numpy as np

from streamcoco.core.arrays import Bytes
from streamcoco.core.batch import Batch, Layout
from streamcoco.core.state import Unrolled

# Extension codes are part of every stored format.
_ARRAY = 1
_BATCH = 2
_LARGE_BYTES = 2**16  # From here on, MessagePack writes a length in four bytes.


def pack(tree: Any) -> bytes:
    return msgspec.msgpack.encode(_mark_batches(tree), enc_hook=_encode)


def pack_large(tree: Any, room: int, into: Bytes | None = None) -> Bytes:
    """`room` free bytes, and then those of `pack`, with one copy of each large array.

    msgspec copies them three times, into memory whose pages are slow to touch first. The result
    is the start of `into`, if it fits there.
    """
    mark, arrays = secrets.token_bytes(16), []

    def encode(value: Any) -> Any:
        runs = value.runs if isinstance(value, Unrolled) else [value]
        if not _is_array(runs[0]) or (nbytes := sum(run.nbytes for run in runs)) < _LARGE_BYTES:
            return _encode(value)
        arrays.append([_content(run) for run in runs])
        shape = sum(map(len, runs)), *runs[0].shape[1:]
        empty = msgspec.msgpack.encode((runs[0].dtype.str, shape, None))[:-1]
        head = empty + struct.pack(">BI", 0xC6, nbytes)  # bin 32, within an ext 32.
        return msgspec.Raw(struct.pack(">BIb", 0xC9, len(head) + nbytes, _ARRAY) + head + mark)

    rest = msgspec.msgpack.encode(_mark_batches(tree), enc_hook=encode).split(mark)
    pieces = [np.zeros(room, np.uint8), np.frombuffer(rest[0], np.uint8)]
    for runs, after in zip(arrays, rest[1:], strict=True):
        pieces += *runs, np.frombuffer(after, np.uint8)
    size = sum(map(len, pieces))
    if into is None or len(into) < size:
        into = np.empty(size, np.uint8)
    return np.concatenate(pieces, out=into[:size])


def unpack(data: bytes | memoryview) -> Any:
    """The tree that was packed, with lists for tuples. Raises ValueError on other bytes."""
    try:
        return msgspec.msgpack.decode(data, ext_hook=_decode)
    except (msgspec.DecodeError, TypeError, KeyError) as error:
        raise ValueError(f"not a packed tree: {error}") from error


def _mark_batches(tree: Any) -> Any:
    """msgspec would write a Batch as a plain mapping, as it does any dataclass."""
    if isinstance(tree, Batch):
        columns = {field.name: getattr(tree, field.name) for field in fields(Batch)}
        if tree.unread is not None:  # What a model wrote is never stored.
            columns["unread"] = tree.unread.astype(bool)
        return msgspec.msgpack.Ext(_BATCH, msgspec.msgpack.encode(columns, enc_hook=_encode))
    if isinstance(tree, dict):
        return {key: _mark_batches(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple) and not _CONTAINERS.isdisjoint(map(type, tree)):
        return [_mark_batches(value) for value in tree]
    return tree


_CONTAINERS = {Batch, dict, list, tuple}


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _content(array: np.ndarray) -> Bytes:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Unrolled):
        value = np.concatenate(value.runs)
    if _is_array(value):
        content = _content(value).data
        return msgspec.msgpack.Ext(
            _ARRAY, msgspec.msgpack.encode((value.dtype.str, value.shape, content))
        )
    raise NotImplementedError(f"cannot store a {type(value).__name__}")


def _decode(code: int, data: memoryview) -> Any:
    if code == _ARRAY:
        dtype, shape, content = msgspec.msgpack.decode(data, type=tuple[str, list[int], memoryview])
        return np.frombuffer(content, dtype).reshape(shape).copy()
    if code == _BATCH:
        columns = unpack(data)
        columns["layout"] = Layout(*columns["layout"])
        if columns["ids"] is not None:
            columns["ids"] = tuple(columns["ids"])
        if columns["links"] is not None:
            columns["links"] = tuple(map(tuple, columns["links"]))
        return Batch(**columns)
    raise ValueError(f"unknown extension {code}")
