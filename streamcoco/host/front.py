"""The half of a host that is the same everywhere: it turns each method into a named call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self

from streamcoco.errors import InputError
from streamcoco.host.errors import code_of
from streamcoco.host.interface import Answer, Host, ResultsPage, Target, new_id_prefix
from streamcoco.host.requests import Request
from streamcoco.host.settings import require_name
from streamcoco.host.status import StreamEntry, StreamInfo
from streamcoco.inputs.ids import read_ids
from streamcoco.results import Calibration, Explanation, FeedbackResult


class Front(Host, ABC):
    """See `Host` for what each method does."""

    @abstractmethod
    def submit(self, name: str, stream: str, arguments: tuple[Any, ...]) -> Future[Any]:
        """Start a call whose stream and version names are valid."""

    def relabel(self, target: Target, items: Mapping[str, Any]) -> Future[Answer]:
        request = Request(target, items, new_id_prefix())
        return self._call("relabel", target.stream, target.model_version, request)

    def calibrate(self, target: Target, rows: Mapping[str, Any]) -> Future[Calibration]:
        return self._call("calibrate", target.stream, target.model_version, target, rows)

    def feedback(
        self,
        stream: str,
        ids: Sequence[str],
        labels: Sequence[Any],
        kind: str = "sample",
        model_version: str | None = None,
    ) -> Future[FeedbackResult]:
        return self._call("feedback", stream, model_version, ids, labels, kind, model_version)

    def mark_fallback(self, target: Target, ids: Sequence[str]) -> Future[None]:
        try:
            texts = read_ids(ids)
        except InputError as error:
            return self._refused(error)
        version = target.model_version
        return self._call("mark_fallback", target.stream, version, version, texts)

    def results(self, stream: str, after: int = 0, limit: int = 1000) -> Future[ResultsPage]:
        return self._call("results", stream, None, after, limit)

    def flush(self, stream: str) -> Future[int]:
        return self._call("flush", stream, None)

    def explain(
        self, stream: str, item_id: str, model_version: str | None = None
    ) -> Future[Explanation]:
        return self._call("explain", stream, model_version, item_id, model_version)

    def streams(self) -> Future[list[StreamEntry]]:
        return self.submit("streams", "", ())

    def describe(self, stream: str) -> Future[StreamInfo]:
        return self._call("describe", stream, None)

    def reset(self, stream: str) -> Future[int]:
        return self._call("reset", stream, None)

    def delete(self, stream: str) -> Future[None]:
        return self._call("delete", stream, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, name: str, stream: str, version: str | None, *arguments: Any) -> Future[Any]:
        try:
            require_name("stream", stream)
            if version not in (None, ""):
                require_name("model_version", version)
        except InputError as error:
            return self._refused(error)
        return self.submit(name, stream, arguments)

    def _refused(self, error: Exception) -> Future[Any]:
        self.count_refusal(code_of(error))
        future = Future[Any]()
        future.set_exception(error)
        return future
