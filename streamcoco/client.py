"""A client for `streamcoco serve`. It loads neither BentoML nor the engine."""

import copy
import ipaddress
import random
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar
from uuid import uuid4

import httpx
import msgspec
import numpy as np

from streamcoco.config import ScoreKind
from streamcoco.core.arrays import Bools, Floats
from streamcoco.errors import InputError
from streamcoco.results import Calibration, ClassName, FeedbackResult, Label, ResultsPage
from streamcoco.serving import arrow_body, environment
from streamcoco.serving.arrow_body import ARROW
from streamcoco.serving.messages import (
    EmptyAnswer,
    ErrorAnswer,
    FinalizedAnswer,
    ForgetAnswer,
    ReviewAnswer,
    ShadowAnswer,
    StreamsAnswer,
)
from streamcoco.serving.outgoing import column_name_keys, encode_request, plain_columns
from streamcoco.serving.refusals import ServiceError

__all__ = ["Answers", "Client", "ReviewAnswer", "ServiceError"]

_Answer = TypeVar("_Answer")

_FIRST_WAIT_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 5.0
# `bentoml serve` hangs up after 5 idle seconds, and a call sent at that moment would fail.
_CONNECTIONS = httpx.Limits(max_connections=100, keepalive_expiry=4.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Answers:
    """What `Relabeler.push` returns, less `finalized`. One entry for each item, in input order."""

    ids: list[str]
    labels: list[Label]
    base_labels: list[Label]
    proposed_labels: list[Label]
    changed: Bools
    probabilities: Floats  # (n, C), or with `top_k`, the k largest of each row.
    classes: list[ClassName] | None = None  # The columns of `probabilities`,
    top_classes: list[list[ClassName]] | None = None  # or with `top_k`, those of each row.
    confidence: Floats | None = None  # As in `Result`. None from a service that sends none.
    fallback: bool = False  # The plugin answered with the model's own labels.
    warning: str | None = None  # With `inherit`: why nothing carried over.

    def __len__(self) -> int:
        return len(self.ids)


class Client:
    """Calls one stream of a service. Threads may share it.

    A call that is refused, or that still fails after its retries, raises `ServiceError`.

    Args:
        url: Where the service listens, such as "http://127.0.0.1:3000".
        stream: The stream's name.
        classes: The names of the score columns, unless the service's config file has them.
        score_kind: As in `Config`.
        model_version: Keeps a retrained model's items in a window of their own.
        inherit: The earlier model version whose labelled examples a new one starts from.
        token: By default, the value of `STREAMCOCO_TOKEN`.
        timeout: Seconds to wait in each attempt.
        retries: Further attempts when the service is busy or out of reach.
    """

    def __init__(
        self,
        url: str,
        *,
        stream: str = "default",
        classes: Sequence[ClassName] | None = None,
        score_kind: ScoreKind | None = None,
        model_version: str = "",
        inherit: str | None = None,
        token: str | None = None,
        timeout: float = 60.0,
        retries: int = 8,
    ) -> None:
        self._address(stream, model_version, classes, score_kind, inherit)
        self._retries = retries
        address = service_url(url)
        self._token = _checked_token(token)
        # For a proxy. A password and a token use one header, so the token wins.
        auth = (address.username, address.password) if address.userinfo else None
        self._http = httpx.Client(
            base_url=address.copy_with(userinfo=b""),
            auth=None if self._token else auth,
            headers={b"Authorization": f"Bearer {self._token}".encode()} if self._token else None,
            timeout=timeout,
            limits=_CONNECTIONS,
            trust_env=not _is_loopback(address.host),  # A proxy cannot reach our loopback.
        )

    def for_stream(
        self,
        stream: str,
        *,
        classes: Sequence[ClassName] | None = None,
        score_kind: ScoreKind | None = None,
        model_version: str = "",
        inherit: str | None = None,
    ) -> Self:
        """A client of another stream. It shares these connections, so closing one closes both."""
        other = copy.copy(self)
        other._address(stream, model_version, classes, score_kind, inherit)
        return other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def relabel(
        self,
        *,
        scores: Any,
        features: Any = None,
        ids: Any = None,
        ovo: Any = None,
        side_features: Any = None,
        links: Any = None,
        timestamps: Any = None,
        base_labels: Any = None,
        texts: Any = None,
        top_k: int | None = None,
    ) -> Answers:
        """As `Relabeler.push`. The service encodes `texts` into features.

        Missing ids are made up here, so that a retry counts once.
        """
        columns = plain_columns(
            scores=scores,
            features=features,
            ids=ids,
            ovo=ovo,
            side_features=side_features,
            links=links,
            timestamps=timestamps,
        )
        if ids is None:
            prefix = uuid4().hex
            columns["ids"] = [f"{prefix}-{row}" for row in range(len(columns["scores"]))]
        keys = self._target | {"top_k": top_k} | column_name_keys(features, side_features)
        keys |= plain_columns(base_labels=base_labels, texts=texts)
        answers = self._call("relabel", _answers, keys, columns, accept=ARROW)
        if answers.warning:
            warnings.warn(answers.warning, stacklevel=2)
        return answers

    def feedback(
        self,
        ids: Any,
        labels: Any,
        kind: Literal["sample", "correction"] = "sample",
        *,
        model_version: str | None = None,
    ) -> FeedbackResult:
        """As `Relabeler.feedback`. It reaches each version that answered, or the one named."""
        keys = self._stream | plain_columns(ids=ids, labels=labels)
        keys |= {"kind": kind, "model_version": model_version}
        return self._call("feedback", _json(FeedbackResult), keys)

    def calibrate(
        self,
        *,
        scores: Any,
        labels: Any,
        features: Any = None,
        ovo: Any = None,
        side_features: Any = None,
        texts: Any = None,
    ) -> Calibration:
        """As `Relabeler.calibrate`."""
        columns = plain_columns(
            scores=scores, features=features, ovo=ovo, side_features=side_features
        )
        keys = self._target | plain_columns(labels=labels, texts=texts)
        keys |= column_name_keys(features, side_features)
        return self._call("calibrate", _json(Calibration), keys, columns, repeatable=False)

    def results(self, after: int = 0, limit: int = 1000) -> ResultsPage:
        """Finalized items from a cursor. Pass the answer's `next` to the next call."""
        keys = self._stream | {"after": after, "limit": limit}
        return self._call("results", _record(ResultsPage), keys)

    def flush(self) -> int:
        """Finalize all that is in the window, and return how many items that was."""
        return self._call("flush", _json(FinalizedAnswer), self._stream).finalized

    def review(self, count: int, *, model_version: str | None = None) -> ReviewAnswer:
        """As `Relabeler.review`, from the version named, or else the client's or the latest."""
        keys = self._version_or_own(model_version) | {"count": count}
        return self._call("review", _record(ReviewAnswer), keys, repeatable=False)

    def explain(
        self,
        item_id: str | int,
        at: Literal["now", "served"] = "now",
        label: ClassName | None = None,
        *,
        model_version: str | None = None,
    ) -> dict[str, Any]:
        """The fields of `Relabeler.explain`, from the version named, or else the client's."""
        keys = self._version_or_own(model_version) | {"id": item_id, "at": at, "label": label}
        return self._call("explain", _json(dict[str, Any]), keys)

    def set_shadow(
        self, on: bool | Literal["until_gain"], *, model_version: str | None = None
    ) -> list[str]:
        """Switch the whole stream, or the version named. Returns the versions that it reached."""
        keys = self._stream | {"shadow": on, "model_version": model_version}
        return self._call("shadow", _json(ShadowAnswer), keys).model_versions

    def forget(self, ids: Any) -> int:
        """Erase these items from the service and its store. Returns how many it had."""
        keys = self._stream | plain_columns(ids=ids)
        return self._call("forget", _json(ForgetAnswer), keys).forgotten

    def mark_fallback(self, ids: Any) -> None:
        """Record that you served the model's own labels for these items."""
        self._call("fallback", _json(EmptyAnswer), self._version | plain_columns(ids=ids))

    def streams(self) -> list[str]:
        """The names of all the service's streams."""
        return [entry["name"] for entry in self._call("streams", _json(StreamsAnswer)).streams]

    def describe(self) -> dict[str, Any]:
        """The stream's model versions, with their settings and counts, and its cursors."""
        return self._call("describe", _json(dict[str, Any]), self._stream)

    def reset(self) -> int:
        """Finalize the window and forget all that was learned. Returns how many were finalized."""
        return self._call("reset", _json(FinalizedAnswer), self._stream, repeatable=False).finalized

    def delete(self) -> None:
        """Erase the stream and its results."""
        self._call("delete", _json(EmptyAnswer), self._stream, repeatable=False)

    def backup(self, after: int, limit: int, kind: type[_Answer]) -> _Answer:
        """Part of the stream's stored records, for `streamcoco backup`. Not public."""
        return self._call("backup", _json(kind), self._stream | {"after": after, "limit": limit})

    def _address(
        self, stream: str, version: str, classes: Any, score_kind: str | None, inherit: str | None
    ) -> None:
        self._stream = {"stream": stream}
        self._version = self._stream | {"model_version": version}
        self._target = self._version | plain_columns(classes=classes) | {"score_kind": score_kind}
        if inherit is not None:
            self._target["inherit"] = inherit

    def _version_or_own(self, version: str | None) -> dict[str, Any]:
        own = self._version["model_version"] or None
        return self._stream | {"model_version": own if version is None else version}

    def _call(
        self,
        route: str,
        read: Callable[[httpx.Response], _Answer],
        keys: Mapping[str, Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        *,
        accept: str = "application/json",
        repeatable: bool = True,
    ) -> _Answer:
        response = self._send(route, keys, columns, accept, repeatable)
        try:
            return read(response)
        except (ValueError, KeyError, TypeError):  # Such as a proxy's login page.
            raise self._foreign(response) from None

    def _send(
        self,
        route: str,
        keys: Mapping[str, Any] | None,
        columns: Mapping[str, Any] | None,
        accept: str,
        repeatable: bool,
    ) -> httpx.Response:
        """A call that is not `repeatable` is sent again only if it surely had no effect."""
        if keys is None:
            request = self._http.build_request("GET", route)
        else:
            body, media_type = encode_request(columns or {}, keys)
            headers = {"Content-Type": media_type, "Accept": accept}
            request = self._http.build_request("POST", route, content=body, headers=headers)
        attempt = 0
        while True:
            wait = min(_FIRST_WAIT_SECONDS * 2 ** min(attempt, 10), _LONGEST_WAIT_SECONDS)
            try:
                response = self._http.send(request)
            except httpx.RequestError as cause:
                error = ServiceError(f"No answer from {request.url}: {cause!r}", "unreachable")
                had_no_effect = isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
            else:
                if response.is_success:
                    return response
                error = self._refusal(response)
                had_no_effect = error.status == 429
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    wait = max(wait, min(int(asked), _LONGEST_WAIT_SECONDS))
            attempt += 1
            if attempt > self._retries or not (
                error.is_transient and (repeatable or had_no_effect)
            ):
                raise error
            time.sleep(wait * random.uniform(1, 1.5))  # So that callers do not return together.

    def _refusal(self, response: httpx.Response) -> ServiceError:
        try:
            answer = _json(ErrorAnswer)(response)
        except ValueError:
            return self._foreign(response)
        return ServiceError(
            answer.error,
            answer.code,
            status=response.status_code,
            oldest=answer.oldest,
            item=answer.item,
        )

    def _foreign(self, response: httpx.Response) -> ServiceError:
        text = response.text.replace(self._token, "[token]") if self._token else response.text
        return ServiceError(
            f"HTTP {response.status_code} from {response.url}, which is not streamcoco's answer. "
            f"Check the URL, and any proxy on the way. {text[:200]}".rstrip(),
            "http_error",
            status=response.status_code,
        )


def service_url(url: str) -> httpx.URL:
    """Raises an `InputError` that leaves the URL out, as it may hold a password."""
    try:
        address = httpx.URL(url.strip() if isinstance(url, str) else url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise InputError("url must start with http:// or https://, as in http://127.0.0.1:3000.")
    return address


def _checked_token(token: str | None) -> str | None:
    token = (token or "").strip() or environment.token()
    if token and not token.isprintable():
        raise InputError("The token holds a line break or another control character. Remove it.")
    return token


def _json(kind: type[_Answer]) -> Callable[[httpx.Response], _Answer]:
    return lambda response: msgspec.json.decode(response.content, type=kind)


def _record(kind: Any) -> Callable[[httpx.Response], Any]:
    """Reads a dataclass whose labels may be of any type, true and false included."""

    def read(response: httpx.Response) -> Any:
        fields = _json(dict[str, Any])(response)
        return kind(**{key: fields[key] for key in fields.keys() & kind.__dataclass_fields__})

    return read


def _answers(response: httpx.Response) -> Answers:
    if response.headers.get("content-type") == ARROW:
        fields, metadata = arrow_body.decode_trusted(response.content)
        fields |= msgspec.json.decode(metadata)
    else:
        fields = _json(dict[str, Any])(response)
    # Keys that a later service adds are passed over.
    fields = {key: fields[key] for key in fields.keys() & Answers.__dataclass_fields__}
    fields["changed"] = np.array(fields["changed"], bool)
    for key in fields.keys() & {"probabilities", "confidence"}:
        fields[key] = np.asarray(fields[key])
    return Answers(**fields)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
