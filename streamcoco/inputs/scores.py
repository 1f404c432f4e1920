"""Reads a model's scores and its pairwise margins."""

from contextlib import suppress
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from streamcoco.config import Config, shown
from streamcoco.core.arrays import Digests, Floats, Ints
from streamcoco.core.compiled import inlined, kernel
from streamcoco.errors import InputError, item_error
from streamcoco.inputs.answers import Answered, as_logits, read_answers
from streamcoco.inputs.classes import NEW_MODEL_HINT, UNKNOWN, Classes
from streamcoco.inputs.containers import (
    class_headers,
    is_collection,
    list_of,
    require_count,
    rows_of,
)
from streamcoco.inputs.limits import MAX_MAGNITUDE
from streamcoco.inputs.literals import parse_numbers
from streamcoco.inputs.matrices import check_and_absorb, matrix_of
from streamcoco.inputs.named_scores import (
    are_named,
    class_order,
    column_of_header,
    read_named,
)
from streamcoco.inputs.responses import generation_of, is_response
from streamcoco.inputs.signs import ScoreSigns
from streamcoco.inputs.spelling import looks_numeric

# Models mask a class by giving it the lowest float32 as its logit.
_MAX_LOGIT = float(np.finfo(np.float32).max)
_RANGE_SLACK = 1e-4  # Arithmetic can leave a probability just outside [0, 1].
_SUM_SLACK = 0.01
_ROUNDING_ERROR = 0.005  # Of each probability, at two decimals.


def read_scores(
    scores: Any, classes: Classes, config: Config, signs: ScoreSigns
) -> tuple[Answered, Digests]:
    """`Batch`'s scores with what else they show, and a digest of each row as it was sent."""
    kind, multilabel = config.score_kind, config.multilabel
    limit = _MAX_LOGIT if kind in ("logit", "logprob") and not multilabel else MAX_MAGNITUDE
    rows = rows_of("scores", scores)
    digests = np.zeros(len(rows), np.uint64)
    if len(rows) == 0:
        return Answered(np.empty((0, len(classes)), np.float32)), digests
    chosen = unread = sent = None
    names = None if rows is scores else class_headers(scores)
    if names and set(names) == {"label", "score"} and classes.column("label") == UNKNOWN:
        rows = [dict(zip(names, row, strict=True)) for row in list_of("scores", rows)]
    if kind != "label" and isinstance(rows, list):
        rows = _parsed(rows, classes, kind)

    if kind == "label" or (kind == "logprob" and isinstance(rows, list) and _are_answers(rows)):
        entries = list_of("scores", rows)
        values, chosen, unread = read_answers(entries, classes, kind == "logprob", multilabel)
        check_and_absorb("scores", values, digests)
    elif isinstance(rows, list) and are_named(rows):
        values, chosen = read_named(rows, classes, config, limit, digests)
    else:
        order = class_order("scores", names, classes)
        values = sent = (
            _numbers(rows, kind) if isinstance(rows, list) else matrix_of("scores", rows)
        )
        if order is not None and len(order) == values.shape[1]:
            values = values.take(order, axis=1)
        if kind == "logprob":
            values = as_logits(values, multilabel)
        check_and_absorb("scores", values, digests, limit)
        if values.shape[1] != len(classes.names):
            if values.shape[1] != 1 or len(classes) != 2 or multilabel:
                _refuse_width(values, len(classes))
            is_first = names is not None and _names_first_class(names[0], classes)
            values = _both_classes(values, kind, is_first)
        signs.add(sent)
    standard = _standardise(values, values if sent is None else sent, kind, multilabel)
    return Answered(standard, chosen, unread), digests


def _parsed(rows: list[Any], classes: Classes, kind: str) -> list[Any]:
    """Scores that were saved as text become values. A model's answer is no score."""
    first = rows[0]
    is_answer = isinstance(first, str) and classes.column(first) != UNKNOWN
    if kind == "logprob" and is_answer:
        return rows
    parsed = [parse_numbers(row) if isinstance(row, str) else row for row in rows]
    if kind == "logprob":
        return rows if _are_answers(parsed) else parsed
    first = parsed[0]
    if is_response(first) or (isinstance(first, str) and classes.finder.read(first)):
        better = "logprob" if is_response(first) and generation_of(first).tokens else "label"
        fix = f'Set score_kind to "{better}".'
        raise item_error("scores", 0, f"has {shown(first)}, which is an answer, no score. {fix}")
    return parsed


def _numbers(rows: list[Any], kind: str) -> Floats:
    with suppress(InputError):
        return matrix_of("scores", rows)

    def number(cell: Any) -> Any:
        if cell is None and kind == "logprob":  # JSON writers turn -inf into null.
            return -np.inf
        return parse_numbers(cell) if isinstance(cell, str) else cell

    rows = [list(map(number, row)) if type(row) is list else row for row in rows]
    return matrix_of("scores", rows)


def _are_answers(rows: list[Any]) -> bool:
    first = rows[0]
    if is_collection(first) and len(first):
        first = next((part for part in first if part is not None), None)
    return not (
        isinstance(first, Real)
        or (isinstance(first, str) and first.startswith("-") and looks_numeric(first))
    )


