"""A column of true labels."""

from collections import Counter

import numpy as np

from streamcoco.errors import InputError
from streamcoco.tables.block import Block
from streamcoco.tables.columns import Header, listing
from streamcoco.tables.items import ItemReader, Objects

_MAX_STRANGERS = 1000


class TruthColumn:
    """Some files, or some JSON objects, may lack the column. Their rows have no label."""

    def __init__(self, name: str, flag: str) -> None:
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
            return np.full(len(block), None)
        self._is_found = True
        truth = reader.truth(block, column)
        self._classes = reader.schema.classes
        labels = [label for label in truth if label is not None]
        if labels and isinstance(labels[0], list):
            labels = [name for label in labels for name in label]
        classes = set(self._classes)
        for name, count in Counter(labels).items():
            if name in classes:
                self._known += count
            elif name in self._strangers or len(self._strangers) < _MAX_STRANGERS:
                self._strangers[name] += count
        return truth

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
