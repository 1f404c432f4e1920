"""How near an item is to the centre of each class, as the stream itself shows the classes."""

import math

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.compiled import kernel
from streamcoco.evidence.scores import LEAD
from streamcoco.evidence.source import SPAN, Items, Running, Scene, Source, ramp

WEIGHT = 0.7
SIDE = 1.0
POWER = 2.0
R0, R1 = 0.9, 0.98
_LIMIT = 30.0


class Centroids(Source):
    """Linear discriminant analysis on the engine's beliefs, in a whitened space."""

    STATE = ("_sums", "_mass", "_square_mass", "_length", "_lead", "_epoch", "_matrix", "_offsets")
    spread = 0.5

    def __init__(self, scene: Scene, name: str, space: int) -> None:
        super().__init__(scene)
        self.name = name
        self._space = space
        self._epoch = 0
        self._lead = Running(span=512)
        self._clear()

    def _clear(self) -> None:
        classes, width = self.scene.labeling.classes, self.scene.spaces[self._space].width
        self._sums = np.zeros((classes, width), np.float32)
        self._mass = np.zeros(classes)
        self._square_mass = np.zeros(classes)
        self._length = Running()
        self._matrix: Floats | None = None
        self._offsets = np.zeros(classes, np.float32)

    def prior(self) -> float:
        if self.name != "centroids":
            return SIDE
        return WEIGHT * ramp(self.scene.linearity, R0, R1)

    def _raw(self, items: Items) -> Floats:
        return soften(items.points[self._space]) @ self._matrix.T + self._offsets

    def support(self, items: Items) -> Floats | None:
        if self._matrix is None or self._lead.mean() < 1e-9:
            return None
        from streamcoco.core.rows import below_top
        return below_top(self._raw(items) * np.float32(LEAD / self._lead.mean()), -_LIMIT)

    def refresh(self, count: int) -> None:
        scene = self.scene
        epoch = scene.spaces[self._space].epoch
        if epoch != self._epoch:
            self._epoch = epoch
            self._clear()
            stop = scene.window.end - count
            if stop > scene.window.first:
                self.learn(scene.items(np.arange(max(scene.window.first, stop - SPAN), stop)))

    def observe(self, batch) -> None:
        self.refresh(len(batch))

    def tune(self, recent: Items) -> None:
        if self._matrix is not None:
            self._lead.add(float(self.scene.labeling.decide(self._raw(recent))[1].sum()), len(recent))

    def learn(self, recent: Items) -> None:
        points = soften(recent.points[self._space])
        weights = self.scene.beliefs[recent.slots] ** np.float32(POWER)
        weights /= weights.sum(axis=1, keepdims=True)
        keep = math.exp(-len(recent) / SPAN)
        self._sums = keep * self._sums + weights.T @ points
        self._mass = keep * self._mass + weights.sum(axis=0)
        self._square_mass = keep**2 * self._square_mass + (weights**2).sum(axis=0)
        self._length.add(float((points**2).sum()), len(recent))
        centre = self._sums.sum(axis=0) / np.float32(self._mass.sum())
        means = (self._sums - self._mass[:, None] * centre) / (self._mass[:, None] + 1)
        noise = self._square_mass / (self._mass + 1) ** 2 * (self._length.mean() - centre @ centre)
        self._matrix = means.astype(np.float32)
        self._offsets = (-means @ centre - 0.5 * np.maximum((means**2).sum(axis=1) - noise, 0)).astype(np.float32)


def soften(points: Floats) -> Floats:
    return points / np.sqrt(np.einsum("nd,nd->n", points, points) + np.float32(0.25))[:, None]
