"""A log's way through the engine: rows go in, and come out in the same order with answers."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from streamcoco.config import Config
from streamcoco.core.arrays import Ints
from streamcoco.errors import InputError
from streamcoco.relabeler import Relabeler
from streamcoco.tables.background import Ahead
from streamcoco.tables.backlog import Answered, Backlog
from streamcoco.tables.batcher import StreamBatcher
from streamcoco.tables.block import Block, Pause
from streamcoco.tables.calibration import Calibration
from streamcoco.tables.decode.columns import count_recognized, listing
from streamcoco.tables.decode.items import ItemReader, Items, Objects, Schema, by_stream
from streamcoco.tables.decode.refusals import in_flag_terms
from streamcoco.tables.decode.scores import classes_named_in, named_scores
from streamcoco.tables.names import ClassNames
from streamcoco.tables.options import Feedback, Log
from streamcoco.tables.read.sources import Progress, is_pipe, read_blocks

MAX_STREAMS = 10_000
# A quiet stream would hold up all later rows. So at every multiple of this many rows of input,
# those that have waited this long are settled. The rule depends on row numbers alone.
PATIENCE_ROWS = 1 << 18


class Purpose(Protocol):
    """What a run wants of each block besides the engine's input. Called on the reading thread."""

    def truth(self, block: Block, reader: ItemReader) -> Objects | None:
        """The true labels that the engine may be told."""

    def keep(self, block: Block, reader: ItemReader, truth: Objects | None) -> pa.Table:
        """What to hand back with the answers. It is also called for a block without rows."""


@dataclass(frozen=True, slots=True)
class _Decoded:
    kept: pa.Table
    positions: Ints
    streams: list[tuple[str, Items]]
    end: int  # The rows read so far, kept or not.


class Pipeline:
    def __init__(
        self,
        log: Log,
        files: list[Path],
        *,
        finalize: bool,
        feedback: Feedback,
        config: Config | None = None,
        schema: Schema | None = None,
    ) -> None:
        """`config` and `schema` come from a saved state."""
        self.batchers: dict[str, StreamBatcher] = {}
        self.config = config or make_config(log)
        if feedback.delay + 2 * log.batch_size > self.config.horizon and not config:
            self.config = make_config(log, horizon=feedback.delay + 2 * log.batch_size)
        self.schema = schema or Schema(classes=list(log.classes))
        self.reader = ItemReader(
            log.columns,
            self.schema,
            classes_are_stated=bool(log.classes),
            multilabel=self.config.multilabel,
        )
        self._log = log
        self._files = files
        self._backlog = Backlog()
        self._calibration: Calibration | None = None
        self._read = partial(
            read_blocks, syntax=log.syntax, recognize=partial(count_recognized, log.columns)
        )
        self._new_batcher = partial(
            StreamBatcher,
            backlog=self._backlog,
            batch_size=log.batch_size,
            finalize=finalize,
            feedback=feedback,
        )

    def adopt(self, name: str, engine: Relabeler) -> StreamBatcher:
        self.batchers[name] = self._new_batcher(engine)
        return self.batchers[name]

    def run(
        self,
        purpose: Purpose,
        *,
        progress: Progress,
        max_wait: float | None = None,
        keep_stream: Callable[[str], bool] | None = None,
    ) -> Generator[Answered, None, None]:
        blocks = self._read(
            self._files, folders=self._log.inputs, max_wait=max_wait, progress=progress
        )
        decoded = Ahead(self._decode(blocks, purpose, keep_stream), depth=2)
        with closing(decoded), closing(self._backlog):
            for part in decoded:
                if isinstance(part, Pause):
                    self._settle()
                else:
                    self._add(part)
                yield from self._backlog.release()
            self._settle()
            yield from self._backlog.release()

    def _add(self, part: _Decoded) -> None:
        if len(part.positions):
            self._backlog.add(part.kept, part.positions)
        for name, items in part.streams:
            (self.batchers.get(name) or self._start(name, items)).add(items)
        if part.end % PATIENCE_ROWS == 0:
            self._settle(before=part.end - PATIENCE_ROWS)

    def _settle(self, before: float = np.inf) -> None:
        for batcher in self.batchers.values():
            batcher.settle(before)

    def _start(self, name: str, items: Items) -> StreamBatcher:
        if len(self.batchers) == MAX_STREAMS:
            raise InputError(
                f"{items.place(0)}: a run may have at most {MAX_STREAMS:,} streams. Check that "
                "--stream names the right column, or split the input."
            )
        config = self.config
        if isinstance(config.proportions, dict):
            config = replace(config, proportions=spell_shares(config.proportions, self.schema))
        try:
            engine = Relabeler(self.schema.classes, config)
        except InputError as error:
            classes = listing(self.schema.classes)
            raise InputError(f"{in_flag_terms(error)} The classes are {classes}.") from None
        if self._calibration:
            self._calibration.apply(name, engine)
        return self.adopt(name, engine)

    def _decode(
        self,
        blocks: Generator[Block | Pause, None, None],
        purpose: Purpose,
        keep_stream: Callable[[str], bool] | None,
    ) -> Generator[_Decoded | Pause, None, None]:
        count = 0
        with closing(blocks):
            for whole in blocks:
                if isinstance(whole, Pause):
                    yield whole
                    continue
                for block in _cut_at_deadlines(whole, count):
                    positions = np.arange(count, count + len(block))
                    count += len(block)
                    streams = self.reader.streams(block)
                    if keep_stream and streams:
                        verdicts = {name: keep_stream(name) for name in set(streams)}
                        rows = np.flatnonzero([verdicts[name] for name in streams])
                        block, positions = block.take(rows), positions[rows]
                        streams = [streams[row] for row in rows]
                    truth, parts = None, []
                    if len(block):
                        self._find_classes(block)
                        items = self.reader.read(block, positions)
                        self._read_calibration()
                        if (truth := purpose.truth(block, self.reader)) is not None:
                            items = replace(items, truth=truth)
                        parts = list(by_stream(items, streams))
                    kept = purpose.keep(block, self.reader, truth)
                    yield _Decoded(kept, positions, parts, count)

    def _find_classes(self, first: Block) -> None:
        """Where each row names its own classes, listing them all takes a pass of its own."""
        if self.schema.classes or named_scores(first, self.reader.roles(first)) is None:
            return
        if any(map(is_pipe, self._files)):
            raise InputError(
                f"{first.origin.name}: each row names its own classes, and a pipe can be read "
                "only once. List them all with --classes."
            )
        self.schema.classes = classes_named_in(
            row
            for block in self._read(self._files, folders=self._log.inputs)
            if isinstance(block, Block) and len(block)
            for row in named_scores(block, self.reader.roles(block)) or ()
        )

    def _read_calibration(self) -> None:
        if self._log.calibration and not self._calibration:
            self._calibration = Calibration(self._log, self.schema, self.config.multilabel)


def make_config(log: Log, **more: int) -> Config:
    try:
        return Config(**{**log.settings, **more})
    except InputError as error:
        raise InputError(in_flag_terms(error)) from None


def spell_shares(shares: dict[str, float], schema: Schema) -> dict[str, float]:
    names = ClassNames(schema.classes)
    return {names.find(name) or name: share for name, share in shares.items()}


def _cut_at_deadlines(block: Block, start: int) -> Iterator[Block]:
    cuts = range(PATIENCE_ROWS - start % PATIENCE_ROWS, len(block), PATIENCE_ROWS)
    if not cuts:
        yield block
        return
    for rows in np.split(np.arange(len(block)), cuts):
        yield block.take(rows)
