"""Real servers for tests. Starting one takes seconds, so share it through a module fixture."""

import socket
import sys
import time
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from streamcoco.client import Client
from streamcoco.serving.launcher import LocalServer

ROOT = Path(__file__).parents[2]


class Server(LocalServer):
    """`with Server("--state", folder, token="secret") as server:` runs `streamcoco serve`."""

    metrics_path = "/metrics"

    def __init__(self, *arguments, token=None, env=None):
        self.token = token
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(headers=self.headers, timeout=120, trust_env=False)
        secret = {"STREAMCOCO_TOKEN": token} if token else {}
        super().__init__(*arguments, env=secret | (env or {}))

    def __exit__(self, *error):
        self._http.close()
        super().__exit__(*error)

    def get(self, path, **options):
        return self._http.get(self.url + path, **options)

    def post(self, path, body=None, **options):
        return self._http.post(self.url + path, json=body, **options)

    def client(self, **options):
        return Client(self.url, token=self.token, **options)

    def metric(self, name, **labels):
        """The sum of the samples with this name and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get(self.metrics_path).text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


class BentoServer(Server):
    """`bentoml serve` with these arguments: a supervisor and its workers."""

    def command(self):
        self.port = self.port or free_port()
        serve = [sys.executable, "-m", "bentoml", "serve", *self.arguments]
        return [*serve, "--host", "127.0.0.1", "--port", str(self.port)]

    def _is_ready(self):
        # The supervisor would restart a failing worker for ever.
        assert "Application startup failed" not in self.log, self.log
        return super()._is_ready()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition, seconds=120):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still false after {seconds} s: {condition}"
        time.sleep(0.05)
    return value
