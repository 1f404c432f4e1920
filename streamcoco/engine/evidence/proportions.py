"""Label proportions: a multiplier for each class, which steers its share toward a target."""

from typing import Any

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.multipliers import Multipliers
from streamcoco.engine.evidence.priors import ramp
from streamcoco.engine.evidence.source import Items, Scene, Source

UNDO = 0.1  # Of the shift in shares that smoothing causes, when nothing better is known.
# Items over which stated shares come to count. A stream's start may be only one of its phases.
START = (100, 1200)


class Proportions(Source):
    STATE = KEPT = ("multipliers",)
    name = "proportions"
    spread = 0.3

    def __init__(self, scene: Scene, shares: Floats | None) -> None:
        super().__init__(scene)
        self._shares = shares
        self.multipliers = Multipliers(scene.labeling.classes)

    def signals(self) -> dict[str, Any]:
        return {"has_shift": self._shares is None and self.scene.sample.shift is not None}

    def target(self) -> Floats:
        """The shares that were given, or else the model's own, corrected by feedback."""
        scene = self.scene
        if self._shares is not None:
            return self._shares
        if scene.sample.shift is None:
            return scene.mix.usual
        shares = (scene.mix.usual + scene.sample.shift).clip(0, 1)
        return shares if scene.labeling.multilabel else shares / shares.sum()

    def support(self, items: Items) -> Floats:
        # Where classes come and go, estimated shares say little about the present.
        steadiness = 1 - self.scene.burstiness if self._shares is None else 1
        return (-steadiness * self.multipliers.values).astype(np.float32)[None]

    def learn(self, recent: Items) -> None:
        scene, labeling, count = self.scene, self.scene.labeling, len(recent)
        beliefs = scene.beliefs[recent.slots]
        believed = beliefs.sum(axis=0).astype(np.float64)
        response = np.maximum(believed - np.einsum("nc,nc->c", beliefs, beliefs), 0)
        given, values = labeling.counts(scene.labels[recent.slots]), self.multipliers.values
        has_shift = scene.sample.shift is not None and not scene.costs.is_stated
        if self._shares is None and not (has_shift and scene.burstiness < 1):
            undone = UNDO * (given - labeling.counts(labeling.choose(beliefs)[0]))
            # ξ goes to what would undo that, and does not build on itself.
            self.multipliers.step(undone - response * values, response, count)
            return
        # A class that is often second is rightly given less than its share. So it is short only if
        # both its labels and its probabilities fall short.
        counts, target, trusted = [given, believed], self.target(), 1.0
        if self._shares is not None:
            trusted = ramp(scene.window.end, *START)
            if scene.costs.is_stated or not (scene.zero_shot or labeling.score_kind == "margin"):
                logits = recent.logits + self.support(recent) - scene.costs.tilt
                counts[1] = labeling.probabilities(logits).sum(axis=0).astype(np.float64)
            if scene.costs.is_stated:  # Then costs, and not shares, set how often it is chosen.
                counts[0] = counts[1]
        excesses = trusted * (np.array(counts) - count * target) - (1 - trusted) * response * values
        self.multipliers.step(excesses, response, count, trusted * count * target * (1 - target))
