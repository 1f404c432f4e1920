"""The one door through which a stream's input passes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcoco.config import Config, shown
from streamcoco.core.arrays import Digests, Floats
from streamcoco.core.batch import Batch, Layout, Width
from streamcoco.errors import InputError, reading
from streamcoco.inputs.classes import Classes, ClassName
from streamcoco.inputs.containers import list_of, require_same_rows
from streamcoco.inputs.digests import absorb_links
from streamcoco.inputs.features import feature_names, read_features
from streamcoco.inputs.ids import read_distinct_ids, read_ids, read_links
from streamcoco.inputs.labels import read_chosen, read_labels, read_marks, true_label
from streamcoco.inputs.pairing import Pairing
from streamcoco.inputs.scores import read_ovo, read_scores
from streamcoco.inputs.signs import ScoreSigns
from streamcoco.inputs.timestamps import read_timestamps, refuse_leaps
from streamcoco.results import FeedbackResult

MAX_EXAMPLES = 5
_EXAMPLE_CHARACTERS = 60
# The same for every call, so that Python shows it once.
UNREAD_WARNING = (
    "some answers name no class, or several, and were not understood: see `unread`. Check the "
    "classes, and ask the model for one of them by name."
)

_MAX_SUGGESTIONS = 5  # For one call. Each is compared with every class.


class Reader:
    """Validates input for one set of classes. Any thread may call it.

    Attributes:
        classes: The class names as plain Python values, in the order of the score columns.
        proportions: (C,) expected shares when the config gives them, or else None.
        columns: By field, the column names of the first table of features. Later tables are put in
            that order. This belongs in what a stream saves.
        unread_examples: The first few answers that were not understood.
        unknown_ids: The latest few that feedback named and the stream did not know.
        unknown_classes: The latest few true labels that named no class.
    """

    def __init__(self, classes: Any, config: Config) -> None:
        if not isinstance(config, Config):
            raise InputError(f"config must be a streamcoco.Config, not {shown(config)}.")
        self._config = config
        with reading("classes"):
            self._classes = Classes(classes, multilabel=config.multilabel)
        self.classes: tuple[ClassName, ...] = self._classes.names
        self.spellings = self._classes.spellings
        self.columns: dict[str, list[str]] = {}
        self.unread_examples: tuple[str, ...] = ()
        self.unknown_ids: tuple[str, ...] = ()
        self.unknown_classes: tuple[str, ...] = ()
        self._signs = ScoreSigns(config)
        self.pairing = Pairing()
        self.proportions: Floats | None = None
        if isinstance(config.proportions, Mapping):
            self.proportions = self._classes.shares(
                config.proportions, multilabel=config.multilabel
            )

    def batch(
        self,
        *,
        scores: Any,
        features: Any = None,
        ids: Any = None,
        ovo: Any = None,
        side_features: Any = None,
        links: Any = None,
        timestamps: Any = None,
        base_labels: Any = None,
    ) -> Batch:
        """Check one call's items. The batch may share memory with the caller's arrays.

        An empty batch says nothing about widths, so its layout must not be held against a stream.
        """
        require_same_rows(scores=scores, features=features, side_features=side_features, ids=ids)
        read = read_scores(scores, self._classes, self._config, self._signs)
        (scores, chosen, unread), digests = read
        count = len(scores)
        width = side_width = None
        tables: dict[str, list[str]] = {}
        # Digests are stored, so the order in which the fields enter them is fixed.
        if features is not None:
            features, width = self._features("features", features, digests, tables)
        if side_features is not None:
            side_features, side_width = self._features(
                "side_features", side_features, digests, tables
            )
        if ovo is not None:
            ovo = read_ovo(ovo, len(self.classes), digests).astype(np.float32, copy=False)
        if links is not None:
            links = read_links(links, count)
            absorb_links(links, digests)
        if timestamps is not None:
            timestamps = read_timestamps(timestamps, count)
            if self._config.max_age_seconds is not None:
                refuse_leaps(timestamps, self._config.max_age_seconds)
        if base_labels is not None:
            with reading("base_labels"):
                stated = read_chosen(base_labels, count, self._classes, self._config.multilabel)
            chosen = stated if chosen is None else np.where(stated >= 0, stated, chosen)
        ids = None if ids is None else read_distinct_ids(ids, count)
        for field in tables if count else ():
            self.columns.setdefault(field, tables[field])
        return Batch(
            layout=Layout(width, side_width, ovo is not None),
            ids=ids,
            scores=scores,
            features=features,
            side_features=side_features,
            ovo=ovo,
            links=links,
            timestamps=timestamps,
            digests=digests,
            base_labels=chosen,
            unread=unread,
        )

    def _features(
        self, field: str, features: Any, digests: Digests, tables: dict[str, list[str]]
    ) -> tuple[Floats, Width]:
        if names := feature_names(features):
            tables[field] = names
        return read_features(field, features, digests, names, self.columns.get(field))

    def ids(self, ids: Any) -> tuple[str, ...]:
        """Ids as text. They may repeat."""
        return read_ids(ids)

    def column(self, field: str, name: Any) -> int:
        column = self._classes.column(name)
        if column is None or column < 0:
            raise InputError(
                f"{field}: {shown(name)} is not one of the classes {shown(self.classes)}."
            )
        return column

    def columns_of(self, names: Any) -> list[int]:
        """Each name's column, or -1."""
        return [-1 if (column := self._classes.column(name)) is None else column for name in names]

    def truths(self, labels: Any, count: int) -> NDArray[Any]:
        """True labels: (n,) columns or (n, C) marks. -1 is an unknown class, or no mark."""
        return self.coded(self.labels(labels, count))

    def labels(self, labels: Any, count: int) -> Any:
        """As `truths`, but a single label is a name, which a journal and a report can hold."""
        read = read_marks if self._config.multilabel else read_labels
        with reading("labels"):
            return read("labels", labels, count, self._classes)

    def other_classes(self, labels: Any) -> tuple[str, ...]:
        """The names that are no class, in true labels that `labels` has read. A matrix has none."""
        names: dict[str, Any] = {}
        for label in list_of("labels", labels) if len(getattr(labels, "shape", ())) < 2 else ():
            with suppress(InputError):  # A row of marks that only its matrix tells from names.
                found = true_label(label, self.spellings, self._config.multilabel) or ()
                names |= dict.fromkeys([found] if isinstance(found, str) else found)
        return tuple(name for name in names if name not in self._classes.columns)

    def completed(self, report: FeedbackResult, labels: Any) -> FeedbackResult:
        """With its names that are no class, and suggestions. Marks have no place for such names."""
        names = self.other_classes(labels) if self._config.multilabel else report.unknown_classes
        closest = {name: self.spellings.closest(name) for name in names[:_MAX_SUGGESTIONS]}
        columns = self._classes.columns
        meant = {name: self.classes[columns[close]] for name, close in closest.items() if close}
        return replace(report, unknown_classes=names, suggestions=meant)

    def coded(self, labels: Any) -> NDArray[Any]:
        """From `labels` to `truths`."""
        if self._config.multilabel:
            return labels
        return np.array([self._classes.columns.get(str(name), -1) for name in labels], np.int64)

    def compare(self, truths: NDArray[Any], answers: NDArray[Any], items: int) -> None:
        """Note how coded true labels, of so many new items, pair up with the model's own."""
        if not self._config.multilabel:
            pairs = zip(truths.tolist(), answers.tolist(), strict=True)
            named = ((self.classes[t], self.classes[a]) for t, a in pairs if min(t, a) >= 0)
            self.pairing.add(named, items)

    def note_unknown(self, ids: Sequence[str], labels: Sequence[str]) -> None:
        self.unknown_ids = _latest(self.unknown_ids, ids)
        self.unknown_classes = _latest(self.unknown_classes, labels)

    def drop_examples(self) -> None:
        self.unread_examples = self.unknown_ids = self.unknown_classes = ()

    def remarks(self, ids: Sequence[str], batch: Batch) -> dict[str, Any]:
        """Any `unread` and `warning`, for the answer to a batch that was taken."""
        warnings, unread = self.doubts(), None
        if not warnings and batch.unread is None:
            return {}
        if batch.unread is not None:
            unread = {item: text for item, text in zip(ids, batch.unread, strict=True) if text}
            examples = dict.fromkeys((*self.unread_examples, *unread.values()))
            self.unread_examples = tuple(examples)[:MAX_EXAMPLES]
            warnings.insert(0, UNREAD_WARNING)
        return {
            "unread": unread,
            "warning": " ".join(w[0].upper() + w[1:] for w in warnings),
        }

    def doubts(self) -> list[str]:
        """Signs, in what this reader has seen, that the input is not what it is taken for."""
        return [*filter(None, (self._signs.doubt(), self.pairing.doubt()))]


def _latest(examples: Sequence[str], more: Sequence[str]) -> tuple[str, ...]:
    newest_first = (text[:_EXAMPLE_CHARACTERS] for text in (*reversed(more), *examples))
    return tuple(dict.fromkeys(newest_first))[:MAX_EXAMPLES]
