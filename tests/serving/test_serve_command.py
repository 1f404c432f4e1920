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
from tests.support.server import Server, eventually, free_port, is_gone


def failure(*arguments):
    command = [sys.executable, "-m", "streamcoco", "serve", "--port", "0", *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert run.returncode == 1
    (line,) = run.stderr.splitlines()
    return line


def stored(folder):
    StreamHost(state=folder).close()
    return folder / "streamcoco.sqlite"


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
        ("--state folder --no-state", "not both"),
        ("--ray local --join --state folder", "Leave them out"),
    ],
)
def test_options_that_do_not_go_together(arguments, words):
    result = CliRunner().invoke(serve, arguments)
    assert result.exit_code == 2
    assert words in result.output


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """`streamcoco serve` with a port and a proxy's name, and so no token."""
    env = {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("home")), "STREAMCOCO_NO_STATE": ""}
    server = Server("--allow-host", "Proxy.example", env=env)
    server.port = free_port()
    with server:
        yield server


def test_it_is_durable_by_default_and_says_where(plain):
    assert f"state in {plain.env['XDG_STATE_HOME']}/streamcoco/port-{plain.port}\n" in plain.log
    client = plain.client(classes=["a", "b"])
    client.relabel(scores=[0.9], ids=["kept"])
    plain.kill()
    plain.start()
    assert client.feedback(["kept"], ["a"]).matched == 1


@pytest.mark.parametrize("arguments", [["--no-state"], ["--port", "0"]])
def test_without_state_it_writes_nothing_and_refuses_other_cursors(tmp_path, arguments):
    server = Server(*arguments, env={"XDG_STATE_HOME": str(tmp_path), "STREAMCOCO_NO_STATE": ""})
    server.port = free_port()
    with server:
        client = server.client(classes=["a", "b"])
        client.relabel(scores=[0.9, 0.8])
        client.flush()
        assert server.post("/results", {"after": 1}).json()["code"] == "cursor_expired"
        assert client.results(client.results(limit=1).next).labels == ["b"]
        assert "keeps no state" in server.log
    assert list(tmp_path.iterdir()) == []


def test_without_a_token_only_its_own_names_reach_it(plain, server):
    def status(running, host, path="/streams"):
        return running.get(path, headers={"Host": host}).status_code

    for host in "localhost", "LOCALHOST.:80", "[::1]:3000", "127.0.0.1:1", "proxy.example:443":
        assert status(plain, host) == 200
    for host in "other.example", "localhost.other.example:3000", "127.0.0.1.other.example":
        for path in "/streams", "/metrics", "/dashboard/data":
            assert status(plain, host, path) == 403
        assert status(plain, host, "/readyz") == status(server, host) == 200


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
