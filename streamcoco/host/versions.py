"""A stream's model versions and results, and the writes that its last call left to commit.

A method changes the engines and notes what the store must learn. `commit` then writes it all at
once. If anything fails in between, the stream is thrown away and loaded from the store again.
"""

import math
import time
from collections.abc import Sequence

from streamcoco.core.arrays import Bytes
from streamcoco.host import migrations
from streamcoco.host.erasure import indexed, without_items
from streamcoco.host.errors import StoreDamagedError
from streamcoco.host.late_fallbacks import Fallbacks, corrected
from streamcoco.host.results_log import oldest_cursor, to_amendment, to_chunk
from streamcoco.host.settings import Limits, StreamSettings
from streamcoco.host.stores.slices import Meanwhile, OvertakenError, stage, tidy, touched
from streamcoco.host.stores.store import (
    SLICE_BYTES,
    Chunk,
    Drop,
    Saved,
    Snapshot,
    Span,
    Store,
    Switch,
    Write,
)
from streamcoco.host.version import Arguments, Change, ModelVersion, Outcome, Setup
from streamcoco.hosted import Departed, HostedRelabeler

# Of max_results. Expired results are dropped this many at once, as each drop rewrites some pages.
_EXPIRED_SHARE = 0.01
_TEXTS_AN_ENTRY = 1000


