"""How near an item is to the centre of each class, as the stream itself shows the classes."""

import math
from typing import Any, ClassVar

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.compiled import kernel
from streamcoco.core.rows import below_top
from streamcoco.core.running import Running
from streamcoco.engine.evidence.graphs import rank_weights
from streamcoco.engine.evidence.priors import CENTROIDS
from streamcoco.engine.evidence.scores import LEAD, Model
from streamcoco.engine.evidence.source import Agreement, Items, Scene, Source

DEPTH = 4.0  # Nats. Nearness to a centre never outweighs a model that is sure.
MASS = 0.2  # The weight of a class's log share.
CAUTION = 0.25  # Taken from the backing, over the root of its votes: half a standard error.
SPAN = 4096  # Items.
_SHORT = 0.25  # A squared length below which a point's direction is mostly chance.
_FAR = 25.0  # A squared length, where 1 is typical. The classes say little about such a point.


class Centroids(Source):
    """Linear discriminant analysis on the engine's beliefs, in a whitened space."""

    STATE: ClassVar[tuple[str, ...]] = (
        *("_sums", "_mass", "_square_mass", "_length"),
        *("_lead", "_epoch", "_means", "_offsets"),
    )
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
        self._mass = np.zeros(classes, np.float32)
        self._square_mass = np.zeros(classes, np.float32)
        self._length = Running()
        self._means: Floats | None = None
        self._offsets = np.zeros(classes, np.float32)

    def observe(self, count: int) -> None:
        """Start again from the window when the space has been rescaled."""
        window, epoch = self.scene.window, self.scene.spaces[self._space].epoch
        if epoch != self._epoch:
            self._epoch = epoch
            self._clear()
            if (stop := window.end - count) > window.first:
                self.learn(self.scene.items(np.arange(max(window.first, stop - SPAN), stop)))

    def tune(self, recent: Items) -> None:
        if self._means is not None:
            leads = self.scene.labeling.decide(self._scores(recent, self._means))[1]
            self._lead.add(float(leads.sum()), len(recent))

    def support(self, items: Items) -> Floats | None:
        if self._means is None or self._lead.mean() < 1e-9:
            return None
        scale, scores = LEAD / self._lead.mean(), self._scores(items, self._means)
        if not self.scene.zero_shot:  # Between two centres, the larger class has more items.
            scores = scores + np.log(self._mass + 1) * np.float32(MASS / scale)
        return below_top(scores, scale, -DEPTH)

    def learn(self, recent: Items) -> None:
        points, squares = recent.points[self._space], recent.squares[self._space]
        shrink = _shrink(squares)
        weights = np.square(self.scene.beliefs[recent.slots])
        weights /= weights.sum(axis=1, keepdims=True)
        keep = math.exp(-len(recent) / SPAN)
        self._sums *= keep
        self._sums += (weights * shrink[:, None]).T @ points
        self._mass = keep * self._mass + weights.sum(axis=0)
        self._square_mass = keep**2 * self._square_mass + np.square(weights).sum(axis=0)
        self._length.add(float(squares @ shrink**2), len(recent))

        centre, counts = self._sums.sum(axis=0) / self._mass.sum(), self._mass + 1
        means = self._means = (self._sums - self._mass[:, None] * centre) / counts[:, None]
        # A mean of few items is long by chance, which would count against rare classes.
        noise = self._square_mass / counts**2 * (self._length.mean() - centre @ centre)
        lengths = np.maximum(np.einsum("cd,cd->c", means, means) - noise, 0)
        self._offsets = -(means @ centre) - lengths / 2

    def _scores(self, items: Items, means: Floats) -> Floats:
        if items.whole is not None:
            return self._scores(items.whole, means)[-len(items) :]
        if self.name not in items.shared:
            scores = items.shared[self.name] = items.points[self._space] @ means.T
            _to_scores(scores, items.squares[self._space], self._offsets)
        return items.shared[self.name]


class SeenCentroids(Centroids):
    """Centroids of the features that the model saw, and how far neighbours back their changes."""

    STATE = (*Centroids.STATE, "_backed", "_opposed", "_fidelity")

    def __init__(self, scene: Scene, model: Model) -> None:
        super().__init__(scene, "centroids", 0)
        self._model = model
        self._backed = Running()
        self._opposed = Running()
        self._fidelity = Running()

    def signals(self) -> dict[str, Any]:
        backed, votes = self._backed.total, self._backed.total + self._opposed.total
        return {
            "backing": (backed + 2) / (votes + 4) - CAUTION / math.sqrt(votes + 4),
            "fidelity": self._fidelity.mean(),
        }

    def tune(self, recent: Items) -> None:
        super().tune(recent)
        if (support := self.support(recent)) is None:
            return
        base = self.scene.base
        new, old = (
            (self._model.support(recent) + CENTROIDS * support).argmax(axis=1),
            base[recent.slots],
        )
        is_sure = self.scene.labeling.decide(self._model.support(recent))[1] > LEAD
        self._fidelity.add(
            np.count_nonzero(is_sure & (support.argmax(axis=1) == old)), is_sure.sum()
        )
        rows = np.flatnonzero(new != old)
        near, _ = self.scene.spaces[0].graph.neighbors(recent.sequences[rows])
        weights, labels = (near >= 0) * rank_weights(near.shape[1]), base[near % len(base)]
        self._backed.add(float(weights[labels == new[rows, None]].sum()), len(recent))
        self._opposed.add(float(weights[labels == old[rows, None]].sum()), len(recent))


class SideCentroids(Centroids):
    """Centroids with the side features too, and how well those foretell the model's labels."""

    STATE = (*Centroids.STATE, "_agreement")

    def __init__(self, scene: Scene, side_width: int) -> None:
        super().__init__(scene, "side_centroids", len(scene.spaces) - 1)
        self._side = slice(-side_width, None)
        self._agreement = Agreement(scene.labeling)

    def signals(self) -> dict[str, Any]:
        return {"side_centroids_kappa": self._agreement.kappa}

    def tune(self, recent: Items) -> None:
        super().tune(recent)
        if self._means is not None:
            points = recent.points[self._space] * _shrink(recent.squares[self._space])[:, None]
            means = self._means[:, self._side]
            nearness = points[:, self._side] @ means.T - np.square(means).sum(axis=1) / 2
            base = self.scene.base[recent.slots]
            self._agreement.add(nearness.argmax(axis=1), base, np.ones(len(recent)))


def _shrink(squares: Floats) -> Floats:
    """The factor that brings a point to nearly unit length, so that no item outweighs the rest."""
    return 1 / np.sqrt(squares + np.float32(_SHORT))


@kernel
def _to_scores(products: Floats, squares: Floats, offsets: Floats) -> None:
    for row, square in enumerate(squares):
        say = np.float32(_FAR / max(square, _FAR))
        shrink = np.float32(1 / np.sqrt(square + _SHORT))
        for column in range(len(offsets)):
            products[row, column] = (products[row, column] * shrink + offsets[column]) * say
