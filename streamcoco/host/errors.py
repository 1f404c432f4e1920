"""Why a host refuses a call. Each `code` is a stable name; the message gives cause and fix."""

from typing import ClassVar


class HostError(Exception):
    """A call was refused or failed, and changed nothing."""

    code: ClassVar[str]


class UnknownStreamError(HostError):
    code = "unknown_stream"


class StreamMismatchError(HostError):
    """The call's `classes` or `score_kind` are not the stream's."""

    code = "stream_mismatch"


class TooManyStreamsError(HostError):
    code = "too_many_streams"


class QueueFullError(HostError):
    """The caller should send the same call again after `retry_after` seconds."""

    code = "queue_full"
    retry_after: ClassVar[int] = 1


class CursorExpiredError(HostError):
    """The results just after the cursor were dropped. `oldest` is the oldest valid cursor."""

    code = "cursor_expired"

    def __init__(self, message: str, oldest: int = 0) -> None:
        super().__init__(message)
        self.oldest = oldest


class EngineError(HostError):
    """The engine raised. The stream is back where it was before the call."""

    code = "engine_failed"


class UnavailableError(HostError):
    """The host is closed, or its shard is down. A retry with the same ids is safe."""

    code = "unavailable"


class StoreError(HostError):
    """The store could not be read or written."""

    code = "store_failed"


class StoreFullError(StoreError):
    code = "store_full"


class StoreDamagedError(StoreError):
    code = "store_damaged"


class StoreVersionError(StoreError):
    code = "store_too_new"


class StoreLockedError(StoreError):
    code = "store_locked"


def code_of(error: BaseException) -> str:
    """The stable name of what a host's future raised: a `HostError` or an `InputError`."""
    return error.code if isinstance(error, HostError) else "invalid_input"
