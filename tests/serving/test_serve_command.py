"""`streamcoco serve` starts safely, or says in one line why it does not."""

import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from click.testing import CliRunner

from streamcoco.cli.serve import serve
from streamcoco.client import ServiceError
from streamcoco.host import StreamHost
from tests.support.server import Server, eventually, is_gone


def failure(*arguments):
    command = [sys.executable, "-m", "streamcoco", "serve", "--port", "0", *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert run.returncode == 1
    (line,) = run.stderr.splitlines()
    return line


def stored(folder):
    StreamHost(state=folder).close()
    return max(folder.iterdir(), key=lambda file: file.stat().st_size)


def test_a_wrong_config_names_the_key_and_the_launcher_shows_it(tmp_path):
    (tmp_path / "config.toml").write_text("[defaults]\nwindw = 5\n")
    server = Server("--config", tmp_path / "config.toml")
    with pytest.raises(ServiceError, match="windw"):
        server.start()
    assert len(server.log.splitlines()) == 1


def test_a_second_server_on_one_folder_is_refused(tmp_path):
    with StreamHost(state=tmp_path):
        assert "another" in failure("--state", tmp_path).lower()


def test_a_damaged_store_is_refused_and_left_alone(tmp_path):
    file = stored(tmp_path)
    file.write_bytes(damaged := b"not a database" * 1000)
    assert "damaged" in failure("--state", tmp_path)
    assert file.read_bytes() == damaged


def test_a_newer_store_is_refused(tmp_path):
    with closing(sqlite3.connect(stored(tmp_path))) as database:
        database.execute("PRAGMA user_version = 9999")
    assert "newer" in failure("--state", tmp_path)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in failure("--port", taken.getsockname()[1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--workers 2", "need --ray"),
        ("--join", "need --ray"),
        ("--ray local --join --state folder", "Leave them out"),
    ],
)
def test_options_that_do_not_go_together(arguments, words):
    result = CliRunner().invoke(serve, arguments)
    assert result.exit_code == 2
    assert words in result.output


def test_the_service_turns_usage_reports_off(monkeypatch):
    monkeypatch.delenv("BENTOML_DO_NOT_TRACK", raising=False)
    program = (
        "from bentoml._internal.utils.analytics.usage_stats import do_not_track\n"
        "print(do_not_track()); import streamcoco.serving.service; print(do_not_track())"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"False", b"True"]


def test_it_is_one_process_that_listens_only_on_loopback(server):
    process = psutil.Process(server.process.pid)
    listening = [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", server.port)]
    assert process.children() == []


def test_a_launched_server_ends_when_its_launcher_is_killed():
    program = (
        "from streamcoco.serving.launcher import LocalServer\n"
        "with LocalServer() as server: print(server.process.pid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as launcher:
        launched = psutil.Process(int(launcher.stdout.readline()))
        launcher.kill()
    eventually(lambda: is_gone(launched))
