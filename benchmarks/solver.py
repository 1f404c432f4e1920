"""What warm starts save, and how near the cuts come to a cold α-expansion of the whole window.

python -m benchmarks.solver DATA
"""

import argparse
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.baselines import alpha_expansion
from benchmarks.replay import Stream, heading, load, show
from benchmarks.speed import BATCH, STREAMS, WINDOW, lengthened
from streamcoco import Config
from streamcoco.core import cuts
from streamcoco.core.energy import Edges, energy
from streamcoco.core.labeling import ROUNDS
from streamcoco.hosted import HostedRelabeler

CALLS = 16


def problems(work) -> list[tuple[np.ndarray, Edges, np.ndarray]]:
    """The costs, edges and starting labels of each cut that `work` asks for."""
    seen, maximise = [], cuts.maximise

    def record(gains, edges, start, rounds):
        seen.append((gains.max(axis=1, keepdims=True) - gains.astype(np.float64), edges, start))
        return maximise(gains, edges, start, rounds)

    with patch.object(cuts, "maximise", record):
        work()
    return seen


def measure(stream: Stream) -> Counter:
    scores, features = lengthened(stream, WINDOW + CALLS * BATCH)
    # A fixed λ, as a stream that gives its graph no weight has nothing to cut.
    config = Config(score_kind=str(stream["score_kind"]), smoothness=2)
    relabeler = HostedRelabeler(range(scores.shape[1]), config)
    relabeler.push(scores[:WINDOW], features=features[:WINDOW])
    totals = Counter()
    for start in range(WINDOW, len(scores), BATCH):
        rows = slice(start, start + BATCH)
        [(costs, edges, labels)] = problems(
            lambda rows=rows: relabeler.push(scores[rows], features=features[rows])
        )
        totals["warm"] += cuts.solve(costs, edges, labels, ROUNDS).nodes
        totals["cold"] += cuts.solve(costs, edges, costs.argmin(axis=1), ROUNDS).nodes

        [(costs, edges, labels)] = problems(relabeler.peek)
        totals["window"] += cuts.solve(costs, edges, costs.argmin(axis=1)).nodes
        totals["settled"] += energy(costs, edges, cuts.solve(costs, edges, labels, ROUNDS).labels)
        totals["reference"] += energy(costs, edges, alpha_expansion(costs, edges))
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of recorded streams")
    streams = load(parser.parse_args().data)
    totals = [measure(streams[name]) for name in STREAMS]
    heading("", *STREAMS)
    for title, key in {
        "max-flow nodes for a batch": "warm",
        "the same items, from scratch": "cold",
        "the whole window, from scratch": "window",
    }.items():
        show(title, *(round(each[key] / CALLS) for each in totals))
    gaps = (f"{each['settled'] / each['reference'] - 1:+.2%}" for each in totals)
    show("energy of a finalized window, over a full α-expansion from scratch", *gaps)


if __name__ == "__main__":
    main()
