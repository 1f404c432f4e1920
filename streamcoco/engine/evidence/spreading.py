"""Label spreading: beliefs that have travelled several steps through the neighbour graph.

Each item keeps what has reached it. A step updates only the items that are judged, and as many
older ones in turn, so the spreading is carried from window to window and work follows the batch.
"""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.keys import EMPTY, distance_of, tag_of
from streamcoco.core.state import fill_ring
from streamcoco.engine.evidence.source import Items, Scene, Source

RESTART = 0.2  # The share of an item's own belief in what it passes on.
FLOOR = 0.01
TWIN = 1e-4  # Of the typical squared distance to a neighbour. A repeat is no second opinion.


class Spreading(Source):
    STATE = ("_turn",)
    RINGS = ("_reached",)
    name = "spreading"
    relational = True
    spread = 0.5

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._reached = np.zeros_like(scene.beliefs)  # All 0 for an item that nothing has reached.
        self._turn = 0

    @property
    def _is_needed(self) -> bool:
        return self.scene.zero_shot or self.scene.examples.added > 0

    def observe(self, count: int) -> None:
        fill_ring(self._reached, self.scene.window.end - count, count, 0)

    def support(self, items: Items) -> Floats | None:
        if not self._is_needed:
            return None
        heard = items.shared[self.name] = self._gather(items.slots)
        return np.log(heard + np.float32(FLOOR))

    def commit(self, items: Items) -> None:
        if (heard := items.shared.get(self.name)) is not None:
            self._reached[items.slots] = heard

    def learn(self, recent: Items) -> None:
        if self._is_needed:
            window = self.scene.window
            turns = self._turn + np.arange(min(2 * len(recent), len(window)))
            slots = (window.first + turns % len(window)) % window.capacity
            self._reached[slots] = self._gather(slots)
            self._turn = int(turns[-1] + 1) % len(window)

    def _gather(self, slots: Ints) -> Floats:
        scene, space = self.scene, self.scene.spaces[-1]
        nearest, twin = space.graph.nearest, TWIN * space.radius
        return gather(slots, nearest, twin, scene.beliefs, self._reached, scene.known, RESTART)


@kernel
def gather(
    slots: Ints,
    nearest: Ints,
    twin: float,
    beliefs: Floats,
    reached: Floats,
    known: Floats,
    restart: float,
) -> Floats:
    """(n, C) the mean of what each item's neighbours pass on, or its own belief if it has none."""
    capacity, classes = beliefs.shape
    heard = np.zeros((len(slots), classes), np.float32)
    for row, slot in enumerate(slots):
        for rank in range(nearest.shape[1]):
            key = nearest[slot, rank]
            if key == EMPTY or distance_of(key) <= twin:
                continue
            other, weight = (slot - tag_of(key)) % capacity, np.float32(1 / (rank + 4))
            is_first = known[other, 0] or reached[other, 0] == 0
            own = weight if is_first else np.float32(restart) * weight
            for column in range(classes):
                passed = own * beliefs[other, column] + (weight - own) * reached[other, column]
                heard[row, column] += passed
        total = heard[row].sum()
        for column in range(classes):
            share = heard[row, column] / total if total > 0 else beliefs[slot, column]
            heard[row, column] = share + np.float32(1e-12)
    return heard
