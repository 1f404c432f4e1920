"""`streamcoco consume` on Redis, against loops that only read, parse and write back.

python -m benchmarks.consume_speed [--repeats 5] [--messages 40960] [--batch-size 256]
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import msgspec
import psutil
from threadpoolctl import threadpool_limits

from streamcoco.consume.options import BATCH_SIZE
from streamcoco.host.warmup import warm_up
from tests.consume.brokers import Pipe, Redis, rows
from tests.support.data import blobs

WARM = 4096  # Messages that fill the window before the clock starts.


def plain_loop(pipe: Pipe, batch: int, loads: Any, dumps: Any) -> Callable[[], None]:
    """The same reads and writes, with one pipeline and one acknowledgement for a batch."""
    client = pipe.broker.client
    client.xgroup_create(pipe.source, pipe.to, "0")

    def step() -> None:
        ((_, entries),) = client.xreadgroup(pipe.to, "plain", {pipe.source: ">"}, batch)
        with client.pipeline(transaction=False) as pipeline:
            for _, fields in entries:
                row = loads(fields[b"data"])
                answer = {"id": row["id"], "label": "c0", "base_label": "c0"}
                answer |= {"confidence": row["scores"][0], "changed": False}
                pipeline.xadd(pipe.to, {"data": dumps(answer)})
            pipeline.xack(pipe.source, pipe.to, *(entry_id for entry_id, _ in entries))
            pipeline.execute()

    return step


def costs(pipe: Pipe, step: Callable[[], None], count: int, batch: int) -> tuple[float, float]:
    """Microseconds for each message: on the clock, and of CPU in this process and in Redis."""
    server = psutil.Process(pipe.broker.client.info("server")["process_id"])

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), time.process_time() + sum(server.cpu_times()[:2])

    for _ in range(WARM // batch):
        step()
    start, before = clocks(), pipe.broker.count(pipe.to)
    for _ in range(count // batch):
        step()
    end, answered = clocks(), pipe.broker.count(pipe.to) - before
    assert answered == count // batch * batch
    pipe.broker.client.delete(pipe.to)
    return (end[0] - start[0]) / answered * 1e6, (end[1] - start[1]) / answered * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--messages", type=int, default=40_960)
    parser.add_argument("--batch-size", type=int, default=BATCH_SIZE)
    arguments = parser.parse_args()
    count, batch = arguments.messages, arguments.batch_size
    data = blobs(WARM + count + 2 * batch, classes=10, d=64)
    warm_up()
    parsers = {
        "the loop, with json": (json.loads, json.dumps),
        "the loop, with msgspec": (msgspec.json.decode, msgspec.json.encode),
    }
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in (*parsers, "consume")}
    with Redis(durable=False) as redis, threadpool_limits(1):
        redis.send("items", rows(data))
        for _ in range(arguments.repeats):
            for name, measured in rounds.items():
                with tempfile.TemporaryDirectory() as folder:
                    pipe = Pipe(redis, folder, data.classes)
                    pipe.source = "items"
                    if name in parsers:
                        step = plain_loop(pipe, batch, *parsers[name])
                        measured.append(costs(pipe, step, count, batch))
                    else:
                        with pipe.consumer("--batch-size", batch) as consumer:
                            measured.append(costs(pipe, consumer.step, count, batch))
    print("| | messages a second | CPU µs each | consume's share of its rate | and by CPU time |")
    print("|---|--:|--:|--:|--:|")
    for name, measured in rounds.items():
        wall, cpu = map(median, zip(*measured, strict=True))
        pairs = list(zip(measured, rounds["consume"], strict=True))
        shares = [median(own[clock] / ours[clock] for own, ours in pairs) for clock in (0, 1)]
        print(f"| {name} | {1e6 / wall:,.0f} | {cpu:.0f} | {shares[0]:.0%} | {shares[1]:.0%} |")


if __name__ == "__main__":
    main()
