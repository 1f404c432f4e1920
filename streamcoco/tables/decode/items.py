"""Blocks of rows, as the arguments that the engine takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamcoco.core.arrays import Floats, Ints
from streamcoco.errors import InputError
from streamcoco.tables.block import Block, Origin, place
from streamcoco.tables.decode.cells import as_name_lists, as_names
from streamcoco.tables.decode.columns import Header, Roles, listing
from streamcoco.tables.decode.numbers import at_one_precision, read_matrix
from streamcoco.tables.decode.scores import (
    classes_in_header,
    holds_named,
    objects,
    read_named,
    read_scores,
)
from streamcoco.tables.decode.times import read_times
from streamcoco.tables.names import ClassNames, fold
from streamcoco.tables.options import Columns

DEFAULT_STREAM = "default"
_TOTAL_WORDS = ("total", "grand_total", "sum")

Objects = NDArray[np.object_]


@dataclass(frozen=True, slots=True)
class Items:
    """Rows of one stream. Every array has one entry for each row."""

    arguments: dict[str, NDArray[Any]]  # Of `Relabeler.push`.
    positions: Ints  # In the whole input.
    origins: Objects
    lines: Ints
    truth: Objects  # None where it is unknown or was not asked for.

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: slice | Ints) -> "Items":
        arguments = {name: values[rows] for name, values in self.arguments.items()}
        return Items(
            arguments, self.positions[rows], self.origins[rows], self.lines[rows], self.truth[rows]
        )

    @staticmethod
    def join(parts: Sequence["Items"]) -> "Items":
        arguments = {
            name: np.concatenate([part.arguments[name] for part in parts])
            for name in parts[0].arguments
        }
        rest = ((part.positions, part.origins, part.lines, part.truth) for part in parts)
        return Items(arguments, *map(np.concatenate, zip(*rest, strict=True)))

    def keywords(self) -> dict[str, Any]:
        return {
            name: values.tolist() if values.dtype == object else values
            for name, values in self.arguments.items()
        }

    def place(self, row: int) -> str:
        return place(self.origins[row], self.lines[row])


@dataclass(slots=True, kw_only=True)
class Schema:
    """What every file of a run, and of later runs on its state, has to agree on."""

    classes: list[str] = field(default_factory=list)
    # The folded names of the columns behind each vector, in the order that the engine has them.
    vectors: dict[str, list[str]] = field(default_factory=dict)


class ItemReader:
    def __init__(
        self, columns: Columns, schema: Schema, *, classes_are_stated: bool, multilabel: bool
    ) -> None:
        self.columns = columns
        self.schema = schema
        self._classes_are_stated = classes_are_stated
        self._multilabel = multilabel
        self._has_links = False
        self._latest: tuple[list[str], Roles] | None = None
        self._score_sums: tuple[Origin, Floats] | None = None
        self._shapes: dict[str, tuple[int, ...]] | None = None

    def roles(self, block: Block) -> Roles:
        names = block.table.column_names
        if self._latest is None or self._latest[0] != names:
            self._latest = names, Header(block.origin, names).roles(self.columns)
        return self._latest[1]

    def notes(self) -> list[str]:
        """What the user may not have meant."""
        if self._shapes is None:
            return []
        if "links" in self._shapes and not self._has_links:
            return [f"no row has links in {self.columns.links!r}. Check --links."]
        if self._shapes.keys() & {"features", "side_features", "links"}:
            return []
        return ["the rows have no feature_* columns, which bring most of the gain. See --features."]

    def streams(self, block: Block) -> list[str] | None:
        """Each row's stream. Rows with an empty cell form one of their own."""
        column = self.roles(block).stream
        return None if column is None else [name or "" for name in as_names(block.column(column))]

    def ids(self, block: Block, column: str) -> list[str]:
        ids = as_names(block.column(column))
        if not all(ids):
            row = next(row for row, name in enumerate(ids) if not name)
            raise block.error(row, column, "the id is missing. Fill it in, or pass --no-id.")
        return ids  # type: ignore[return-value]

    def truth(self, block: Block, column: str) -> Objects:
        """Each row's true label, spelled as its class is, or None."""
        names = ClassNames(self.schema.classes)
        cells = block.column(column)
        if self._multilabel:
            return objects([_label_set(texts, names) for texts in as_name_lists(cells)])
        if pa.types.is_nested(cells.type) and cells.null_count < len(cells):
            row = cells.is_valid().index(True).as_py()
            raise block.error(row, column, "this is not one label. For lists, pass --multilabel.")
        texts = as_names(cells)
        labels = {text: names.label(text) for text in set(texts)}
        return objects([labels[text] for text in texts])

    def read(self, block: Block, positions: Ints) -> Items:
        """The rows of a block that is not empty, without their truth."""
        roles = self.roles(block)
        schema = self.schema
        schema.classes = schema.classes or classes_in_header(block, roles)
        arguments = {"scores": read_scores(block, roles, schema.classes, self._classes_are_stated)}
        for name in ("features", "side_features", "ovo"):
            if columns := self._vector_columns(block, name, getattr(roles, name)):
                arguments[name] = (
                    objects(read_named(block, *columns))
                    if holds_named(block, columns)
                    else at_one_precision(read_matrix(block, columns))
                )
        if roles.id is not None:
            arguments["ids"] = objects(self.ids(block, roles.id))
        if roles.links is not None:
            links = as_name_lists(block.column(roles.links))
            self._has_links |= any(links)
            arguments["links"] = objects([ids or [] for ids in links])
        if roles.timestamp is not None:
            arguments["timestamps"] = read_times(
                block, roles.timestamp, self.columns.time_format, is_first=self._shapes is None
            )
        self._require_same_shapes(block, arguments)
        self._refuse_totals(block, arguments["scores"])
        origins = np.full(len(block), block.origin, dtype=object)
        return Items(arguments, positions, origins, block.lines, np.full(len(block), None))

    def _vector_columns(self, block: Block, role: str, columns: list[str]) -> list[str]:
        """The columns in the order of the first file, whichever order this one has."""
        names = [fold(name) for name in columns]
        known = self.schema.vectors.setdefault(role, names)
        if names == known:
            return columns
        if sorted(names) == sorted(known):
            return [columns[names.index(name)] for name in known]
        if columns and known and 1 in (len(names), len(known)):
            return columns  # Lists in one file and columns in another: only widths can tell.
        changed = sorted(set(names) ^ set(known))
        raise InputError(
            f"{place(block.origin, block.lines[0])}: the columns for --{role.replace('_', '-')} "
            f"differ from those of earlier rows, in {listing(changed)}. Keep them the same; a new "
            "model needs its own run and state."
        )

    def _refuse_totals(self, block: Block, scores: NDArray[Any]) -> None:
        """A spreadsheet's last row of sums would pass for an item, where scores are logits."""
        if not block.origin.is_delimited or scores.dtype == object:
            return
        sums = scores.sum(axis=0)
        if self._score_sums and self._score_sums[0] is block.origin:
            sums += self._score_sums[1]
        self._score_sums = block.origin, sums
        title = fold(block.table.column(0)[-1].as_py())
        if title.startswith(_TOTAL_WORDS) and np.allclose(2 * scores[-1], sums, rtol=0.01):
            where = place(block.origin, block.lines[-1])
            raise InputError(f"{where}: this row holds the totals of the others. Remove it.")

    def _require_same_shapes(self, block: Block, arguments: dict[str, NDArray[Any]]) -> None:
        shapes = {name: values.shape[1:] for name, values in arguments.items()}
        self._shapes = self._shapes or shapes
        for name in sorted(shapes.keys() | self._shapes.keys()):
            if shapes.get(name) != self._shapes.get(name):
                now, before = (_describe(each.get(name)) for each in (shapes, self._shapes))
                fix = "Pass --no-id." if name == "ids" else "Every row needs the same."
                raise InputError(
                    f"{place(block.origin, block.lines[0])}: for {name}, this row has {now}, but "
                    f"earlier rows have {before}. {fix}"
                )


def _describe(shape: tuple[int, ...] | None) -> str:
    return "nothing" if shape is None else f"{shape[0]} numbers" if shape else "names"


def _label_set(texts: list[str] | None, names: ClassNames) -> list[str] | None:
    if texts and len(texts) == len(names.classes) > 2 and set(texts) <= {"0", "1"}:
        return [name for name, mark in zip(names.classes, texts, strict=True) if mark == "1"]
    labels = [label for text in texts or () if (label := names.label(text))]
    return list(dict.fromkeys(labels)) if labels or texts == [] else None


def by_stream(items: Items, streams: Sequence[str] | None) -> Iterator[tuple[str, Items]]:
    if streams is None:
        yield DEFAULT_STREAM, items
        return
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(streams):
        rows.setdefault(name, []).append(row)
    for name, members in rows.items():
        yield name, items.take(np.array(members))
