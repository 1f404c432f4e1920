"""A column of true labels."""

from collections import Counter
from collections.abc import Sized

import numpy as np

from streamcoco.config import shown
from streamcoco.errors import InputError
from streamcoco.tables.block import Block
from streamcoco.tables.decode.cells import split_names
from streamcoco.tables.decode.columns import Header, listing
from streamcoco.tables.decode.items import ItemReader, Objects
from streamcoco.tables.names import ClassNames

_MAX_STRANGERS = 1000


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
        header = Header(block.origin, block.table.column_names)
        if (column := header.find(self._name)) is None:
            fix = f"Name the true labels' column with {self._flag}."
            self._absence = self._absence or header.lacks(f"column {self._name!r}", fix)
            if self._has_one_file and block.origin.format != "jsonl":
                raise self._absence
            return np.full(len(block), None)
        self._is_found = True
        truth = reader.truth(block, column)
        self._classes = reader.schema.classes
        labels = [label for label in truth if label is not None]
        is_multilabel = bool(labels) and isinstance(labels[0], list)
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
