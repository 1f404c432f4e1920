"""The column of labels that the model itself chose, beside its scores."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcoco.config import Config, shown
from streamcoco.inputs.spelling import ClassNames
from streamcoco.tables.block import Block
from streamcoco.tables.decode.cells import as_name_lists, as_names
from streamcoco.tables.decode.columns import listing
from streamcoco.tables.decode.scores import objects
from streamcoco.tables.options import Columns


class BaseLabelColumn:
    """A column that no flag names is used only if its first rows hold nothing but classes."""

    def __init__(self, columns: Columns, config: Config, note: Callable[[str], None]) -> None:
        self._multilabel = config.multilabel
        self._note = note
        self._is_used: bool | None = None  # Until a row has a value.
        if columns.base_label:
            self._is_used = True
        elif config.thresholds or config.class_weights or config.score_kind == "label":
            self._is_used = False  # These say how the model decides.

    def read(self, block: Block, column: str | None, classes: Sequence[str]) -> NDArray[np.object_]:
        """Each row's class, or in multi-label mode a list of them. None for an empty cell."""
        if column is None or self._is_used is False:
            return np.full(len(block), None)
        names, cells = ClassNames(classes), block.column(column)
        rows = as_name_lists(cells) if self._multilabel else [[text] for text in as_names(cells)]
        spelled = {text: names.label(text) for text in {t for row in rows for t in row or ()}}
        found = set(spelled.values()) - {None}
        strangers = found - set(classes)
        if self._is_used is None and found:
            self._is_used = not strangers
            if self._is_used:
                self._note(f"the model's own labels are read from {shown(column)}.")
        if not self._is_used:
            return np.full(len(block), None)
        labels: list[Any] = [
            None if row is None else [name for text in row if (name := spelled[text])]
            for row in rows
        ]
        for row, label in enumerate(labels if strangers else ()):
            for name in strangers.intersection(label or ()):
                problem = f"{shown(name)} is not one of the classes ({listing(classes)})."
                raise block.error(row, column, f"{problem} Empty it, or pass --no-base-label.")
        return objects(labels if self._multilabel else [next(iter(one), None) for one in labels])
