"""Files that appear whole and together, or not at all."""

import io
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import BinaryIO, Self

from streamcoco.errors import InputError
from streamcoco.tables.options import STANDARD_STREAM
from streamcoco.tables.read.folders import is_pipe


class Staging:
    """Files are written beside their targets, and take their places when the block succeeds.

    They do so in the order they were opened. A pipe or a device is written directly.
    """

    def __init__(self) -> None:
        self._staged: list[tuple[BinaryIO, Path, Path]] = []
        self._direct: list[BinaryIO] = []
        self._is_abandoned = False

    def open(self, path: Path, *, private: bool = False) -> BinaryIO:
        """A `private` file is for its owner only. Another keeps the mode that it had."""
        if path == STANDARD_STREAM:
            if not isinstance(sys.stdout.buffer, io.RawIOBase):
                return sys.stdout.buffer
            # Under PYTHONUNBUFFERED it is a raw file, which may write only a part of its data.
            self._direct.append(open(sys.stdout.fileno(), "wb", closefd=False))  # noqa: SIM115
            return self._direct[-1]
        if is_pipe(path):
            self._direct.append(path.open("wb"))
            return self._direct[-1]
        target = path.resolve()  # A symbolic link stays one.
        if target.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if any(target == taken for _, _, taken in self._staged):
            raise InputError(f"{path} is named for two outputs. Give each its own file.")
        draft = target.with_name(f".streamcoco-{secrets.token_hex(6)}.partial")
        try:
            file = open(draft, "xb", opener=partial(os.open, mode=0o600 if private else 0o666))  # noqa: SIM115
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}.") from None
        self._staged.append((file, draft, target))
        if target.exists() and not private:
            shutil.copymode(target, draft)
        return file

    def divert(self, path: Path) -> Path:
        """Keep what was written for `path` under a new name beside it, though the block fails."""
        file, draft, target = next(entry for entry in self._staged if entry[2] == path.resolve())
        names = (target.with_name(f"partial-{number}-{target.name}") for number in count(1))
        other = next(name for name in names if not name.exists())
        file.close()
        draft.replace(other)
        return other

    def abandon(self) -> None:
        """Leave every target as it was, though the block succeeds."""
        self._is_abandoned = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        try:
            if kind is None and not self._is_abandoned:
                self._commit()
        finally:
            for file in self._direct + [file for file, _, _ in self._staged]:
                with suppress(OSError):
                    file.close()
            for _, draft, _ in self._staged:
                draft.unlink(missing_ok=True)

    def _commit(self) -> None:
        sys.stdout.flush()
        for file in self._direct:
            file.flush()
        for file, _, _ in self._staged:
            file.flush()
            os.fsync(file.fileno())
            file.close()
        with _uninterrupted():
            for _, draft, target in self._staged:
                draft.replace(target)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore requests to stop: once the first file is in place, the run has to succeed."""
    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
