"""Columns as text, lists and Python values, whichever way their format stores them."""

import base64
import json
import re
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import compute

_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=str)
_LIST_MEMBER = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,;|]+))""")


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def text_bytes(cells: pa.Array) -> bytes:
    """All the characters of a text column, and maybe its neighbours', for a quick search."""
    data = cells.buffers()[2]
    return data.to_pybytes() if data else b""


def to_json(value: Any) -> bytes:
    return _ENCODER.encode(value)


def as_values(cells: pa.Array) -> list[Any]:
    """Values that JSON can hold. A float32 keeps its short spelling, and times their digits."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return as_values(cells.dictionary_decode())
    if pa.types.is_float32(kind):
        return cells.cast(pa.string()).cast(pa.float64()).to_pylist()
    if is_list(kind) and pa.types.is_float32(kind.value_type):
        return cells.cast(pa.list_(pa.string())).cast(pa.list_(pa.float64())).to_pylist()
    if pa.types.is_temporal(kind) and not pa.types.is_duration(kind):
        return cells.cast(pa.string()).to_pylist()
    return cells.to_pylist(maps_as_pydicts="lossy") if "map<" in str(kind) else cells.to_pylist()


def as_text(cells: pa.Array) -> pa.Array:
    """Nested values become JSON, and bytes that are not text become base64. Nulls stay."""
    if cells.type == pa.string():
        return cells
    if not isinstance(cells.type, pa.BaseExtensionType):
        try:
            return cells.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return pa.array([_spell(value) for value in as_values(cells)], pa.string())


def _spell(value: Any) -> str | None:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list | dict):
        return to_json(value).decode()
    return None if value is None else str(value)


def as_names(cells: pa.Array) -> list[str | None]:
    """Ids, labels and stream names: text without outer spaces."""
    return compute.utf8_trim_whitespace(as_text(cells)).to_pylist()


def first_value(cells: pa.Array) -> Any:
    return next((value for cell in cells if (value := cell.as_py()) not in (None, "", [])), None)


def holds_lists(cells: pa.Array) -> bool:
    if not is_text(cells.type):
        return is_list(cells.type)
    return (first_value(cells) or "").lstrip().startswith("[")


def as_lists(cells: pa.Array) -> pa.Array:
    """Lists of numbers. Text may spell them as Python, NumPy or JSON prints them."""
    if is_list(cells.type):
        return cells
    inner = compute.utf8_trim(as_text(cells), "[] \t\r\n")
    if b"," in text_bytes(inner):
        return compute.split_pattern(inner, ",")
    return compute.utf8_split_whitespace(inner)


def as_name_lists(cells: pa.Array) -> list[list[str] | None]:
    """Lists of ids or labels. In text: a JSON or Python list, or names between `|`, `;` or `,`."""
    if is_list(cells.type):
        lists = cells.cast(pa.list_(pa.string())).to_pylist()
    else:
        lists = [split_names(text) if text else None for text in as_names(cells)]
    return [
        None if names is None else [name.strip() for name in names if name and name.strip()]
        for names in lists
    ]


def split_names(text: str) -> list[str]:
    if text.startswith("[") and text.endswith("]"):
        try:
            return [str(name) for name in json.loads(text) if name is not None]
        except (ValueError, RecursionError):
            text = text[1:-1]
            if not re.search("[,'\"]", text):
                return text.split()
    return ["".join(groups) for groups in _LIST_MEMBER.findall(text)]
