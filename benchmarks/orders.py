"""The gain when recorded streams are replayed in the orders that real logs have.

python -m benchmarks.orders DATA...
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy import summary
from benchmarks.replay import (
    ARGUMENTS,
    REGIMES,
    Outcome,
    Stream,
    heading,
    load,
    on_all_cores,
    outcome,
    replay,
    show,
)

ITEMS = 5000


def orders(stream: Stream) -> dict[str, np.ndarray]:
    """Row numbers, by the name of their order."""
    truth, scores = stream["label"][:ITEMS], stream["scores"][:ITEMS]
    by_class = np.argsort(truth, kind="stable")
    return {
        "sorted by true class": by_class,
        "five classes, one after another": by_class[truth[by_class] <= np.unique(truth)[:5][-1]],
        "sorted by the model's label": np.argsort(scores.argmax(axis=1), kind="stable"),
        "sorted by the model's confidence": np.argsort(-scores.max(axis=1), kind="stable"),
        "sorted by one feature": np.argsort(stream["features"][:ITEMS, 0], kind="stable"),
        "each item five times": np.arange(min(ITEMS, 5 * len(truth))) // 5,
    }


def run(order: str, regime: str, stream: Stream) -> Outcome:
    rows = orders(stream)[order]
    reordered = {key: stream[key][rows] for key in (*ARGUMENTS, "label") if key in stream}
    reordered |= {key: stream[key] for key in ("score_kind", "origin") if key in stream}
    return outcome(reordered, replay(reordered, REGIMES[regime]).labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="folders of recorded streams")
    streams = list(load(*parser.parse_args().data).values())
    heading("order", "regime", "mean", "median", "worst", "harmed")
    for order in orders(streams[0]):
        for regime in ("plain", "sampled"):
            show(order, regime, *summary(on_all_cores(partial(run, order, regime), streams)))


if __name__ == "__main__":
    main()
