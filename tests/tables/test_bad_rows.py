"""One bad row costs no other."""

import json
import os
import threading
import time

import pytest

from streamcoco.tables import state
from tests.support.data import blobs
from tests.tables.logs import (
    EAGER,
    answers,
    ids_for,
    invoke,
    load,
    refusal,
    relabel,
    save,
    table_of,
)

TABLE = table_of(blobs(300))
GOOD = {"id": "x", "score_c0": 1, "score_c1": 0, "score_c2": 0}
GOOD |= {f"feature_{d}": 0 for d in range(8)}
CHANGES = [{"score_c0": "high"}, {"score_c0": 7}, {"id": "00003"}, {"id": ""}, {"feature_0": 1e30}]
BAD = {
    ".csv": ["too,few", 'x,"a" b']
    + [",".join(map(str, (GOOD | c).values())) + "," for c in CHANGES],
    ".jsonl": ['{"cut', "[1]", "{}", '{"event": "start"}']
    + [json.dumps(GOOD | c) for c in CHANGES],
}


def with_lines(path, extra):
    """The log's text, with each extra line before the row of that number."""
    lines = save(TABLE, path).read_text().splitlines()
    for row in sorted(extra, reverse=True):
        lines.insert(row + (path.suffix == ".csv"), extra[row])
    return "\n".join([*lines, ""])


def piped(path, write):
    path.unlink(missing_ok=True)
    os.mkfifo(path)

    def feed():
        with path.open("w") as pipe:
            write(pipe)

    threading.Thread(target=feed, daemon=True).start()
    return path


@pytest.mark.parametrize("suffix", BAD)
def test_bad_rows_are_set_aside(tmp_path, suffix):
    log, aside = tmp_path / f"log{suffix}", tmp_path / "bad.jsonl"
    log.write_text(with_lines(log, {30 * at: line for at, line in enumerate(BAD[suffix])}))
    assert [row["id"] for row in relabel(log, "--bad-rows", aside)] == ids_for(300)
    found = {
        int(bad["error"].split("line ")[1].replace(":", ",").split(",")[0]) for bad in load(aside)
    }
    assert found == {31 * at + 1 + (suffix == ".csv") for at in range(len(BAD[suffix]))}
    assert BAD[suffix][0] in [bad["row"] for bad in load(aside)]


def test_a_log_of_only_bad_rows_is_an_error(tmp_path):
    (tmp_path / "log.csv").write_text("score_a,score_b\n3,4\n")
    assert "--score-kind" in refusal("relabel", tmp_path / "log.csv", "--bad-rows", tmp_path / "b")


@pytest.mark.parametrize(("suffix", "line"), [(s, line) for s in BAD for line in BAD[s]])
def test_a_pipe_answers_every_row_before_a_bad_one(tmp_path, suffix, line):
    text = with_lines(log := tmp_path / f"log{suffix}", {70: line})
    text = "".join(text.splitlines(keepends=True)[:80])
    result = invoke("relabel", piped(log, lambda pipe: pipe.write(text)), "--format", "jsonl")
    assert [json.loads(row)["id"] for row in result.stdout.splitlines()] == ids_for(70)
    assert result.exit_code == 1
    assert f"line {71 + (suffix == '.csv')}" in result.stderr


def test_from_a_pipe_to_a_file_the_earlier_rows_go_beside_it(tmp_path):
    text = with_lines(log := tmp_path / "log.csv", {300: "too,few"})
    expected = answers(relabel(log))
    message = refusal(
        "relabel", piped(log, lambda pipe: pipe.write(text)), "-o", tmp_path / "o.csv", EAGER
    )
    assert "partial-1-o.csv" in message
    assert answers(load(tmp_path / "partial-1-o.csv")) == expected
    assert not (tmp_path / "o.csv").exists()


def test_a_live_run_saves_its_state_as_it_goes(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "SAVE_SECONDS", 0)
    text, seen = with_lines(log := tmp_path / "log.csv", {}), []

    def write(pipe):
        print(text, file=pipe, flush=True)
        deadline = time.monotonic() + 60
        while not (tmp_path / "state").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        seen.append((tmp_path / "state").exists())

    result = invoke("relabel", piped(log, write), "--state", tmp_path / "state", "--on-arrival")
    assert (result.exit_code, seen) == (0, [True])


@pytest.mark.parametrize("first", ["[1]", "N/A", "failed"])
def test_a_bad_first_row_does_not_set_the_standard(tmp_path, first):
    (log := tmp_path / "log.csv").write_text(
        f"score_a,score_b,embedding\n1,0,{first}\n" + "1,0,[1 2]\n" * 4
    )
    assert len(relabel(log, "--bad-rows", tmp_path / "bad.jsonl")) == 4
    assert load(tmp_path / "bad.jsonl")[0]["row"]["embedding"] == first
