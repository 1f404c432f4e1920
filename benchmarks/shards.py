"""What a second shard adds to `relabel --ray`, and what an item costs on one shard and on two.

python -m benchmarks.shards [--rows N] [--repeats N] [--only batch|costs]

It starts itself again in a network namespace with only loopback, as the tests do for Ray.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet

from benchmarks.files import CLASSES, make_log, seconds
from streamcoco.cluster import ClusterHost, start_shards
from streamcoco.cluster.batch import relabel_on_ray
from streamcoco.cluster.placement import Placement
from streamcoco.cluster.session import LOCAL, ray_session
from streamcoco.host import Target
from streamcoco.tables.options import Columns, Log, RelabelOptions
from tests.support.isolated import is_isolated, run_isolated
from tests.support.postgres import Postgres

FILES = 4
STREAMS = 8
BATCH = 256
LEAST_SPEEDUP = 1.6


def speedups(folder: Path, table: pa.Table, repeats: int) -> bool:
    """Ray is running, and the first turn has loaded the kernels, so neither is timed."""
    (folder / "log").mkdir()
    rows = len(table) // FILES
    table = table.append_column("tenant", pa.array(np.arange(len(table)) % STREAMS))
    for number in range(FILES):
        parquet.write_table(table.slice(number * rows, rows), folder / f"log/{number}.parquet")

    def rate(stream: str | None, shards: int) -> float:
        log = Log(inputs=(folder / "log",), columns=Columns(stream=stream))
        options = RelabelOptions(log=log, output=folder / "out")
        elapsed = seconds(partial(relabel_on_ray, options, LOCAL, shards))
        shutil.rmtree(options.output)
        return len(table) / elapsed

    rate(None, 2)
    met = True
    for name, stream in {"by file": None, "by stream": "tenant"}.items():
        rates = [(rate(stream, 1), rate(stream, 2)) for _ in range(repeats)]
        ratios = [two / one for one, two in rates]
        one, two = map(median, zip(*rates, strict=True))
        print(
            f"{name:<10} one shard {one:,.0f} rows/s, two {two:,.0f}: "
            f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        )
        met &= median(ratios) >= LEAST_SPEEDUP
    return met


def costs(state: Path | str, shards: int, scores: np.ndarray, features: np.ndarray) -> None:
    """Processor time by role, which other load on the machine disturbs less than elapsed time."""
    names = [f"s{number}" for number in range(20)]
    streams = [next(n for n in names if Placement(2).shard_of(n) == shard) for shard in (0, 1)]
    with start_shards(LOCAL, state=state, shards=shards) as locator, ClusterHost(locator) as host:
        roles = {"front": [psutil.Process()], "shard": [], "store": []}
        for process in psutil.Process().children(recursive=True):
            command = "".join(process.cmdline())
            if command.startswith(("ray::Shard", "ray::DatabaseShard")):
                roles["shard"].append(process)
            elif command.startswith("ray::Keeper") or (
                isinstance(state, str) and process.name() == "postgres"
            ):
                roles["store"].append(process)

        def spent() -> np.ndarray:
            living = ([p for p in each if p.is_running()] for each in roles.values())
            return np.array([sum(sum(p.cpu_times()[:2]) for p in each) for each in living])

        before, started, waiting = spent(), time.perf_counter(), deque()
        for start in range(0, len(scores), BATCH):
            rows = slice(start, start + BATCH)
            items = {"scores": scores[rows], "features": features[rows]}
            waiting.append(
                host.relabel(Target(streams[start // BATCH % 2], classes=CLASSES), items)
            )
            if len(waiting) == 2:  # One call for each stream, so that none are merged.
                waiting.popleft().result()
        waiting.pop().result()
        count = len(scores)
        rate, cpu = count / (time.perf_counter() - started), 1e6 * (spent() - before) / count
        time.sleep(1)  # For the status to catch up.
        statuses = host.status().streams
        wait = sum(stream.latency["store"].seconds for stream in statuses)
        print(
            f"{'PostgreSQL' if isinstance(state, str) else 'SQLite'}, {shards} shard(s): "
            f"{rate:,.0f} items/s; µs of processor time an item: "
            + ", ".join(f"{role} {each:.1f}" for role, each in zip(roles, cpu, strict=True))
            + f"; waiting for commits {1e6 * wait / count:.1f} µs an item; "
            f"{statuses[0].nbytes / 2**20:.0f} MiB a stream",
            flush=True,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=256_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["batch", "costs"])
    options = parser.parse_args()
    if not is_isolated():
        return run_isolated([sys.executable, "-m", "benchmarks.shards", *sys.argv[1:]]).returncode
    table, scores, features = make_log(options.rows)
    with tempfile.TemporaryDirectory() as folder, ray_session(LOCAL):
        met = options.only == "costs" or speedups(Path(folder), table, options.repeats)
        if options.only != "batch":
            with Postgres() as postgres:
                for shards in 1, 2:
                    costs(postgres.new_store(), shards, scores, features)
                    costs(Path(folder, f"state-{shards}"), shards, scores, features)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
