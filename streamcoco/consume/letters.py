"""What the consumer writes: answers, finalized labels and dead letters."""

import base64
from collections.abc import Iterable
from typing import Any

import msgspec

from streamcoco.consume.broker import Message, Outgoing
from streamcoco.results import Label

# Escaped, this still fits the 1 MB that Kafka allows a message by default.
MAX_QUOTED_BYTES = 128 * 1024
_encode = msgspec.json.Encoder().encode


class _Answer(msgspec.Struct, omit_defaults=True):
    id: str
    label: Label
    base_label: Label
    confidence: float
    changed: bool
    stream: str | None = None
    model_version: str = ""


def answers(
    to: str,
    labelled: Any,
    stream: str | None,
    versions: Iterable[str],
    keys: Iterable[bytes | None],
) -> list[Outgoing]:
    """One for each item of a result or a page of results. Without a key, the id is the key."""
    items = zip(
        labelled.ids,
        labelled.labels,
        labelled.base_labels,
        map(float, labelled.confidence),
        map(bool, labelled.changed),
        strict=True,
    )
    return [
        Outgoing(to, _encode(_Answer(*item, stream, version)), key or item[0].encode())
        for item, version, key in zip(items, versions, keys, strict=False)
    ]


def dead_letter(to: str, message: Message, cause: str, code: str) -> Outgoing:
    letter: dict[str, Any] = {"error": cause, "code": code, "position": message.position}
    for name, value in (("message", message.data), ("key", message.key)):
        if value is not None:
            letter |= _quoted(name, value[:MAX_QUOTED_BYTES])
            if len(value) > MAX_QUOTED_BYTES:
                letter["truncated"] = True
    return Outgoing(to, _encode(letter), message.position.encode())


def _quoted(name: str, value: bytes) -> dict[str, str]:
    try:
        return {name: value.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(value).decode()}
