"""Kills `streamcoco consume` under load, and counts what was lost, doubled or answered otherwise.

python -m benchmarks.consume_crashes [--kills 20] [--broker redis kafka]
"""

import argparse
import random
import sys
import tempfile
import time
from collections import defaultdict
from typing import Any

from tests.consume.brokers import Kafka, Pipe, Redis, rows
from tests.support.data import blobs

# More than a consumer answers before its kill, and less than the mock cluster keeps.
BACKLOG = 2000
WINDOW = 2048


def tally(written: list[dict[str, Any]], expected: int) -> tuple[int, int, int]:
    """How many were lost, how many doubled, and how many doubled with another answer."""
    copies = defaultdict(list)
    for answer in written:
        copies[answer["id"]].append(answer)
    lost = sum(f"m{number}" not in copies for number in range(expected))
    differing = sum(any(each != same[0] for each in same) for same in copies.values())
    return lost, len(written) - len(copies), differing


def crash(broker: Any, folder: str, kills: int) -> dict[str, tuple[int, ...]]:
    data = blobs((kills + 1) * BACKLOG)
    messages, chance = rows(data), random.Random(0)
    pipe = Pipe(broker, folder, data.classes)
    flags = ("--finalized-to", pipe.final, "--batch-size", 32)
    sent = answered = 0
    for _ in range(kills):
        pipe.send(messages[sent : answered + BACKLOG])
        sent = answered + BACKLOG
        before = broker.count(pipe.to)
        with pipe.process(*flags) as process:
            pipe.wait_for(process, before + chance.randrange(1, BACKLOG // 2))
            time.sleep(chance.uniform(0, 0.01))  # To any point of a batch.
        answered = len({answer["id"] for answer in pipe.answers()})
        assert answered < sent, "The consumer was idle when it was killed."
    with pipe.process(*flags) as process:
        deadline = time.monotonic() + 60
        while tally(pipe.answers(), sent)[0] and time.monotonic() < deadline:
            time.sleep(1)
        process.terminate()
        process.wait()
    final = max(sent - WINDOW, 0)
    return {
        "answers": (sent, *tally(pipe.answers(), sent)),
        "finalized labels": (final, *tally(broker.read(pipe.final), final)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--broker", nargs="+", choices=["redis", "kafka"])
    arguments = parser.parse_args()
    print(f"| after {arguments.kills} kills | due | lost | doubled | with another answer |")
    print("|---|--:|--:|--:|--:|")
    failed = False
    for name in arguments.broker or ["redis", "kafka"]:
        with Redis() if name == "redis" else Kafka() as broker, tempfile.TemporaryDirectory() as at:
            for what, counts in crash(broker, at, arguments.kills).items():
                print(f"| {name.title()}, {what} | {' | '.join(f'{n:,}' for n in counts)} |")
                _, lost, doubled, differing = counts
                failed |= bool(lost or differing or (doubled and name == "redis"))
    sys.exit(failed)


if __name__ == "__main__":
    main()
