"""How time and memory grow with the window, the stream's length and the number of classes.

python -m benchmarks.growth
"""

import multiprocessing
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.replay import heading, show
from benchmarks.speed import BATCH, floor_seconds
from streamcoco import Config, Relabeler
from streamcoco.host.warmup import warm_up


class Case(NamedTuple):
    classes: int = 10
    present: int = 10
    width: int = 64
    window: int = 2048
    items: int = 128_000  # Past the horizon, up to which ids are remembered.


class Cost(NamedTuple):
    seconds: float  # For a batch once the window is full, the rare rescaling included.
    floor: float
    growth: float  # MiB that the process's peak grew by.
    peak: float


CASES = {
    "the base case": Case(),
    "window 20,480": Case(window=20_480),
    "ten times the items": Case(items=1_280_000),
    "1,000 classes, 10 present": Case(classes=1000),
    "the same, with its default window of 3,642": Case(classes=1000, window=3642),
    "1,000 classes, all present, d = 2,048": Case(1000, 1000, 2048, items=40_000),
}


def peak_mib() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def measure(case: Case) -> Cost:
    """Gaussian clusters, scored by a model that has their centres somewhat wrong."""
    warm_up()
    threadpool_limits(1)
    random = np.random.default_rng(0)
    centres, errors = random.standard_normal((2, case.classes, case.width), np.float32)
    centres *= 4 / case.width**0.5
    believed = (centres + errors * 2 / case.width**0.5).T
    offsets = np.square(believed).sum(axis=0) / 2
    before, times = peak_mib(), []
    relabeler = Relabeler(range(case.classes), Config(score_kind="logit", window=case.window))
    for _ in range(case.items // BATCH):
        features = centres[random.integers(case.present, size=BATCH)]
        features += random.standard_normal(features.shape, np.float32)
        scores = features @ believed - offsets
        started = perf_counter()
        relabeler.push(scores, features=features)
        times.append(perf_counter() - started)
    peak = peak_mib()
    floor = floor_seconds(random.standard_normal((case.window, case.width), np.float32))
    return Cost(np.mean(times[case.window // BATCH + 1 :]), floor, peak - before, peak)


def main() -> None:
    heading("case", "µs an item", "× base", "× floor", "MiB added", "× base", "MiB in all")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        costs = fresh.map(measure, CASES.values(), chunksize=1)
    for name, cost in zip(CASES, costs, strict=True):
        times = (1e6 * cost.seconds / BATCH, cost.seconds / costs[0].seconds)
        cells = [f"{value:.1f}" for value in (*times, cost.seconds / cost.floor)]
        memory = f"{cost.growth:.0f}", f"{cost.growth / costs[0].growth:.1f}", f"{cost.peak:.0f}"
        show(name, *cells, *memory)


if __name__ == "__main__":
    main()
