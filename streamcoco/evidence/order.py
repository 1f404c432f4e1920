"""Arrival order: in many streams an item tends to have the class of the one before it."""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.evidence.source import Agreement, Items, Running, Scene, Source, ramp

WEIGHT = 1.0
REACH = 24
POWER = 0.5
K0, K1 = 0.1, 0.3
STICK = 1.0


class Order(Source):
    """A sticky hidden Markov chain over the beliefs of the items before and after."""

    STATE = ("_agreement", "_shares")
    name = "order"
    relational = True
    spread = 0.5

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._agreement = Agreement(scene.labeling)
        self._shares = Running(span=8192)

    def prior(self) -> float:
        return WEIGHT * ramp(self._agreement.kappa, K0, K1)

    def tune(self, recent: Items) -> None:
        scene, labeling = self.scene, self.scene.labeling
        self._shares.add(labeling.counts(scene.base[recent.slots]), len(recent))
        slots = recent.slots[recent.sequences > scene.window.first]
        shares = self._shares.mean()
        chance = labeling.chance_overlap(shares, shares)
        self._agreement.add(scene.base[slots], scene.base[slots - 1], np.ones(len(slots)), chance)

    def support(self, items: Items) -> Floats | None:
        kappa, window = self._agreement.kappa, self.scene.window
        if kappa <= K0:
            return None
        stickiness = min(0.99, 1 - (1 - kappa) * STICK)
        odds = _chain(items.sequences, window.first, window.end, self.scene.beliefs, stickiness, POWER, REACH)
        return np.log(odds, out=odds)


@kernel
def _chain(
    sequences: Ints, first: int, end: int, beliefs: Floats, stickiness: float, power: float, reach: int
) -> Floats:
    capacity, classes = beliefs.shape
    odds = np.ones((len(sequences), classes), np.float32)
    message = np.empty(classes, np.float32)
    for step in (1, -1):
        at = -2
        for row in range(0 if step > 0 else len(sequences) - 1, len(sequences) if step > 0 else -1, step):
            item = sequences[row]
            if at < 0 or not 0 <= (item - at) * step <= reach:
                at = min(max(item - step * reach, first), end - 1)
                message[:] = 1
            while at != item:
                total = np.float32(0)
                slot = at % capacity
                for column in range(classes):
                    message[column] *= beliefs[slot, column] ** np.float32(power) + np.float32(1e-6)
                    total += message[column]
                for column in range(classes):
                    message[column] = stickiness * classes * message[column] / total + 1 - stickiness
                at += step
            for column in range(classes):
                odds[row, column] *= message[column]
    return odds
