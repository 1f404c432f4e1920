"""The public face of one stream."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from streamcoco.config import Config, shown
from streamcoco.core.batch import Batch, Layout
from streamcoco.core.state import Tree
from streamcoco.engine import reports, snapshot
from streamcoco.engine.engine import Departures
from streamcoco.engine.policy import Decisions, named
from streamcoco.engine.retries import RetryFilter, check_layout
from streamcoco.engine.stream import StreamState
from streamcoco.errors import InputError
from streamcoco.inputs import Reader
from streamcoco.inputs.containers import list_of
from streamcoco.results import (
    Calibration,
    ClassName,
    Explanation,
    FeedbackResult,
    Finalized,
    Result,
)
from streamcoco.stats import Stats

_DEFAULTS = Config()


class Step(NamedTuple):
    """One engine step for several requests."""

    outcomes: list[Result | InputError]  # One for each request. Their `finalized` is empty.
    finalized: Finalized
    record: Tree | None  # Inputs and outputs for `replay`, or None when nothing was added.


class Relabeler:
    """Labels each item of one stream together with the items that came just before it.

    It has no clock, thread or global state, so the same calls give the same results. A refused
    call raises `InputError` and changes nothing. Use it from one thread at a time.

    Args:
        classes: Strings or integers, in the order of the score columns.
        config: The stream's settings.
    """

    def __init__(self, classes: Any, config: Config = _DEFAULTS) -> None:
        self.reader = Reader(classes, config)
        self._stream = StreamState(len(self.reader.classes), config, self.reader.proportions)
        self._no_answers = self._stream.monitor.ledger.read(np.zeros(0, np.int64), 0)

    @property
    def classes(self) -> tuple[ClassName, ...]:
        return self.reader.classes

    @property
    def config(self) -> Config:
        return self._stream.config

    def push(
        self,
        scores: Any,
        *,
        features: Any = None,
        ids: Any = None,
        ovo: Any = None,
        side_features: Any = None,
        links: Any = None,
        timestamps: Any = None,
    ) -> Result:
        """Add n items and answer them at once.

        Args:
            scores: (n, C) the model's output, or a mapping of class to score for each item.
            features: (n, d) vectors in which similar items are close.
            ids: n strings, made up when absent. A known id gets its first answer again.
            ovo: (n, C(C-1)/2) one-vs-one margins. Positive means the pair's first class.
            side_features: (n, e) a second modality, which the model never saw.
            links: For each item, the ids of related items.
            timestamps: n event times in seconds, which `max_age_seconds` needs.
        """
        batch = self.reader.batch(
            scores=scores,
            features=features,
            ids=ids,
            ovo=ovo,
            side_features=side_features,
            links=links,
            timestamps=timestamps,
        )
        retries = self._retry_filter()
        item_ids, places = retries.accept(batch)
        answers, finalized, _ = self._run(retries)
        return self._result(
            item_ids, answers.take(places) if retries.retried else answers, finalized
        )

    def feedback(
        self, ids: Any, labels: Any, kind: Literal["sample", "correction"] = "sample"
    ) -> FeedbackResult:
        """Give true labels for items within the horizon.

        Use `kind="correction"` for labels that are reported only when the answer was wrong. They
        teach the engine, but accuracy and the guard count samples only.
        """
        if not isinstance(kind, str) or kind not in ("sample", "correction"):
            raise InputError(f'kind must be "sample" or "correction", not {shown(kind)}.')
        ids = self.reader.ids(ids)
        if not self.config.multilabel:
            labels = list_of("labels", labels)
        truths = self.reader.truths(labels, len(ids))
        stream, counts = self._stream, self._stream.monitor.counts
        is_class = stream.labeling.is_class(truths).tolist()
        found = [stream.window.sequence(item_id) for item_id in ids]
        rows = [row for row, sequence in enumerate(found) if sequence is not None]
        repeated_before = counts["repeated_feedback"]
        sequences = np.array([found[row] for row in rows], np.int64)
        stream.feedback(sequences, truths[rows], sampled=kind == "sample")
        counts["unknown_feedback"] += len(ids) - len(rows)
        repeated = counts["repeated_feedback"] - repeated_before
        unknown = [item for item, sequence in zip(ids, found, strict=True) if sequence is None]
        strangers = [str(labels[row]) for row in rows if not is_class[row]]
        counts["unknown_class_labels"] += len(strangers)
        return FeedbackResult(
            matched=len(rows) - repeated,
            repeated=repeated,
            unknown=unknown,
            unknown_classes=tuple(dict.fromkeys(strangers)),
        )

    def calibrate(
        self,
        scores: Any,
        labels: Any,
        *,
        features: Any = None,
        ovo: Any = None,
        side_features: Any = None,
    ) -> Calibration:
        """Learn from labelled rows that the model was not trained on. They count in no accuracy."""
        batch = self.prepare(scores=scores, features=features, ovo=ovo, side_features=side_features)
        return self.calibrate_batch(batch, labels)

    def flush(self) -> Finalized:
        """Settle and return all that is still in the window. What was learned is kept."""
        engine, count = self._stream.engine, len(self._stream.window)
        return self._finalized([engine.finalize(count)] if engine and count else [])

    def explain(self, id: str) -> Explanation:
        """Why an item that is still in the window has the label that it has now."""
        window = self._stream.window
        sequence = window.sequence(self.reader.ids([id])[0])
        if sequence is None or sequence < window.first:
            state = "is unknown" if sequence is None else "has been finalized"
            raise InputError(f"id: {shown(id)} {state}. Only items in the window can be explained.")
        return reports.explain(self.classes, self._stream, sequence)

    def stats(self) -> Stats:
        return reports.stats(self.classes, self._stream)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state, for its owner alone. The file is replaced whole or not at all."""
        target = Path(path)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".streamcoco-") as folder:
            (Path(folder) / "stream").touch(0o600)
            with (Path(folder) / "stream").open("wb") as draft:
                draft.write(self.to_bytes())
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, target)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Relabeler":
        """A copy that goes on exactly as the saved one would have."""
        return cls.from_bytes(Path(path).read_bytes())

    # The rest serves streamcoco's own hosts, and is not public.

    @property
    def layout(self) -> Layout | None:
        return self._stream.layout

    def prepare(self, **arguments: Any) -> Batch:
        """Validate `push`'s arguments. It reads no state, so any thread may call it."""
        return self.reader.batch(**arguments)

    def step(self, batches: Sequence[Batch]) -> Step:
        """Answer several requests with one engine step. Each is refused alone."""
        retries = self._retry_filter()
        accepted: list[Any] = []
        for batch in batches:
            try:
                accepted.append(retries.accept(batch))
            except InputError as error:
                accepted.append(error)
        answers, finalized, record = self._run(retries)
        nothing = self._finalized([])
        outcomes = [
            entry
            if isinstance(entry, InputError)
            else self._result(entry[0], answers.take(entry[1]), nothing)
            for entry in accepted
        ]
        return Step(outcomes, finalized, record)

    def replay(self, record: Tree) -> None:
        """Apply a journalled step again. Its answers win over those computed now."""
        self._stream.push(record["batch"], Decisions(**record["answers"]))

    def calibrate_batch(self, batch: Batch, labels: Any) -> Calibration:
        stream, labeling = self._stream, self._stream.labeling
        truths = self.reader.truths(labels, len(batch))
        if not len(batch):
            raise InputError("scores: there are no rows to calibrate on. Send at least one.")
        check_layout(stream.layout, batch.layout)
        stream.calibrate(batch, truths)
        seen = truths.any(axis=0) if labeling.multilabel else np.unique(truths) >= 0
        right = labeling.same(labeling.model_labels(batch.scores), truths)
        return Calibration(
            rows=len(batch), classes_seen=int(seen.sum()), base_accuracy=float(right.mean())
        )

    def mark_fallback(self, ids: Any) -> list[str]:
        """Note that the model's label was what these items got. Returns the unknown ids."""
        unknown = []
        for item_id in self.reader.ids(ids):
            if (sequence := self._stream.window.sequence(item_id)) is None:
                unknown.append(item_id)
            else:
                self._stream.fall_back(sequence)
        return unknown

    def peek(self) -> Finalized:
        """The window's items as they would be finalized now. Nothing changes."""
        engine = self._stream.engine
        return self._finalized([engine.peek()] if engine and len(self) else [])

    def set_shadow(self, on: bool) -> None:
        self._stream.config = replace(self.config, shadow=on)

    def knows(self, id: str) -> bool:
        return self._stream.window.sequence(id) is not None

    def __len__(self) -> int:
        return len(self._stream.window)

    def __bool__(self) -> bool:
        return True  # An empty window does not make a relabeler false.

    @property
    def nbytes(self) -> int:
        stream = self._stream
        parts = (stream.window, stream.monitor, stream.engine)
        return sum(part.nbytes(stream.window.end) for part in parts if part is not None)

    def to_bytes(self) -> bytes:
        return snapshot.dump(self.classes, self._stream)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Relabeler":
        tree = snapshot.parse(data)
        facts = tree["facts"]
        config = Config(**facts["config"])
        # An "auto" window keeps the size that it had, whatever this version would choose.
        relabeler = cls(facts["classes"], replace(config, window=facts["window_size"]))
        relabeler._stream.config = config
        snapshot.restore(relabeler._stream, tree)
        return relabeler

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)

    def _retry_filter(self) -> RetryFilter:
        return RetryFilter(self._stream.window, self._stream.monitor.ledger, self._stream.layout)

    def _run(self, retries: RetryFilter) -> tuple[Decisions, Finalized, Tree | None]:
        """The answers for the new items, followed by those for the retried ones in reverse."""
        departures: list[Departures] = []
        stream, parts, record = self._stream, [], None
        if retries.retried:  # Read first: the new items may push them past the horizon.
            retried = np.array(retries.retried[::-1])
            parts.append(stream.monitor.ledger.read(retried, stream.window.end))
            stream.monitor.counts["retries"] += len(retried)
        if (batch := retries.merged()) is not None:
            answers, departures = stream.push(batch)
            parts.insert(0, answers)
            record = {"batch": batch, "answers": answers._asdict()}
        return Decisions.join(parts or [self._no_answers]), self._finalized(departures), record

    def _result(self, ids: Sequence[str], answers: Decisions, finalized: Finalized) -> Result:
        return Result(
            ids=list(ids),
            labels=named(self.classes, answers.served),
            probabilities=answers.probabilities,
            confidence=self._stream.policy.confidence(answers.probabilities),
            base_labels=named(self.classes, answers.base),
            changed=~self._stream.labeling.same(answers.served, answers.base),
            proposed_labels=named(self.classes, answers.proposed),
            finalized=finalized,
        )

    def _finalized(self, parts: list[Departures]) -> Finalized:
        policy = self._stream.policy
        ids, probabilities, scores = Departures.join(parts, len(self.classes))
        final = policy.decide(scores, probabilities, self._stream.holds_back)
        return Finalized(
            ids=ids,
            labels=named(self.classes, final.served),
            base_labels=named(self.classes, final.base),
            confidence=policy.confidence(final.probabilities),
            changed=~policy.labeling.same(final.served, final.base),
        )
