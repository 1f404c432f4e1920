"""One stream: an engine for each model version, and the writes that its last call left to commit.

A method changes the engines and notes what the store must learn. `commit` then writes it all at
once. If anything fails in between, the stream is thrown away and loaded from the store again.
"""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamcoco.config import shown
from streamcoco.core.batch import Batch
from streamcoco.errors import InputError
from streamcoco.host.errors import HostError, StoreDamagedError
from streamcoco.host.interface import Answer, Request, Target
from streamcoco.host.requests import fits, plain_labels, read_items, read_rows
from streamcoco.host.results_log import oldest_cursor, to_amendment, to_chunk
from streamcoco.host.settings import Limits, StreamSettings
from streamcoco.host.status import StreamInfo, VersionInfo
from streamcoco.host.store import Drop, Saved, Snapshot, Span, Store, Write
from streamcoco.host.version import SET_ASIDE, ModelVersion
from streamcoco.inputs.ids import read_ids
from streamcoco.relabeler import Relabeler
from streamcoco.results import Calibration, Explanation, FeedbackResult, Finalized

logger = logging.getLogger("streamcoco.host")

_MOMENT = 0.001

Refusal = InputError | HostError


class Stream:
    def __init__(self, name: str, settings: StreamSettings, limits: Limits) -> None:
        self.name = name
        self.models: dict[str, ModelVersion] = {}
        self.span = Span()
        self.writes: list[Write] = []
        self.expired: list[tuple[str, str]] = []  # Each version, and the limit that ended it.
        self._settings = settings
        self._limits = limits

    def restore(self, saved: Saved, *, follow_settings: bool = True) -> None:
        self.span = saved.span
        for snapshot in saved.snapshots:
            journal = (entry for entry in saved.journal if entry.version == snapshot.version)
            try:
                model = self.models[snapshot.version] = ModelVersion.restore(snapshot, journal)
            except Exception as error:
                raise StoreDamagedError(
                    f"Stream {self.name!r} cannot be restored: {error} It was left as it is. "
                    "Restore the folder from a backup, or delete the stream."
                ) from error
            if follow_settings and model.engine.config.shadow != self._settings.config.shadow:
                self._apply(model, "shadow", self._settings.config.shadow)

    def relabel(self, requests: Sequence[Request]) -> list[Answer | Refusal]:
        """Answer requests for one model version in one step. Each is refused alone."""
        outcomes: list[Answer | Refusal] = []
        for row, request in enumerate(requests):
            try:
                if request.target.replaces_before is not None:
                    self._make_way(request, request.target.replaces_before)
                model = self.models.get(request.target.model_version)
                # Only a request that is answered may decide a new model version's classes.
                is_new = model is None
                model = model or self._new_model(request.target)
            except InputError as error:
                outcomes.append(error)
                continue
            if not is_new:
                return outcomes + self._step(model, requests[row:])
            outcomes += self._step(model, [request])
        return outcomes

    def _step(self, model: ModelVersion, requests: Sequence[Request]) -> list[Answer | Refusal]:
        outcomes: dict[int, Answer | Refusal] = {}
        batches: dict[int, Batch] = {}
        for row, request in enumerate(requests):
            try:
                batches[row] = read_items(model.engine, request)
            except (InputError, HostError) as error:
                outcomes[row] = error
        if batches:
            step = model.step(list(batches.values()))
            for row, outcome in zip(batches, step.outcomes, strict=True):
                if isinstance(outcome, InputError):
                    outcomes[row] = outcome
                else:
                    outcomes[row] = Answer(result=outcome, classes=model.engine.classes)
                    self._use(model)
            if step.record is not None:
                model.note_answers(step.record)
                self._journal(model, "step", step.record)
            self._keep(model, step.finalized)
        return [outcomes[row] for row in range(len(requests))]

    def calibrate(self, target: Target, rows: Mapping[str, Any]) -> Calibration:
        model = self.models.get(target.model_version) or self._new_model(target)
        arguments = read_rows(model.engine, target, rows)
        summary: Calibration = model.apply("calibrate", arguments)
        self._use(model)
        self._journal(model, "calibrate", *arguments)
        return summary

    def feedback(
        self, ids: Any, labels: Any, kind: str, version: str | None, shared: bool = False
    ) -> FeedbackResult:
        """`shared` says that other streams get the same call, so unknown ids are not counted."""
        ids = list(read_ids(ids))
        models = self._newest_first(version)
        truths = {model: plain_labels(model.engine, labels, len(ids)) for model in models}
        if len(models) == 1 and not shared:
            return self._apply(models[0], "feedback", ids, truths[models[0]], kind)
        # An id teaches every version that answered it, and the newest of them reports it.
        routes: dict[tuple[ModelVersion, bool], list[int]] = {}
        unknown = []
        for row, item in enumerate(ids):
            knowing = [model for model in models if model.engine.knows(item)]
            if not knowing:
                unknown.append(item)
                knowing = [] if shared else models[:1]
            for model in knowing:
                routes.setdefault((model, model is knowing[0]), []).append(row)
        matched = repeated = 0
        no_class: dict[str, None] = {}
        for (model, reports), rows in routes.items():
            whole = truths[model]
            part = [whole[row] for row in rows] if isinstance(whole, list) else whole[rows]
            report = self._apply(model, "feedback", [ids[row] for row in rows], part, kind)
            if reports:
                matched, repeated = matched + report.matched, repeated + report.repeated
                no_class |= dict.fromkeys(report.unknown_classes)
        return FeedbackResult(
            matched=matched, repeated=repeated, unknown=unknown, unknown_classes=tuple(no_class)
        )

    def mark_fallback(self, version: str, ids: Sequence[str]) -> list[str]:
        """Returns the ids that the model version has not seen."""
        model = self.models.get(version)
        return list(ids) if model is None else self._apply(model, "fallback", list(ids))

    def explain(self, item_id: Any, version: str | None) -> Explanation:
        (item,) = read_ids([item_id])
        models = self._newest_first(version)
        if not models:
            raise InputError(f"id {shown(item)} is not in a window of this stream and version.")
        knowing = (model for model in models if model.engine.knows(item))
        return next(knowing, models[0]).engine.explain(item)

    def describe(self, first_cursor: int) -> StreamInfo:
        return StreamInfo(
            name=self.name,
            versions=tuple(
                VersionInfo(
                    model_version=model.name,
                    classes=model.engine.classes,
                    config=model.engine.config,
                    stats=model.engine.stats(),
                )
                for model in self._newest_first()
            ),
            oldest_cursor=first_cursor + self.oldest_cursor,
            newest_cursor=first_cursor + self.span.stop,
        )

    def flush(self) -> int:
        return sum(self._flush(model) for model in self.models.values())

    def reset(self) -> int:
        return sum(self._retire(model) for model in list(self.models.values()))

    def expire(self, now: float) -> None:
        """Retire replaced versions and flush aged windows that callers have left alone."""
        for model in list(self.models.values()):
            if self._expiry(model) <= now:
                self._retire(model)
                self.expired.append((model.name, "version_idle_seconds"))
            elif model.flush_time <= now:
                self._flush(model)

    def commit(self, store: Store) -> bool:
        """Write what is pending, and say whether there was anything."""
        new = [model for model in self.models.values() if model.saved is None]
        snapshots = [self._snapshot(model) for model in new]
        if not (self.writes or snapshots):
            return False
        oldest = self.oldest_cursor
        freed = store.commit(self.name, [*self.writes, *snapshots], oldest)
        self.span = Span(oldest, self.span.stop, self.span.nbytes - freed)
        self.writes = []
        for model, snapshot in zip(new, snapshots, strict=True):
            model.note_snapshot(snapshot, seconds=0.0)
        return True

    def save(self, store: Store, now: float | None = None) -> None:
        """Take the snapshots that are due by `now`; without it, all that a parked stream needs."""
        for model in self.models.values():
            if now is None:
                # A replaced version's expiry is stored with its snapshot.
                wanted = bool(model.journal_bytes) or self._expiry(model) < math.inf
            else:
                wanted = model.snapshot_time <= now
            if wanted:
                start = time.perf_counter()
                snapshot = self._snapshot(model)
                store.commit(self.name, [snapshot], 0)
                model.note_snapshot(snapshot, time.perf_counter() - start)

    @property
    def due(self) -> float:
        """When `expire` or `save` will next have work to do."""
        times = (min(self._due(model), model.snapshot_time) for model in self.models.values())
        return min(times, default=math.inf)

    @property
    def oldest_cursor(self) -> int:
        return oldest_cursor(self.span, self._limits.max_results)

    def nbytes(self, *, with_store: bool) -> int:
        models = self.models.values()
        stored = self.span.nbytes + sum(w.snapshot_bytes + w.journal_bytes for w in models)
        return sum(model.engine.nbytes for model in models) + (stored if with_store else 0)

    def _make_way(self, request: Request, before: float) -> None:
        """Set aside the window of an earlier run's model, or bring one back that fits again."""
        name = request.target.model_version
        earlier = [w for w in self._newest_first() if w.given_name == name and w.used < before]
        current = self.models.get(name)
        if current is None or not earlier:
            return
        fitting = [
            model
            for model in dict.fromkeys([current, *earlier])
            if model.engine.config.multilabel == self._settings.config.multilabel
            and fits(model.engine, request)
        ]
        if current in fitting or not (fitting or current in earlier):
            return
        read_items(self._new_model(request.target).engine, request)  # A bad call replaces nothing.
        self._rename(current, f"{name}{SET_ASIDE}{time.time():.6f})")
        current.used = max(current.used, before - _MOMENT)  # It expires as from this run.
        logger.warning(
            "Stream %r: the model's classes or inputs have changed, so it gets another window. "
            "The earlier one still takes feedback, as model_version %r.",
            self.name,
            current.name,
        )
        if fitting:
            self._rename(fitting[0], name)

    def _rename(self, model: ModelVersion, name: str) -> None:
        self.writes.append(Drop(model.name))
        self.models[name] = self.models.pop(model.name)
        model.name, model.saved = name, None

    def _new_model(self, target: Target) -> ModelVersion:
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
        return ModelVersion(target.model_version, engine)

    def _use(self, model: ModelVersion) -> None:
        model.used = time.time()
        if model.name not in self.models:
            for oldest in self._newest_first()[self._limits.max_versions - 1 :]:
                self._retire(oldest)
                self.expired.append((oldest.name, "max_versions"))
            self.models[model.name] = model

    def _newest_first(self, version: str | None = None) -> list[ModelVersion]:
        models = (w for w in self.models.values() if version in (None, w.name))
        return sorted(models, key=lambda model: model.used, reverse=True)

    def _expiry(self, model: ModelVersion) -> float:
        replaced = any(other.used > model.used for other in self.models.values())
        return model.used + self._limits.version_idle_seconds if replaced else math.inf

    def _due(self, model: ModelVersion) -> float:
        return min(model.flush_time, self._expiry(model))

    def _snapshot(self, model: ModelVersion) -> Snapshot:
        return model.snapshot(self._due(model))

    def _retire(self, model: ModelVersion) -> int:
        count = self._flush(model)
        del self.models[model.name]
        self.writes.append(Drop(model.name))
        return count

    def _flush(self, model: ModelVersion) -> int:
        finalized = self._apply(model, "flush")
        self._keep(model, finalized)
        return len(finalized)

    def _apply(self, model: ModelVersion, name: str, *arguments: Any) -> Any:
        outcome = model.apply(name, arguments)
        self._journal(model, name, *arguments)
        if name == "feedback":
            self._amend(model, arguments[0], model.label_names(arguments[1]))
        elif name == "fallback":
            self._amend(model, arguments[0], [None] * len(arguments[0]))
        return outcome

    def _amend(self, model: ModelVersion, ids: Sequence[str], truths: Sequence[Any]) -> None:
        """Results never change, so news of finalized items is stored beside them."""
        late = {
            item: truth
            for item, truth in zip(ids, truths, strict=True)
            if item not in model.answers and model.engine.knows(item)
        }
        if late:
            self.writes.append(
                to_amendment(self.span.stop, model.given_name, [*late], [*late.values()])
            )

    def _journal(self, model: ModelVersion, name: str, *arguments: Any) -> None:
        if model.saved is not None:  # A new model version is stored whole.
            self.writes.append(model.entry(name, arguments))

    def _keep(self, model: ModelVersion, finalized: Finalized) -> None:
        if len(finalized):
            given = model.answers.take(finalized.ids)
            chunk = to_chunk(self.span.stop, model.given_name, finalized, given)
            self.writes.append(chunk)
            self.span = Span(self.span.start, chunk.stop, self.span.nbytes + len(chunk.data))
