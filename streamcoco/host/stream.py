"""One stream: a window for each model version, and the writes that its last call left to commit.

A method changes the engines and notes what the store must learn. `commit` then writes it all at
once. If anything fails in between, the stream is thrown away and loaded from the store again.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamcoco.config import shown
from streamcoco.core.batch import Batch
from streamcoco.errors import InputError
from streamcoco.host.errors import HostError, StoreDamagedError
from streamcoco.host.interface import Answer, Target
from streamcoco.host.requests import Request, plain_labels, read_items, read_rows
from streamcoco.host.results_log import oldest_cursor, to_chunk
from streamcoco.host.settings import Limits, StreamSettings
from streamcoco.host.status import StreamInfo, VersionInfo
from streamcoco.host.store import Drop, Saved, Snapshot, Span, Store, Write
from streamcoco.host.window import Window
from streamcoco.inputs.ids import read_ids
from streamcoco.relabeler import Relabeler
from streamcoco.results import Calibration, Explanation, FeedbackResult, Finalized

Refusal = InputError | HostError


class Stream:
    def __init__(self, name: str, settings: StreamSettings, limits: Limits) -> None:
        self.name = name
        self.windows: dict[str, Window] = {}
        self.span = Span()
        self.writes: list[Write] = []
        self._settings = settings
        self._limits = limits

    def restore(self, saved: Saved) -> None:
        self.span = saved.span
        for snapshot in saved.snapshots:
            journal = (entry for entry in saved.journal if entry.version == snapshot.version)
            try:
                window = self.windows[snapshot.version] = Window.restore(snapshot, journal)
            except Exception as error:
                raise StoreDamagedError(
                    f"Stream {self.name!r} cannot be restored: {error} It was left as it is. "
                    "Restore the folder from a backup, or delete the stream."
                ) from error
            if window.engine.config.shadow != self._settings.config.shadow:
                self._apply(window, "shadow", self._settings.config.shadow)

    def relabel(self, requests: Sequence[Request]) -> list[Answer | Refusal]:
        """Answer requests for one model version in one step. Each is refused alone."""
        outcomes: list[Answer | Refusal] = []
        for row, request in enumerate(requests):
            window = self.windows.get(request.target.model_version)
            if window is not None:
                return outcomes + self._step(window, requests[row:])
            # Only a request that is answered may decide a new window's classes.
            try:
                window = self._new_window(request.target)
            except InputError as error:
                outcomes.append(error)
            else:
                outcomes += self._step(window, [request])
        return outcomes

    def _step(self, window: Window, requests: Sequence[Request]) -> list[Answer | Refusal]:
        outcomes: dict[int, Answer | Refusal] = {}
        batches: dict[int, Batch] = {}
        for row, request in enumerate(requests):
            try:
                batches[row] = read_items(window.engine, request)
            except (InputError, HostError) as error:
                outcomes[row] = error
        if batches:
            step = window.step(list(batches.values()))
            for row, outcome in zip(batches, step.outcomes, strict=True):
                if isinstance(outcome, InputError):
                    outcomes[row] = outcome
                else:
                    outcomes[row] = Answer(result=outcome, classes=window.engine.classes)
                    self._use(window)
            if step.record is not None:
                self._journal(window, "step", step.record)
            self._keep(window, step.finalized)
        return [outcomes[row] for row in range(len(requests))]

    def calibrate(self, target: Target, rows: Mapping[str, Any]) -> Calibration:
        window = self.windows.get(target.model_version) or self._new_window(target)
        arguments = read_rows(window.engine, target, rows)
        summary: Calibration = window.apply("calibrate", arguments)
        self._use(window)
        self._journal(window, "calibrate", *arguments)
        return summary

    def feedback(
        self, ids: Any, labels: Any, kind: str, version: str | None, shared: bool = False
    ) -> FeedbackResult:
        """`shared` says that other streams get the same call, so unknown ids are not counted."""
        ids = list(read_ids(ids))
        windows = self._newest_first(version)
        truths = {window: plain_labels(window.engine, labels, len(ids)) for window in windows}
        if len(windows) == 1 and not shared:
            return self._apply(windows[0], "feedback", ids, truths[windows[0]], kind)
        # An id teaches every version that answered it, and the newest of them reports it.
        routes: dict[tuple[Window, bool], list[int]] = {}
        unknown = []
        for row, item in enumerate(ids):
            knowing = [window for window in windows if window.engine.knows(item)]
            if not knowing:
                unknown.append(item)
                knowing = [] if shared else windows[:1]
            for window in knowing:
                routes.setdefault((window, window is knowing[0]), []).append(row)
        matched = repeated = 0
        for (window, reports), rows in routes.items():
            whole = truths[window]
            part = [whole[row] for row in rows] if isinstance(whole, list) else whole[rows]
            report = self._apply(window, "feedback", [ids[row] for row in rows], part, kind)
            if reports:
                matched, repeated = matched + report.matched, repeated + report.repeated
        return FeedbackResult(matched=matched, repeated=repeated, unknown=unknown)

    def mark_fallback(self, version: str, ids: Sequence[str]) -> list[str]:
        """Returns the ids that the window has not seen."""
        window = self.windows.get(version)
        return list(ids) if window is None else self._apply(window, "fallback", list(ids))

    def explain(self, item_id: Any, version: str | None) -> Explanation:
        (item,) = read_ids([item_id])
        windows = self._newest_first(version)
        if not windows:
            raise InputError(f"id {shown(item)} is not in a window of this stream and version.")
        knowing = (window for window in windows if window.engine.knows(item))
        return next(knowing, windows[0]).engine.explain(item)

    def describe(self) -> StreamInfo:
        return StreamInfo(
            name=self.name,
            versions=tuple(
                VersionInfo(
                    model_version=window.version,
                    classes=window.engine.classes,
                    config=window.engine.config,
                    stats=window.engine.stats(),
                )
                for window in self._newest_first()
            ),
            oldest_cursor=self.oldest_cursor,
            newest_cursor=self.span.stop,
        )

    def flush(self) -> int:
        return sum(self._flush(window) for window in self.windows.values())

    def reset(self) -> int:
        return sum(self._retire(window) for window in list(self.windows.values()))

    def expire(self, now: float) -> None:
        """Retire replaced versions and flush aged windows that callers have left alone."""
        for window in list(self.windows.values()):
            if self._expiry(window) <= now:
                self._retire(window)
            elif window.flush_time <= now:
                self._flush(window)

    def commit(self, store: Store) -> bool:
        """Write what is pending, and say whether there was anything."""
        new = [window for window in self.windows.values() if window.saved is None]
        snapshots = [self._snapshot(window) for window in new]
        if not (self.writes or snapshots):
            return False
        oldest = self.oldest_cursor
        freed = store.commit(self.name, [*self.writes, *snapshots], oldest)
        self.span = Span(oldest, self.span.stop, self.span.nbytes - freed)
        self.writes = []
        for window, snapshot in zip(new, snapshots, strict=True):
            window.note_snapshot(snapshot, seconds=0.0)
        return True

    def save(self, store: Store, now: float | None = None) -> None:
        """Take the snapshots that are due by `now`; without it, all that a parked stream needs."""
        for window in self.windows.values():
            if now is None:
                # A replaced version's expiry is stored with its snapshot.
                wanted = bool(window.journal_bytes) or self._expiry(window) < math.inf
            else:
                wanted = window.snapshot_time <= now
            if wanted:
                start = time.perf_counter()
                snapshot = self._snapshot(window)
                store.commit(self.name, [snapshot], 0)
                window.note_snapshot(snapshot, time.perf_counter() - start)

    @property
    def due(self) -> float:
        """When `expire` or `save` will next have work to do."""
        times = (min(self._due(window), window.snapshot_time) for window in self.windows.values())
        return min(times, default=math.inf)

    @property
    def oldest_cursor(self) -> int:
        return oldest_cursor(self.span, self._limits.max_results)

    def nbytes(self, *, with_store: bool) -> int:
        windows = self.windows.values()
        stored = self.span.nbytes + sum(w.snapshot_bytes + w.journal_bytes for w in windows)
        return sum(window.engine.nbytes for window in windows) + (stored if with_store else 0)

    def _new_window(self, target: Target) -> Window:
        classes, config = self._settings.classes, self._settings.config
        for latest in self._newest_first()[:1]:
            classes = latest.engine.classes
            config = replace(config, score_kind=latest.engine.config.score_kind)
        if target.score_kind is not None:
            config = replace(config, score_kind=target.score_kind)  # type: ignore[arg-type]
        if target.classes is None and classes is None:
            raise InputError(
                f"classes: stream {self.name!r} is new. Send its class names, in the order of "
                "the score columns, or list them in the config file."
            )
        engine = Relabeler(classes if target.classes is None else target.classes, config)
        return Window(target.model_version, engine)

    def _use(self, window: Window) -> None:
        window.used = time.time()
        if window.version not in self.windows:
            for oldest in self._newest_first()[self._limits.max_versions - 1 :]:
                self._retire(oldest)
            self.windows[window.version] = window

    def _newest_first(self, version: str | None = None) -> list[Window]:
        windows = (w for w in self.windows.values() if version in (None, w.version))
        return sorted(windows, key=lambda window: window.used, reverse=True)

    def _expiry(self, window: Window) -> float:
        replaced = any(other.used > window.used for other in self.windows.values())
        return window.used + self._limits.version_idle_seconds if replaced else math.inf

    def _due(self, window: Window) -> float:
        return min(window.flush_time, self._expiry(window))

    def _snapshot(self, window: Window) -> Snapshot:
        return window.snapshot(self._due(window))

    def _retire(self, window: Window) -> int:
        count = self._flush(window)
        del self.windows[window.version]
        self.writes.append(Drop(window.version))
        return count

    def _flush(self, window: Window) -> int:
        finalized = self._apply(window, "flush")
        self._keep(window, finalized)
        return len(finalized)

    def _apply(self, window: Window, name: str, *arguments: Any) -> Any:
        outcome = window.apply(name, arguments)
        self._journal(window, name, *arguments)
        return outcome

    def _journal(self, window: Window, name: str, *arguments: Any) -> None:
        if window.saved is not None:  # A new window is stored whole.
            self.writes.append(window.entry(name, arguments))

    def _keep(self, window: Window, finalized: Finalized) -> None:
        if len(finalized):
            chunk = to_chunk(self.span.stop, window.version, finalized)
            self.writes.append(chunk)
            self.span = Span(self.span.start, chunk.stop, self.span.nbytes + len(chunk.data))
