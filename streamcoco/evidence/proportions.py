"""Class proportions, held by one multiplier for each class."""

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.multipliers import Multipliers
from streamcoco.evidence.source import Items, Running, Scene, Source

BURST = 1.0
UNDO = 0.5
RESP = 1.0
SOFT = 0.0


class Proportions(Source):
    STATE = ("multipliers", "_target", "_burst", "_previous")
    name = "proportions"
    spread = 0.3

    def __init__(self, scene: Scene, shares: Floats | None) -> None:
        super().__init__(scene)
        self._shares = shares
        self.multipliers = Multipliers(scene.labeling.classes)
        self._target = Running()
        self._burst = Running(span=8192)
        self._previous = Running(span=8192)

    def prior(self) -> float:
        return 1.0

    def target(self) -> Floats:
        return self._target.mean(np.zeros(self.scene.labeling.classes))

    def support(self, items: Items) -> Floats:
        return -self.multipliers.values.astype(np.float32)[None]

    def learn(self, recent: Items) -> None:
        scene, labeling, count = self.scene, self.scene.labeling, len(recent)
        beliefs = scene.beliefs[recent.slots]
        response = RESP * (beliefs * (1 - beliefs)).sum(axis=0, dtype=np.float64)
        got = labeling.counts(scene.labels[recent.slots])
        if self._shares is None:
            own = labeling.counts(labeling.choose(beliefs)[0])
            self._target.add(own, count)
            excess = UNDO * (got - own) - response * self.multipliers.values
            self.multipliers.step(excess, response, count)
            return
        self._target.add(count * self._shares, count)
        base = labeling.counts(scene.base[recent.slots])
        self._previous.add(base, count)
        usual = self._previous.mean()
        self._burst.add(((base - count * usual) ** 2).sum() / max((usual * (1 - usual)).sum(), 1e-3) / count, count)
        inflation = max(1.0, self._burst.mean() * count) ** BURST
        got = (1 - SOFT) * got + SOFT * beliefs.sum(axis=0)
        self.multipliers.step((got - count * self._shares) / inflation, response / inflation, count)
