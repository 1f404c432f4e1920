"""Where the time of one caller's Arrow calls goes, against the engine in the same run.

python -m benchmarks.serving_call [--repeats 5]

One caller's steps follow one another, so on an idle machine their processor time adds up to the
elapsed time, less the wait for the disk. Other load disturbs it far less.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.serving_wire import BATCH, BATCHES
from streamcoco import Relabeler
from streamcoco.client import Client
from streamcoco.serving.launcher import LocalServer
from tests.support.data import blobs

DATA = blobs(BATCH * BATCHES, classes=10, d=64)


def milliseconds(push, server: psutil.Process | None) -> np.ndarray:
    """For a call: elapsed, the caller's processor time, the server's, and its HTTP thread's."""

    def clocks() -> np.ndarray:
        threads = {t.id: t.user_time + t.system_time for t in server.threads()} if server else {}
        http = threads[server.pid] if server else 0
        return np.array([time.perf_counter(), time.process_time(), sum(threads.values()), http])

    before = clocks()
    for start in range(0, len(DATA), BATCH):
        rows = slice(start, start + BATCH)
        push(scores=DATA.scores[rows], features=DATA.features[rows])
    return 1000 * (clocks() - before) / BATCHES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    threadpool_limits(1)
    with tempfile.TemporaryDirectory() as state, ExitStack() as stack:
        cases = {"engine": (Relabeler(DATA.classes).push, None)}
        for name, flags in {"durable": ("--state", state), "--no-state": ("--no-state",)}.items():
            server = stack.enter_context(LocalServer(*flags))
            client = stack.enter_context(Client(server.url, classes=DATA.classes))
            cases[name] = client.relabel, psutil.Process(server.process.pid)
        # They take turns, and the first turn warms up.
        turns = [[milliseconds(*case) for case in cases.values()] for _ in range(repeats + 1)][1:]
    means = np.mean(turns, axis=0)
    for name, (elapsed, caller, server, http) in zip(cases, means, strict=True):
        print(
            f"{name:<11} ms a call: caller {caller:.1f}, HTTP {http:.1f}, writer "
            f"{server - http:.1f}, elapsed {elapsed:.1f}. Of the engine's speed: "
            f"{means[0][1] / (caller + server):.0%} by processor time, "
            f"{means[0][0] / elapsed:.0%} elapsed"
        )


if __name__ == "__main__":
    main()
