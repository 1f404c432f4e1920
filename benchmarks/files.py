"""How much of the engine's speed `streamcoco relabel` keeps, and whether its memory grows.

python -m benchmarks.files [--rows N] [--rounds N] [--only speed|memory]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from streamcoco import Relabeler
from streamcoco.tables.options import BATCH_SIZE, Log, RelabelOptions
from streamcoco.tables.run import run

CLASSES = [f"c{column}" for column in range(10)]
WIDTH = 64
LEAST_SPEED = {"parquet": 0.7, "csv": 0.5}
TITLES = {
    "engine": "none: arrays pushed to a `Relabeler`",
    "parquet": "Parquet",
    "csv": "CSV",
    "jsonl": "JSON Lines",
}
MOST_GROWTH = 1.15
SPEED_ROWS = 100_000
# Arrow buffers a page and a dictionary for each Parquet column. Of float32, a dictionary reaches
# its usual limit of 1 MiB at 262,144 rows.
MEMORY_ROWS = 300_000

# A child's own account of its peak would start from its parent's size, so ask Linux directly.
MEASURED = """
import sys
from streamcoco.cli import main
main(sys.argv[1:], standalone_mode=False)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def make_log(rows: int) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Gaussian clusters, scored by a model that has their centres somewhat wrong."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(len(CLASSES), WIDTH)).astype(np.float32) * 0.4
    features = centres[random.integers(len(CLASSES), size=rows)]
    features += random.standard_normal((rows, WIDTH), np.float32)
    believed = centres + random.normal(size=centres.shape).astype(np.float32) * 0.4
    scores = np.exp(0.5 * (features @ believed.T - (believed**2).sum(axis=1) / 2))
    scores /= scores.sum(axis=1, keepdims=True)
    columns = {"id": [f"row-{row}" for row in range(rows)]}
    columns |= {f"score_{name}": scores[:, c] for c, name in enumerate(CLASSES)}
    columns |= {f"feature_{d}": features[:, d] for d in range(WIDTH)}
    return pa.table(columns), scores, features


def save(table: pa.Table, path: Path) -> Path:
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        (parquet.write_table if path.suffix == ".parquet" else csv.write_csv)(table, path)
    return path


def engine_alone(ids: list[str], scores: np.ndarray, features: np.ndarray) -> None:
    relabeler = Relabeler(CLASSES)
    for start in range(0, len(ids), BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        relabeler.push(scores=scores[rows], features=features[rows], ids=ids[rows])
    relabeler.flush()


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure_speed(folder: Path, rows: int, rounds: int) -> bool:
    table, scores, features = make_log(rows)
    jobs = {"engine": partial(engine_alone, table["id"].to_pylist(), scores, features)}
    for name in ("parquet", "csv", "jsonl"):
        log = Log(inputs=(save(table, folder / f"log.{name}"),))
        jobs[name] = partial(run, RelabelOptions(log=log, output=folder / f"out.{name}"))
    engine_alone(table["id"].to_pylist()[:5120], scores, features)  # Loads the kernels.
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    print(f"{rows:,} rows, {len(CLASSES)} classes, {WIDTH} features; median of {rounds} rounds\n")
    print("| input and output | rows a second | share of the engine's speed |\n|---|--:|--:|")
    is_met = True
    for name in jobs:
        rate = rows / statistics.median(each[name] for each in times)
        ratio = statistics.median(each["engine"] / each[name] for each in times)
        print(f"| {TITLES[name]} | {round(rate, -2):,.0f} | {ratio:.0%} |")
        is_met &= ratio >= LEAST_SPEED.get(name, 0)
    return is_met


def peak_megabytes(table: pa.Table, suffix: str, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        source = save(table, Path(folder, "log").with_suffix(suffix))
        arguments = ["relabel", str(source), "-o", str(source.with_stem("out")), *flags]
        return int(subprocess.check_output([sys.executable, "-c", MEASURED, *arguments])) / 1024


def measure_memory(rows: int) -> bool:
    table, _, _ = make_log(10 * rows)
    # The rows after a quiet stream's only one have to wait for it.
    two_streams = table.append_column("tenant", pa.array(["quiet"] + ["busy"] * (len(table) - 1)))
    cases = {
        "CSV": (table, ".csv"),
        "Parquet": (table, ".parquet"),
        "Parquet, with a stream that goes quiet": (two_streams, ".parquet", "--stream=tenant"),
    }
    print(f"\n| peak memory, MiB | {rows:,} rows | {10 * rows:,} rows | ratio |\n|---|--:|--:|--:|")
    is_met = True
    for name, (whole, *rest) in cases.items():
        small, large = (peak_megabytes(part, *rest) for part in (whole[:rows], whole))
        print(f"| {name} | {small:.0f} | {large:.0f} | {large / small:.2f} |", flush=True)
        is_met &= large / small <= MOST_GROWTH
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["speed", "memory"])
    arguments = parser.parse_args()
    is_met = True
    if arguments.only != "memory":
        with tempfile.TemporaryDirectory() as folder:
            is_met &= measure_speed(Path(folder), arguments.rows or SPEED_ROWS, arguments.rounds)
    if arguments.only != "speed":
        is_met &= measure_memory(arguments.rows or MEMORY_ROWS)
    sys.exit(0 if is_met else "A target was missed.")


if __name__ == "__main__":
    main()
