"""A language model's answers, as logits: bare labels, and the log-probabilities of tokens."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamcoco.config import shown
from streamcoco.core.arrays import Floats
from streamcoco.errors import item_error
from streamcoco.inputs.classes import UNKNOWN, Classes
from streamcoco.inputs.containers import is_collection, is_null, require_room_for_scores
from streamcoco.inputs.matrices import number_of
from streamcoco.inputs.named_scores import score_pairs

_LABEL_ODDS = 4.0  # A bare label counts as a probability of 0.8.
# APIs write -9999 or -inf for "very unlikely". Such gaps would swamp all the others.
_LOWEST = -25.0
_SLACK = 1e-3  # Rounding can leave a log-probability just above 0.


def read_answers(answers: list[Any], classes: Classes, multilabel: bool) -> Floats:
    """(n, C) logits from each item's label, or labels. An answer that is no class favours none."""
    require_room_for_scores(len(answers), len(classes))
    chosen = np.zeros((len(answers), len(classes)), bool)
    for row, answer in enumerate(answers):
        for name in answer if multilabel and is_collection(answer) else [answer]:
            if is_null(name) or (isinstance(name, str) and not name):
                continue
            column = classes.column(name, free_text=True)
            if column is None or (isinstance(name, float) and not name.is_integer()):
                problem = f'has {shown(name)}, but score_kind is "label". Send its class name.'
                raise item_error("scores", row, problem)
            if column != UNKNOWN:
                chosen[row, column] = True
    if multilabel:
        return np.where(chosen, np.float32(1), np.float32(-1)) * math.log(_LABEL_ODDS)
    return chosen * np.float32(math.log(_LABEL_ODDS * (len(classes) - 1)))


def read_tokens(rows: list[Any], classes: Classes, multilabel: bool) -> Floats:
    """(n, C) log-probabilities. A class's spellings add up, and the others share what is left."""
    require_room_for_scores(len(rows), len(classes))
    values = np.empty((len(rows), len(classes)))
    for row, entry in enumerate(rows):
        chances: dict[int, float] = {}
        listed, others = [], []
        for token, logprob in token_pairs(row, entry):
            if logprob is None:
                continue
            if not (isinstance(logprob, float | np.floating) and logprob < _LOWEST):
                logprob = number_of("scores", row, f"for {shown(token)}", logprob)
            if logprob > _SLACK:
                raise _not_a_logprob(row, logprob)
            listed.append(math.exp(max(logprob, _LOWEST)))
            column = classes.column(token, free_text=True)
            if column is not None and column != UNKNOWN:
                chances[column] = chances.get(column, 0.0) + listed[-1]
            elif isinstance(token, str):
                others.append((token, listed[-1]))
        whole = set(chances)
        for token, chance in others:
            # A long name comes in several tokens, and only the first is here.
            begun = [column for column in classes.begun_by(token) if column not in whole]
            for column in begun:
                chances[column] = chances.get(column, 0.0) + chance / len(begun)
        share = 0.0
        if chances and not multilabel:
            # A class that was not listed is less likely than each token that was.
            share = min((1 - sum(listed)) / max(len(classes) - len(chances), 1), 0.99 * min(listed))
        values[row] = max(share, math.exp(_LOWEST - 1))
        values[row, list(chances)] = list(chances.values())
    return np.log(values.clip(max=1, out=values), out=values)


def token_pairs(row: int, entry: Any) -> list[tuple[Any, Any]]:
    """(token, log-probability) at the answer's first position, from an API's own structures."""
    for key in ("content", "top_logprobs"):  # OpenAI's `logprobs`, and one token of its content.
        if is_collection(inner := _field(entry, key)) and len(inner):
            entry = next(iter(inner)) if key == "content" else inner
    if is_collection(entry) and len(entry):
        entry = list(entry)
        if is_collection(inner := _field(entry[0], "top_logprobs")):
            entry = inner if len(inner) else entry[0]
        elif isinstance(entry[0], Mapping) and entry[0].keys().isdisjoint(("logprob", "score")):
            entry = entry[0]  # A mapping for each position, from vLLM or a completions API.
    content: Any = (
        entry.get("content", 0) if isinstance(entry, Mapping) else getattr(entry, "content", 0)
    )
    if is_null(entry) or content is None or (is_collection(content) and not len(content)):
        return []
    parts = list(entry.values()) if isinstance(entry, Mapping) else entry
    if _field(entry, "logprob") is not None:
        parts = [entry]
    if is_collection(parts) and all(_token(part) is not None for part in parts):
        return [(_token(part), _field(part, "logprob")) for part in parts]
    return score_pairs(row, entry)


def as_logits(logprobs: Floats, multilabel: bool) -> Floats:
    """A lone column is one of two classes, and so becomes log-odds, as each label's does."""
    for row in np.flatnonzero((logprobs > _SLACK).any(axis=1))[:1]:
        raise _not_a_logprob(row, logprobs[row].max())
    if multilabel or logprobs.shape[1] == 1:
        own = logprobs.astype(np.float64).clip(_LOWEST, -math.exp(_LOWEST))
        return own - np.log(-np.expm1(own))
    return np.maximum(logprobs, logprobs.max(axis=1, keepdims=True, initial=-1e9) + _LOWEST)


def _not_a_logprob(row: int, value: float) -> Exception:
    return item_error(
        "scores",
        row,
        f'has {value:.6g}, above 0, but score_kind is "logprob". Set score_kind to "prob" or '
        '"logit" if that is what the model gives.',
    )


def _field(value: Any, name: str) -> Any:
    """SDKs return objects where their JSON has mappings."""
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _token(part: Any) -> Any:
    token = _field(part, "token")
    token = _field(part, "decoded_token") if token is None else token
    return token if isinstance(token, str) else None
