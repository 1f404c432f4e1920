"""A column of true labels."""

import re
from collections import Counter
from collections.abc import Sized
from typing import Any

import numpy as np
import pyarrow as pa

from streamcoco.config import shown
from streamcoco.errors import InputError
from streamcoco.inputs.spelling import ClassNames, free_key, is_missing
from streamcoco.tables.block import Block
from streamcoco.tables.decode.cells import as_name_lists, as_names, parse_literal, split_names
from streamcoco.tables.decode.columns import Header, listing
from streamcoco.tables.decode.items import ItemReader, Objects
from streamcoco.tables.decode.scores import objects

_MAX_STRANGERS = 1000
_MARKS = {"1": True, "0": False, "-1": None}
_MAY_BE_PARTIAL = re.compile(r":|-1|null|none|nan|<na>", re.IGNORECASE)

Marks = dict[str, bool]  # A multi-label truth that leaves some classes open.


def read_truth(block: Block, column: str, reader: ItemReader) -> Objects:
    """Each row's true label, spelled as its class is, or None. Multi-label: a list, or `Marks`."""
    names = ClassNames(reader.schema.classes)
    cells = block.column(column)
    if reader.config.multilabel:
        return _read_label_sets(block, column, names)
    if pa.types.is_nested(cells.type) and cells.null_count < len(cells):
        row = cells.is_valid().index(True).as_py()
        raise block.error(row, column, "this is not one label. For lists, pass --multilabel.")
    texts = as_names(cells)
    labels = {text: names.label(text) for text in set(texts)}
    return objects([labels[text] for text in texts])


def _read_label_sets(block: Block, column: str, names: ClassNames) -> Objects:
    cells = block.column(column)
    texts = as_names(cells)
    entries = {
        text: parse_literal(text) for text in set(texts) if text and _MAY_BE_PARTIAL.search(text)
    }
    has_mappings = any(isinstance(entry, dict) for entry in entries.values())
    if has_mappings or pa.types.is_struct(cells.type) or pa.types.is_map(cells.type):
        entries["{}"] = {}  # Elsewhere it is an empty set.
    truths: list[Any] = []
    for row, (text, members) in enumerate(zip(texts, as_name_lists(cells), strict=True)):
        pairs = _partial_marks(text, entries[text], names) if text and text in entries else None
        if pairs is None:
            truths.append(_label_set(block, row, column, members, names))
            continue
        marks: Marks = {}
        for name, mark in pairs:
            if not is_missing(str(mark)) and free_key(str(mark)) not in _MARKS:
                problem = f"{shown(name)} has {shown(mark)}. Give true or false."
                raise block.error(row, column, problem)
            if (is_on := _MARKS.get(free_key(str(mark)))) is not None:
                marks[names.label(str(name)) or str(name)] = is_on
        truths.append(None if marks.keys().isdisjoint(names.classes) else marks)
    return objects(truths)


def _partial_marks(text: str, entry: Any, names: ClassNames) -> list[tuple[Any, Any]] | None:
    """Classes with their marks, from a mapping, or from a mark or a gap for each class."""
    if isinstance(entry, dict):
        return list(entry.items())
    marks = re.split(r"[\s,;|]+", text.strip("[]() "))
    are_marks = all(is_missing(mark) or free_key(mark) in _MARKS for mark in marks)
    if are_marks and len(marks) == len(names.classes) and not all(map(names.find, marks)):
        return list(zip(names.classes, marks, strict=True))
    return None


def _label_set(
    block: Block, row: int, column: str, texts: list[str] | None, names: ClassNames
) -> list[str] | None:
    labels = [label for text in texts or () if (label := names.label(text))]
    marks = [free_key(text) for text in texts or ()]
    are_names = len(set(labels).intersection(names.classes)) == len(marks)
    if len(marks) == len(names.classes) and not are_names and set(marks) <= {"0", "1"}:
        if len(marks) == 2 and names.find("0") and names.find("1"):
            problem = "with the classes 0 and 1, marks cannot be told from names. List the names."
            raise block.error(row, column, problem)
        return [name for name, mark in zip(names.classes, marks, strict=True) if mark == "1"]
    return list(dict.fromkeys(labels)) if labels or texts == [] else None


class TruthColumn:
    """Some of several files, or some JSON objects, may lack it. Their rows have no label."""

    def __init__(self, name: str, flag: str, files: Sized) -> None:
        self._has_one_file = len(files) == 1
        self._name = name
        self._flag = flag
        self._is_found = False
        self._absence: InputError | None = None
        self._known = 0
        self._strangers: Counter[str] = Counter()  # Labels that are not among the classes.
        self._classes: list[str] = []

    def read(self, block: Block, reader: ItemReader) -> Objects:
        header = Header(block)
        if (column := header.find(self._name)) is None:
            fix = f"Name the true labels' column with {self._flag}."
            self._absence = self._absence or header.lacks(f"column {self._name!r}", fix)
            if self._has_one_file and block.origin.format != "jsonl":
                raise self._absence
            return np.full(len(block), None)
        self._is_found = True
        if reader.is_models_answer(block, column):
            raise InputError(
                f"{block.origin.name}: column {column!r} holds the model's own answers "
                f"(--top-labels or --base-label). Name the true labels with {self._flag}."
            )
        truth = read_truth(block, column, reader)
        self._classes = reader.schema.classes
        labels = [label for label in truth if label is not None]
        is_multilabel = reader.config.multilabel
        if is_multilabel:
            labels = [name for label in labels for name in label]
        classes = set(self._classes)
        for name, count in Counter(labels).items():
            if name in classes:
                self._known += count
            elif not is_multilabel and self._lists_classes(name):
                problem = f"{shown(name)} is a list of classes. Keep one, or pass --multilabel."
                raise block.error(truth.tolist().index(name), column, problem)
            elif name in self._strangers or len(self._strangers) < _MAX_STRANGERS:
                self._strangers[name] += count
        return truth

    def _lists_classes(self, label: str) -> bool:
        """Taken for one unknown class, a list would count as wrong for every answer."""
        members = split_names(label)
        if len(members) < 2 and not label.startswith("["):
            return False
        names = ClassNames(self._classes)
        return all(map(names.find, members))

    def require_found(self) -> None:
        if self._absence and not self._is_found:
            raise self._absence
        if self._strangers and not self._known:
            raise InputError(
                f"No label in column {self._name!r} ({listing(self._strangers, 4)}) is one of the "
                f"classes ({listing(self._classes, 4)}). Check {self._flag}, or rename the "
                "classes with --classes."
            )

    def notes(self) -> list[str]:
        if not self._strangers:
            return []
        commonest = (name for name, _ in self._strangers.most_common())
        return [
            f"{self._strangers.total():,} of the true labels name a class that the model does not "
            f"have: {listing(commonest, 4)}."
        ]
