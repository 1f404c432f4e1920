"""A real `streamcoco serve` in front of shards."""

import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx

from tests.support.hosts import PATIENCE, items, wait_for
from tests.support.isolated import require_isolation

_START_SECONDS = 600  # The first shard to start may have to compile the kernels.


@contextmanager
def serving(flags, folder):
    require_isolation()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "streamcoco", "serve", "--port", str(port), *flags.split()]
    process = subprocess.Popen(command, cwd=folder)
    process.url = f"http://127.0.0.1:{port}"
    try:
        with httpx.Client(trust_env=False) as client:

            def is_ready():
                assert process.poll() is None
                with suppress(httpx.TransportError):
                    return client.get(f"{process.url}/readyz").is_success

            wait_for(is_ready, _START_SECONDS, pause=0.25)
        yield process
    finally:
        process.kill()
        process.wait()


def post(server, route, **body):
    """Each call has a new connection, so that every worker gets some."""
    response = httpx.post(f"{server.url}/{route}", json=body, timeout=PATIENCE, trust_env=False)
    return response.raise_for_status().json()


def relabel_over_http(server, start, stop, stream):
    body = items(start, stop)
    body |= {key: body[key].tolist() for key in ("scores", "features")}
    return post(server, "relabel", stream=stream, **body)["labels"]
