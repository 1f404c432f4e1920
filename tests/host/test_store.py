"""Restarts, and stores that cannot be used. A test that takes `state` runs on both kinds."""

import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from streamcoco import InputError
from streamcoco.api.calls import (
    BackupRequest,
    CalibrateCall,
    DeleteRequest,
    FallbackRequest,
    FeedbackRequest,
    FlushRequest,
)
from streamcoco.host import Target, check_store, version
from streamcoco.host.errors import (
    StoreDamagedError,
    StoreError,
    StoreLockedError,
    StoreVersionError,
)
from streamcoco.host.stores.backup import copy_stream
from streamcoco.host.stores.sqlite_store import FILE_NAME, SqliteStore
from streamcoco.host.stores.states import open_store, read_state
from streamcoco.host.stores.store import Amendment, Chunk, Rewrite, Snapshot
from tests.support.commands import run
from tests.support.hosts import (
    DATA,
    facts,
    feedback,
    ids,
    items,
    play,
    relabel,
    results,
    stats,
    wait_for,
)
from tests.support.isolated import obstacle
from tests.support.postgres import execute


def edit(folder, statement):
    with closing(sqlite3.connect(folder / FILE_NAME)) as db:
        db.executescript(statement)


def use(start, state):
    with start(state) as host:
        for number in range(6):
            play(host, number)
            play(host, number, "other")
    return state


@pytest.fixture
def used(start, tmp_path):
    """A closed folder with two streams."""
    return use(start, tmp_path / "used")


def test_a_restarted_stream_goes_on_as_if_it_had_not_stopped(start, state):
    host, unbroken = start(use(start, state)), start()
    earlier = [play(unbroken, number) for number in range(6)]
    assert facts(relabel(host, 0, 20)) == earlier[0]
    for number in range(6, 12):
        assert play(host, number) == play(unbroken, number)
    assert results(host) == results(unbroken)


@pytest.mark.parametrize("multilabel", [False, True])
def test_every_kind_of_call_is_replayed_from_the_journal(start, state, tmp_path, multilabel):
    host = start(state, multilabel=multilabel)
    labels = [[label] if multilabel else label for label in [*DATA[:29].labels, "unheard of"]]
    relabel(host, 0, 100)
    rows = items(500, 530)
    del rows["ids"]
    host.submit(CalibrateCall(Target(), rows | {"labels": labels})).result()
    host.submit(
        FeedbackRequest("default", ids=np.array(ids(0, 30)), labels=np.array(labels))
    ).result()
    host.submit(
        FeedbackRequest("default", ids=ids(30, 60), labels=labels, kind="correction")
    ).result()
    host.submit(FallbackRequest(ids=ids(60, 100))).result()
    host.submit(FlushRequest("default")).result()
    relabel(host, 100, 150)
    assert host.status().streams[0].journal_bytes > 0

    with closing(SqliteStore(tmp_path / "copy")) as store:
        copy_stream(
            lambda after: host.submit(BackupRequest("default", after, 1000)).result(),
            "default",
            store,
        )
    copy = start(tmp_path / "copy", multilabel=multilabel)
    assert stats(copy) == stats(host)
    assert facts(relabel(copy, 150, 200)) == facts(relabel(host, 150, 200))
    assert results(copy) == results(host)


def test_snapshots_keep_the_journal_and_the_file_bounded(start, state, monkeypatch):
    monkeypatch.setattr(version, "_MIN_JOURNAL_BYTES", 0)
    monkeypatch.setattr(version, "_JOURNAL_BYTES_RATIO", 0.25)
    host = start(state, horizon=100)
    journal = []
    for number in range(150):
        play(host, number)
        journal.append(host.status().streams[0].journal_bytes)
    assert max(journal) < 0.5 * sum(np.diff(journal).clip(0))
    assert host.status().streams[0].snapshot_time > host.status().streams[0].created[""]


def test_the_same_labels_again_and_again_leave_the_store_level(start, tmp_path):
    names, labels = [item.ljust(36, "-") for item in ids(0, 3000)], DATA.labels
    host, sizes = start(tmp_path), []
    host.relabel(Target(), items(0, 3000) | {"ids": names}).result()
    for _ in range(30):
        host.submit(FeedbackRequest("default", ids=names, labels=labels)).result()
        stats(host)
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
    assert sizes[-1] < 1.1 * sizes[4]


def test_leaving_shadow_mode_keeps_what_was_learned(start, state):
    with start(state, shadow=True) as host:
        assert not any(relabel(host, row, row + 50).changed.any() for row in range(0, 500, 50))
    host = start(state)
    assert any(relabel(host, row, row + 50).changed.any() for row in range(500, 1000, 50))
    assert feedback(host, 0, 5).matched == 5


