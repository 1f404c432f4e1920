"""Arrival order: in many streams an item tends to have the class of the one before it."""

import math
from typing import Any

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.engine.evidence.source import Agreement, Items, Scene, Source

STICKING = 0.7  # Below 1, as the model's labels also stick when its errors do.
EVEN = 0.5  # No class counts as rarer than this times a typical one, or absent ones would win.
FAINT = 0.1  # A κ below which the chain is not worth running.
NOISE = 2.0  # Standard errors of a κ that are put down to chance.
REACH = 24  # Items. The chain has forgotten anything further away.


class Order(Source):
    """A sticky hidden Markov chain over the beliefs of the items before and after."""

    STATE = KEPT = ("_agreement", "_skipping")
    name = "order"
    is_local = True
    relational = True
    spread = 0.5

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._agreement = Agreement(scene.labeling)
        self._skipping = Agreement(scene.labeling)  # Between items that are two apart.

    def signals(self) -> dict[str, Any]:
        return {"order_kappa": self._agreement.kappa, "order_blips": self._blips}

    @property
    def _blips(self) -> float:
        """How much of the model's disagreement with the item before is undone by the next one.

        Real runs show the model's errors as such blips. An order that the model's own labels made,
        or repeats of one item, has none, and then there is nothing to correct.
        """
        near, far = self._agreement.kappa, self._skipping.kappa
        noise = 1 / math.sqrt(self._agreement.pairs + 1)
        return 1 - near**2 / (far - NOISE * noise * (1 - far)) if far > NOISE * noise else 0.0

    def tune(self, recent: Items) -> None:
        scene, usual = self.scene, self.scene.mix.usual
        slots = recent.slots[recent.sequences > scene.window.first + 1]
        chance, ones = scene.labeling.chance_overlap(usual, usual), np.ones(len(slots))
        self._agreement.add(scene.base[slots], scene.base[slots - 1], ones, chance)
        self._skipping.add(scene.base[slots], scene.base[slots - 2], ones, chance)

    def support(self, items: Items) -> Floats | None:
        kappa, scene, window = self._agreement.kappa, self.scene, self.scene.window
        if kappa <= FAINT:
            return None
        usual = np.maximum(scene.mix.usual, EVEN * (scene.mix.usual @ scene.mix.usual))
        usual = (usual / usual.sum()).astype(np.float32)
        stickiness = 1 - (1 - min(0.99, kappa)) ** STICKING
        odds = chain(items.sequences, window.first, window.end, scene.beliefs, usual, stickiness)
        return np.log(odds, out=odds)


@kernel
def chain(
    sequences: Ints, first: int, end: int, beliefs: Floats, usual: Floats, stickiness: float
) -> Floats:
    """(n, C) how much likelier than `usual` each class is, given the other items.

    An item keeps the class of the one before with probability `stickiness`, and otherwise draws
    from `usual`. Beliefs count by their square root, as adjacent items tend to err alike.
    """
    capacity, classes = beliefs.shape
    count = len(sequences)
    odds = np.ones((count, classes), np.float32)
    message = np.empty(classes, np.float32)
    for step in (1, -1):
        at = -1
        for turn in range(count):
            row = turn if step > 0 else count - 1 - turn
            item = sequences[row]
            if at < 0 or not 0 <= (item - at) * step <= REACH:
                at = min(max(item - step * REACH, first), end - 1)
                message[:] = 1
            while at != item:
                total = np.float32(0)
                slot = at % capacity
                for column in range(classes):
                    emission = np.sqrt(beliefs[slot, column] / usual[column]) + np.float32(1e-6)
                    message[column] *= emission
                    total += message[column] * usual[column]
                keep, redraw = np.float32(stickiness / total), np.float32(1 - stickiness)
                for column in range(classes):
                    message[column] = keep * message[column] + redraw
                at += step
            for column in range(classes):
                odds[row, column] *= message[column]
    return odds
