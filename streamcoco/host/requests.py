"""Checks a caller's arguments against one model version, before the engine sees them."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamcoco.config import shown
from streamcoco.core.batch import Batch
from streamcoco.errors import InputError
from streamcoco.host.errors import StreamMismatchError
from streamcoco.host.interface import Request, Target, numbered_ids
from streamcoco.inputs.containers import list_of
from streamcoco.relabeler import Relabeler

_SHARED_COLUMNS = frozenset({"scores", "features", "side_features", "ovo"})
_RELABEL_COLUMNS = _SHARED_COLUMNS | {"ids", "links", "timestamps"}
_CALIBRATE_COLUMNS = _SHARED_COLUMNS | {"labels"}
_NEW_MODEL = "For a new model, send a new model_version, or reset the stream."


def read_items(engine: Relabeler, request: Request) -> Batch:
    _require_match(engine, request.target)
    _require_columns(request.items, _RELABEL_COLUMNS)
    batch = engine.prepare(**request.items)
    if batch.ids is None:
        batch = replace(batch, ids=tuple(numbered_ids(request.id_prefix, len(batch))))
    if batch.timestamps is None and engine.config.max_age_seconds is not None:
        batch = replace(batch, timestamps=np.full(len(batch), time.time()))
    return batch


def read_rows(engine: Relabeler, target: Target, rows: Mapping[str, Any]) -> tuple[Batch, Any]:
    """A `calibrate` call's items and labels."""
    _require_match(engine, target)
    _require_columns(rows, _CALIBRATE_COLUMNS)
    batch = engine.prepare(**{key: value for key, value in rows.items() if key != "labels"})
    return batch, plain_labels(engine, rows.get("labels"), len(batch))


def plain_labels(engine: Relabeler, labels: Any, count: int) -> Any:
    """The same true labels in a form that the journal can hold, whatever form they came in."""
    truths = engine.reader.truths(labels, count)
    if engine.config.multilabel:
        return truths
    given = list_of("labels", labels)
    return [
        engine.classes[column] if column >= 0 else _no_class(engine, label)
        for column, label in zip(truths.tolist(), given, strict=True)
    ]


def fits(engine: Relabeler, request: Request) -> bool:
    """Whether the request is of the model that the engine was made for."""
    try:
        layout = read_items(engine, request).layout
    except (InputError, StreamMismatchError):
        return False
    return engine.layout in (None, layout)


def _no_class(engine: Relabeler, label: Any) -> str:
    """The label as text that still names no class."""
    text = str(label)
    while engine.reader.truths([text], 1)[0] >= 0:
        text += "?"
    return text


def _require_columns(columns: Mapping[str, Any], allowed: frozenset[str]) -> None:
    for key in columns.keys() - allowed:
        raise InputError(f"{shown(key)} is not an input. Use {', '.join(sorted(allowed))}.")
    if "scores" not in columns:
        raise InputError("scores is missing. Send the model's output for each item.")


def _require_match(engine: Relabeler, target: Target) -> None:
    score_kind = engine.config.score_kind
    if target.score_kind not in (None, score_kind):
        raise StreamMismatchError(
            f"score_kind is {shown(target.score_kind)}, but stream {target.stream!r} has "
            f"{score_kind!r}. {_NEW_MODEL}"
        )
    if target.classes is None:
        return
    classes = tuple(list_of("classes", target.classes))
    # The class 1 and the class "1" are the same, as they are in feedback.
    if list(map(str, classes)) != list(map(str, engine.classes)):
        raise StreamMismatchError(
            f"classes are {shown(classes)}, but stream {target.stream!r} has "
            f"{shown(engine.classes)}, in that order. {_NEW_MODEL}"
        )