def test_a_growing_stream_weighs_its_journal_against_the_next_snapshot(start, monkeypatch):
    monkeypatch.setattr(version, "_MIN_JOURNAL_BYTES", 0)
    monkeypatch.setattr(version, "_MIN_REPLAY_SECONDS", float("inf"))
    monkeypatch.setattr(version, "_JOURNAL_BYTES_RATIO", 0.25)
    sizes, snapshot = [], version.ModelVersion.snapshot

    def measured(model, *arguments):
        taken = snapshot(model, *arguments)
        sizes.append((model.journal_bytes, len(taken.data)))
        return taken

    monkeypatch.setattr(version.ModelVersion, "snapshot", measured)
    host = start(horizon=500)
    for row in range(0, 3000, 100):
        relabel(host, row, row + 100)
    assert len(sizes) > 1
    assert all(journal > 0.25 * size for journal, size in sizes[1:])


BLAS_THREADS = """
import sys
from threadpoolctl import threadpool_info
from streamcoco.api.calls import StreamsRequest
from streamcoco.host import StreamHost

def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

before = threads()
with StreamHost(state=sys.argv[1]) as host:
    host.submit(StreamsRequest()).result()
    assert threads() == before
with StreamHost(state=sys.argv[1], owns_process=True) as host:
    host.submit(StreamsRequest()).result()
    assert threads() == {1}
assert threads() == before
"""


def test_blas_is_left_alone_unless_the_host_owns_its_process(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", BLAS_THREADS, tmp_path], check=True)


def test_a_second_host_on_the_folder_is_refused(start, used):
    first = start(used)
    with pytest.raises(StoreLockedError, match="another server"):
        start(used)
    play(first, 6)
    first.close()
    check_store(used)


def spoil_version(folder):
    edit(folder, "PRAGMA user_version = 99")


def spoil_owner(folder):
    edit(folder, "PRAGMA application_id = 0")


def spoil_header(folder):
    with (folder / FILE_NAME).open("r+b") as file:
        file.write(b"not a database at all")


def spoil_length(folder):
    with (folder / FILE_NAME).open("r+b") as file:
        file.truncate(file.seek(0, 2) // 2)


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (spoil_version, StoreVersionError),
        (spoil_owner, StoreDamagedError),
        (spoil_header, StoreDamagedError),
        (spoil_length, StoreDamagedError),
    ],
)
def test_an_unusable_store_is_refused_and_left_as_it_is(start, used, spoil, error):
    spoil(used)
    before = (used / FILE_NAME).read_bytes()
    with pytest.raises(error, match=FILE_NAME):
        start(used)
    assert (used / FILE_NAME).read_bytes() == before


def test_a_damaged_stream_is_refused_and_spares_the_others(start, state):
    use(start, state)
    if isinstance(state, Path):
        edit(state, "UPDATE snapshots SET data = zeroblob(length(data)) WHERE stream = 'other'")
    else:
        execute(state, "UPDATE streamcoco_snapshots SET data = 'x' || data WHERE stream = 'other'")
    host = start(state)
    with pytest.raises(StoreDamagedError, match="'other'"):
        play(host, 6, "other")
    play(host, 6)
    assert results(host, "other").ids
    assert wait_for(lambda: host.status().store_failures) == 1
    host.submit(DeleteRequest("other")).result()
    play(host, 0, "other")


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(StoreError, match="state"):
        check_store(tmp_path / "state")


@pytest.mark.parametrize(
    "text",
    [
        '"postgresql://coco:s3cret@db/store"',
        "'postgres://coco:s3cret@db/store'",
        "“postgresql://coco:s3cret@db/store”",
        "STATE=postgresql://coco:s3cret@db/store",
        "jdbc:postgresql://db/store?password=s3cret",
        "host=db password=s3cret",
        "dbname = store",
        "Server=db;Uid=coco;Pwd=s3cret",
        "postgres//coco:s3cret@db/store",
        "postgresql:coco:s3cret@db/store",
        "postgres:\\\\coco:s3cret@db",
        "postgress:/coco:s3cret@db/store",
        "coco:s3cret@db:5432/store",
        "coco:s3/cret@db",
        "postgresql://db/store password=s3cret",
        "postgresql://db/store&password=s3cret",
        '"/state"',
    ],
)
def test_what_was_meant_as_an_address_becomes_no_folder(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STREAMCOCO_STATE", text)
    with pytest.raises(InputError):
        read_state(Path(text))
    for command in ("serve", "--port", 0), ("export", "--state", text):
        assert re.search(r"^Error: .*URL", output := run(*command, status=1).output)
        assert "s3" not in output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "text",
    ["postgres", "postgres/state", "env=prod/state", "/home/a@b.org/10:30", "C:/Users/a@b", "it's"],
)
def test_an_odd_folder_is_still_one(text):
    assert read_state(text) == Path(text)


def test_a_commit_is_all_or_nothing_and_large_snapshots_are_whole(state, monkeypatch):
    monkeypatch.setattr("streamcoco.host.stores.sql_store._PART_BYTES", 7)
    snapshot = Snapshot("v", bytes(range(100)), 1.0, 2.0, 3.0, None)
    with closing(open_store(read_state(state))) as store:
        store.commit("s", [snapshot], 0)
        with pytest.raises(StoreError):
            store.commit("s", [snapshot._replace(data=b"x"), *[Chunk(0, 1, b"twice")] * 2], 0)
        assert store.load("s").snapshots == [snapshot]


