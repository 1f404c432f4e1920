"""Spreading: beliefs that have travelled several steps through the graph (Zhou et al., 2004).

Each item keeps what has reached it. A step updates only the items that are judged, and some
older ones in turn, so the spreading is carried from window to window.
"""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import allocating_kernel
from streamcoco.core.state import fill_ring
from streamcoco.engine.context import Context, Items
from streamcoco.engine.sources.neighbors import Nearest, neighbor
from streamcoco.engine.sources.source import Source

_FLOOR = 0.01  # Added to spread beliefs before their log is taken.


class Spreading(Source):
    STATE = ("_turn",)
    RINGS = ("_reached",)
    name = "spreading"
    relational = True

    def __init__(self, context: Context, graph: Nearest) -> None:
        super().__init__(context)
        self._graph = graph
        self._reached = np.zeros_like(context.beliefs)  # All 0 where nothing has reached.
        self._turn = 0
        self.needs_labels = not context.config.zero_shot

    def prior(self) -> float:
        return self.context.config.zero_shot * self.tuning.zero_shot * self._graph.clustering

    def observe(self, count: int) -> None:
        fill_ring(self._reached, self.context.window.end - count, count, 0)

    def write(self, items: Items, support: Floats) -> bool:
        heard = items.shared[self.name] = self._gather(items.slots)
        np.log(heard + _FLOOR, out=support)
        return True

    def commit(self, items: Items) -> None:
        if (heard := items.shared.get(self.name)) is not None:
            self._reached[items.slots] = heard

    def learn(self, recent: Items) -> None:
        if self.context.examples.added or not self.needs_labels:
            window = self.context.window
            turns = self._turn + np.arange(min(2 * len(recent), len(window)))
            slots = (window.first + turns % len(window)) % window.capacity
            self._reached[slots] = self._gather(slots)
            self._turn = int(turns[-1] + 1) % len(window)

    def _gather(self, slots: Ints) -> Floats:
        context, restart = self.context, self.tuning.restart
        nearest = context.spaces[0].graph.nearest
        return gather(slots, nearest, context.beliefs, self._reached, context.known, restart)


@allocating_kernel
def gather(
    slots: Ints,
    nearest: Ints,
    beliefs: Floats,
    reached: Floats,
    known: Floats,
    restart: float,
) -> Floats:
    """(n, C) the mean of what each item's neighbours pass on, or its own belief if it has none."""
    classes = beliefs.shape[1]
    heard = np.zeros((len(slots), classes), np.float32)
    for row, slot in enumerate(slots):
        for rank in range(nearest.shape[1]):
            other = neighbor(nearest, slot, rank)
            if other < 0:
                continue
            weight = np.float32(1 / (rank + 4))
            is_first = known[other, 0] or reached[other, 0] == 0
            own = weight if is_first else np.float32(restart) * weight
            for column in range(classes):
                passed = own * beliefs[other, column] + (weight - own) * reached[other, column]
                heard[row, column] += passed
        total = np.float32(0)
        for column in range(classes):
            total += heard[row, column]
        for column in range(classes):
            share = heard[row, column] / total if total > 0 else beliefs[slot, column]
            heard[row, column] = share + np.float32(1e-12)
    return heard
