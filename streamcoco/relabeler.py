"""The public face of one stream."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from streamcoco.config import Config, plain, shown
from streamcoco.core.arrays import Digests, Ints
from streamcoco.core.batch import Batch
from streamcoco.core.hashing import id_keys
from streamcoco.core.state import Tree, read_ring
from streamcoco.engine import explanations, inheritance, reports, snapshot
from streamcoco.engine.policy import Decisions, Settled, named
from streamcoco.engine.quality.ledger import UNLABELLED
from streamcoco.engine.retries import RetryFilter, check_layout
from streamcoco.engine.stream import StreamState
from streamcoco.errors import InputError
from streamcoco.inputs import Reader
from streamcoco.inputs.spelling import fold
from streamcoco.results import (
    Calibration,
    ClassName,
    Explanation,
    FeedbackResult,
    Finalized,
    Result,
    Review,
)
from streamcoco.stats import Stats

MAX_REVIEW = 10_000

_DEFAULTS = Config()


class Relabeler:
    """Labels each item of one stream together with the items that came just before it.

    It has no clock, thread or global state, so the same calls give the same results. A refused
    call raises `InputError` and changes nothing. Use it from one thread at a time.

    Args:
        classes: Strings or integers, in the order of the score columns.
        config: The stream's settings.
    """

    def __init__(self, classes: Any, config: Config = _DEFAULTS) -> None:
        self._reader = Reader(classes, config)
        self._stream = StreamState(self._reader.classes, config, self._reader.proportions)
        self._no_answers = self._stream.monitor.ledger.read(np.zeros(0, np.int64), 0)
        base, _, served, _, confidence, escalate, _ = self._no_answers
        self._none_settled = Settled([], base, served, confidence, escalate, served)
        self._compared = 0  # The items that the reader knows labels to be picked from.

    @property
    def classes(self) -> tuple[ClassName, ...]:
        return self._reader.classes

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
        base_labels: Any = None,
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
            base_labels: The labels that the model itself chose, if not by its best score.
        """
        batch = self._reader.batch(
            scores=scores,
            features=features,
            ids=ids,
            ovo=ovo,
            side_features=side_features,
            links=links,
            timestamps=timestamps,
            base_labels=base_labels,
        )
        retries = self._retry_filter()
        item_ids, places = retries.accept(batch)
        answers, departures, _ = self._run(retries)
        answers = answers.take(places) if retries.retried else answers
        fields = self._on_arrival(item_ids, answers)
        if remarks := self._reader.remarks(item_ids, batch):
            fields |= remarks
            self._warn(remarks["warning"])
        return Result(**fields, finalized=self._finalized(departures))

    def feedback(
        self, ids: Any, labels: Any, kind: Literal["sample", "correction"] = "sample"
    ) -> FeedbackResult:
        """Give true labels for items within the horizon.

        Use `kind="correction"` for labels that are reported only when the answer was wrong. They
        teach the engine, but accuracy and the guard count samples only. In multi-label mode a label
        may be partial, as in `{"spam": True}`.
        """
        ids = self._reader.ids(ids)
        report = self._feedback(ids, self._reader.labels(labels, len(ids)), kind)
        return self._reader.completed(report, labels)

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
        batch = self._reader.batch(
            scores=scores, features=features, ovo=ovo, side_features=side_features
        )
        summary = self._calibrate(batch, self._reader.truths(labels, len(batch)))
        self._warn(" ".join(self._reader.doubts()))
        return summary

    def flush(self) -> Finalized:
        """Settle and return all that is still in the window. What was learned is kept."""
        return self._finalized(self._settle_all())

    def review(self, count: int) -> Review:
        """Pick at most `count` unlabelled items whose true labels would teach and prove the most.

        Escalated items come first. Send the labels through `feedback`, as late and as incomplete as
        need be. No item comes twice.
        """
        return self._apply_draw(self._draw(count))

    def explain(
        self, id: str, at: Literal["now", "served"] = "now", label: Any = None
    ) -> Explanation:
        """Why an item in the window has the label that it has now, or why any got its answer.

        `label` names the class to set against that label; in multi-label mode, the one to explain.
        """
        if not isinstance(at, str) or at not in ("now", "served"):
            raise InputError(f'at must be "now" or "served", not {shown(at)}.')
        stream, column = (
            self._stream,
            None if label is None else self._reader.column("label", label),
        )
        sequence = stream.window.sequence(self._reader.ids([id])[0])
        if sequence is None or stream.engine is None:
            raise InputError(f"id: {shown(id)} is unknown, or older than the horizon.")
        if at == "served":
            if not stream.engine.learner.records.has(sequence, stream.window.end):
                raise InputError(f"id: the evidence for {shown(id)} is no longer kept.")
            return explanations.explain_served(self.classes, stream, sequence, column)
        if sequence < stream.window.first:
            raise InputError(
                f"id: {shown(id)} has been finalized. Only items in the window can be explained "
                'as they are now. Ask with at="served".'
            )
        return explanations.explain_now(self.classes, stream, sequence, column)

    def forget(self, ids: Any) -> int:
        """Erase these items: their ids, inputs, answers and labels. Returns how many were known."""
        count = self._stream.forget(self._reader.ids(ids))
        self._reader.drop_examples()  # Nothing tells whose they are.
        return count

    def successor(self, classes: Any, config: Config | None = None) -> Self:
        """A new stream for a retrained model or other classes, with what this one has learned.

        It warns when nothing can carry over. This stream is left as it is.
        """
        heir = type(self)(classes, config or self._config_for(classes))
        legacy = (
            self._stream.bequeath() if heir.config.multilabel == self.config.multilabel else None
        )
        if legacy is not None:
            columns = np.array(self._reader.columns_of(heir.classes))
            names = _name_keys(heir.classes)
            legacy = inheritance.renamed(legacy, heir._stream.labeling, columns, names)
        if legacy is None:
            _warn_of_no_legacy(
                "there are no labelled examples or items with features of these classes"
            )
        else:
            heir._stream.legacy = legacy
            heir._reader.columns.update(self._reader.columns)
            heir._stream.monitor.counts["inherited"] = int(inheritance.is_example(legacy).sum())
        return heir

    def set_shadow(self, on: bool | Literal["until_gain"]) -> None:
        """Switch shadow mode. With "until_gain", a live stream must show its gain on new items."""
        self._stream.set_shadow(on)

    def stats(self) -> Stats:
        return replace(
            reports.stats(self.classes, self._stream),
            unread_examples=self._reader.unread_examples,
            unknown_id_examples=self._reader.unknown_ids,
            unknown_class_examples=self._reader.unknown_classes,
            doubts=tuple(self._reader.doubts()),
        )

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
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A copy that goes on exactly as the saved one would have."""
        return cls.from_bytes(Path(path).read_bytes())

    def __len__(self) -> int:
        return self._stream.items - self._stream.finalized

    def __bool__(self) -> bool:
        return True  # An empty window does not make a relabeler false.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return snapshot.dump(self.classes, self._reader.columns, self._stream).tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tree = snapshot.parse(data)
        facts = tree["facts"]
        config = Config(**facts["config"])
        # An "auto" window keeps the size that it had, whatever this version would choose.
        relabeler = cls(facts["classes"], replace(config, window=facts["window_size"]))
        relabeler._stream.config = config
        relabeler._reader.columns.update(facts["columns"])
        snapshot.restore(relabeler._stream, tree)
        return relabeler

    def _feedback(self, ids: Sequence[str], labels: Any, kind: str) -> FeedbackResult:
        if not isinstance(kind, str) or kind not in ("sample", "correction"):
            raise InputError(f'kind must be "sample" or "correction", not {shown(kind)}.')
        truths = self._reader.coded(labels)
        stream, counts = self._stream, self._stream.monitor.counts
        is_class = stream.labeling.is_class(truths).tolist()
        found = [stream.window.sequence(item_id) for item_id in ids]
        rows = [row for row, sequence in enumerate(found) if sequence is not None]
        repeated_before = counts["repeated_feedback"]
        sequences = np.array([found[row] for row in rows], np.int64)
        if kind == "sample":
            self._compare(sequences, truths[rows])
        stream.feedback(sequences, truths[rows], sampled=kind == "sample")
        counts["unknown_feedback"] += len(ids) - len(rows)
        repeated = counts["repeated_feedback"] - repeated_before
        unknown = [item for item, sequence in zip(ids, found, strict=True) if sequence is None]
        strangers = [str(labels[row]) for row in rows if not is_class[row]]
        if strangers and stream.engine is not None:
            named_rows = sequences[[not is_class[row] for row in rows]]
            stream.engine.examples.name(named_rows, _name_keys(strangers))
        counts["unknown_class_labels"] += len(strangers)
        self._reader.note_unknown(unknown, strangers)
        return FeedbackResult(
            matched=len(rows) - repeated,
            repeated=repeated,
            unknown=unknown,
            unknown_classes=tuple(dict.fromkeys(strangers)),
        )

    def _compare(self, sequences: Ints, truths: Any) -> None:
        ledger, end = self._stream.monitor.ledger, self._stream.window.end
        is_new = read_ring(ledger.status, sequences) == UNLABELLED
        base = read_ring(ledger.base, sequences[is_new])
        self._reader.compare(truths[is_new], base, end - self._compared)
        self._compared = end

    def _calibrate(self, batch: Batch, truths: Any) -> Calibration:
        stream, labeling = self._stream, self._stream.labeling
        if batch.unread is not None:  # They would teach that the model fails where it may not.
            example = shown(next(filter(None, batch.unread)))
            rows = np.flatnonzero(~batch.unread.astype(bool))
            if not len(rows):
                raise InputError(
                    f"scores: no answer was understood, as {example}. Check the classes."
                )
            batch, truths = batch.take(rows), truths[rows]
        if not len(batch):
            raise InputError("scores: there are no rows to calibrate on. Send at least one.")
        check_layout(stream.layout, batch.layout)
        self._check_legacy(batch)
        stream.calibrate(batch, truths)
        seen = (truths > 0).any(axis=0) if labeling.multilabel else np.unique(truths) >= 0
        base = stream.policy.model_alone(batch.scores, batch.base_labels).base
        self._reader.compare(truths, base, len(batch))
        right = labeling.is_right(base, truths)
        return Calibration(
            rows=len(batch), classes_seen=int(seen.sum()), base_accuracy=float(right.mean())
        )

    def _check_legacy(self, batch: Batch) -> None:
        legacy = self._stream.legacy
        if legacy is not None and not inheritance.fits(legacy, batch):
            _warn_of_no_legacy("the features have another width")

    def _warn(self, warning: str | None) -> None:
        if warning:
            warnings.warn(warning, stacklevel=3)

    def _draw(self, count: int) -> Tree | None:
        count = plain(count)
        if isinstance(count, bool) or not isinstance(count, int) or not 0 <= count <= MAX_REVIEW:
            raise InputError(
                f"count must be a whole number from 0 to {MAX_REVIEW:,}, not {shown(count)}."
            )
        return self._stream.draw(count) if count else None

    def _apply_draw(self, draw: Tree | None) -> Review:
        return self._review_of(self._stream.note_draw(draw) if draw else np.zeros(0, np.int64))

    def _review_of(self, sequences: Ints) -> Review:
        stream, ledger = self._stream, self._stream.monitor.ledger
        base, proposed, served, *_ = ledger.read(sequences, stream.window.end)
        return Review(
            ids=[stream.window.id_of(sequence) for sequence in sequences.tolist()],
            labels=named(self.classes, served),
            base_labels=named(self.classes, base),
            proposed_labels=named(self.classes, proposed),
            confidence=ledger.confidence[sequences % ledger.capacity].tolist(),
            chances=ledger.chances[sequences % ledger.capacity].tolist(),
        )

    def _config_for(self, classes: Any) -> Config:
        """This stream's settings, less those that name a class which the new one lacks."""
        reader = Reader(classes, Config(multilabel=self.config.multilabel))
        changes: dict[str, Any] = {}
        for key in ("thresholds", "class_weights"):
            if isinstance(given := getattr(self.config, key), dict):
                kept = zip(given.items(), reader.columns_of(given), strict=True)
                changes[key] = dict(item for item, column in kept if column >= 0)
        if self._reader.proportions is not None and set(reader.classes) != set(self.classes):
            changes["proportions"] = "auto"
        return replace(self.config, **changes)

    def _settle_all(self) -> list[Settled]:
        engine, count = self._stream.engine, len(self._stream.window)
        return [self._stream.settle(engine.finalize(count))] if engine and count else []

    def _retry_filter(self) -> RetryFilter:
        return RetryFilter(self._stream.window, self._stream.monitor.ledger, self._stream.layout)

    def _run(self, retries: RetryFilter) -> tuple[Decisions, list[Settled], Batch | None]:
        """The answers for the new items, followed by those for the retried ones in reverse."""
        stream, answers = self._stream, self._no_answers
        departures: list[Settled] = []
        if retries.retried:  # Read first: the new items may push them past the horizon.
            again = stream.monitor.ledger.read(np.array(retries.retried[::-1]), stream.window.end)
            stream.monitor.counts["retries"] += len(retries.retried)
        if (batch := retries.merged()) is not None:
            self._check_legacy(batch)
            answers, departures = stream.push(batch)
        return Decisions.join([answers, again]) if retries.retried else answers, departures, batch

    def _on_arrival(self, ids: Sequence[str], answers: Decisions) -> dict[str, Any]:
        """The fields of `OnArrival`, less the remarks."""
        policy = self._stream.policy
        fields = policy.columns(answers)
        fields["ids"], fields["probabilities"] = list(ids), answers.probabilities
        fields["proposed_labels"] = policy.named(answers.proposed)
        return fields

    def _finalized(self, parts: list[Settled]) -> Finalized:
        final = Settled.join(parts or [self._none_settled])
        return Finalized(ids=list(final.ids), **self._stream.policy.columns(final))


def _name_keys(names: Sequence[ClassName]) -> Digests:
    return id_keys(fold(str(name)) for name in names)


def _warn_of_no_legacy(reason: str) -> None:
    warnings.warn(f"Nothing carries over to the successor: {reason}.", stacklevel=3)
