"""Runs a command where Ray can reach nothing but loopback.

Ray asks cloud metadata addresses when it starts, so tests and benchmarks start it only in here:
`python -m tests.support.isolated COMMAND...`. Every process inside ends with the command.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

_UNSHARE = [
    *["setpriv", "--pdeathsig", "KILL"],  # Even if this process is killed.
    *["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"],
]
# The shell stays as process 1, to reap the processes that tests kill.
_START = 'ip link set lo up && "$@"; exit $?'
_MARK = "STREAMCOCO_OUTER_NETWORK"


def run_isolated(command, **options):
    with TemporaryDirectory(prefix="ray") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        variables = {
            _MARK: os.readlink("/proc/self/ns/net"),
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        wrapped = [*_UNSHARE, "sh", "-c", _START, "sh", *command]
        return subprocess.run(wrapped, env=os.environ | variables, check=False, **options)


def obstacle(command):
    """Why a command that makes a namespace fails here, or None when it works."""
    try:
        probe = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return f"{command[0]} is not installed"
    return probe.stderr.strip() or "it failed" if probe.returncode else None


def why_not_isolated():
    cause = obstacle([*_UNSHARE, "sh", "-c", _START, "sh", "true"])
    return cause and f"Ray needs a private network namespace, which cannot be made here: {cause}"


def is_isolated():
    return (
        _MARK in os.environ
        and os.environ[_MARK] != os.readlink("/proc/self/ns/net")
        and [name for _, name in socket.if_nameindex()] == ["lo"]
        and (Path.home() / "ray_bootstrap_config.yaml").exists()
        and os.environ.get("RAY_USAGE_STATS_ENABLED") == "0"
    )


def require_isolation():
    if not is_isolated():
        raise RuntimeError("Ray may only start under: python -m tests.support.isolated COMMAND")


if __name__ == "__main__":
    sys.exit(why_not_isolated() or run_isolated(sys.argv[1:]).returncode)
