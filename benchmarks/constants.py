"""Whether the constants are fitted to these streams, by choosing each again without one data set.

python -m benchmarks.constants DATA...
"""

import argparse
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np

from benchmarks.replay import REGIMES, Stream, gains, heading, load, show

FACTORS = (0.5, 2)
TOLERANCE = 0.5  # Points that any stream may lose.
# The main weights and gates of the evidence, by the first regime in which each acts.
CONSTANTS = {
    "plain": """scores.LEAD priors.NEAR priors.GRAPH_KAPPA priors.NEWS priors.CENTROIDS
        priors.BACKING priors.WANDER priors.ORDER priors.ORDER_KAPPA priors.ZERO_SHOT_BIAS
        priors.ZERO_SHOT_CENTROIDS priors.ZERO_SHOT_SPREADING spreading.RESTART""",
    "side": "priors.WALK priors.PAIRS priors.SIDE priors.LINKS",
    "labelled": """regression.WIDTH regression.RIDGE linear.SCORES linear.SHRINKAGE priors.RECENT
        trust.SPAN trust.PROOF learner.HOLD_OUT hold_out.REMOTENESS""",
}


def scaled_gains(
    streams: dict[str, Stream], regime: str, constant: str, factor: float
) -> np.ndarray:
    target = f"streamcoco.engine.evidence.{constant}"
    value = resolve_name(target)
    with patch(target, type(value)(np.multiply(value, factor))):
        return gains(streams, REGIMES[regime])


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
    parser.add_argument("data", type=Path, nargs="+", help="folders of recorded streams")
    streams = load(*parser.parse_args().data)
    # Streams of one data set have the same classes.
    data_sets = np.array([str(stream.get("classes", name)) for name, stream in streams.items()])
    heading("constant", "regime", "halved", "doubled", "left out", "left out, worst stream")
    for regime, names in CONSTANTS.items():
        usual = gains(streams, REGIMES[regime])
        for name in names.split():
            others = [scaled_gains(streams, regime, name, factor) for factor in FACTORS]
            honest = left_out(np.array([usual, *others]), data_sets)
            changes = [each.mean() - usual.mean() for each in (*others, honest)]
            show(f"`{name}`", regime, *changes, honest.min())


if __name__ == "__main__":
    main()
