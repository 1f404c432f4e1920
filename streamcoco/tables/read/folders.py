"""Which files a run reads, in what order, and what their folders' names add to their rows."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

from streamcoco.errors import InputError
from streamcoco.tables.names import natural_order
from streamcoco.tables.options import STANDARD_STREAM

_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_NO_TABLES = (".md", ".html", ".pdf", ".png", ".yaml", ".yml", ".toml", ".py", ".crc", ".state")
# What log rotation appends to a name: a count, which grows with age, or a date.
_ROTATION = re.compile(r"(.+?\.[a-z]+)(?:\.(\d{1,3})|[.-](\d{4}[\d_.t-]*))?(?:\.gz)?", re.DOTALL)
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def format_by_name(path: Path) -> str | None:
    return _SUFFIXES.get(Path(_unrotated(path.name)[0]).suffix)


def is_pipe(path: Path) -> bool:
    """Whether it can be read or written only once, from start to end."""
    return path == STANDARD_STREAM or (path.exists() and not (path.is_file() or path.is_dir()))


def list_files(
    inputs: Sequence[Path],
    leave_out: Collection[Path | None] = (),
    note: Callable[[str], None] = lambda message: None,
) -> list[Path]:
    """The inputs, with each folder replaced by its files, each of them once."""
    seen = {path.resolve() for path in (*leave_out, *inputs) if path}
    files = []
    for path in inputs:
        if path == STANDARD_STREAM or not path.is_dir():
            if not (is_pipe(path) or path.exists()):
                raise InputError(f"{path}: no such file or folder.")
            files.append(path)
            continue
        found, skipped = [], []
        for file in sorted(_walk(path, set()), key=_reading_order):
            is_hidden = file.name.startswith((".", "_"))
            if file.resolve() in seen or (
                is_hidden and not (format_by_name(file) or file.is_dir())
            ):
                continue
            if is_hidden or is_pipe(file) or file.suffix.lower() in _NO_TABLES:
                skipped.append(str(file.relative_to(path)))
            else:
                found.append(file)
                seen.add(file.resolve())
        if skipped:
            more = f" and {len(skipped) - 5:,} more" if len(skipped) > 5 else ""
            note(f"{path}: left out {', '.join(skipped[:5])}{more}. Name a file to have it read.")
        if not (found or files):
            raise InputError(f"{path}: the folder has no file to read.")
        files += found
    return files


def partition(path: Path, folders: Sequence[Path]) -> dict[str, str | None]:
    """The values that folders named `key=value`, below any of `folders`, give to a file's rows."""
    for folder in folders:
        if folder in path.parents:
            pairs = (part.partition("=") for part in path.parent.relative_to(folder).parts)
            return {
                unquote(key): None if value == _NULL_PARTITION else unquote(value)
                for key, equals, value in pairs
                if equals
            }
    return {}


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Links to folders are followed. Hidden folders, with other programs' drafts, are not."""
    if folder.resolve() in above:
        return
    for name in os.listdir(folder):
        path = folder / name
        if name in _TABLE_LOGS:
            _refuse_table(folder, _TABLE_LOGS[name])
        elif name.endswith(".metadata.json") and folder.name == "metadata":
            _refuse_table(folder.parent, "Iceberg")
        elif not path.is_dir() or (name.startswith((".", "_")) and "=" not in name):
            yield path
        else:
            yield from _walk(path, above | {folder.resolve()})


def _refuse_table(folder: Path, kind: str) -> NoReturn:
    raise InputError(
        f"{folder} is a table of {kind}, whose files may hold rows that were deleted. Export it to "
        "plain Parquet, or name its current files."
    )


def _unrotated(name: str) -> tuple[str, str | None, str | None]:
    found = _ROTATION.fullmatch(name.lower().removesuffix(".gz"))
    return (found[1], found[2], found[3]) if found else (name, None, None)


def _reading_order(file: Path) -> list[Any]:
    """By name, with part-2 before part-10, and a rotated log's older files first."""
    name, count, date = _unrotated(file.name)
    age = (0, -int(count), "") if count else (0, 0, date) if date else (1, 0, "")
    return [*((natural_order(part),) for part in file.parent.parts), (natural_order(name), age)]
