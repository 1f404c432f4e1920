"""Streams many items through a real server with a store, and watches its memory.

python -m benchmarks.serving_soak [--items 1000000]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import psutil

from streamcoco.client import Client
from streamcoco.serving.launcher import LocalServer
from tests.support.data import blobs

BATCH = 250
PARTS = 5


def soak(server: LocalServer, stream: str, items: int) -> list[float]:
    """The server's median resident MiB in each fifth of the run. A tenth of items get feedback."""
    data = blobs(20_000, classes=10, d=64)
    random = np.random.default_rng(0)
    process = psutil.Process(server.process.pid)
    resident = []
    with Client(server.url, stream=stream, classes=data.classes) as client:
        for _ in range(items // BATCH):
            batch = data[random.integers(len(data), size=BATCH)]
            noise = random.normal(scale=0.1, size=batch.features.shape).astype(np.float32)
            answers = client.relabel(scores=batch.scores, features=batch.features + noise)
            client.feedback(answers.ids[::10], batch.labels[::10])
            resident.append(process.memory_info().rss / 2**20)
    return [float(np.median(part)) for part in np.array_split(resident, PARTS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    items = parser.parse_args().items
    with tempfile.TemporaryDirectory() as state, LocalServer("--state", state) as server:
        for part, mib in enumerate(soak(server, "soak", items), 1):
            print(f"up to item {items * part // PARTS:>9,}: {mib:.0f} MiB")
        stored = sum(file.stat().st_size for file in Path(state).iterdir())
        print(f"store: {stored / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