class Versions:
    def __init__(self, name: str, settings: StreamSettings, limits: Limits) -> None:
        self.name = name
        self.models: dict[str, ModelVersion] = {}
        self.span = Span()
        self.origin = ""
        self.writes: list[Write] = []
        self.expired: list[tuple[str, str]] = []  # Each version, and the limit that ended it.
        self._fallbacks: Fallbacks = {}  # Of finalized items, until the commit.
        self._is_tidy = True  # Asking the store would read the whole journal.
        self._settings = settings
        self._limits = limits

    def restore(self, saved: Saved) -> None:
        self.span, self._is_tidy = saved.span, False
        for snapshot in saved.snapshots:
            journal = (entry for entry in saved.journal if entry.version == snapshot.version)
            try:
                engine = HostedRelabeler.from_bytes(snapshot.data)
                model = self.models[snapshot.version] = ModelVersion(
                    snapshot.version, engine, Setup()
                )
                model.restore(snapshot, migrations.records(snapshot, engine), journal)
            except Exception as error:
                raise StoreDamagedError(
                    f"Stream {self.name!r} cannot be restored: {error} It was left as it is. "
                    "Restore the folder from a backup, or delete the stream."
                ) from error

    def flush(self) -> int:
        return sum(self._flush(model) for model in self.models.values())

    def reset(self) -> int:
        return sum(self._retire(model) for model in list(self.models.values()))

    def forget(self, store: Store, ids: Sequence[str], meanwhile: Meanwhile) -> int:
        """Returns how many of them it had."""
        rewrite, found = without_items(store, self.name, set(ids), meanwhile)
        if rewrite.chunks or rewrite.amendments:
            self.writes.append(rewrite)
        return len(found.union(*(model.forget(ids) for model in self.models.values())))

    def expire(self, now: float) -> None:
        """Retire replaced versions and flush aged windows that callers have left alone."""
        for model in list(self.models.values()):
            if self._expiry(model) <= now:
                self._expire(model, self._newest_first()[0], "version_idle_seconds")
            elif model.flush_time <= now:
                self._flush(model)

    def commit(self, store: Store, meanwhile: Meanwhile | None = None) -> bool:
        """Write what is pending, and say whether there was anything. After `meanwhile`, `tidy`."""
        new = [model for model in self.models.values() if model.saved is None]
        snapshots = [self._snapshot(model) for model in new]
        if not (self.writes or snapshots):
            return False
        oldest = self.oldest_cursor
        if oldest - self.span.start < _EXPIRED_SHARE * self._limits.max_results:
            oldest = 0
        writes = indexed(
            store, self.name, corrected(store, self.name, self.writes, self._fallbacks)
        )
        nbytes = sum(len(write.data) for write in writes if isinstance(write, Chunk))
        writes += self._staged(store, snapshots, meanwhile)
        nbytes -= store.commit(self.name, writes, oldest)
        self.span = Span(oldest or self.span.start, self.span.stop, self.span.nbytes + nbytes)
        self.writes, self._fallbacks = [], {}
        for model, snapshot in zip(new, snapshots, strict=True):
            model.note_snapshot(snapshot, seconds=0.0)
        return True

    def save(self, store: Store) -> None:
        """Take all the snapshots that a parked stream needs."""
        for model in self.models.values():
            # A replaced version's expiry is stored with its snapshot.
            if model.journal_bytes or self._expiry(model) < math.inf:
                store.commit(self.name, [snapshot := self._snapshot(model)], 0)
                model.note_snapshot(snapshot, seconds=0.0)

    def save_next(self, store: Store, now: float, meanwhile: Meanwhile) -> None:
        """Take one snapshot that is due. `meanwhile` may answer this stream's own calls.

        Their changes go into the old journal, and again after the new snapshot when it counts.
        """
        model = next((each for each in self.models.values() if each.snapshot_time <= now), None)
        if model is None:
            return
        start = time.perf_counter()
        model.draft = draft = model.new_draft()

        def pause() -> None:
            nonlocal start
            start -= time.perf_counter()
            meanwhile()
            start += time.perf_counter()
            is_kept = self.models.get(model.name) is model and model.saved is not None
            if model.draft is not draft or not is_kept:
                raise OvertakenError

        try:
            self.tidy(store, pause)
            memory = touched(model.engine.nbytes, pause)
            draft.journal.clear()
            snapshot = self._snapshot(model, memory)
            (write,) = self._staged(store, [snapshot], pause)
            if isinstance(write, Switch):
                write = write._replace(journal=draft.journal)
            store.commit(self.name, [write], 0)
            model.note_snapshot(snapshot, time.perf_counter() - start, draft)
        finally:
            model.draft = None
        self.tidy(store, meanwhile)

    def tidy(self, store: Store, meanwhile: Meanwhile = lambda: None) -> None:
        """Remove what a snapshot in slices has left in the store."""
        if not self._is_tidy:
            tidy(store, self.name, meanwhile)
            self._is_tidy = True

    @property
    def due(self) -> float:
        """When `expire` or `save_next` will next have work to do."""
        times = (min(self._due(model), model.snapshot_time) for model in self.models.values())
        return min(times, default=math.inf)

    @property
    def oldest_cursor(self) -> int:
        return oldest_cursor(self.span, self._limits.max_results)

    @property
    def nbytes(self) -> int:
        return sum(model.nbytes for model in self.models.values())

    @property
    def stored_bytes(self) -> int:
        models = self.models.values()
        return self.span.nbytes + sum(w.snapshot_bytes + w.journal_bytes for w in models)

    def _staged(
        self, store: Store, snapshots: list[Snapshot], meanwhile: Meanwhile | None
    ) -> list[Write]:
        """The writes that make them count. With `meanwhile`, large ones are stored ahead."""
        if meanwhile is None:
            return [*snapshots]
        self.tidy(store, meanwhile)
        writes: list[Write] = []
        for each in snapshots:
            nbytes = len(each.data) + len(each.answers) + self.models[each.version].journal_bytes
            if is_large := nbytes > 2 * SLICE_BYTES:  # Slices need room for both snapshots.
                self._is_tidy = False
            writes.append(stage(store, self.name, each, meanwhile) if is_large else each)
        return writes

    def _rename(self, model: ModelVersion, name: str) -> None:
        self.writes.append(Drop(model.name))
        self.models[name] = self.models.pop(model.name)
        model.name, model.saved = name, None

    def _use(self, model: ModelVersion) -> None:
        model.used = time.time()
        if model.name not in self.models:
            for oldest in reversed(self._newest_first()[self._limits.max_versions - 1 :]):
                self._expire(oldest, model, "max_versions")
            self.models[model.name] = model

    def _newest_first(self, version: str | None = None) -> list[ModelVersion]:
        models = (w for w in self.models.values() if version in (None, w.name))
        return sorted(models, key=lambda model: model.used, reverse=True)

    def _expiry(self, model: ModelVersion) -> float:
        replaced = any(other.used > model.used for other in self.models.values())
        return model.used + self._limits.version_idle_seconds if replaced else math.inf

    def _due(self, model: ModelVersion) -> float:
        return min(model.flush_time, self._expiry(model))

    def _snapshot(self, model: ModelVersion, into: Bytes | None = None) -> Snapshot:
        return model.snapshot(self._due(model), into)

    def _expire(self, model: ModelVersion, latest: ModelVersion, limit: str) -> None:
        """Its results stay, so its texts do too, for an export."""
        rows = model.texts.rows(model.given_name)
        if rows and not latest.texts:  # A start looks for texts in the snapshots only.
            latest.saved = None
        for start in range(0, len(rows), _TEXTS_AN_ENTRY):
            part = rows[start : start + _TEXTS_AN_ENTRY]
            self._apply(latest, ModelVersion.keep_earlier_texts, part)
        self._retire(model)
        self.expired.append((model.name, limit))

    def _retire(self, model: ModelVersion) -> int:
        count = self._flush(model)
        del self.models[model.name]
        self.writes.append(Drop(model.name))
        return count

    def _flush(self, model: ModelVersion) -> int:
        departed = self._apply(model, ModelVersion.flush)
        self._keep(model, departed)
        return len(departed["ids"])

    def _apply(
        self, model: ModelVersion, change: Change[*Arguments, Outcome], *arguments: *Arguments
    ) -> Outcome:
        outcome = model.apply(change, *arguments)
        self._journal(model, change, *arguments)
        return outcome

    def _amend(self, model: ModelVersion) -> None:
        """True labels of finalized items are stored beside their results."""
        if model.news:
            ids, truths = zip(*model.news, strict=True)
            self.writes.append(to_amendment(self.span.stop, model.given_name, ids, truths))

    def _journal(
        self, model: ModelVersion, change: Change[*Arguments, object], *arguments: *Arguments
    ) -> None:
        if model.saved is not None:  # A new model version is stored whole.
            self.writes.append(model.entry(change, *arguments))

    def _keep(self, model: ModelVersion, departed: Departed) -> None:
        if departed["ids"]:
            results = model.take_results(departed)
            self.writes.append(
                chunk := to_chunk(self.span.stop, self.origin, model.given_name, results)
            )
            self.span = self.span._replace(stop=chunk.stop)
        model.answers.keep_newest(len(model.engine))  # Erased items leave unseen.
