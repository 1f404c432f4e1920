"""Whether the constants are fitted to these streams, by choosing each again without one data set.

python -m benchmarks.constants DATA
"""

import argparse
import multiprocessing
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np

from benchmarks.replay import REGIMES, gains, heading, load, show

FACTORS = (0.5, 2)
TOLERANCE = 0.5  # Points that any stream may lose.
# The main weights and gates of the evidence, by the first regime in which each acts.
CONSTANTS = {
    "plain": """scores.LEAD priors.NEAR priors.GRAPH_KAPPA graphs.BALANCE graphs.WIDTH
        priors.CENTROIDS centroids.SPAN priors.BACKING priors.WANDER priors.CENTROID_MEMBERS
        priors.GRAPH_MEMBERS priors.ORDER priors.ORDER_KAPPA order.STICKING order.EVEN
        proportions.UNDO""",
    "side": "priors.WALK priors.PAIRS priors.SIDE priors.LINKS priors.NOVELTY",
    "labelled": """priors.EXAMPLES regression.WIDTH regression.RIDGE regression.ANCHOR
        priors.RECENT recent.SPAN trust.SPAN learner.HOLD_OUT example_index.REMOTENESS
        source.BURST""",
}


def scaled_gains(data: Path, regime: str, constant: str, factor: float) -> np.ndarray:
    target = f"streamcoco.engine.evidence.{constant}"
    value = resolve_name(target)
    with patch(target, type(value)(np.multiply(value, factor))):
        return gains(load(data), REGIMES[regime])


def choose(points: np.ndarray) -> int:
    """Of rows of gains, the best mean among those within the tolerance, or else the safest."""
    worst = points.min(axis=1).clip(max=-TOLERANCE)
    return int(np.argmax(np.where(worst == worst.max(), points.mean(axis=1), -np.inf)))


def left_out(points: np.ndarray, data_sets: np.ndarray) -> np.ndarray:
    """Each stream's gain under the factor that the other data sets' streams choose."""
    chosen = [choose(points[:, data_sets != own]) for own in data_sets]
    return points[chosen, np.arange(len(chosen))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of recorded streams")
    data = parser.parse_args().data
    streams = load(data)
    data_sets = np.array([name.split("_")[0] for name in streams])
    heading("constant", "regime", "halved", "doubled", "left out", "left out, worst stream")
    with multiprocessing.Pool() as pool:
        for regime, names in CONSTANTS.items():
            usual = gains(streams, REGIMES[regime])
            for name in names.split():
                others = pool.map(partial(scaled_gains, data, regime, name), FACTORS)
                honest = left_out(np.array([usual, *others]), data_sets)
                changes = [each.mean() - usual.mean() for each in (*others, honest)]
                show(f"`{name}`", regime, *changes, honest.min())


if __name__ == "__main__":
    main()
