"""What each part of the method adds: the change in the mean gain when it is left out.

python -m benchmarks.ablation DATA...
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.replay import REGIMES, gains, heading, load, show
from streamcoco.engine import engine, safeguards
from streamcoco.engine.evidence import catalog, trust
from streamcoco.engine.quality import guard


@contextmanager
def silencing(*names: str) -> Iterator[None]:
    """Hold these sources' weights at 0. They still measure, as other sources rely on that."""
    sources_for, prior_weights = catalog.sources_for, trust.prior_weights

    def pinned(*arguments):
        sources, index = sources_for(*arguments)
        for source in sources:
            if source.name in names:
                source.spread = 0.0
        return sources, index

    def zeroed(signals):
        # Without the pairs, the model must not defer to them.
        signals = replace(signals, has_pairs=signals.has_pairs and "pairs" not in names)
        return prior_weights(signals) | dict.fromkeys(names, 0.0)

    with patch.object(catalog, "sources_for", pinned), patch.object(trust, "prior_weights", zeroed):
        yield


COLUMNS = ("side", "shares", "labelled")
REMOVALS = {
    "the graphs: votes and cuts": silencing("features", "side_features", "links"),
    "the cuts, with votes given their share": patch.object(engine, "CUT_SHARE", 0.0),
    "the multipliers": silencing("proportions"),
    "fusion: the walk and the pairs": silencing("fusion", "pairs"),
    "the walk alone": silencing("fusion"),
    "the pairs alone": silencing("pairs"),
    "centroids": silencing("centroids"),
    "side centroids": silencing("side_centroids"),
    "order": silencing("order"),
    "examples": silencing("examples"),
    "recent": silencing("recent"),
    "bias": silencing("bias"),
    "frequency": silencing("frequency"),
    "confusions": silencing("confusions"),
    "linear": silencing("linear"),
    "spreading": silencing("spreading"),
    "the need for proof": patch.object(trust, "PROOF", (-1.0, 0.0)),
    "the ceiling": patch.object(safeguards.Ceiling, "apply", lambda *_: None),
    "familiarity": patch.object(safeguards, "SLACK", np.inf),
    "the operating point": patch.object(safeguards, "STRICT", 0.0),
    "the guard": patch.object(guard, "TRIP", np.inf),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="folders of recorded streams")
    streams = load(*parser.parse_args().data)

    def means() -> np.ndarray:
        return np.array([gains(streams, REGIMES[name]).mean() for name in COLUMNS])

    whole = means()
    heading("without", *COLUMNS)
    for name, removal in REMOVALS.items():
        with removal:
            show(name, *(means() - whole))


if __name__ == "__main__":
    main()
