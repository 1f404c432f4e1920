"""One model version's engine, with the journal that can rebuild it."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

from streamcoco.core.batch import Batch
from streamcoco.engine import codec
from streamcoco.engine.policy import named
from streamcoco.host.answers import OpenAnswers
from streamcoco.host.peaks import Peaks, raised
from streamcoco.host.store import Entry, Snapshot
from streamcoco.relabeler import Relabeler, Step
from streamcoco.results import Label

# The names in the journal, which never change, and the engine's methods that apply them again.
_METHODS = {
    "step": "replay",
    "feedback": "feedback",
    "calibrate": "calibrate_batch",
    "fallback": "mark_fallback",
    "flush": "flush",
    "shadow": "set_shadow",
}

# A snapshot is due when the journal has outgrown it or would be slow to replay. Both bounds are
# multiples of what a snapshot costs, so snapshots take a bounded share of the time and the disk.
_MIN_JOURNAL_BYTES = 4 * 2**20
_JOURNAL_BYTES_RATIO = 4
_MIN_REPLAY_SECONDS = 5.0
_REPLAY_SECONDS_RATIO = 50
_MAX_SNAPSHOT_AGE = 300.0

SET_ASIDE = " (replaced "  # Joins a name to a time, when another model has taken the name over.


class ModelVersion:
    def __init__(self, name: str, engine: Relabeler) -> None:
        self.name = name
        self.engine = engine
        self.answers = OpenAnswers({})
        self.peaks: Peaks = {}
        self.created = self.used = time.time()
        self.saved: float | None = None  # None until the store has it.
        self.snapshot_bytes = 0
        self.snapshot_seconds = 0.0
        self.journal_bytes = 0
        self.replay_seconds = 0.0

    @classmethod
    def restore(cls, snapshot: Snapshot, journal: Iterable[Entry]) -> "ModelVersion":
        model = cls(snapshot.version, Relabeler.from_bytes(snapshot.data))
        model.created, model.used = snapshot.created, snapshot.used
        model.note_snapshot(snapshot, seconds=0.0)
        if snapshot.answers:
            saved = codec.unpack(snapshot.answers)
            model.answers, model.peaks = OpenAnswers(saved["items"]), saved["peaks"]
        else:  # Format 1.
            unknown = [None] * len(model.engine)
            model.answers.add(model.engine.peek().ids, None, unknown, unknown)
        for entry in journal:
            name, arguments = codec.unpack(entry.data)
            model.used = entry.used
            model.apply(name, arguments)
            model.answers.keep_newest(len(model.engine))
            model.journal_bytes += len(entry.data)
        return model

    @property
    def given_name(self) -> str:
        """The model version that its callers sent."""
        return self.name.partition(SET_ASIDE)[0]

    def step(self, batches: Sequence[Batch]) -> Step:
        start = time.perf_counter()
        step = self.engine.step(batches)
        self.replay_seconds += time.perf_counter() - start
        return step

    def apply(self, name: str, arguments: Sequence[Any]) -> Any:
        start = time.perf_counter()
        before = self.engine.stats() if name in ("feedback", "fallback") else None
        outcome = getattr(self.engine, _METHODS[name])(*arguments)
        self.replay_seconds += time.perf_counter() - start
        if before is not None and (name == "fallback" or outcome.repeated):
            self.peaks = raised(self.peaks, before)
        if name == "step":
            self.note_answers(*arguments)
        elif name == "feedback":
            self.answers.teach(arguments[0], self.label_names(arguments[1]))
        elif name == "fallback":
            self.answers.fall_back(*arguments)
        return outcome

    def note_answers(self, record: Any) -> None:
        """Call once `used` is the time of the step."""
        served, base = (self.label_names(record["answers"][key]) for key in ("served", "base"))
        self.answers.add(record["batch"].ids, self.used, served, base)

    def label_names(self, labels: Any) -> list[Label]:
        return labels if isinstance(labels, list) else named(self.engine.classes, labels)

    def entry(self, name: str, arguments: Sequence[Any]) -> Entry:
        data = codec.pack([name, list(arguments)])
        self.journal_bytes += len(data)
        return Entry(self.name, data, self.used)

    def snapshot(self, due: float) -> Snapshot:
        data = self.engine.to_bytes()
        when = None if due == math.inf else due
        answers = codec.pack({"items": self.answers.export(), "peaks": self.peaks})
        return Snapshot(self.name, data, self.created, time.time(), self.used, when, answers)

    def note_snapshot(self, snapshot: Snapshot, seconds: float) -> None:
        """The store now has this snapshot, and an empty journal."""
        self.saved, self.snapshot_bytes = snapshot.saved, len(snapshot.data)
        self.snapshot_seconds = seconds
        self.journal_bytes, self.replay_seconds = 0, 0.0

    @property
    def snapshot_time(self) -> float:
        """When the next snapshot is due."""
        if not self.journal_bytes or self.saved is None:
            return math.inf
        max_bytes = max(_MIN_JOURNAL_BYTES, _JOURNAL_BYTES_RATIO * self.snapshot_bytes)
        max_seconds = max(_MIN_REPLAY_SECONDS, _REPLAY_SECONDS_RATIO * self.snapshot_seconds)
        if self.journal_bytes > max_bytes or self.replay_seconds > max_seconds:
            return 0.0
        return self.saved + _MAX_SNAPSHOT_AGE

    @property
    def flush_time(self) -> float:
        """When its items will all be older than `max_age_seconds`, if no more come."""
        max_age = self.engine.config.max_age_seconds
        return self.used + max_age if max_age is not None and len(self.engine) else math.inf
