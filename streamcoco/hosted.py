"""What streamcoco's own interfaces need of a stream, beyond its public face. None is public."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from streamcoco.config import Config
from streamcoco.core.arrays import Bools, Bytes, Digests, Floats, Ints
from streamcoco.core.batch import Batch, Layout
from streamcoco.core.labeling import Labels
from streamcoco.core.state import Tree, read_ring
from streamcoco.engine import migrations, snapshot
from streamcoco.engine.policy import Decisions, Settled
from streamcoco.engine.quality.ledger import UNLABELLED
from streamcoco.engine.quality.picking import Comparison
from streamcoco.errors import InputError
from streamcoco.inputs import Reader
from streamcoco.relabeler import Relabeler
from streamcoco.results import Answers, Calibration, ClassName, FeedbackResult, Review, fields_of

# The columns of `Finalized`, and `served_labels`: the answers on arrival.
Departed = dict[str, Any]


class Step(NamedTuple):
    """One engine step for several requests."""

    outcomes: list[Answers | InputError]  # One for each request.
    departed: Departed
    record: Tree | None  # Inputs and outputs for `replay`, or None when nothing was added.


class Standing(NamedTuple):
    """Where an item stands with its true label. All false for an unknown one."""

    is_picked: bool = False  # By review, or by being escalated.
    is_escalated: bool = False
    is_labelled: bool = False


class HostedRelabeler(Relabeler):
    """Splits calls into checking and applying, so that a host can merge, journal and replay."""

    @property
    def reader(self) -> Reader:
        return self._reader

    @property
    def layout(self) -> Layout | None:
        return self._stream.layout

    @property
    def nbytes(self) -> int:
        return self._stream.nbytes()

    @property
    def has_legacy(self) -> bool:
        """Whether it has inherited anything that is not taken up yet."""
        return self._stream.legacy is not None

    def knows(self, id: str) -> bool:
        return self._stream.window.sequence(id) is not None

    def id_keys(self) -> Digests:
        """A hash of every id that it has any trace of."""
        return self._stream.id_keys()

    def saved(self, into: Bytes | None = None) -> bytes:
        """As `to_bytes`, but a view that spares the last copy, for which callers would wait."""
        data = snapshot.dump(self.classes, self._reader.columns, self._stream, into)
        return cast(bytes, data.data)

    def sums(self) -> dict[str, Any]:
        """The counts of `stats` that can fall, unscaled, at a small part of its cost."""
        monitor, tally = self._stream.monitor, self._stream.monitor.tally
        outcomes, by_class = tally.outcomes * bool(tally.samples), tally.by_class.tolist()
        parts = {
            "feedback_weight": outcomes,
            "base_correct": outcomes[1],
            "correct": outcomes[:, 1],
            "proposed_correct": outcomes[:, :, 1],
            "fixed": outcomes[0, 1],
            "broken": outcomes[1, 0],
            "proposed_fixed": outcomes[0, :, 1],
            "proposed_broken": outcomes[1, :, 0],
        }
        return {name: float(part.sum()) for name, part in parts.items()} | {
            "changed": monitor.counts["changed"],
            "feedback": tally.samples,
            "class_feedback": by_class[0],
            "class_base_correct": by_class[1],
            "class_correct": by_class[2],
        }

    def prepare(self, **arguments: Any) -> Batch:
        """Validate `push`'s arguments. It reads no state, so any thread may call it."""
        return self._reader.batch(**arguments)

    def step(self, batches: Sequence[Batch]) -> Step:
        """Answer several requests with one engine step. Each is refused alone."""
        retries = self._retry_filter()
        accepted: list[Any] = []
        for batch in batches:
            try:
                accepted.append(retries.accept(batch))
            except InputError as error:
                accepted.append(error)
        answers, departures, added = self._run(retries)
        record = None if added is None else self._record(added, answers.take(slice(len(added))))
        outcomes = [
            entry
            if isinstance(entry, InputError)
            else self._answers(entry[0], answers.take(entry[1]), batch)
            for entry, batch in zip(accepted, batches, strict=True)
        ]
        return Step(outcomes, self._departed(departures), record)

    def replay(self, record: Tree) -> None:
        """Apply a journalled step again. Its answers win over those computed now."""
        self._reader.columns.update(record.get("columns", {}))
        self._stream.push(
            record["batch"], migrations.answers(record["answers"], self._stream.policy)
        )

    def teach(self, ids: Sequence[str], labels: Any, kind: str) -> FeedbackResult:
        """As `feedback`, with labels that `reader.labels` gave, maybe in an earlier release."""
        return self._feedback(ids, labels, kind)

    def calibrate_batch(self, batch: Batch, labels: Any) -> Calibration:
        """Its labels are as those of `teach`."""
        return self._calibrate(batch, self._reader.coded(labels))

    def model_confidence(self, batch: Batch) -> Floats:
        """The model's own probability of its label."""
        return self._stream.policy.model_alone(batch.scores, batch.base_labels).confidence

    def compare(self, ids: Sequence[str], labels: Any) -> tuple[Bools, Comparison]:
        """What `Picking` tests of these known items' labels, which the engine is not told."""
        stream, ledger = self._stream, self._stream.monitor.ledger
        assert stream.engine is not None
        sequences = np.array([stream.window.sequence(item) for item in ids], np.int64)
        base, truths = read_ring(ledger.base, sequences), self._reader.coded(labels)
        comparison = stream.engine.learner.likeness.compare(sequences, ledger)
        return stream.labeling.is_right(base, truths), comparison

    def mark_fallback(self, ids: Any) -> list[str]:
        """Note that the model's label was what these items got. Returns the unknown ids."""
        unknown = []
        for item_id in self._reader.ids(ids):
            if (sequence := self._stream.window.sequence(item_id)) is None:
                unknown.append(item_id)
            else:
                self._stream.fall_back(sequence)
        return unknown

    def drain(self) -> Departed:
        """As `flush`."""
        return self._departed(self._settle_all())

    def final_answers(self) -> tuple[Labels, Floats]:
        """As `flush` on a stream with no feedback: column numbers, and the final probabilities."""
        return self._stream.settle_with_probabilities()

    def peek(self) -> Departed:
        """The window's items as they would be finalized now. Nothing changes."""
        engine = self._stream.engine
        return self._departed([self._stream.settle(engine.peek())] if engine and len(self) else [])

    def draw(self, count: int) -> Tree | None:
        """What `review` would choose, as a record for `apply_draw`. Nothing changes."""
        return self._draw(count)

    def apply_draw(self, draw: Tree | None) -> Review:
        return self._apply_draw(draw)

    def standing(self, id: str) -> Standing:
        if (sequence := self._stream.window.sequence(id)) is None:
            return Standing()
        ledger = self._stream.monitor.ledger
        slots = np.array([sequence % ledger.capacity])
        marks = ledger.is_picked(slots), ledger.escalate[slots], ledger.status[slots] != UNLABELLED
        return Standing(*(bool(mark[0]) for mark in marks))

    def unasked_escalations(self) -> int:
        """How many escalated items review would give before any other."""
        return len(self._escalations(asked=False))

    def awaited_escalations(self) -> set[str]:
        """The escalated items that review has given, and that still have no label."""
        return set(map(self._stream.window.id_of, self._escalations(asked=True).tolist()))

    def review_again(self, ids: Sequence[str]) -> Review:
        """What review gave of these items. Nothing changes."""
        return self._review_of(np.array(list(map(self._stream.window.sequence, ids)), np.int64))

    def likeliest(self, id: str, count: int) -> list[ClassName]:
        """A known item's likeliest classes, always with the model's and the engine's choice."""
        stream, ledger = self._stream, self._stream.monitor.ledger
        sequences = np.array([stream.window.sequence(id)])
        answer = ledger.read(sequences, stream.window.end)
        chances = answer.probabilities[0].copy()
        for label in (answer.base[0], answer.proposed[0]):
            chances[label > 0 if self.config.multilabel else label[label >= 0]] = np.inf
        # Were ties broken by column, the answer would be the one that is out of line.
        seed = [int(read_ring(ledger.digests, sequences)[0]), int(sequences[0])]
        ties = np.random.default_rng(seed).random(len(chances))
        return [self.classes[column] for column in np.lexsort((ties, -chances))[:count]]

    def reconfigured(self, config: Config) -> Self:
        """A copy with other settings, which keeps the items, the counts and what was learned."""
        for key in ("score_kind", "multilabel"):
            if getattr(config, key) != getattr(self.config, key):
                raise InputError(f"{key} cannot change within a stream. Start a new model_version.")
        copy = type(self)(self.classes, config)
        if len(self) > copy._stream.window.size:
            raise InputError("window: the stream holds more items than that. Flush it first.")
        copy._reader.columns.update(self._reader.columns)
        # Rebuilding forgets which answers the labels vouch for, and a new target needs none.
        is_same_engine = replace(config, target_accuracy=self.config.target_accuracy) == self.config
        earlier = None if is_same_engine else self._stream.policy
        snapshot.restore(copy._stream, snapshot.parse(self.to_bytes()), earlier)
        if copy._stream.engine is not None and copy._stream.window.end:
            copy._stream.engine.set_bar()
        return copy

    def _escalations(self, *, asked: bool) -> Ints:
        """The sequence numbers of those with no label."""
        ledger, waiting = self._stream.monitor.ledger, self._stream.monitor.waiting()
        is_asked = read_ring(ledger.asked, waiting)
        return waiting[read_ring(ledger.escalate, waiting) & (is_asked == asked)]

    def _record(self, batch: Batch, answers: Decisions) -> Tree:
        record = {"batch": batch, "answers": answers._asdict()}
        is_first = self._reader.columns and self._stream.items == len(batch)
        return record | {"columns": self._reader.columns} if is_first else record

    def _warn(self, warning: str | None) -> None:
        """Its host passes the warning on."""

    def _answers(self, ids: Sequence[str], decisions: Decisions, batch: Batch) -> Answers:
        fields = self._on_arrival(ids, decisions) | self._reader.remarks(ids, batch)
        return Answers(**fields, classes=list(self.classes))

    def _departed(self, parts: list[Settled]) -> Departed:
        served = [label for part in parts for label in self._stream.policy.named(part.on_arrival)]
        return fields_of(self._finalized(parts)) | {"served_labels": served}
