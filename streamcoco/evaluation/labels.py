"""True labels from a second file, joined to the log on id."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from streamcoco.errors import InputError
from streamcoco.tables.block import Block, whole_file
from streamcoco.tables.decode.cells import as_ids, as_names
from streamcoco.tables.decode.columns import Header, count_recognized, listing
from streamcoco.tables.decode.items import ItemReader, Objects
from streamcoco.tables.decode.scores import objects
from streamcoco.tables.decode.truth import TruthColumn
from streamcoco.tables.options import Log
from streamcoco.tables.read.folders import list_files
from streamcoco.tables.read.sources import read_blocks

Key = tuple[str | None, str]  # The stream, where the file names it, and the id.


class LabelFile:
    """Held in memory. Of two labels for one id, the later is taken as a correction."""

    def __init__(self, path: Path, log: Log) -> None:
        self._path = path
        self._log = log
        self._files = list_files([path])
        self._column = TruthColumn(log.columns.label, "--label", self._files)
        self._labels: dict[Key, Any] | None = None
        self._unused: set[Key] = set()
        self._corrected = 0
        self._stream_of: dict[str, str] = {}
        self._first_ids: list[str] = []

    def read(self, block: Block, reader: ItemReader) -> Objects:
        if self._labels is None:  # Not before now: the log's first rows name the classes.
            with whole_file():
                self._labels = self._load(reader)
            self._unused = set(self._labels)
        header = Header(block)
        if (column := reader.roles(block).id) is None:
            raise header.lacks("column 'id' to join --labels on", "Name it with --id.")
        ids = reader.ids(block, column)
        self._first_ids = self._first_ids or ids[:3]
        streams = reader.streams(block) or [""] * len(ids)
        truth = []
        for row, (stream, name) in enumerate(zip(streams, ids, strict=True)):
            key: Key = (stream, name) if (stream, name) in self._labels else (None, name)
            truth.append(self._labels.get(key))
            self._unused.discard(key)
            is_by_id_alone = key[0] is None and truth[-1] is not None
            if is_by_id_alone and self._stream_of.setdefault(name, stream) != stream:
                problem = f"{name!r} is in two streams. Add the stream column to {self._path}."
                raise block.error(row, column, problem)
        return objects(truth)

    def _load(self, reader: ItemReader) -> dict[Key, Any]:
        columns = self._log.columns
        syntax = replace(self._log.syntax, input_format=None)
        labels: dict[Key, Any] = {}
        for block in read_blocks(self._files, syntax, partial(count_recognized, columns)):
            if not isinstance(block, Block):
                continue
            header = Header(block)
            id_column = header.find(columns.id or "id") or header.require("id", "--id")
            ids = as_ids(block.column(id_column))
            streams: list[str | None] = [None] * len(block)
            if columns.stream and (column := header.find(columns.stream)):
                streams = [name or "" for name in as_names(block.column(column))]
            truth = self._column.read(block, reader)
            for row, (stream, name, label) in enumerate(zip(streams, ids, truth, strict=True)):
                if label is None:
                    continue
                if not name:
                    raise block.error(row, id_column, "the id is missing. Fill it in.")
                labels[stream, name] = self._merged(
                    labels.get((stream, name), label), label, reader
                )
        self._column.require_found()
        return labels

    def _merged(self, earlier: Any, label: Any, reader: ItemReader) -> Any:
        """A partial label replaces only the marks that it has."""
        if not isinstance(label, dict):
            self._corrected += earlier != label
            return label
        if isinstance(earlier, list):
            earlier = dict.fromkeys(reader.schema.classes, False) | dict.fromkeys(earlier, True)
        self._corrected += any(earlier.get(name, mark) != mark for name, mark in label.items())
        return earlier | label

    def require_found(self) -> None:
        if self._labels and len(self._unused) == len(self._labels):
            raise InputError(
                f"No id in {self._path} ({listing([name for _, name in self._labels][:3])}) is in "
                f"the log ({listing(self._first_ids)}). Ids are compared as text. Check --id."
            )

    def notes(self) -> list[str]:
        notes = self._column.notes()
        if self._unused:
            ids = listing(sorted(name for _, name in self._unused), 3)
            notes.append(f"{len(self._unused):,} of the labelled ids are not in the log: {ids}.")
        if self._corrected:
            notes.append(f"{self._corrected:,} of the labels replaced an earlier one for their id.")
        return notes
