import numpy as np
from streamcoco.core.running import Running
from streamcoco.core.multipliers import Multipliers
from streamcoco.evidence.source import Items, Scene, Source, ramp
UNDO = 0.2
BURST = 0.0
Z = 1.0
BAND = 0.0
STIFF = 4.0
SPAN = 4096
BOTH = 1
JS = 0.0
LIM = 3
SHARP = 1.0
WZ = 0.0
class Proportions(Source):
    name = "proportions"
    spread = 0.3
    def __init__(self, scene, shares):
        super().__init__(scene)
        self._shares = shares
        C = scene.labeling.classes
        self.multipliers = Multipliers(C)
        self._pull, self._soft, self._resp = Running(SPAN), Running(SPAN), Running(SPAN)
        self._own = np.zeros(C)
    def target(self): return self._shares if self._shares is not None else self.scene.mix.usual
    def prior(self): return 1.0
    def support(self, items): return -self.multipliers.values.astype(np.float32)[None]
    def learn(self, recent):
        scene, labeling, count = self.scene, self.scene.labeling, len(recent)
        beliefs = scene.beliefs[recent.slots]
        response = (beliefs * (1 - beliefs)).sum(axis=0, dtype=np.float64)
        got = labeling.counts(scene.labels[recent.slots])
        xi = self.multipliers.values
        if self._shares is None:
            own = labeling.counts(labeling.choose(beliefs)[0])
            undo = UNDO * (1 - ramp(scene.mix.wander, .005, .02))
            self.multipliers.step(undo * (got - own) - response * xi, response, count)
            return
        q = self._shares
        self._resp.add(response, count)
        self._pull.add(got - count * q + response * xi, count)
        sharp = beliefs ** SHARP; sharp /= sharp.sum(1, keepdims=True)
        self._soft.add(sharp.sum(0) - count * q + response * xi, count)
        pull, n = self._pull.total, self._pull.weight
        if BOTH:
            soft = self._soft.total
            pull = np.where(pull * soft > 0, np.sign(pull) * np.minimum(abs(pull), abs(soft)), 0)
        var = n * q * (1 - q) * (1 + BURST * scene.mix.wander) + 1e-9
        if JS: pull = pull * max(0, 1 - JS * len(q) / ((pull**2 / (var + 1)).sum() + 1e-9))
        pull = np.sign(pull) * np.maximum(abs(pull) - Z * np.sqrt(var) - BAND * self._resp.total, 0)
        change = pull / (self._resp.total + STIFF) - xi
        self.multipliers.values = (xi + change.clip(-.5, .5)).clip(-LIM, LIM)
