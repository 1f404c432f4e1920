"""One model version's engine, with the journal that can rebuild it."""

import math
import time
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeVar, TypeVarTuple

import msgspec
import numpy as np

from streamcoco.core.arrays import Bytes
from streamcoco.core.batch import Batch
from streamcoco.core.hashing import hash_text, id_keys
from streamcoco.core.state import Tree
from streamcoco.engine import codec
from streamcoco.host.answers import LateNews, OpenAnswers, Truth, truth_of
from streamcoco.host.leases import Changes, Leases
from streamcoco.host.peaks import Peaks, raised
from streamcoco.host.stores.store import Entry, Snapshot
from streamcoco.host.texts import KeptTexts, Row
from streamcoco.host.timeline import Timeline
from streamcoco.hosted import Departed, HostedRelabeler, Step
from streamcoco.results import Calibration, FeedbackResult, Review
from streamcoco.stats import Stats

Arguments = TypeVarTuple("Arguments")
Outcome = TypeVar("Outcome")
# A method of `ModelVersion`. To be journalled, it needs a name in `_JOURNAL`.
Change = Callable[["ModelVersion", *Arguments], Outcome]

# A snapshot is due when the journal has outgrown it or would be slow to replay. Both bounds are
# multiples of what a snapshot costs, so snapshots take a bounded share of the time and the disk.
_MIN_JOURNAL_BYTES = 4 * 2**20
_JOURNAL_BYTES_RATIO = 6
# Labels leave a snapshot about as large as it was, so they may fill much less of the journal.
_MIN_LABEL_BYTES = 2**18
_LABEL_BYTES_RATIO = 1 / 8
_MIN_REPLAY_SECONDS = 5.0
_REPLAY_SECONDS_RATIO = 50
_MAX_SNAPSHOT_AGE = 300.0
_SNAPSHOT_BYTES_A_SECOND = 100e6  # Assumed of what no snapshot has been timed on yet.

# Beside the engine's own count: the objects of a model version, and for each class its entries in
# the reader, the latest status, the peaks and the metrics. Those hold several spellings of a name.
_VERSION_BYTES = 2**17
_CLASS_BYTES = 1500
_SPELLINGS = 4
_FEATURE_NAME_BYTES = 100


@dataclass(slots=True, kw_only=True)
class Setup:
    """What the host knows of a model version beyond its engine. Stored with each snapshot."""

    stated: list[str] | None = None  # Of "classes" and "score_kind", those that callers gave.
    settings_shadow: Any = False  # `shadow` in the settings, when they were last followed.
    stream_shadow: Any = None  # From a switch of the whole stream, which later versions take on.
    encoder: str | None = None  # The identity of the text encoder.
    warning: str | None = None  # Why it inherited nothing.
    replayed_retries: int = 0  # Those that only a journal recorded, so the engine's count lacks.


class Draft(NamedTuple):
    """What a model version notes while calls go on and its next snapshot is being stored."""

    ids: "array[int]"  # As `_stored_ids`, once it counts.
    journal: list[Entry]  # The changes that it lacks.


