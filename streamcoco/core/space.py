"""A feature space: a scaling, and the exact neighbour graph of the window under it.

The scaling is frozen for an epoch, as changing it changes the neighbours. Epochs double in length
while the stream is young, and are long after that. The next epoch's graph is built beside the
current one, a few items for each arrival, so that no call pays for the whole window.
"""

import math
from collections.abc import Iterator

import numpy as np

from streamcoco.core.archive import Archive, Rows
from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.keys import EMPTY, distance_of, distances_of
from streamcoco.core.neighbors import NeighborGraph
from streamcoco.core.running import Running
from streamcoco.core.scaling import Scaling, fit_scaling
from streamcoco.core.state import Stateful, Tree
from streamcoco.core.window import MAX_ARRIVALS, Window

FIT_ROWS = 1024  # Enough to fit a scaling, and few enough to index in one call.
REPEAT = 1e-5  # The squared distance within which a point only repeats another.
_EPOCH_WINDOWS = 16
_MIN_EPOCH = 32_768
_CATCH_UP = 2  # Items added to the next graph for each arrival.


class _Epoch(Stateful):
    STATE = ("graph",)

    def __init__(self, scaling: Scaling, graph: NeighborGraph) -> None:
        self.scaling = scaling
        self.graph = graph


class Space(Stateful):
    STATE = ("epoch", "_next_fit", "_log_radius", "_excess")

    def __init__(self, window: Window, like: Rows, field: str, k: int, cosine: bool) -> None:
        """`field` names a part of `Rows`."""
        self._window = window
        self.field = field
        self.k = k
        self._cosine = cosine
        self.width = getattr(like, field).shape[1]
        self.epoch = 0
        self._next_fit = 0
        self._log_radius = Running(span=512)
        self._excess = Running(span=512)
        self._epochs: list[_Epoch] = []  # The current one, and the next while it is being built.

    @property
    def graph(self) -> NeighborGraph:
        return self._epochs[0].graph

    @property
    def radius(self) -> float:
        """The typical squared distance to the k-th neighbour."""
        return math.exp(self._log_radius.mean())

    def measure(self, sequences: Ints) -> None:
        """Count these items in `radius`."""
        radii = distances_of(self.graph.nearest[:, -1].take(sequences % self.graph.capacity))
        radii = radii[radii < np.inf]
        logs = np.log(radii + 1e-6)
        self._log_radius.add(float(logs.sum()), len(radii))
        # Repeats are far closer than usual, and say nothing of how much further an item may be.
        excesses = np.maximum(logs - self._log_radius.mean(), 0)
        self._excess.add(float(excesses.sum()), len(radii))

    def strangeness(self, sequences: Ints) -> Floats:
        """About how many standard deviations further each item's neighbours are than usual."""
        found, unit = np.empty(len(sequences)), 2.5 * self._excess.mean() + 0.02
        _further(sequences, self.graph.nearest, self._log_radius.mean(), unit, found)
        return found

    def needs_fit(self) -> bool:
        return self._window.end >= self._next_fit

    def fit(self, rows: Rows, groups: Ints) -> None:
        """Start the next epoch from a sample of rows and their presumed classes."""
        epoch = self._new_epoch(fit_scaling(self._features(rows), groups))
        in_use = self._epochs and self.graph.end > self.graph.first
        self._epochs = [self._epochs[0], epoch] if in_use else [epoch]
        end = self._window.end
        long_epoch = max(_MIN_EPOCH, _EPOCH_WINDOWS * self._window.size)
        self._next_fit = min(2 * end, FIT_ROWS) if end < FIT_ROWS else end + long_epoch
        if not epoch.scaling.matrix.any():  # Equal rows show no scale, so look again soon.
            self._next_fit = min(self._next_fit, end + FIT_ROWS)
        if len(self._epochs) == 1:
            self.epoch += 1

    def add(self, arrivals: Rows, archive: Archive) -> None:
        """Index the items that the window has just admitted."""
        window, latest = self._window, self._epochs[-1]
        count = len(arrivals.scores)
        if latest.graph.end < window.end - count or len(self._epochs) > 1:
            is_small = len(window) <= FIT_ROWS + MAX_ARRIVALS or len(self._epochs) == 1
            stop = window.end if is_small else min(window.end, latest.graph.end + _CATCH_UP * count)
            for start in range(latest.graph.end, stop, MAX_ARRIVALS):
                rows = archive.read(np.arange(start, min(stop, start + MAX_ARRIVALS)))
                latest.graph.add(self._embed(rows, latest))
            if stop == window.end:
                self._epochs = [latest]
                self.epoch += 1
                return
        current = self._epochs[0]
        current.graph.add(self._embed(arrivals, current))

    def evict(self) -> None:
        for epoch in self._epochs:
            epoch.graph.evict_before(self._window.first)

    def embed(self, rows: Rows) -> Floats:
        """(n, width) float32 points, of length about 1."""
        return self._embed(rows, self._epochs[0])

    def _embed(self, rows: Rows, epoch: _Epoch) -> Floats:
        return epoch.scaling.apply(self._features(rows))

    def _features(self, rows: Rows) -> Floats:
        features = getattr(rows, self.field)
        return _unit_rows(features) if self._cosine else features

    def _new_epoch(self, scaling: Scaling) -> _Epoch:
        window = self._window
        return _Epoch(scaling, NeighborGraph(window.capacity, self.width, self.k, window.first))

    def parts(self) -> Iterator[Stateful]:
        yield from (*super().parts(), *self._epochs)

    def export(self, items: int) -> Tree:
        epochs = [epoch.export(items) | {"scaling": epoch.scaling} for epoch in self._epochs]
        return super().export(items) | {"epochs": epochs}

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, items)
        self._epochs = []
        for saved in tree["epochs"]:
            self._epochs.append(self._new_epoch(Scaling(*saved["scaling"])))
            self._epochs[-1].restore(saved, items)

    def nbytes(self) -> int:
        return super().nbytes() + sum(epoch.scaling.matrix.nbytes for epoch in self._epochs)


@kernel
def _further(sequences: Ints, nearest: Ints, usual: float, unit: float, found: Floats) -> None:
    """The log of each item's k-th distance over the `usual`, in these units. 0 if it has none."""
    for row in range(len(sequences)):
        key = nearest[sequences[row] % len(nearest), -1]
        found[row] = (
            0 if key == EMPTY else max((math.log(distance_of(key) + 1e-6) - usual) / unit, -2)
        )


def _unit_rows(features: Floats) -> Floats:
    lengths = np.linalg.norm(features.astype(np.float64), axis=1, keepdims=True)
    return (features / np.where(lengths > 0, lengths, 1)).astype(np.float32)
