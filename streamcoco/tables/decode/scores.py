"""A model's scores in each shape that logs have, and the classes that they name."""

import ast
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamcoco.config import shown
from streamcoco.errors import InputError
from streamcoco.tables.block import Block
from streamcoco.tables.decode.cells import (
    as_name_lists,
    as_names,
    as_values,
    first_value,
    holds_lists,
    is_list,
    is_text,
)
from streamcoco.tables.decode.columns import Roles, listing
from streamcoco.tables.decode.numbers import at_one_precision, read_matrix
from streamcoco.tables.names import ClassNames, natural_order

Named = list[dict[str, Any]]  # For each row, a number for each name.


def objects(values: Sequence[Any]) -> NDArray[np.object_]:
    """A (n,) array, also when the values are lists."""
    return np.fromiter(values, dtype=object, count=len(values))


def holds_named(block: Block, names: Sequence[str]) -> bool:
    """Whether `names` is one column of mappings, or of lists of {label, score}."""
    if len(names) != 1:
        return False
    cells = block.column(names[0])
    if is_text(cells.type):
        return (first_value(cells) or "").lstrip("[ ").startswith("{")
    kind = cells.type.value_type if is_list(cells.type) else cells.type
    return pa.types.is_struct(kind) or pa.types.is_map(kind)


def read_named(block: Block, name: str) -> Named:
    rows = []
    for row, value in enumerate(as_values(block.column(name))):
        try:
            if isinstance(value, str):
                value = _parse_mapping(value)
            if isinstance(value, list):
                value = {entry["label"]: entry["score"] for entry in value}
            rows.append({str(key): float(part) for key, part in value.items() if part is not None})
        except (ValueError, TypeError, KeyError, AttributeError, SyntaxError, RecursionError):
            problem = f"{shown(value)} is no mapping of name to number, nor a list of "
            raise block.error(row, name, problem + "{label, score}.") from None
    return rows


def _parse_mapping(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        # pandas writes Python's spelling, and in an array it leaves out the commas.
        return ast.literal_eval(text.strip().replace("}\n {", "}, {"))


def _read_top(block: Block, roles: Roles) -> Named:
    rows: Named = [{} for _ in range(len(block))]
    for label_column, score_column in zip(roles.top_labels, roles.top_scores, strict=True):
        if holds_lists(block.column(score_column)):
            labels = as_name_lists(block.column(label_column))
            scores = _number_lists(block, score_column)
        else:
            labels = [[name] if name else [] for name in as_names(block.column(label_column))]
            numbers = read_matrix(block, [score_column], allow_blank=True)[:, 0].tolist()
            scores = [[] if np.isnan(number) else [number] for number in numbers]
        for row, (names, values) in enumerate(zip(labels, scores, strict=True)):
            if not names and not any(values):  # Padding.
                continue
            if len(names or ()) != len(values):
                problem = f"each label needs one score in {shown(score_column)}."
                raise block.error(row, label_column, problem)
            for name, value in zip(names or (), values, strict=True):
                if name in rows[row]:
                    raise block.error(row, label_column, f"{shown(name)} is listed twice.")
                rows[row][name] = value
    return rows


def _number_lists(block: Block, name: str) -> list[list[float]]:
    lists = []
    for row, texts in enumerate(as_name_lists(block.column(name))):
        try:
            lists.append([float(text) for text in texts or ()])
        except ValueError:
            raise block.error(row, name, f"{shown(texts)} is not a list of numbers.") from None
    return lists


def named_scores(block: Block, roles: Roles) -> Named | None:
    """The scores, if it is the rows that name their classes rather than the header."""
    if roles.top_labels:
        return _read_top(block, roles)
    return read_named(block, *roles.scores) if holds_named(block, [*roles.scores]) else None


def classes_named_in(rows: Iterable[dict[str, Any]]) -> list[str]:
    found = {name for row in rows for name in row}
    # A column with gaps comes out of pandas as 1.0 where its neighbour has 1.
    plain = {name.removesuffix(".0") if name[:-2].lstrip("-").isdigit() else name for name in found}
    return sorted(plain, key=lambda name: (natural_order(name), name))


def classes_in_header(block: Block, roles: Roles) -> list[str]:
    if len(roles.scores) > 1:
        return list(roles.scores.values())
    raise InputError(
        f"{block.origin.name}: column {listing(roles.scores)} does not name the classes. List "
        "them in the order of its scores with --classes. One score a row is the second class's, "
        "as in --classes no,yes; for a predicted label and its score, see --top-labels."
    )


def read_scores(block: Block, roles: Roles, classes: Sequence[str], stated: bool) -> NDArray[Any]:
    """(n, C) or (n, 1) numbers, or (n,) mappings of class to score.

    `stated` classes are the user's own list, which may rename the score columns by position.
    """
    names = ClassNames(classes)
    if (rows := named_scores(block, roles)) is not None:
        column = next(iter(roles.top_labels or roles.scores))
        known = {key: names.find(key) for key in {key for row in rows for key in row}}
        for row, scores in enumerate(rows):
            if unknown := [key for key in scores if known[key] is None]:
                problem = f"{shown(unknown[0])} is not one of the classes ({listing(classes)})."
                raise block.error(row, column, f"{problem} List them all with --classes.")
        flat = np.array([value for row in rows for value in row.values()], np.float64)
        values = iter(at_one_precision(flat).tolist())
        return objects([{known[key]: next(values) for key in row} for row in rows])

    columns = list(roles.scores)
    found = {
        names.find(part) or names.find(column): column for column, part in roles.scores.items()
    }
    if len(columns) > 1 and None not in found and len(found) == len(columns) == len(classes):
        columns = [found[name] for name in classes]
    elif len(columns) > 1 and not (stated and list(found) == [None]):
        raise _other_classes(block, roles, classes)
    matrix = at_one_precision(read_matrix(block, columns))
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


def _other_classes(block: Block, roles: Roles, classes: Sequence[str]) -> InputError:
    return InputError(
        f"{block.origin.name} has scores for {listing(roles.scores.values())}, but the classes are "
        f"{listing(classes)}. Check --scores and --classes. A new model needs its own run."
    )
