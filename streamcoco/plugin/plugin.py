"""The plugin: an engine behind a time budget, and the routes that go with it."""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from os import PathLike
from typing import Any, Literal, TypeVar

import anyio.to_thread
import bentoml
import numpy as np

from streamcoco.client import Answers
from streamcoco.config import Config
from streamcoco.errors import InputError
from streamcoco.host import Answer, Settings, StreamSettings, Target, new_ids
from streamcoco.host.errors import StreamMismatchError
from streamcoco.host.settings import require_name
from streamcoco.inputs.containers import list_of, rows_of
from streamcoco.plugin.fallback import ModelAlone
from streamcoco.plugin.remote import RemoteRuntime
from streamcoco.results import ClassName
from streamcoco.serving import environment
from streamcoco.serving.gate import Gate, methods_by_path
from streamcoco.serving.hooks import install
from streamcoco.serving.operations import FEEDBACK, OPERATIONS
from streamcoco.serving.refusals import ServiceError
from streamcoco.serving.routes import create_app
from streamcoco.serving.runtime import LocalRuntime, Runtime

logger = logging.getLogger("streamcoco")

Service = TypeVar("Service")

_LOG_INTERVAL_SECONDS = 10.0
_MAX_MISFITS = 10  # Refused calls, with none answered yet, that turn the service unready.


