"""The plugin's side of a shared `streamcoco serve`."""

import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, cast

from streamcoco.client import Answers, Client, service_url
from streamcoco.host import Host, Target
from streamcoco.results import FeedbackResult
from streamcoco.serving.limits import MAX_ITEMS
from streamcoco.serving.refusals import ServiceError
from streamcoco.serving.runtime import Runtime

logger = logging.getLogger("streamcoco")

_CONNECTIONS = 32
_MIN_TIMEOUT_SECONDS = 5.0
_MAX_UNREPORTED = 100_000  # The default horizon: the server would not recognise older ids.
_REPORT_PAUSE_SECONDS = 0.5


class RemoteRuntime(Runtime):
    """Streams live on a shared server, which also exports their metrics."""

    def __init__(self, url: str, target: Target, budget_seconds: float) -> None:
        super().__init__()
        service_url(url)
        self._url = url
        self._target = target
        self._timeout = max(budget_seconds, _MIN_TIMEOUT_SECONDS)

    def _open_host(self) -> Host:
        score_kind: Any = self._target.score_kind
        client = Client(
            self._url,
            stream=self._target.stream,
            model_version=self._target.model_version,
            classes=self._target.classes,
            score_kind=score_kind,
            timeout=self._timeout,
            retries=0,
        )
        return cast(Host, RemoteStream(client))

    def _export_host_metrics(self) -> None:
        pass


class RemoteStream:
    """The calls that a plugin makes on a `Host`, for the one stream that `client` addresses."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._pool = ThreadPoolExecutor(_CONNECTIONS, thread_name_prefix="streamcoco")
        self._unreported: dict[str, None] = {}  # Ids served with the model's label, oldest first.
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._reporter = threading.Thread(target=self._keep_reporting, daemon=True)
        self._reporter.start()

    def relabel(self, _: Target, items: Mapping[str, Any]) -> Future[Answers]:
        def call() -> Answers:
            self._report_first(items["ids"])
            return self._client.relabel(**items)

        return self._pool.submit(call)

    def feedback(
        self, _: str, ids: Sequence[str], labels: Sequence[Any], kind: Any, version: str | None
    ) -> Future[FeedbackResult]:
        def call() -> FeedbackResult:
            self._report_first(ids)
            return self._client.feedback(ids, labels, kind, model_version=version)

        return self._pool.submit(call)

    def mark_fallback(self, _: Target, ids: Sequence[str]) -> None:
        """Tell the server as soon as it listens. It may be down, which is why we fell back."""
        with self._changed:
            self._unreported |= dict.fromkeys(ids)
            excess = max(len(self._unreported) - _MAX_UNREPORTED, 0)
            self._forget(list(islice(self._unreported, excess)))
            self._changed.notify()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._reporter.join()
        self._client.close()

    def _report_first(self, ids: Sequence[Any]) -> None:
        """A retry or a true label must find the server knowing what was served."""
        if self._unreported and (due := [i for i in map(str, ids) if i in self._unreported]):
            self._report(due)

    def _keep_reporting(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unreported or self._closing.is_set())
                ids = list(islice(self._unreported, MAX_ITEMS))
            if not ids:
                return
            try:
                self._report(ids)
            except ServiceError as error:
                if not error.is_transient:
                    logger.warning("streamcoco could not report a fallback. %s", error)
                    self._forget(ids)
                elif self._closing.wait(_REPORT_PAUSE_SECONDS):
                    return

    def _report(self, ids: list[str]) -> None:
        self._client.mark_fallback(ids)
        self._forget(ids)

    def _forget(self, ids: list[str]) -> None:
        with self._changed:
            for item_id in ids:
                self._unreported.pop(item_id, None)
