"""Pipes, signals and terminals, with the command in a process of its own."""

import gzip
import os
import pty
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.support.data import blobs
from tests.tables.logs import (
    COMMAND,
    EAGER,
    answers,
    engine_answers,
    ids_for,
    load,
    refusal,
    relabel,
    save,
    table_of,
)

STREAM = blobs(3000)


@contextmanager
def started(*arguments, **streams):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    command = [*COMMAND, "relabel", *map(str, arguments)]
    with subprocess.Popen(command, bufsize=0, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def log(tmp_path):
    return save(table_of(STREAM), tmp_path / "log.csv")


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_standard_input_to_standard_output(tmp_path, suffix):
    path = save(table_of(STREAM), tmp_path / f"log{suffix}")
    with started("-", "--max-wait", 60, EAGER) as process:
        output, errors = process.communicate(gzip.compress(path.read_bytes()))
    assert (process.returncode, errors) == (0, b"")
    path.write_bytes(output)
    assert answers(load(path)) == engine_answers(STREAM)


@pytest.mark.parametrize("flags", [[], ["--on-arrival"]])
def test_a_live_pipe_is_answered_before_it_ends(log, flags):
    header, *rows = log.read_bytes().splitlines(keepends=True)
    with started("-", *flags) as process:
        process.stdin.write(header + rows[0] + rows[1][:9])
        assert process.stdout.readline().startswith(header.rstrip() + b",streamcoco_label")
        assert process.stdout.readline().startswith(rows[0].rstrip() + b",c")
        process.stdin.write(rows[1][9:])
        assert process.stdout.readline().startswith(rows[1].rstrip() + b",c")
        process.stdin.write(b"bad,row\n")
        assert process.wait(120) == 1  # Although the pipe is still open.
        assert process.stderr.read().decode().startswith("Error: standard input, line 4: ")


def test_a_closed_pipe_is_quiet_and_saves_no_state(log, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    with started(log, "--state", tmp_path / "state") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_pipe_to_a_file_that_is_stopped_keeps_its_rows_beside_the_file(log, tmp_path, number):
    relabel(log, "--state", tmp_path / "state", "--no-id")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    flags = ["-o", tmp_path / "relabeled.jsonl", "--state", tmp_path / "state", "--no-id"]
    with started("-", *flags) as process:
        process.stdin.write(log.read_bytes())  # Far more than a pipe holds, so reading has begun.
        process.send_signal(number)
        assert process.wait(120) != 0
        errors = process.stderr.read()
    assert b"partial-1-relabeled.jsonl" in errors
    assert b"Traceback" not in errors
    partial = tmp_path / "partial-1-relabeled.jsonl"
    assert [row["id"] for row in load(partial)] == ids_for(len(STREAM))
    partial.unlink()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_terminal_gets_a_progress_bar(log, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    shown = b""
    with started(log, "-o", tmp_path / "out.csv", stderr=theirs), suppress(OSError):
        os.close(theirs)
        while data := os.read(ours, 4096):
            shown += data
    os.close(ours)
    assert b"Relabeling" in shown
    assert b"100%" in shown
    assert b"Wrote 3,000 rows" in shown


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_live_run_that_is_stopped_writes_its_rows_and_saves_its_state(log, tmp_path, number):
    header, *rows = log.read_bytes().splitlines(keepends=True)
    with started("-", "--state", tmp_path / "state") as process:
        process.stdin.write(header + rows[0])
        assert process.stdout.readline() + process.stdout.readline()
        process.stdin.write(b"".join(rows[1:20]))
        process.send_signal(number)
        assert len(process.stdout.readlines()) == 19
        assert process.wait(120) != 0
        assert b"Traceback" not in process.stderr.read()
    log.write_bytes(header + rows[19].replace(b"00019", b"00018"))
    assert "with other values" in refusal("relabel", log, "--state", tmp_path / "state")
