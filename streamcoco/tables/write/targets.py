"""Keeps a run from writing over what it reads."""

from collections.abc import Callable, Iterable
from pathlib import Path

from streamcoco.errors import InputError
from streamcoco.tables.options import Log
from streamcoco.tables.read.folders import is_pipe, list_files


def require_not_input(
    target: Path, log: Log, others: Iterable[Path | None], is_own: Callable[[Path], bool]
) -> None:
    """In a folder that is read, only a file that `is_own`, from an earlier run, may be replaced."""
    if is_pipe(target):
        return
    place = target.resolve()
    for source in filter(None, (*log.inputs, log.calibration, log.classes_file, *others)):
        is_inside = source.is_dir() and target.is_file() and _holds(source, place)
        if source.resolve() == place or (is_inside and not is_own(target)):
            raise InputError(f"{target} is an input. Name another file to write.")


def _holds(folder: Path, file: Path) -> bool:
    return any(path.resolve() == file for path in list_files([folder]))
