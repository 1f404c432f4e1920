"""One stream's whole state, on column numbers: the window, the engine, and its records."""

import numpy as np

from streamcoco.config import Config
from streamcoco.core.archive import Rows
from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.batch import Batch, Layout
from streamcoco.core.labeling import Labels
from streamcoco.core.state import Tree
from streamcoco.core.window import Window
from streamcoco.engine.engine import Departures, Engine
from streamcoco.engine.policy import Decisions, Policy
from streamcoco.engine.quality.ledger import UNLABELLED
from streamcoco.engine.quality.monitor import Monitor


class StreamState:
    def __init__(self, classes: int, config: Config, shares: Floats | None) -> None:
        self.config = config
        self.shares = shares
        self.policy = Policy(classes, config)
        self.labeling = self.policy.labeling
        self.window = Window(config.window_for(classes), config.horizon, config.max_age_seconds)
        self.monitor = Monitor(self.window, self.policy)
        # Both are set by the first call, which shows what inputs the stream has.
        self.layout: Layout | None = None
        self.engine: Engine | None = None

    @property
    def holds_back(self) -> bool:
        """Whether the model's labels are served in place of the engine's."""
        return self.config.shadow or self.monitor.guard.active

    def start(self, layout: Layout, like: Rows) -> Engine:
        self.layout = layout
        self.engine = Engine(self.config, self.window, self.labeling, like, self.shares)
        return self.engine

    def push(
        self, batch: Batch, recorded: Decisions | None = None
    ) -> tuple[Decisions, list[Departures]]:
        """Add new items. When replaying a journal, the `recorded` answers are the ones kept."""
        engine, step = self._engine_for(batch), self.window.max_arrivals
        parts, departures = [], []
        for start in range(0, len(batch), step):
            rows = slice(start, start + step)
            part = batch if len(batch) <= step else batch.take(rows)
            probabilities, leaving = engine.push(part)
            departures += leaving
            if recorded is None:
                answers = self.policy.decide(part.scores, probabilities, self.holds_back)
            else:
                answers = recorded.take(rows)
            self.monitor.note_answers(part.digests, answers)
            parts.append(answers)
        return Decisions.join(parts), departures

    def feedback(self, sequences: Ints, truths: Labels, sampled: bool) -> None:
        engine = self.engine
        if engine is None:
            return
        lesson = self.monitor.note_feedback(sequences, truths, sampled, engine.scene.independence)
        if lesson.drifted:
            engine.forget()
        engine.learner.feedback(sequences[lesson.rows], truths[lesson.rows], sampled, lesson.is_new)

    def rebuild(self, saved: Tree) -> None:
        """Derive the engine's state from the facts, and from what another revision learned."""
        assert self.engine is not None
        self.engine.rebuild(saved)
        ledger, sequences = self.monitor.ledger, np.arange(self.window.first, self.window.end)
        sequences = sequences[ledger.status[sequences % ledger.capacity] != UNLABELLED]
        self.engine.learner.pin(sequences, ledger.truths[sequences % ledger.capacity])

    def calibrate(self, batch: Batch, truths: Labels) -> None:
        usable = np.flatnonzero(self.labeling.is_class(truths))
        if len(usable):
            rows = Rows.of(batch.take(usable), self.labeling)
            self._engine_for(batch).calibrate(rows, truths[usable])

    def fall_back(self, sequence: int) -> None:
        assert self.engine is not None
        archive, ledger = self.engine.archive, self.monitor.ledger
        sequences = np.array([sequence])
        if sequence >= self.window.end - archive.capacity:
            probabilities = self.policy.model_alone(archive.read(sequences).scores).probabilities
        else:
            probabilities = self.labeling.spread(ledger.base[sequences % ledger.capacity])
        self.monitor.note_fallback(sequence, probabilities)

    def _engine_for(self, batch: Batch) -> Engine:
        return self.engine or self.start(batch.layout, Rows.of(batch.take(slice(1)), self.labeling))
