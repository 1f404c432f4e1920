"""A model's scores in each shape that logs have, and the classes that they name."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamcoco.config import Config, shown
from streamcoco.errors import InputError
from streamcoco.inputs.answers import token_pairs
from streamcoco.inputs.named_scores import score_pairs
from streamcoco.inputs.spelling import PLAIN_NUMBER, ClassNames, free_key, is_missing
from streamcoco.tables.block import Block
from streamcoco.tables.decode.cells import (
    as_name_lists,
    as_names,
    as_objects,
    holds_lists,
    is_list,
    is_text,
    mostly_starts_with,
    plain_id,
)
from streamcoco.tables.decode.columns import Roles, listing
from streamcoco.tables.decode.numbers import SINGLE_PRECISION_BELOW, at_one_precision, read_matrix
from streamcoco.tables.names import natural_order

Pairs = list[tuple[Any, Any]]  # A row's classes, as it spells them, with their scores.

_OPENS_NAMED = re.compile(r"""[\[\s]*\{|\s*\[\s*[\[(]\s*["']""")
_NO_CHANCE = -1e4  # A log-probability that stands in for minus infinity.


def objects(values: Sequence[Any]) -> NDArray[np.object_]:
    """A (n,) array, also when the values are lists."""
    return np.fromiter(values, dtype=object, count=len(values))


def holds_named(block: Block, names: Sequence[str]) -> bool:
    """Whether `names` is one column whose rows name their own classes or features."""
    if len(names) != 1:
        return False
    cells = block.column(names[0])
    if is_text(cells.type):
        return mostly_starts_with(cells, _OPENS_NAMED)
    kind = cells.type
    while is_list(kind):
        kind = kind.value_type
    return pa.types.is_struct(kind) or pa.types.is_map(kind)


def _read_top(block: Block, roles: Roles, lowest: float) -> list[Pairs]:
    rows: list[Pairs] = [[] for _ in range(len(block))]
    for label_column, score_column in zip(roles.top_labels, roles.top_scores, strict=True):
        if holds_lists(block.column(score_column)):
            labels = as_name_lists(block.column(label_column))
            scores = _number_lists(block, score_column)
        else:
            labels = [[name] if name else [] for name in as_names(block.column(label_column))]
            numbers = read_matrix(block, [score_column], allow_blank=True, lowest=lowest)
            scores = [[] if np.isnan(number) else [number] for number in numbers[:, 0].tolist()]
        for row, (names, values) in enumerate(zip(labels, scores, strict=True)):
            if not names and not any(values):  # Padding.
                continue
            if len(names or ()) != len(values):
                problem = f"each label needs one score in {shown(score_column)}."
                raise block.error(row, label_column, problem)
            rows[row] += zip(names or (), values, strict=True)
    return rows


def _number_lists(block: Block, name: str) -> list[list[float]]:
    lists = []
    for row, texts in enumerate(as_name_lists(block.column(name))):
        try:
            lists.append([float(text) for text in texts or ()])
        except ValueError:
            raise block.error(row, name, f"{shown(texts)} is not a list of numbers.") from None
    return lists


def _read_answers(block: Block, roles: Roles, multilabel: bool) -> list[Any]:
    """Each row's predicted label, or labels."""
    column, *others = roles.top_labels or roles.scores
    if others:
        raise InputError("--score-kind label takes one column. Name it with --top-labels.")
    cells = block.column(column)
    return [names or [] for names in as_name_lists(cells)] if multilabel else as_names(cells)


def names_its_classes(block: Block, roles: Roles, config: Config) -> bool:
    """Whether it is the rows that name their classes, rather than the header."""
    is_label = config.score_kind == "label"
    return is_label or bool(roles.top_labels) or holds_named(block, [*roles.scores])


def classes_in_rows(block: Block, roles: Roles, config: Config) -> Iterator[str]:
    """The names that the rows give, passing over any row that `read_scores` will refuse."""
    if config.score_kind == "label" or roles.top_labels:
        for index, column in enumerate(roles.top_labels or roles.scores):
            cells = block.column(column)
            is_lists = config.multilabel
            if roles.top_scores:
                is_lists = holds_lists(block.column(roles.top_scores[index]))
            names = chain(*filter(None, as_name_lists(cells))) if is_lists else as_names(cells)
            yield from filter(None, names)
        return
    for entry in as_objects(block.column(*roles.scores)):
        with suppress(InputError):
            yield from [str(name) for name, _ in score_pairs(0, entry)]


def distinct_classes(counts: Counter[str], config: Config) -> list[str]:
    """Of a bare answer's spellings, such as `yes` and `Yes.`, the commonest names the class."""
    names = list(dict.fromkeys(plain_id(name) for name, _ in counts.most_common()))
    if config.score_kind == "label":
        spellings = {free_key(name): name for name in reversed(names) if not _is_blank(name)}
        names = list(spellings.values())
    return sorted(names, key=lambda name: (natural_order(name), name))


def _is_blank(answer: str) -> bool:
    return is_missing(answer) and answer.lower() != "none"  # That one is a common class.


def _read_named(block: Block, roles: Roles, names: ClassNames, config: Config) -> list[Any]:
    """Entries for the engine's reader, with each class in its own spelling."""
    column = next(iter(roles.top_labels or roles.scores))
    is_tokens = config.score_kind == "logprob"
    entries: list[Any]
    if roles.top_labels:
        entries = _read_top(block, roles, _NO_CHANCE if is_tokens else -np.inf)
    else:
        entries = as_objects(block.column(column))
    find, has_label_class = cache(names.find), "label" in names.classes
    rows = []
    for row, entry in enumerate(entries):
        try:
            pairs = (
                token_pairs(row, entry) if is_tokens else score_pairs(row, entry, has_label_class)
            )
        except InputError:
            problem = "is no mapping of class to score, nor a list of {label, score}."
            raise block.error(row, column, f"{shown(entry)} {problem}") from None
        spelled: dict[str, str] = {}  # Two spellings of a class add up, so they must stay two.
        records = []
        for name, score in pairs:
            known = name if is_tokens else find(str(name))
            if known is None:
                problem = f"{shown(name)} is not one of the classes ({listing(names.classes)})."
                raise block.error(row, column, f"{problem} List them all with --classes.")
            known = known if spelled.setdefault(known, name) == name else name
            records.append({"label": known, "score": _rounded(score)})
        is_mapping = isinstance(entry, dict) and "score" not in entry
        rows.append([(r["label"], r["score"]) for r in records] if is_mapping else records)
    return rows


def _rounded(score: Any) -> Any:
    """As `at_one_precision`. What is no number is left for the engine's reader to refuse."""
    if isinstance(score, str) and PLAIN_NUMBER.fullmatch(score):
        score = float(score)
    is_small = isinstance(score, float) and abs(score) < SINGLE_PRECISION_BELOW
    return float(np.float32(score)) if is_small else score


def classes_in_header(block: Block, roles: Roles) -> list[str]:
    if len(roles.scores) > 1:
        return list(roles.scores.values())
    raise InputError(
        f"{block.origin.name}: column {listing(roles.scores)} does not name the classes. List "
        "them in the order of its scores with --classes. One score a row is the second class's, "
        "as in --classes no,yes; for a predicted label and its score, see --top-labels."
    )


def read_scores(
    block: Block, roles: Roles, classes: Sequence[str], stated: bool, config: Config
) -> NDArray[Any]:
    """(n, C) or (n, 1) numbers, or (n,) entries that name their classes.

    `stated` classes are the user's own list, which may rename the score columns.
    """
    names = ClassNames(classes)
    if config.score_kind == "label":
        return objects(_read_answers(block, roles, config.multilabel))
    if names_its_classes(block, roles, config):
        return objects(_read_named(block, roles, names, config))

    columns = list(roles.scores)
    found = {
        names.find(part) or names.find(column): column for column, part in roles.scores.items()
    }
    if len(columns) > 1 and None not in found and len(found) == len(columns) == len(classes):
        columns = [found[name] for name in classes]
    elif len(columns) > 1:
        columns = _renamed(block, roles, classes, stated, is_matched=list(found) != [None])
    lowest = _NO_CHANCE if config.score_kind == "logprob" else -np.inf
    matrix = at_one_precision(read_matrix(block, columns, lowest=lowest))
    if (matrix.shape[1], len(classes)) == (1, 2) and classes[0] in found:
        raise InputError(
            f"{block.origin.name}: one score a row is the second class's, but column "
            f"{listing(columns)} names the first. Swap them in --classes."
        )
    if matrix.shape[1] != len(classes) and (matrix.shape[1], len(classes)) != (1, 2):
        raise InputError(
            f"{block.origin.name}: rows have {matrix.shape[1]} scores, in {listing(columns)}, but "
            f"there are {len(classes)} classes ({listing(classes)}). Check --classes."
        )
    return matrix


def _renamed(
    block: Block, roles: Roles, classes: Sequence[str], stated: bool, is_matched: bool
) -> list[str]:
    """The columns for classes of other names: by their numbers, or else as they stand."""
    parts = list(roles.scores.values())
    if stated and len({re.sub(r"\d+$", "", part) for part in parts}) == 1:
        numbers = sorted(int(re.sub(r".*\D", "", part)[:18] or -1) for part in parts)
        if numbers in (list(range(len(parts))), list(range(1, len(parts) + 1))):
            return sorted(roles.scores, key=lambda column: natural_order(roles.scores[column]))
    if stated and not is_matched:
        return list(roles.scores)
    raise InputError(
        f"{block.origin.name} has scores for {listing(roles.scores.values())}, but the classes are "
        f"{listing(classes)}. Check --scores and --classes. A new model needs its own run."
    )
