"""Reading a JSON request, with errors that name the cause."""

import codecs
import re
from typing import TypeVar

import msgspec
import numpy as np

from streamcoco.errors import InputError
from streamcoco.serving.limits import MAX_JSON_CONTAINERS, MAX_JSON_DEPTH
from streamcoco.serving.refusals import ServiceError

JSON = "application/json"

Message = TypeVar("Message")

_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_STRING_OR_NOT_FINITE = re.compile(rb"(%s)|NaN|-?Infinity" % _STRING, re.DOTALL)
_ERROR_LENGTH = 300  # An error may quote the caller's key.


def decode(body: bytes, kind: type[Message]) -> Message:
    """Parse `body` as a `kind`. No body at all counts as `{}`."""
    body = body.removeprefix(codecs.BOM_UTF8) or b"{}"
    if len(body) > MAX_JSON_CONTAINERS and sum(map(body.count, b"[{")) > MAX_JSON_CONTAINERS:
        _require_depth_limit(body)
        raise ServiceError(
            f"A body may hold {MAX_JSON_CONTAINERS:,} arrays and objects. Send fewer items.",
            "body_too_large",
        )
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        _require_depth_limit(body)
        if isinstance(error, msgspec.ValidationError):
            raise InputError(_described(error, kind)) from None
        # Python writes NaN and Infinity, which JSON lacks. As nulls, they are refused by item.
        strict = _STRING_OR_NOT_FINITE.sub(lambda match: match[1] or b"null", body)
        if strict != body:
            return decode(strict, kind)
        raise ServiceError(f"The body is not UTF-8 JSON: {error}.", "malformed_body") from None


def _described(error: msgspec.ValidationError, kind: type) -> str:
    message = str(error)[:_ERROR_LENGTH].replace("`$.", "`")
    if "unknown field" in message:
        keys = ", ".join(field.name for field in msgspec.structs.fields(kind))
        return f"{message}. Leave it out. The keys are: {keys}."
    return f"{message}."


def _require_depth_limit(body: bytes) -> None:
    text = np.frombuffer(re.sub(_STRING, b"", body, flags=re.DOTALL), np.uint8)
    step = np.zeros(256, np.int8)
    step[list(b"[{")], step[list(b"]}")] = 1, -1
    # Depth moves by one, so it passes the limit before an int8 can wrap around.
    if np.cumsum(step[text], dtype=np.int8).max(initial=0) > MAX_JSON_DEPTH:
        raise ServiceError(
            f"JSON may nest {MAX_JSON_DEPTH} levels deep. Send one flat row for each item.",
            "too_deep",
        )
