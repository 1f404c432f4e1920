"""What splitting a stream into several windows costs in accuracy.

python -m benchmarks.split STREAMS [--batch 32]

STREAMS is a folder of recorded predictions (.npz). Calls go to parts as they do on a cluster.
Figures are points of accuracy over the model, for the label given on arrival.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.replay import Stream, gain, heading, load, show
from streamcoco import Config, Relabeler
from streamcoco.cluster.placement import Placement
from streamcoco.cluster.split import part_for

SPLITS = (1, 2, 4, 8)


def split_gain(stream: Stream, split: int, batch: int) -> float:
    scores, truth = stream["scores"], stream["label"]
    config = Config(score_kind=stream["score_kind"].item())
    parts = Placement(1, {"hot": split}).parts("hot")
    engines = {part: Relabeler(range(scores.shape[1]), config) for part in parts}
    ids, labels = [f"item-{row}" for row in range(len(truth))], []
    for start in range(0, len(truth), batch):
        rows = slice(start, start + batch)
        engine = engines[part_for(ids[rows], parts)]
        labels += engine.push(scores[rows], features=stream["features"][rows], ids=ids[rows]).labels
    return gain(stream, labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path)
    parser.add_argument("--batch", type=int, default=32)
    options = parser.parse_args()
    heading("windows", *map(str, SPLITS))
    table = []
    for name, stream in load(options.streams).items():
        table.append([split_gain(stream, split, options.batch) for split in SPLITS])
        show(name, *table[-1])
    if not table:
        parser.error(f"{options.streams} has no single-label stream")
    for name, summary in {"mean": np.mean, "median": np.median, "worst": np.min}.items():
        show(name, *summary(table, axis=0))


if __name__ == "__main__":
    main()
