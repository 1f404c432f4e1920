"""Stream columns and repeated rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from streamcoco import Config
from streamcoco.tables import pipeline, spool
from streamcoco.tables.options import Columns, Log, RelabelOptions
from streamcoco.tables.read import lines
from streamcoco.tables.run import run
from tests.support.data import blobs
from tests.tables.logs import answers, engine_answers, load, refusal, relabel, save, table_of

STREAM = blobs(1500)


def test_each_stream_has_its_own_engine_and_order_is_kept(tmp_path):
    names = np.random.default_rng(0).choice(["a", "b", ""], len(STREAM), p=[0.6, 0.39, 0.01])
    table = table_of(STREAM, tenant=names)
    rows = relabel(save(table, tmp_path / "log.csv"), "--stream", "tenant", "--window", 300)
    assert [row["id"] for row in rows] == table["id"].to_pylist()
    for name in set(names):
        expected = engine_answers(STREAM[names == name], Config(window=300))
        assert answers(row for row in rows if row["tenant"] == name) == expected


@pytest.fixture
def quiet_log(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "PATIENCE_ROWS", 200)
    monkeypatch.setattr(lines, "BLOCK_ROWS", 64)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1)
    names = ["quiet"] * 20 + ["busy"] * 1460 + ["quiet"] * 20
    return save(table_of(STREAM, tenant=names), tmp_path / "log.csv")


def test_a_quiet_stream_does_not_hold_up_the_rest(quiet_log, monkeypatch):
    waiting = []
    append = spool.Spool.append
    monkeypatch.setattr(spool.Spool, "append", lambda s, t: (append(s, t), waiting.append(len(s))))
    rows = relabel(quiet_log, "--stream", "tenant")
    assert len(rows) == len(STREAM)
    assert max(waiting) <= 2 * 200 / 64 + 4
    assert answers(rows[:20]) == engine_answers(STREAM[:20])
    monkeypatch.setattr(lines, "BLOCK_ROWS", 333)
    assert relabel(quiet_log, "--stream", "tenant") == rows


def test_a_stream_gets_the_same_labels_when_taken_alone(quiet_log, tmp_path):
    together = relabel(quiet_log, "--stream", "tenant")
    apart = []
    for name in ("busy", "quiet"):
        log = Log(
            inputs=(Path(quiet_log),),
            columns=Columns(stream="tenant"),
            settings={"zero_shot": True},
        )
        output = tmp_path / f"{name}.jsonl"
        run(RelabelOptions(log=log, output=output, keep_stream=name.__eq__, position_column="at"))
        apart += load(output)
    assert sorted(apart, key=lambda row: row.pop("at")) == together


def test_too_many_streams_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_STREAMS", 3)
    path = save(table_of(STREAM[:9], user=list("abcdefghi")), tmp_path / "log.csv")
    assert "line 5: a run may have at most 3" in refusal("relabel", path, "--stream", "user")


@pytest.mark.parametrize("flags", [[], ["--on-arrival"]])
def test_a_repeated_row_gets_the_same_answer(tmp_path, flags):
    # Again in the same batch, while it waits in the window, and after it has left.
    order = [*range(10), 3, 3, *range(10, 400), 250, *range(400, 1000), 5, 3, 999]
    path = save(table_of(STREAM).take(order), tmp_path / "log.parquet")
    given = answers(relabel(path, "--window", 300, *flags))
    assert given == [given[order.index(row)] for row in order]


def test_ids_may_repeat_with_no_id(tmp_path):
    table = table_of(STREAM).set_column(0, "id", pa.array(["same"] * len(STREAM)))
    assert answers(relabel(save(table, tmp_path / "log.csv"), "--no-id")) == engine_answers(STREAM)
