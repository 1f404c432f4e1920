"""One stream's whole state, on column numbers: the window, the engine, and its records."""

import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from streamcoco.config import Config
from streamcoco.core.archive import Rows, fill_missing
from streamcoco.core.arrays import Digests, Floats, Ints
from streamcoco.core.batch import Batch, Layout
from streamcoco.core.hashing import id_keys
from streamcoco.core.labeling import Labels
from streamcoco.core.state import (
    Growing,
    Stateful,
    Tree,
    copy_run,
    fill_ring,
    read_ring,
    run_of,
    write_ring,
)
from streamcoco.core.window import Window
from streamcoco.engine import coverage, inheritance, tuning
from streamcoco.engine.engine import Departures, Engine
from streamcoco.engine.policy import Decisions, Policy, Proposal, Settled
from streamcoco.engine.quality.accuracy import TRUE
from streamcoco.engine.quality.ledger import UNLABELLED
from streamcoco.engine.quality.monitor import Monitor
from streamcoco.results import ClassName
from streamcoco.stats import Hold

_FILL_FROM = 256  # Earlier items that give the medians for missing features.


class StreamState(Growing):
    STATE = ("legacy", "unseen_keys", "_unseen_from")
    RINGS = ("_scores",)

    def __init__(
        self, classes: tuple[ClassName, ...], config: Config, shares: Floats | None
    ) -> None:
        self.config = config
        self.shares = shares
        self.policy = Policy(classes, config)
        self.labeling = self.policy.labeling
        self.window = Window(
            config.window_for(len(classes)), config.horizon, config.max_age_seconds
        )
        self.capacity, self._tuning = self.window.capacity, tuning.DEFAULT
        self.monitor = Monitor(self.window, self.policy, self._tuning.labels)
        tally = weakref.proxy(self.monitor.tally)  # A cycle would delay freeing the stream.
        self.policy.costs.true_counts = lambda: tally.details[TRUE]
        # The model's own scores for the window. The engine keeps decision scores.
        self._scores = np.zeros((1, len(classes)), np.float32)
        # Both are set by the first call, which shows what inputs the stream has.
        self.layout: Layout | None = None
        self.engine: Engine | None = None
        self.legacy: Tree | None = None  # From `inheritance.bequeath`, until it is taken up.
        # The earlier stream's items in this one's window. They are nobody's here, as if erased.
        self.unseen_keys: Digests = np.zeros(0, np.uint64)
        self._unseen_from = 0

    @property
    def is_shadow(self) -> bool:
        shadow = self.config.shadow
        return not self.monitor.has_gained if shadow == "until_gain" else shadow

    @property
    def hold(self) -> Hold | None:
        if (shadow := self.config.shadow) and self.is_shadow:
            return "until_gain" if shadow == "until_gain" else "shadow"
        return "guard" if self.monitor.guard.active else None

    @property
    def items(self) -> int:
        return self.window.end - len(self.unseen_keys)

    def items_before(self, sequence: int) -> int:
        return sequence - min(len(self.unseen_keys), max(0, sequence - self._unseen_from))

    @property
    def finalized(self) -> int:
        return self.items_before(self.window.first)

    @property
    def holds_back(self) -> bool:
        """Whether the model's labels are served in place of the engine's."""
        return self.hold is not None

    def set_shadow(self, shadow: bool | Literal["until_gain"]) -> None:
        config = replace(self.config, shadow=shadow)
        if not self.is_shadow:  # What showed a gain before cannot show it again.
            self.monitor.holds.trial_from = self.window.end
        self.config, self.monitor.has_gained = config, False

    def parts(self) -> Iterator[Stateful]:
        yield from (self.window, self.monitor, *([self.engine] if self.engine else []))

    def start(self, layout: Layout, like: Rows) -> Engine:
        self.layout = layout
        self.engine = Engine(self.config, self._tuning, self.window, self.policy, like, self.shares)
        own = weakref.proxy(self)  # In a cycle, a stream that is dropped would keep its memory.
        if self.legacy is not None and not inheritance.fits(self.legacy, like):
            self.legacy, self.monitor.counts["inherited"] = None, 0
        self.engine.learner.holds_back = lambda: own.hold is not None
        return self.engine

    def push(
        self, batch: Batch, recorded: Decisions | None = None
    ) -> tuple[Decisions, list[Settled]]:
        """Add new items. When replaying a journal, the `recorded` answers are the ones kept."""
        if len(batch.scores) <= (step := self.window.max_arrivals):
            return self._push(batch, recorded)
        spans = (slice(start, start + step) for start in range(0, len(batch), step))
        parts = [self._push(batch.take(span), recorded and recorded.take(span)) for span in spans]
        settled = [each for _, departed in parts for each in departed]
        return Decisions.join([answers for answers, _ in parts]), settled

    def _push(self, batch: Batch, recorded: Decisions | None) -> tuple[Decisions, list[Settled]]:
        rows, window, monitor = self._rows(batch), self.window, self.monitor
        engine, settled = self.engine or self.start(batch.layout, rows), []
        if self.legacy is not None:
            settled = self._inherit(self.legacy, engine, rows, batch.timestamps)
        first, hold = window.end, self.hold
        self.reserve(first + len(batch.scores))
        write_ring(self._scores, first, batch.scores)
        assert batch.ids is not None
        proposal, departures = engine.push(rows, batch.ids, batch.timestamps, batch.links)
        answers = recorded or self._decide(batch, rows, proposal, hold)
        monitor.note_answers(batch.digests, answers, proposal.leads)
        if hold:
            monitor.holds.cause, monitor.holds.until = hold, window.end
        if batch.unread is not None:
            monitor.note_unread(batch.unread.astype(bool))
        for each in departures:
            settled.append(self.settle(each))
        return answers, settled

    def _decide(self, batch: Batch, rows: Rows, proposal: Proposal, hold: Hold | None) -> Decisions:
        """The answers for the window's newest items."""
        assert self.engine is not None
        policy, (proposed, probabilities, _, signs, confidence) = self.policy, proposal
        base, served = policy.base_labels(batch.scores, rows.scores), proposed
        if hold:
            served, confidence = policy.held_back(base, confidence)
        given = policy.probabilities(batch.scores, base, served, probabilities, self._earned(hold))
        if policy.has_target:
            first = self.window.end - len(base)
            escalate, checked = self.engine.escalation.decide(signs, first, batch.digests)
            escalate |= confidence == 0
        else:
            escalate = checked = np.zeros(len(base), np.bool_)
        return Decisions(base, proposed, served, given, confidence, escalate, checked)

    def settle(self, departures: Departures) -> Settled:
        """The final answers for items that are leaving, less any that were erased."""
        (first, count, proposal), ledger = departures, self.monitor.ledger
        slots, ids = run_of(first, count, ledger.capacity), self.window.id_run(first, count)
        labels, confidence = proposal.labels[:count], proposal.confidence[:count]
        if not all(ids):  # An erased item has no id.
            (rows,) = (~ledger.erased[slots]).nonzero()
            slots, ids = (first + rows) % ledger.capacity, [ids[row] for row in rows]
            labels, confidence = labels[rows], confidence[rows]
        base, escalate = ledger.base[slots].copy(), ledger.escalate[slots].copy()
        if self.hold:
            labels, confidence = self.policy.held_back(base, confidence)
        return Settled(ids, base, labels, confidence, escalate, ledger.served[slots].copy())

    def settle_with_probabilities(self) -> tuple[Labels, Floats]:
        """Finalize a window that has no erased or labelled items, and is not empty."""
        assert self.engine is not None
        first, count, proposal = departures = self.engine.finalize(len(self.window))
        final, scores = self.settle(departures), copy_run(self._scores, first, count)
        engine, earned = proposal.probabilities, self._earned(self.hold)
        return final.served, self.policy.probabilities(
            scores, final.base, final.served, engine, earned
        )

    def feedback(self, sequences: Ints, truths: Labels, sampled: bool) -> None:
        engine, monitor = self.engine, self.monitor
        if engine is None or not len(sequences):
            return
        compare = partial(engine.learner.likeness.compare, ledger=monitor.ledger)
        lesson = monitor.note_feedback(sequences, truths, sampled, compare)
        engine.learner.feedback(lesson)
        engine.escalation.note_delays(self.window.end - lesson.sequences[lesson.is_asked])
        if self.config.shadow == "until_gain" and not monitor.has_gained:
            monitor.has_gained = monitor.holds.ends_trial(monitor.tally)

    def draw(self, count: int) -> Tree | None:
        """Choose items for review. Only those whose inputs are still kept can teach."""
        engine = self.engine
        if engine is None:
            return None
        cover = partial(coverage.cover, engine.context, engine.example_index)
        return self.monitor.draw(count, engine.archive.capacity, cover)

    def note_draw(self, draw: Tree) -> Ints:
        return self.monitor.note_draw(draw)

    def id_keys(self) -> Digests:
        """The hashed ids in every place that `forget` clears."""
        keys = [
            id_keys(self.window.ids),
            self.unseen_keys,
            *([self.engine.examples.keys] if self.engine else []),
        ]
        return np.concatenate(keys + ([self.legacy["keys"]] if self.legacy else []))

    def forget(self, ids: Sequence[str]) -> int:
        sequences, keys = np.array(self.window.drop_ids(ids), np.int64), id_keys(ids)
        # An example outlives its id, and still tells which item it was.
        older = self.engine.examples.sequences_of(keys) if self.engine else sequences
        (unseen,) = np.isin(self.unseen_keys, keys).nonzero()
        self.unseen_keys[unseen], older = 0, np.append(older, self._unseen_from + unseen)
        self.erase(np.union1d(sequences, older), keys, self.window.end)
        if self.legacy is not None:
            self.legacy = inheritance.without(self.legacy, keys)
        self.monitor.counts["forgotten"] += len(sequences)
        return len(sequences)

    def rebuild(self, saved: Tree) -> None:
        """Derive the engine's state from the facts, and from what another revision learned."""
        assert self.engine is not None
        self.engine.rebuild(saved["kept"], saved["weights"], saved["offsets"])
        ledger, end = self.monitor.ledger, self.window.end
        held = np.arange(max(0, end - ledger.capacity), end)
        unseen = self._unseen_from + self.unseen_keys.nonzero()[0]
        # Rebuilding has filled their rows.
        if len(erased := np.setdiff1d(held[read_ring(ledger.erased, held)], unseen)):
            self.erase(erased, np.zeros(0, np.uint64), end)
        sequences = np.arange(self.window.first, end)
        sequences = sequences[ledger.status[sequences % ledger.capacity] != UNLABELLED]
        self.engine.learner.pin(sequences, ledger.truths[sequences % ledger.capacity])

    def calibrate(self, batch: Batch, truths: Labels) -> None:
        usable = np.flatnonzero(self.labeling.is_class(truths))
        if len(usable):
            rows = self._rows(batch.take(usable))
            (self.engine or self.start(batch.layout, rows)).calibrate(rows, truths[usable])

    def fall_back(self, sequence: int) -> None:
        ledger, sequences = self.monitor.ledger, np.array([sequence])
        if sequence >= self.window.end - self.window.capacity:
            probabilities = self.labeling.model_probabilities(read_ring(self._scores, sequences))
        else:
            probabilities = self.labeling.spread(ledger.base[sequences % ledger.capacity])
        self.monitor.note_fallback(sequence, probabilities)

    def _earned(self, hold: Hold | None) -> float:
        """How far the engine's probabilities replace the model's."""
        assert self.engine is not None
        if hold is None and self.labeling.score_kind == "margin":  # Those have no scale to keep.
            return 1.0
        # The guard judges labels. Probabilities that true labels have borne out still stand.
        return self.engine.learner.weights.blend if hold in (None, "guard") else 0.0

    def bequeath(self) -> Tree | None:
        """All that a successor may take over, in this stream's classes."""
        window = self.window
        if self.engine is None:
            return self.legacy
        ids = window.id_run(window.first, len(window))
        keys = id_keys(ids) * np.array(list(map(bool, ids)), np.bool_)
        places = self._unseen_from + np.arange(len(self.unseen_keys)) - window.first
        keys[places[places >= 0]] = self.unseen_keys[places >= 0]
        return inheritance.bequeath(self.engine, keys, self.legacy)

    def _inherit(
        self, legacy: Tree, engine: Engine, arrivals: Rows, times: Floats | None
    ) -> list[Settled]:
        window, ledger, settled = self.window, self.monitor.ledger, list[Settled]()
        if window.end + len(arrivals.scores) < inheritance.TRIAL:
            return settled
        earlier = engine.archive.read(np.arange(window.end)[-engine.archive.capacity :])
        unseen = inheritance.inherit(engine, legacy, Rows.join(earlier, arrivals))
        self.legacy, self.unseen_keys, self._unseen_from = None, unseen.keys, window.end
        for start in range(0, len(unseen.keys), window.max_arrivals):
            part = np.arange(len(unseen.keys))[start : start + window.max_arrivals]
            self.reserve(window.end + len(part))
            ledger.reserve(window.end + len(part))
            fill_ring(ledger.erased, window.end, len(part), True)
            now = None if times is None else np.full(len(part), times.min())
            settled += map(
                self.settle, engine.push(unseen.rows.take(part), [""] * len(part), now)[1]
            )
            engine.learner.pin(self._unseen_from + part, unseen.truths[part])
        if len(unseen.keys):
            engine.learner.refit()
        return settled

    def _rows(self, batch: Batch) -> Rows:
        scores = self.policy.decision_scores(batch.scores, batch.base_labels)
        rows = Rows.of(batch, self.labeling, scores)
        if _has_missing(rows.features):
            rows = rows._replace(features=self._filled("features", rows.features))
        if batch.side_features is not None and _has_missing(rows.side_features):
            rows = rows._replace(side_features=self._filled("side_features", rows.side_features))
        return rows

    def _filled(self, name: str, values: Floats) -> Floats:
        """A call of one item has no median of its own."""
        earlier, end = values[:0], self.window.end
        if self.engine is not None:
            ring = getattr(self.engine.archive, name)
            earlier = read_ring(ring, np.arange(end - min(end, _FILL_FROM, len(ring)), end))
        return fill_missing(values, earlier)


def _has_missing(values: Floats) -> bool:
    return values.size > 0 and math.isnan(values.item(values.argmax()))  # A NaN is the greatest.
