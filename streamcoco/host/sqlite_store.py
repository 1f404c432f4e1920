"""The store, as one SQLite file or in memory. docs/architecture.md describes the format."""

import errno
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from xxhash import xxh3_64_digest

from streamcoco.host.errors import (
    StoreDamagedError,
    StoreError,
    StoreFullError,
    StoreLockedError,
    StoreVersionError,
)
from streamcoco.host.store import Chunk, Drop, Entry, Page, Saved, Snapshot, Span, Write

FILE_NAME = "streamcoco.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"COCO")
_PART_BYTES = 2**26  # SQLite refuses a value of over 1 GB, which a snapshot can be.
_LOCK_WAIT_SECONDS = 3.0  # A killed server's worker takes a moment to follow it.

_SCHEMA = f"""
BEGIN;
CREATE TABLE streams (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE windows (
    stream TEXT, version TEXT, created REAL, saved REAL, used REAL, due REAL,
    PRIMARY KEY (stream, version)
) WITHOUT ROWID;
CREATE TABLE snapshots (stream TEXT, version TEXT, checksum BLOB, data BLOB);
CREATE INDEX snapshots_by_window ON snapshots (stream, version);
CREATE TABLE journal (stream TEXT, version TEXT, used REAL, checksum BLOB, data BLOB);
CREATE INDEX journal_by_window ON journal (stream, version);
CREATE TABLE results (stream TEXT, start INTEGER, stop INTEGER, checksum BLOB, data BLOB);
CREATE UNIQUE INDEX results_by_cursor ON results (stream, stop);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_WINDOW_TABLES = ("windows", "snapshots", "journal")


def check_store(folder: str | PathLike[str]) -> None:
    """Raise the `StoreError` that would stop a host from starting on this folder."""
    SqliteStore(folder).close()


class SqliteStore:
    """A `Store` in a folder, which it keeps locked; or in memory, when there is no folder."""

    def __init__(self, folder: str | PathLike[str] | None = None) -> None:
        self.durable = folder is not None
        self._path = ":memory:" if folder is None else str(Path(folder, FILE_NAME).absolute())
        with self._errors():
            if folder is not None:
                Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path, _LOCK_WAIT_SECONDS, check_same_thread=False)
            try:
                self._open()
            except BaseException:
                self._db.close()
                raise

    def _open(self) -> None:
        db = self._db
        # The lock is kept until the process closes the file or dies, so it is never stale.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        db.execute("PRAGMA page_size = 16384")
        db.executescript("BEGIN EXCLUSIVE; ROLLBACK;")
        is_new = not self._value("SELECT count(*) FROM sqlite_master")
        if not is_new:
            self._check()
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone stops at the disk's cache.
        db.execute("PRAGMA secure_delete = OFF")  # Some builds would write each freed page again.
        db.execute(f"PRAGMA journal_size_limit = {_PART_BYTES}")
        if is_new:
            db.executescript(_SCHEMA)

    def _check(self) -> None:
        if self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise self._damaged("it is not a streamcoco store")
        version = self._value("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise StoreVersionError(
                f"The store {self._path} has format {version}, and this streamcoco reads up to "
                f"{FORMAT_VERSION}. Upgrade streamcoco. The store was left as it is."
            )
        (verdict,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise self._damaged(verdict.splitlines()[-1])

    def catalog(self) -> dict[str, float | None]:
        # A journal means that the host was killed, so `due` may be out of date: look at once.
        query = """
            SELECT name, CASE WHEN EXISTS (SELECT 1 FROM journal WHERE stream = name) THEN 0.0
                ELSE (SELECT min(due) FROM windows WHERE stream = name) END
            FROM streams"""
        with self._errors():
            return dict(self._db.execute(query))

    def load(self, stream: str) -> Saved:
        with self._errors():
            windows = self._db.execute(
                "SELECT version, created, saved, used, due FROM windows WHERE stream = ? "
                "ORDER BY created",
                (stream,),
            ).fetchall()
            snapshots = [
                Snapshot(version, self._snapshot(stream, version), *times)
                for version, *times in windows
            ]
            rows = self._db.execute(
                "SELECT version, used, checksum, data FROM journal WHERE stream = ? "
                "ORDER BY version, rowid",
                (stream,),
            )
            journal = [Entry(row[0], self._verified(stream, *row[2:]), row[1]) for row in rows]
            nbytes = self._value("SELECT total(length(data)) FROM results WHERE stream = ?", stream)
            return Saved(snapshots, journal, self._span(stream)._replace(nbytes=nbytes))

    def _snapshot(self, stream: str, version: str) -> bytes:
        parts = self._db.execute(
            "SELECT checksum, data FROM snapshots WHERE stream = ? AND version = ? ORDER BY rowid",
            (stream, version),
        )
        return b"".join(self._verified(stream, *part) for part in parts)

    def commit(self, stream: str, writes: Sequence[Write], oldest: int) -> int:
        with self._errors(), self._db as db:
            db.execute("INSERT OR IGNORE INTO streams VALUES (?)", (stream,))
            for write in writes:
                self._write(stream, write)
            if not oldest:
                return 0
            expired = "FROM results WHERE stream = ? AND stop <= ?"
            nbytes = self._value(f"SELECT total(length(data)) {expired}", stream, oldest)
            if nbytes:
                db.execute(f"DELETE {expired}", (stream, oldest))
            return nbytes

    def _write(self, stream: str, write: Write) -> None:
        match write:
            case Entry(version, data, used):
                self._insert("journal", (stream, version, used), data)
            case Chunk(start, stop, data):
                self._insert("results", (stream, start, stop), data)
            case Drop(version):
                for table in _WINDOW_TABLES:
                    self._db.execute(
                        f"DELETE FROM {table} WHERE stream = ? AND version = ?", (stream, version)
                    )
            case Snapshot(version, data, created, saved, used, due):
                self._write(stream, Drop(version))
                self._db.execute(
                    "INSERT INTO windows VALUES (?, ?, ?, ?, ?, ?)",
                    (stream, version, created, saved, used, due),
                )
                for start in range(0, len(data), _PART_BYTES):
                    self._insert("snapshots", (stream, version), data[start : start + _PART_BYTES])

    def _insert(self, table: str, keys: tuple[object, ...], data: bytes) -> None:
        self._db.execute(
            f"INSERT INTO {table} VALUES ({'?, ' * len(keys)}?, ?)",
            (*keys, xxh3_64_digest(data), data),
        )

    def read(self, stream: str, after: int, limit: int) -> Page:
        chunks = []
        with self._errors():
            rows = self._db.execute(
                "SELECT start, stop, checksum, data FROM results WHERE stream = ? AND stop > ? "
                "ORDER BY stop",
                (stream, after),
            )
            for start, stop, checksum, data in rows:
                chunks.append(Chunk(start, stop, self._verified(stream, checksum, data)))
                if stop >= after + limit:
                    break
            rows.close()
            return Page(self._span(stream), chunks)

    def _span(self, stream: str) -> Span:
        first = "SELECT start FROM results WHERE stream = ? ORDER BY stop LIMIT 1"
        last = "SELECT max(stop) FROM results WHERE stream = ?"
        return Span(self._value(first, stream), self._value(last, stream))

    def delete(self, stream: str) -> None:
        with self._errors(), self._db as db:
            db.execute("DELETE FROM streams WHERE name = ?", (stream,))
            for table in (*_WINDOW_TABLES, "results"):
                db.execute(f"DELETE FROM {table} WHERE stream = ?", (stream,))

    def close(self) -> None:
        self._db.close()

    def _value(self, query: str, *parameters: object) -> int:
        """The one number that a query gives, or 0 when it gives none."""
        rows = self._db.execute(query, parameters).fetchall()
        return int(rows[0][0] or 0) if rows else 0

    def _verified(self, stream: str, checksum: bytes, data: bytes) -> bytes:
        if not isinstance(data, bytes) or xxh3_64_digest(data) != checksum:
            raise self._damaged(f"a checksum of stream {stream!r} does not match")
        return data

    def _damaged(self, cause: str) -> StoreDamagedError:
        return StoreDamagedError(
            f"The store {self._path} is damaged: {cause}. Restore the folder from a backup, or "
            "move it away to start afresh. Nothing was removed."
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # Without the extended bits.
            if code == sqlite3.SQLITE_FULL or getattr(error, "errno", None) == errno.ENOSPC:
                raise StoreFullError(
                    f"The disk of the store {self._path} is full. Free some space, then send the "
                    "call again. All that was answered is kept."
                ) from error
            if code == sqlite3.SQLITE_BUSY:
                raise StoreLockedError(
                    f"The store {self._path} is in use by another server. Stop that one, or "
                    "choose another folder."
                ) from error
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._damaged(str(error)) from error
            raise StoreError(
                f"The store {self._path} cannot be used: {error}. Check the folder, its "
                "permissions and its disk."
            ) from error
