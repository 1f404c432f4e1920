"""What the plugin adds to a real BentoML request of one item, and its slowest call.

python -m benchmarks.plugin_latency [--calls 100000] [--features 384] [--timeout 60]

The stream is durable and has a target accuracy. One caller sends requests back to back, and every
fifth time also one to the same endpoint without the plugin. Another thread sends the true label of
every twentieth item, one a request and 500 items late, and reads the metrics every 15 seconds.

BentoML keeps some objects of every request for the service's timeout, a minute by default. Python's
collector stops the process while it walks them, with or without the plugin, so the slowest calls
are also given without those pauses.
"""

import argparse
import inspect
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from streamcoco.plugin import Plugin
from tests.support.data import Stream, biased
from tests.support.server import ROOT, BentoServer

BUDGET = inspect.signature(Plugin).parameters["budget_seconds"].default
PLAIN_EVERY, LABEL_EVERY, LABEL_DELAY = 5, 20, 500
SCRAPE_SECONDS = 15


def request(connection: HTTPConnection, path: str, row: int) -> list[float]:
    """Its seconds. Then the plugin's, with and without the collector's, and if it fell back."""
    start = time.perf_counter()
    body = json.dumps({"row": row}).encode()
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    answer = json.load(connection.getresponse())
    return [time.perf_counter() - start, *answer["figures"]]


def run(server: BentoServer, data: Stream) -> tuple[np.ndarray, np.ndarray]:
    connection, labels = HTTPConnection("127.0.0.1", server.port), data.labels
    plain, plugged, others, scraped = [], [], [], time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        for row in range(len(data)):
            plugged.append(request(connection, "/plugged", row))
            if row % PLAIN_EVERY == 2:
                plain.append(request(connection, "/plain", row))
            if row % LABEL_EVERY == 0 and (late := row - LABEL_DELAY) >= 0:
                body = {"ids": [f"item-{late}"], "labels": [labels[late]]}
                others.append(pool.submit(server.post, "/streamcoco/feedback", body))
            if time.monotonic() > scraped + SCRAPE_SECONDS:
                others.append(pool.submit(server.get, "/metrics"))
                scraped = time.monotonic()
    for future in others:
        future.result().raise_for_status()
    return np.array(plain), np.array(plugged)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--features", type=int, default=384)
    parser.add_argument("--timeout", default="60", help="the service's own, in seconds")
    options = parser.parse_args()
    data = biased(options.calls, classes=10, d=options.features)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(rows := Path(folder, "rows.npz"), scores=data.scores, features=data.features)
        env = {"LATENCY_ROWS": str(rows), "LATENCY_STATE": f"{folder}/state"}
        env["LATENCY_TIMEOUT"] = options.timeout
        service = "benchmarks.plugin_service:Model", "--working-dir", ROOT
        with BentoServer(*service, env=env) as server:
            plain, plugged = run(server, data)
    for percent in (50, 99, 99.9):
        without, with_it = (1000 * np.percentile(each[:, 0], percent) for each in (plain, plugged))
        print(
            f"p{percent:<4} of a request: {without:5.1f} ms, with the plugin {with_it:5.1f} ms. "
            f"It adds {with_it - without:.1f} ms: {with_it / without:.1f} times as long"
        )
    print(f"{plugged[:, 3].sum():.0f} of {len(plugged):,} calls fell back. The slowest, in ms:")
    for name, seconds in {
        "requests without the plugin": plain[:, 0],
        "calls of the plugin": plugged[:, 1],
        "those, less the collector": plugged[:, 2],
    }.items():
        rows = np.argsort(-seconds)[:5]
        slowest = ", ".join(f"{1000 * seconds[row]:.0f} at {row:,}" for row in rows)
        print(f"{name:<28} {seconds.max() / BUDGET:4.0%} of the budget: {slowest}")


if __name__ == "__main__":
    main()