class ModelVersion:
    def __init__(self, name: str, engine: HostedRelabeler, setup: Setup) -> None:
        self.name = name
        self.given_name = name  # What its callers sent. Once set aside, it has another `name`.
        self.engine = engine
        self.setup = setup
        self.answers = OpenAnswers({})
        self.late = LateNews({})
        self.news: list[tuple[str, Truth]] = []  # What its last change told of finalized items.
        self.texts = KeptTexts({})
        self.leases = Leases({})
        self.peaks: Peaks = {}
        self.timeline = Timeline()
        self.created = self.used = time.time()
        self.saved: float | None = None  # None until the store has it.
        self.draft: Draft | None = None
        self.snapshot_bytes = 0
        self.snapshot_seconds = 0.0
        self._engine_bytes = self._growth = 0  # Its size at the snapshot, and what it has gained.
        self.journal_bytes = self._label_bytes = 0
        self.replay_seconds = 0.0
        self._stored_ids = array("Q")  # A hash of every id in its snapshot and its journal.
        self._class_bytes = sum(_CLASS_BYTES + _SPELLINGS * len(str(c)) for c in engine.classes)

    def restore(self, snapshot: Snapshot, records: Tree, journal: Iterable[Entry]) -> None:
        """Its engine is the snapshot's, and `records` are those that `snapshot` wrote beside it."""
        self.created, self.used = snapshot.created, snapshot.used
        self.answers, self.peaks = OpenAnswers(records["items"]), records["peaks"]
        self.setup = Setup(**records["setup"])
        self.texts = KeptTexts(records["texts"], records["earlier_texts"])
        self.given_name, self.late = records["given_name"], LateNews(records["late"])
        self.leases = Leases(records["leases"])
        self.timeline = Timeline(*records["timeline"])
        self.note_snapshot(snapshot, seconds=0.0)
        for entry in journal:
            name, arguments = codec.unpack(entry.data)
            self.used = entry.used
            self.apply(_JOURNAL[name], *arguments)
            self.answers.keep_newest(len(self.engine))
            self._note_entry(name, len(entry.data))

    @property
    def nbytes(self) -> int:
        parts = self.engine.nbytes + self.answers.nbytes + self.late.nbytes + self.texts.nbytes
        parts += self.leases.nbytes + self.timeline.points.nbytes
        names = sum(map(len, self.engine.reader.columns.values())) * _FEATURE_NAME_BYTES
        return parts + names + 8 * len(self._stored_ids) + self._class_bytes + _VERSION_BYTES

    def stats(self) -> Stats:
        stats = self.engine.stats()
        return replace(stats, retries=stats.retries + self.setup.replayed_retries)

    def apply(self, change: Change[*Arguments, Outcome], *arguments: *Arguments) -> Outcome:
        """Make a change, and note how long a replay of it will take."""
        start = time.perf_counter()
        outcome = change(self, *arguments)
        self.replay_seconds += time.perf_counter() - start
        return outcome

    def entry(self, change: Change[*Arguments, object], *arguments: *Arguments) -> Entry:
        """The record that makes this change again after a restart."""
        data = codec.pack([_JOURNAL_NAMES[change], arguments])
        self._note_entry(_JOURNAL_NAMES[change], len(data))
        entry = Entry(self.name, data, self.used)
        if self.draft is not None:
            self.draft.journal.append(entry)
        return entry

    def step(self, batches: Sequence[Batch]) -> Step:
        """In the journal it is `replay`, with its `compact` record."""
        return self.engine.step(batches)

    def replay(self, record: Tree) -> None:
        self.engine.replay(_with_labels_as(record, np.int16, np.int64))
        self.admit(record["batch"])

    def admit(self, batch: Batch) -> None:
        """The engine has taken these new items."""
        ids = batch.ids or ()
        self.answers.add(ids, self.used)
        self.late.drop(ids)  # An id may come again after the horizon.
        self.leases.drop(ids)
        self._note_ids(chain(ids, *batch.links or ()))

    def feedback(
        self,
        ids: list[str],
        labels: Any,
        kind: Literal["sample", "correction"],
        others: Sequence[list[str]] = (),
    ) -> FeedbackResult:
        """`others` has each label's names that are no class, for which marks have no place."""
        self._note_peaks()
        report = self.engine.teach(ids, labels, kind)
        truths = self._truths(labels)
        for truth, names in zip(truths, others, strict=False):
            if isinstance(truth, list):
                truth.extend(names)
        self.answers.teach(ids, truths)
        self._tell(ids, truths)
        return report

    def calibrate(self, batch: Batch, labels: Any) -> Calibration:
        return self.engine.calibrate_batch(batch, labels)

    def fall_back(self, ids: list[str]) -> list[str]:
        self._note_peaks()
        unseen = self.engine.mark_fallback(ids)
        self._tell(ids, [None] * len(ids))
        return unseen

    def review(self, draw: Tree) -> Review:
        self._note_peaks()
        return self.engine.apply_draw(draw)

    def lease(self, changes: Changes) -> None:
        self.leases.change(changes)

    def flush(self) -> Departed:
        return self.engine.drain()

    def set_shadow(self, shadow: bool | Literal["until_gain"]) -> None:
        self.engine.set_shadow(shadow)

    def keep_texts(self, ids: list[str], texts: list[str]) -> None:
        self._note_ids(ids)
        self.texts.add(ids, texts, self._horizon)

    def keep_earlier_texts(self, rows: Sequence[Row]) -> None:
        self._note_ids(row[1] for row in rows)
        self.texts.add_earlier(rows, self._horizon)

    def count_retries(self, total: int) -> None:
        self.setup.replayed_retries = total - self.engine.stats().retries

    def forget(self, ids: Sequence[str]) -> set[str]:
        """Returns the ids that it knew. If its records name any, it is then stored whole."""
        known = set(filter(self.engine.knows, ids))
        self.engine.reader.drop_examples()  # They may be of items that no record names.
        if np.isin(np.array(self._stored_ids), id_keys(ids)).any():
            self.engine.forget(ids)
            self.answers.erase(known)
            self.texts.forget(set(ids))
            self.leases.drop(ids)
            self.news, self.saved = [], None
        return known

    def take_results(self, items: Departed) -> dict[str, Any]:
        """The columns of the results log, for items that have left the window."""
        given = self.answers.take(items["ids"])
        times = [each.time for each in given]
        if None in times:  # An answer is reported with its time, or not at all.
            pairs = zip(times, items["served_labels"], strict=True)
            items["served_labels"] = [None if at is None else label for at, label in pairs]
        return items | {"times": times, "true_labels": [each.truth for each in given]}

    def snapshot(self, due: float, into: Bytes | None = None) -> Snapshot:
        data = self.engine.saved(into)
        when = None if due == math.inf else due
        records: Tree = {
            "items": self.answers.export(),
            "late": self.late.export(self.engine.knows),
        }
        records |= {"peaks": self.peaks, "setup": asdict(self.setup)}
        # Encoded here, as the codec would look at each text in search of arrays.
        for key, texts in ("texts", self.texts.export()), ("earlier_texts", [*self.texts.earlier]):
            records[key] = msgspec.Raw(msgspec.msgpack.encode(texts))
        records |= {"given_name": self.given_name, "leases": self.leases}
        answers = codec.pack(records | {"timeline": tuple(self.timeline)})
        return Snapshot(self.name, data, self.created, time.time(), self.used, when, answers)

    def new_draft(self) -> Draft:
        ids = array("Q", self.engine.id_keys().tobytes())
        ids.extend(map(hash_text, chain(self.texts.ids(), self.leases)))
        return Draft(ids, [])

    def note_snapshot(self, snapshot: Snapshot, seconds: float, draft: Draft | None = None) -> None:
        """The store now has this snapshot, and no journal but the draft's."""
        self._stored_ids, journal = draft or self.new_draft()
        self.draft = None
        self.saved, self.snapshot_bytes = snapshot.saved, len(snapshot.data)
        self.snapshot_seconds = seconds or self.snapshot_bytes / _SNAPSHOT_BYTES_A_SECOND
        self._engine_bytes, self._growth = self.engine.nbytes, 0
        self.journal_bytes = sum(len(entry.data) for entry in journal)
        self._label_bytes, self.replay_seconds = 0, 0.0

    @property
    def snapshot_time(self) -> float:
        """When the next snapshot is due."""
        if not self.journal_bytes or self.saved is None:
            return math.inf
        if self._has_long_journal():
            # Too slow for every step. A stream that has grown makes its next snapshot dearer.
            self._growth = max(0, self.engine.nbytes - self._engine_bytes)
            if self._has_long_journal():
                return 0.0
        return self.saved + _MAX_SNAPSHOT_AGE

    @property
    def _horizon(self) -> int:
        config = self.engine.config
        return max(config.horizon, config.window_for(len(self.engine.classes)))

    def _truths(self, labels: Any) -> list[Truth]:
        if isinstance(labels, list):
            return labels
        return [truth_of(self.engine.classes, marks) for marks in labels.tolist()]

    def _tell(self, ids: list[str], truths: Sequence[Truth]) -> None:
        self._note_ids(ids)
        self.news = [
            (item, truth)
            for item, truth in zip(ids, truths, strict=True)
            if item not in self.answers and self.engine.knows(item) and self.late.tell(item, truth)
        ]

    def _note_ids(self, ids: Iterable[str]) -> None:
        keys = array("Q", map(hash_text, ids))
        self._stored_ids.extend(keys)
        if self.draft is not None:
            self.draft.ids.extend(keys)

    def _note_entry(self, name: str, nbytes: int) -> None:
        self.journal_bytes += nbytes
        self._label_bytes += nbytes if name in ("feedback", "calibrate", "fallback") else 0

    def _note_peaks(self) -> None:
        self.peaks = raised(self.peaks, self.engine.sums())

    def _has_long_journal(self) -> bool:
        nbytes = self.snapshot_bytes + self._growth
        seconds = self.snapshot_seconds + self._growth / _SNAPSHOT_BYTES_A_SECOND
        max_bytes = max(_MIN_JOURNAL_BYTES, _JOURNAL_BYTES_RATIO * nbytes)
        max_seconds = max(_MIN_REPLAY_SECONDS, _REPLAY_SECONDS_RATIO * seconds)
        return (
            self.journal_bytes > max_bytes
            or self._label_bytes > max(_MIN_LABEL_BYTES, _LABEL_BYTES_RATIO * nbytes)
            or self.replay_seconds > max_seconds
        )

    @property
    def flush_time(self) -> float:
        """When its items will all be older than `max_age_seconds`, if no more come."""
        max_age = self.engine.config.max_age_seconds
        return self.used + max_age if max_age is not None and len(self.engine) else math.inf


# The names in the journal, which never change.
_JOURNAL: dict[str, Callable[..., object]] = {
    "step": ModelVersion.replay,
    "feedback": ModelVersion.feedback,
    "calibrate": ModelVersion.calibrate,
    "fallback": ModelVersion.fall_back,
    "review": ModelVersion.review,
    "leases": ModelVersion.lease,
    "flush": ModelVersion.flush,
    "shadow": ModelVersion.set_shadow,
    "texts": ModelVersion.keep_texts,
    "earlier_texts": ModelVersion.keep_earlier_texts,
    "retries": ModelVersion.count_retries,
}
_JOURNAL_NAMES = {change: name for name, change in _JOURNAL.items()}


def compact(record: Tree) -> Tree:
    """In the journal a label takes two bytes, which hold every class's number."""
    return _with_labels_as(record, np.int64, np.int16)


def _with_labels_as(record: Tree, old: type, new: type) -> Tree:
    answers = {
        key: column.astype(new) if getattr(column, "dtype", None) == old else column
        for key, column in record["answers"].items()
    }
    return record | {"answers": answers}