def test_results_are_read_by_cursor_and_dropped_with_their_amendments(state):
    name = "名前 '%s\\"
    chunks = [Chunk(start, start + 10, bytes([start]) * 5) for start in range(0, 40, 10)]
    news = [Amendment(10, b"a"), Amendment(30, b"c"), Amendment(30, b"b")]
    with closing(open_store(read_state(state))) as store:
        store.commit("other", chunks, 0)
        assert store.commit(name, [*chunks, *news], 0) == 0
        assert store.read(name, 10, 10).chunks == chunks[1:2]
        assert store.read(name, 15, 6).chunks == chunks[1:3]
        assert store.read(name, 35, 99).chunks == chunks[3:]
        assert store.read(name, 2**62, 99).chunks == []
        assert store.amendments(name, 0, 30) == news
        assert store.commit(name, [], 25) == 10
        assert (store.load(name).span, store.amendments(name, 0, 40)) == ((20, 40, 10), news[1:])
        store.delete(name)
        assert (store.catalog(), store.load(name).span) == ({"other": None}, (0, 0, 0))
        assert store.read("other", 0, 40).chunks == chunks


def test_a_rewrite_replaces_records_and_leaves_no_trace(state):
    chunks = [Chunk(0, 1, b"private"), Chunk(1, 2, b"kept")]
    news = [Amendment(1, b"private"), Amendment(1, b"kept"), Amendment(2, b"private")]
    with closing(open_store(read_state(state))) as store:
        store.commit("s", [*chunks, *news], 0)
        store.commit("s", [Rewrite([Chunk(0, 1, b"new")], [news[1], Amendment(2, b"")])], 0)
        assert store.read("s", 0, 2).chunks == [Chunk(0, 1, b"new"), chunks[1]]
        assert store.amendments("s", 0, 2) == [news[1]]
        assert (store.erase() is None) == isinstance(state, Path)
        if isinstance(state, Path):
            assert not any(b"private" in data for data in contents(state).values())


def test_a_full_disk_refuses_calls_and_loses_nothing(tmp_path):
    mount = 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if cause := obstacle([*on_small_disk, "true"]):
        pytest.skip(f"A small file system cannot be mounted here: {cause}")
    command = [sys.executable, "-m", "tests.host.full_disk", tmp_path]
    subprocess.run([*on_small_disk, *command], check=True)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_deleted_stream_is_in_no_file(start, tmp_path, monkeypatch):
    monkeypatch.setattr(version, "_MIN_JOURNAL_BYTES", 0)
    monkeypatch.setattr(version, "_JOURNAL_BYTES_RATIO", 0.25)  # So that pages are freed and moved.
    host = start(tmp_path)
    for row in range(0, 400, 10):
        private = [f"private-{item}" for item in ids(row, row + 10)]
        host.relabel(Target("private-name"), items(row, row + 10) | {"ids": private}).result()
        host.submit(FeedbackRequest("private-name", ids=["private-i0"], labels=["c1"])).result()
        relabel(host, row, row + 10)
    before = results(host)
    assert any(b"private-i3" in data for data in contents(tmp_path).values())
    host.submit(DeleteRequest("private-name")).result()
    assert not any(b"private-" in data for data in contents(tmp_path).values())
    host.close()
    assert results(start(tmp_path)) == before


def test_the_store_is_for_its_owner_even_in_a_shared_folder(start, tmp_path):
    play(start(tmp_path), 0)
    for name in FILE_NAME, f"{FILE_NAME}-wal":
        assert (tmp_path / name).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("stand_in", ["backup", "hot copy", "format 1", "other", "empty", "none"])
def test_a_log_is_never_replayed_over_another_file(start, used, tmp_path, monkeypatch, stand_in):
    monkeypatch.setattr("streamcoco.host.stores.sqlite_store._CHECKPOINT_BYTES", 200_000)
    files = {"backup": contents(used)[FILE_NAME], "empty": b""}
    files["format 1"] = contents(Path(__file__).parents[1] / "fixtures/store-v1")[FILE_NAME]
    host = start(used)
    files["hot copy"] = contents(used)[FILE_NAME]
    for number in range(6, 12):
        play(host, number)
    host.submit(FlushRequest("default")).result()
    crashed = shutil.copytree(used, tmp_path / "crashed")
    check_store(tmp_path / "other")
    files["other"] = contents(tmp_path / "other")[FILE_NAME]

    own = (crashed / FILE_NAME).rename(tmp_path / "own")
    if stand_in in files:
        (crashed / FILE_NAME).write_bytes(files[stand_in])
    before = contents(crashed)
    with pytest.raises(StoreDamagedError, match="emptied or replaced"):
        start(crashed)
    assert contents(crashed) == before
    own.replace(crashed / FILE_NAME)
    assert results(start(crashed)) == results(host)
