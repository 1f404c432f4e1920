"""The model's own scores, and their fusion with its one-vs-one margins."""

import math

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.rows import below_top
from streamcoco.core.running import Running
from streamcoco.engine.evidence.source import Items, Scene, Source

LEAD = 2.0  # Nats by which a tempered source's best class typically leads its second.
LIMIT = 30.0  # Nats. No source is surer than this.


class Tempered(Source):
    """Scores of any scale, brought to one at which the best class typically leads by `LEAD`."""

    STATE = KEPT = ("_lead",)
    spread = 0.5
    needs_tuning = True

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._lead = Running()

    def _scores(self, items: Items) -> Floats:
        raise NotImplementedError

    def _factor(self, lead: float) -> float:
        return LEAD / lead

    def tune(self, recent: Items) -> None:
        scores, labeling = self._scores(recent), self.scene.labeling
        leads = np.abs(scores).mean(axis=1) if labeling.multilabel else labeling.decide(scores)[1]
        # A few wild scores must not flatten all the others.
        ceiling = 10 * np.partition(leads, len(leads) // 2)[len(leads) // 2]
        self._lead.add(float(np.minimum(leads, ceiling).sum()), len(leads))

    def temper(self, scores: Floats) -> Floats:
        lead = self._lead.mean()
        factor = self._factor(lead) if lead > 1e-12 else 1.0
        if self.scene.labeling.multilabel:
            return (scores * np.float32(factor)).clip(-LIMIT, LIMIT)
        return below_top(scores, factor, -LIMIT)

    def support(self, items: Items) -> Floats:
        return self.temper(self._scores(items))


class Model(Tempered):
    name = "model"

    def _scores(self, items: Items) -> Floats:
        return items.logits

    def _factor(self, lead: float) -> float:
        # A margin's scale is arbitrary. Confident probabilities are partly earned: meet half way.
        factor = LEAD / lead
        is_margin = self.scene.labeling.score_kind == "margin"
        return factor if factor > 1 or is_margin else math.sqrt(factor)


class Walk(Tempered):
    """log π of the random walk. It ranks classes well, but is far too flat until tempered."""

    name = "fusion"

    def _scores(self, items: Items) -> Floats:
        labeling = self.scene.labeling
        walk = np.ascontiguousarray(items.fused[:, : labeling.classes])
        return walk + np.float32(np.log(labeling.classes)) if labeling.multilabel else walk


class Pairs(Tempered):
    """Each class's worst one-vs-one margin: a class that loses to any other is unlikely."""

    name = "pairs"

    def _scores(self, items: Items) -> Floats:
        return np.ascontiguousarray(items.fused[:, self.scene.labeling.classes :])
