"""Joins a Ray cluster, or starts a private one on this machine."""

import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from streamcoco.errors import InputError
from streamcoco.host.errors import UnavailableError

LOCAL = "local"


@contextmanager
def ray_session(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected. A process that is already connected stays so."""
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray. Install it with: pip install 'streamcoco[ray]'")
    if "://" in address:
        raise InputError(
            f"--ray {address}: Ray Client is not supported. Run this on a node of the cluster, "
            "with --ray auto or the head's HOST:PORT."
        )
    variables = {"RAY_USAGE_STATS_ENABLED": "0"}
    if address == LOCAL:
        # Despite its name, this keeps Ray on loopback on Linux too. Ray reads it on import.
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        # Ray would leave its token in the private home, where HTTP workers do not look.
        variables["RAY_AUTH_TOKEN"] = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex()
    with _environment(variables), ExitStack() as stack:
        import ray

        if not ray.is_initialized():
            with ExitStack() as starting:
                options: dict[str, Any] = {}
                if address == LOCAL:
                    home = stack.enter_context(TemporaryDirectory(prefix="streamcoco-ray-"))
                    starting.enter_context(_private_home(Path(home)))
                    options["include_dashboard"] = False
                try:
                    ray.init(address, logging_level=logging.WARNING, **options)
                except Exception as error:  # Ray raises the base class for a slow start.
                    ray.shutdown()
                    raise UnavailableError(f"--ray {address}: cannot connect. {error}") from error
            stack.callback(ray.shutdown)
        yield ray


def count_shards(ray: Any, shards: int | None) -> int:
    """By default, one for each of the cluster's CPUs."""
    if shards is None:
        return max(1, int(ray.cluster_resources().get("CPU", 0)))
    if shards < 1:
        raise InputError(f"--shards must be 1 or more, not {shards}.")
    return shards


@contextmanager
def _private_home(home: Path) -> Iterator[None]:
    """Unless its home describes the cluster, Ray asks cloud metadata addresses where it runs."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")  # Compiled kernels.
    with _environment({"HOME": str(home), "XDG_CACHE_HOME": cache}):
        yield


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
