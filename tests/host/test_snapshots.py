"""A stream answers its own calls while a large snapshot of it is being stored."""

import shutil
from itertools import count

import numpy as np
import pytest

from streamcoco.api import calls
from streamcoco.host.errors import StoreError
from streamcoco.host.peaks import sums_of
from streamcoco.host.stores.postgres_store import PostgresStore
from streamcoco.host.stores.sqlite_store import SqliteStore
from streamcoco.host.stores.store import Entry, Part, Switch, Trim
from streamcoco.host.version import ModelVersion
from streamcoco.hosted import HostedRelabeler
from tests.support.hosts import (
    DATA,
    PATIENCE,
    facts,
    ids,
    items,
    relabel,
    results,
    send,
    stats,
    wait_for,
)

FIRST = 300  # Items before the snapshot.


@pytest.fixture
def snapshot(monkeypatch):
    """Has a host take one snapshot, and runs `hook(writes)` before each of its commits."""
    for module in "versions", "stores.slices", "stores.sql_store":
        monkeypatch.setattr(f"streamcoco.host.{module}.SLICE_BYTES", 30_000)
    monkeypatch.setattr("streamcoco.host.cache.StreamCache.save_all", lambda _: None)
    hooks, due = [], set()
    monkeypatch.setattr(ModelVersion, "_has_long_journal", lambda model: model.saved in due)
    for kind in SqliteStore, PostgresStore:

        def watched(store, stream, writes, oldest, commit=kind.commit):
            for hook in hooks:
                hook(writes)
            return commit(store, stream, writes, oldest)

        monkeypatch.setattr(kind, "commit", watched)

    def snapshot(host, hook):
        cache, done = host._writer.cache, []
        relabel(host, 0, FIRST - 1)
        due.add(cache._streams["default"].models[""].saved)

        def tend(*arguments, tend=cache.tend):
            if hook not in hooks and not done:
                hooks.append(hook)
            tend(*arguments)
            due.clear()
            hooks.clear()
            done.append(True)

        cache.tend = tend
        relabel(host, FIRST - 1, FIRST)
        wait_for(lambda: done)

    return snapshot


def is_slice(writes):
    return isinstance(writes[-1], Part | Switch | Trim)


def test_its_calls_are_answered_and_a_crash_at_any_slice_keeps_them(start, snapshot, tmp_path):
    host, sent, crashes = start(tmp_path / "state"), [], {}

    def call(writes):
        if is_slice(writes):
            copy = shutil.copytree(tmp_path / "state", tmp_path / str(len(crashes)))
            crashes[copy] = FIRST + sum(future.done() for future in sent)
            if all(future.done() for future in sent):  # Two would share a step.
                sent.append(send(host, FIRST + len(sent), FIRST + len(sent) + 1))

    snapshot(host, call)
    assert len(set(crashes.values())) >= len(crashes) - 2 > 3
    answers = [facts(future.result(PATIENCE)) for future in sent]
    for copy, answered in crashes.items():
        restarted = start(copy)
        assert stats(restarted).items == answered
        for row in range(FIRST, FIRST + len(sent)):
            assert facts(relabel(restarted, row, row + 1)) == answers[row - FIRST]
        assert results(restarted).ids == results(host).ids


def test_a_snapshot_is_copied_into_memory_that_was_made_ready_between_calls(
    start, snapshot, monkeypatch
):
    fitted, saved = [], HostedRelabeler.saved

    def watched(engine, into=None):
        data = saved(engine, into)
        fitted.append(into is not None and np.shares_memory(np.asarray(data), into))
        return data

    monkeypatch.setattr(HostedRelabeler, "saved", watched)
    snapshot(start(), lambda _: None)
    assert fitted[-1]


def test_what_came_meanwhile_is_stored_once_and_can_be_forgotten(start, state, snapshot):
    host, sent = start(state, horizon=100), []

    def call(writes):
        if is_slice(writes) and len(sent) < 3:  # They push each other past the horizon.
            sent.append(send(host, FIRST + 150 * len(sent), FIRST + 150 * (len(sent) + 1)))

    snapshot(host, call)
    assert [len(future.result(PATIENCE)) for future in sent] == [150] * 3
    assert host.submit(calls.BackupRequest("default")).result().saved.journal
    host.submit(calls.ForgetRequest("default", ids=[f"i{FIRST - 1}"])).result()
    saved = host.submit(calls.BackupRequest("default")).result().saved
    assert not any(f"i{FIRST - 1}".encode() in each.data for each in saved.snapshots)
    host.close()
    assert stats(start(state, horizon=100)).items == FIRST + 450


@pytest.mark.parametrize("when", [Part, Trim])
@pytest.mark.parametrize(
    ("call", "left"),
    [
        (calls.ShadowRequest("default", shadow=True), FIRST + 5),  # It is stored whole.
        (calls.ResetRequest("default"), 5),
        (calls.DeleteRequest("default"), 5),
        (None, FIRST + 5),  # A call whose commit fails.
    ],
)
def test_a_call_that_replaces_the_state_meanwhile_stands(start, state, snapshot, call, left, when):
    host, sent, entries = start(state), [], count()

    def interrupt(writes):
        if isinstance(writes[-1], when) and not sent:
            sent.append(host.submit(call) if call else send(host, 900, 901))
            sent.append(host.submit(calls.DescribeRequest("default")))
        elif call is None and isinstance(writes[0], Entry) and not next(entries):
            raise StoreError("The disk has failed.")

    snapshot(host, interrupt)
    assert (sent[0].exception(PATIENCE) is None) == bool(call)
    relabel(host, FIRST, FIRST + 5)
    before = stats(host)
    host.close()
    after = stats(start(state))
    assert (before.items, after.items) == (left, left)
    assert after.shadow == isinstance(call, calls.ShadowRequest)


def test_the_quick_sums_are_those_of_the_stats():
    engine = HostedRelabeler(DATA.classes)
    engine.push(**items(0, 1000))
    engine.feedback(ids(0, 300), DATA[:300].labels)
    engine.push(**items(1000, 2000))
    picked = engine.review(200).ids
    engine.feedback(picked, [DATA.labels[int(item[1:])] for item in picked])
    expected = sums_of(engine.stats())
    assert engine.sums() == {name: pytest.approx(sums) for name, sums in expected.items()}