class Plugin:
    """One stream inside your service. Decorate the service with `attach`, then call `relabel`.

    Args:
        classes: The names of the score columns.
        config: As for `Relabeler`. With `url`, all but `score_kind` and `multilabel` belong in
            that server's config file.
        stream: The stream's name, in metrics and on a shared server.
        model_version: Keeps a retrained model's items in a window of their own.
        state: The folder in which the stream survives a restart or a crash. By default, one for
            this service in the user's own state folder. False keeps it in memory only.
        url: A shared `streamcoco serve`, for a service with several workers or replicas.
        budget_seconds: After this long, `relabel` answers with the model's own labels.
        prefix: Where the plugin's routes are.
        admin: Also serve the live page, and the routes that read, flush and reset the stream.
    """

    def __init__(
        self,
        classes: Sequence[ClassName],
        config: Config | None = None,
        *,
        stream: str = "default",
        model_version: str = "",
        state: str | PathLike[str] | Literal[False] | None = None,
        url: str | None = None,
        budget_seconds: float = 0.25,
        prefix: str = "/streamcoco",
        admin: bool = False,
    ) -> None:
        config = config or Config()
        self._model = ModelAlone(classes, config)
        require_name("stream", stream)
        if model_version != "":
            require_name("model_version", model_version)
        if not 0 < budget_seconds < math.inf:
            raise InputError(f"budget_seconds must be a positive number, not {budget_seconds}.")
        if not prefix.strip("/"):
            raise InputError('prefix must be a path of its own, such as "/streamcoco".')
        self._target = Target(
            stream, model_version, self._model.classes, config.score_kind, time.time()
        )
        self._is_attached = self._has_answered = False
        self._misfits = 0
        self._budget = budget_seconds
        self._prefix = f"/{prefix.strip('/')}"
        self._admin = admin
        self._logged_at = -math.inf
        self._runtime: Runtime
        if url:
            _require_nothing_local(config, state, admin)
            self._runtime = RemoteRuntime(url, self._target, budget_seconds)
        else:
            settings = Settings(defaults=StreamSettings(config=config))
            state = environment.state() if state is None or state == "" else state
            advice = "run `streamcoco serve` and give the plugin its url=."
            self._runtime = LocalRuntime(settings, state, advice, owns_process=False)
        self._runtime.only_stream = stream

    def attach(self, service: Service) -> Service:
        """Give a service the feedback route, the metrics and the engine's lifetime."""
        if not isinstance(service, bentoml.Service):
            raise TypeError("Put @plugin.attach above @bentoml.service, not below it.")
        if hasattr(service.inner, "_streamcoco_check"):
            raise TypeError("A service takes one streamcoco plugin.")
        # Items enter through the service's own endpoints only.
        operations = [op for op in OPERATIONS if op.name not in ("relabel", "fallback")]
        app = create_app(
            self._runtime,
            operations if self._admin else [FEEDBACK],
            dashboard=self._admin,
            at_root=False,
        )
        install(service, self._runtime, app, self._prefix)
        root = f"/{(service.path_prefix or '').strip('/')}".rstrip("/")
        methods = methods_by_path(app.routes, root + self._prefix) | {f"{root}/metrics": "GET"}
        ours = f"{root}{self._prefix}/"
        service.add_asgi_middleware(
            Gate,
            guards=lambda path: path in methods or path.startswith(ours),
            methods=methods,
            metrics=self._runtime.metrics,
        )
        setattr(
            service.inner, "1_streamcoco_warm_up", bentoml.on_startup(lambda _: self._warm_up())
        )
        service.inner.__is_ready__ = self._readiness(getattr(service.inner, "__is_ready__", None))
        self._is_attached = True
        return service

    def relabel(self, *, scores: Any, ids: Any = None, **more: Any) -> Answers:
        """Answer within the budget. Takes the arguments of `Relabeler.push`.

        Raises `InputError` only where `scores` or `ids` are wrong, since then there is no answer
        to fall back on.
        """
        items, call = self._submit(scores, ids, more)
        try:
            return self._served(call.result(self._budget))
        except Exception as error:
            call.cancel()
            return self._fall_back(items, error)

    async def relabel_async(self, *, scores: Any, ids: Any = None, **more: Any) -> Answers:
        """As `relabel`, for an `async def` endpoint."""
        items, call = self._submit(scores, ids, more)
        try:
            return self._served(await asyncio.wait_for(asyncio.wrap_future(call), self._budget))
        except Exception as error:
            return self._fall_back(items, error)

    def _warm_up(self) -> None:
        self._model.warm_up()
        if isinstance(self._runtime, LocalRuntime):  # No call should wait while it is loaded.
            host, stream = self._runtime.host, self._target.stream
            if any(entry.name == stream for entry in host.streams().result()):
                host.describe(stream).exception()

    def _readiness(self, existing: Any) -> Any:
        async def is_ready(instance: object) -> bool:
            if self._misfits >= _MAX_MISFITS and not self._has_answered:
                return False
            if inspect.iscoroutinefunction(existing):
                return await existing(instance)
            return existing is None or await anyio.to_thread.run_sync(existing, instance)

        return is_ready

    def _submit(
        self, scores: Any, ids: Any, more: dict[str, Any]
    ) -> tuple[dict[str, Any], Future[Answer]]:
        if not hasattr(self._runtime, "host"):
            if not self._is_attached or bentoml.server_context.worker_index is None:
                raise RuntimeError(
                    "The plugin has not started. Decorate the service with @plugin.attach, and "
                    "call relabel while it is being served."
                )
            self._runtime.start()  # The service's `__init__` runs before any hook.
        for name in more.keys() - {"features", "side_features", "ovo", "links", "timestamps"}:
            raise TypeError(f"relabel() got an unexpected keyword argument {name!r}")
        ids = new_ids(len(rows_of("scores", scores))) if ids is None else list_of("ids", ids)
        # The engine may read an array after the budget is over and the caller has reused it.
        items = {
            name: column.copy() if isinstance(column, np.ndarray) else column
            for name, column in {"scores": scores, "ids": ids, **more}.items()
        }
        return items, self._runtime.host.relabel(self._target, items)

    def _fall_back(self, items: dict[str, Any], error: Exception) -> Answers:
        answers = self._model.answer(items["scores"], items["ids"])
        reason = _reason(error)
        if reason == "invalid_input" or getattr(error, "code", "") == StreamMismatchError.code:
            self._misfits += 1
            if self._misfits == _MAX_MISFITS and not self._has_answered:
                logger.error("streamcoco refuses every call, so the service is unready. %s", error)
        # A refused item may bear the id of another, whose answer must stand.
        if reason != "invalid_input":
            self._runtime.host.mark_fallback(self._target, answers.ids)
        self._runtime.metrics.count_fallback(self._target.stream, reason, len(answers))
        if time.monotonic() - self._logged_at > _LOG_INTERVAL_SECONDS:
            self._logged_at = time.monotonic()
            logger.warning("streamcoco served the model's own labels (%s). %s", reason, error)
        return answers

    def _served(self, answer: Answer | Answers) -> Answers:
        self._has_answered = True
        if isinstance(answer, Answers):  # From a shared server.
            return answer
        result = answer.result
        return Answers(
            ids=result.ids,
            labels=result.labels,
            base_labels=result.base_labels,
            proposed_labels=result.proposed_labels,
            changed=result.changed,
            probabilities=result.probabilities,
            confidence=result.confidence,
            classes=list(answer.classes),
        )


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timeout"
    is_refused = isinstance(error, ServiceError) and error.code == "invalid_input"
    return "invalid_input" if is_refused or isinstance(error, InputError) else "error"


def _require_nothing_local(config: Config, state: object, admin: bool) -> None:
    """Refuse settings that the shared server would never hear of."""
    if state:
        raise InputError("With url=, the shared server keeps the state. Give it --state instead.")
    if admin:
        raise InputError("With url=, use the shared server's routes instead of admin=True.")
    defaults = replace(Config(), score_kind=config.score_kind, multilabel=config.multilabel)
    for key, value in config.to_dict().items():
        if value != getattr(defaults, key):
            raise InputError(f"With url=, set {key} in the shared server's config file instead.")