def read_ovo(ovo: Any, class_count: int, digests: Digests) -> Floats:
    """Margins (n, C(C-1)/2), mixed into the digests."""
    rows = rows_of("ovo", ovo)
    require_count("ovo", len(rows), len(digests))
    pairs = class_count * (class_count - 1) // 2
    if len(rows) == 0:
        return np.empty((0, pairs), np.float32)
    values = matrix_of("ovo", rows)
    if values.shape[1] != pairs:
        raise InputError(
            f"ovo has {values.shape[1]} columns, but {class_count} classes make {pairs} pairs. In "
            'scikit-learn, SVC(decision_function_shape="ovo").decision_function(X) gives pairs, '
            "and so does streamcoco.adapters.sklearn.pairwise_margins(model, X)."
        )
    check_and_absorb("ovo", values, digests)
    return values


def _names_first_class(name: Any, classes: Classes) -> bool:
    # pandas calls an unnamed column 0, so only a name in text counts.
    return isinstance(name, str) and column_of_header(name, classes) == 0


def _both_classes(column: Floats, kind: str, is_first: bool) -> Floats:
    own = column.astype(np.float64)
    other = 1 - own if kind == "prob" else -own if kind == "margin" else np.zeros_like(own)
    return np.hstack((own, other) if is_first else (other, own))


def _refuse_width(values: Floats, class_count: int) -> NoReturn:
    is_one_item = values.shape == (class_count, 1)
    raise InputError(
        f"scores has {values.shape[1]} per item, but there are {class_count} classes. Send one "
        "column for each class. "
        + ("Wrap a single item's scores in a list." if is_one_item else NEW_MODEL_HINT)
    )


def _standardise(values: Floats, sent: Floats, kind: str, multilabel: bool) -> Floats:
    scores = np.empty(values.shape, np.float32)
    winners = values.argmax(axis=1)
    if kind == "prob":
        row = _to_probabilities(values, winners, not multilabel, scores)
        if row >= 0:
            _refuse_probabilities(row, sent[row])
    elif multilabel:
        scores[:] = values
    else:
        _to_shifted(values, winners, kind != "margin", scores)
    return scores


def _refuse_probabilities(row: int, values: Floats) -> NoReturn:
    outside = values[(values < -_RANGE_SLACK) | (values > 1 + _RANGE_SLACK)]
    if len(outside):
        cause = f"has {outside[-1]:.6g}, outside 0 to 1"
        fix = (
            'For log-probabilities, set score_kind to "logprob".'
            if values.min() < 0
            else "Divide percentages by 100."
        ) + ' For logits or margins, set score_kind to "logit" or "margin".'
    else:
        cause = f"sums to {values.sum():.6g} instead of 1"
        fix = (
            "If an item can have several classes, set multilabel. If it has one, make the row sum "
            'to 1, or for similarities set score_kind to "margin".'
        )
    raise item_error("scores", row, f'{cause}, but score_kind is "prob". {fix}')


@kernel
def _to_probabilities(values: Floats, winners: Ints, sum_to_one: bool, out: Floats) -> int:
    """Write values (n, C) to `out` as probabilities. Returns the first row that is none, or -1."""
    count, width = values.shape
    for row in range(count):
        total, outside, positive = 0.0, 0, 0
        for column in range(width):
            value = np.float64(values[row, column])
            outside += 1 if abs(value - 0.5) > 0.5 + _RANGE_SLACK else 0
            positive += 1 if value > 0 else 0
            total += value if value > 0 else 0.0
        if outside:
            return row
        if not sum_to_one:
            total = 1.0
        # Any value may have been rounded down, but only a positive one can have been rounded up.
        elif (
            not -_ROUNDING_ERROR * width - _SUM_SLACK
            <= total - 1
            <= (_ROUNDING_ERROR * positive + _SUM_SLACK)
        ):
            return row
        scale, floor = (1 / total, 0.0) if total > 1e-30 else (0.0, 1 / width)
        for column in range(width):
            share = float(np.float64(values[row, column]) * scale)
            share = share if share > floor else floor
            out[row, column] = share if share < 1 else 1.0
        if sum_to_one:
            _keep_winner(out, row, winners[row])
    return -1


@kernel
def _to_shifted(values: Floats, winners: Ints, peak_at_zero: bool, out: Floats) -> None:
    """Write values (n, C) to `out`. Shifting comes first, as float32 would lose small gaps."""
    count, width = values.shape
    for row in range(count):
        winner = winners[row]
        shift = np.float64(values[row, winner]) if peak_at_zero else 0.0
        for column in range(width):
            value = np.float64(values[row, column]) - shift
            out[row, column] = value if value > -MAX_MAGNITUDE else -MAX_MAGNITUDE
        _keep_winner(out, row, winner)


@inlined
def _keep_winner(out: Floats, row: int, winner: int) -> None:
    """Undo any tie that rounding made with an earlier class, which would take the argmax."""
    top = out[row, winner]
    below = np.nextafter(top, np.float32(-np.inf))
    for column in range(winner):
        out[row, column] = min(out[row, column], below)
