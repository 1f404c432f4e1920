"""What was served for the items still in a window, and when. The engine has no clock."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from streamcoco.results import Label


class Given(NamedTuple):
    """One item's answer. All is None for an item that a store of format 1 held."""

    time: float | None = None  # Unix seconds.
    served: Label | None = None
    base: Label | None = None
    truth: Label | None = None  # From feedback.


class OpenAnswers:
    """One entry for each item of a window, oldest first."""

    def __init__(self, saved: Mapping[str, Sequence[Any]]) -> None:
        self._given = {item: Given(*fields) for item, fields in saved.items()}

    def __contains__(self, item: str) -> bool:
        return item in self._given

    def export(self) -> Mapping[str, Sequence[Any]]:
        return self._given

    def add(self, ids: Sequence[str], time: float | None, served: Any, base: Any) -> None:
        for item, label, model_label in zip(ids, served, base, strict=True):
            self._given[item] = Given(time, label, model_label)

    def teach(self, ids: Sequence[str], truths: Sequence[Label]) -> None:
        for item, truth in zip(ids, truths, strict=True):
            if given := self._given.get(item):
                self._given[item] = given._replace(truth=truth)

    def fall_back(self, ids: Sequence[str]) -> None:
        for item in ids:
            if given := self._given.get(item):
                self._given[item] = given._replace(served=given.base)

    def peek(self, ids: Sequence[str]) -> list[Given]:
        return [self._given[item] for item in ids]

    def take(self, ids: Sequence[str]) -> list[Given]:
        return [self._given.pop(item) for item in ids]

    def keep_newest(self, count: int) -> None:
        self.take(list(islice(self._given, len(self._given) - count)))
