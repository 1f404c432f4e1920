"""What splitting a stream into several windows costs in accuracy.

python -m benchmarks.split STREAMS [--batch 32]

STREAMS is a folder of recorded predictions (.npz). Calls go to parts as they do on a cluster.
Figures are points of accuracy over the model, for the label given on arrival.
"""

import argparse
from pathlib import Path

import numpy as np

from streamcoco import Config, Relabeler
from streamcoco.cluster.placement import Placement
from streamcoco.cluster.split import part_for

SPLITS = (1, 2, 4, 8)


def gain(stream: dict[str, np.ndarray], split: int, batch: int) -> float:
    scores, truth = stream["scores"], stream["label"]
    config = Config(score_kind=stream["score_kind"].item())
    parts = Placement(1, {"hot": split}).parts("hot")
    engines = {part: Relabeler(range(scores.shape[1]), config) for part in parts}
    ids, labels = [f"item-{row}" for row in range(len(truth))], []
    for start in range(0, len(truth), batch):
        rows = slice(start, start + batch)
        engine = engines[part_for(ids[rows], parts)]
        labels += engine.push(scores[rows], features=stream["features"][rows], ids=ids[rows]).labels
    return 100 * float(np.mean(labels == truth) - np.mean(scores.argmax(axis=1) == truth))


def show(name: str, values: np.ndarray) -> None:
    print(f"{name:<12}" + "".join(f"{value:+8.2f}" for value in values), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path)
    parser.add_argument("--batch", type=int, default=32)
    options = parser.parse_args()
    print(f"{'windows':<12}" + "".join(f"{split:>8}" for split in SPLITS))
    table = []
    for path in sorted(options.streams.glob("*.npz")):
        stream = dict(np.load(path))
        if stream["label"].ndim == 1:
            table.append(np.array([gain(stream, split, options.batch) for split in SPLITS]))
            show(path.stem, table[-1])
    if not table:
        parser.error(f"{options.streams} has no single-label stream")
    for name, summary in {"mean": np.mean, "median": np.median, "worst": np.min}.items():
        show(name, summary(table, axis=0))


if __name__ == "__main__":
    main()
