"""What the wire and the store cost, as ratios to baselines in the same run.

python -m benchmarks.serving_wire [--repeats 5]
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any

import aiohttp
from threadpoolctl import threadpool_limits

from streamcoco import Relabeler
from streamcoco.client import Client
from streamcoco.serving.launcher import LocalServer
from tests.support.data import Stream, blobs
from tests.support.server import ROOT, BentoServer

BATCH = 256
BATCHES = 100
JSON_CALLERS = 32
JSON_REQUESTS = 3200


def batch_rate(push: Callable[..., Any], data: Stream, callers: int = 1) -> float:
    def send(start: int) -> None:
        push(
            scores=data.scores[start : start + BATCH], features=data.features[start : start + BATCH]
        )

    with ThreadPoolExecutor(callers) as pool:
        started = time.perf_counter()
        list(pool.map(send, range(0, len(data), BATCH)))
        return len(data) / (time.perf_counter() - started)


def json_rate(url: str, data: Stream) -> float:
    rows = zip(data.scores.tolist(), data.features.tolist(), strict=True)
    bodies = iter([json.dumps({"scores": [s], "features": [f]}).encode() for s, f in rows])

    async def call(session: aiohttp.ClientSession) -> None:
        for body in bodies:
            async with session.post(f"{url}/relabel", data=body) as response:
                await response.read()

    async def run() -> float:
        headers = {"Content-Type": "application/json"}
        async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
            started = time.perf_counter()
            await asyncio.gather(*(call(session) for _ in range(JSON_CALLERS)))
            return len(data) / (time.perf_counter() - started)

    return asyncio.run(run())


def compare(
    name: str, ours: Callable[[], float], baseline: Callable[[], float], repeats: int
) -> None:
    """Take turns, so that both meet the same load on the machine. The first turn warms up."""
    rates = [(ours(), baseline()) for _ in range(repeats + 1)][1:]
    ratios = [own / other for own, other in rates]
    own, other = (median(column) for column in zip(*rates, strict=True))
    print(
        f"{name:<44} {own:>7,.0f} against {other:>7,.0f} items/s: "
        f"{median(ratios):.0%} ({min(ratios):.0%} to {max(ratios):.0%})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    threadpool_limits(1)
    with tempfile.TemporaryDirectory() as state, LocalServer("--state", state) as server:
        for width, callers in [(64, 1), (64, 2), (384, 1), (384, 2)]:
            data = blobs(BATCH * BATCHES, classes=10, d=width)
            with Client(server.url, stream=f"{width}-{callers}", classes=data.classes) as client:
                compare(
                    f"Arrow, {width} features, {callers} caller(s) / engine",
                    partial(batch_rate, client.relabel, data, callers),
                    partial(batch_rate, Relabeler(data.classes).push, data),
                    repeats,
                )
        data = blobs(JSON_REQUESTS, classes=10, d=64)
        with Client(server.url, classes=data.classes) as client:
            client.relabel(scores=data.scores, features=data.features)
        with BentoServer("benchmarks.echo_service:Echo", "--working-dir", ROOT) as echo:
            compare(
                f"{JSON_CALLERS} callers, one JSON item each / echo",
                partial(json_rate, server.url, data),
                partial(json_rate, echo.url, data),
                repeats,
            )


if __name__ == "__main__":
    main()
