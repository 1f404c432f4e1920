"""The model's own scores, and their fusion with its one-vs-one margins."""

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.rows import below_top
from streamcoco.evidence.source import Items, Running, Scene, Source

LEAD = 2.0
MODEL_WITH_PAIRS = 0.0
WALK = 0.5
PAIRS = 0.8
KEEP = 0.0
_LIMIT = 30.0  # Nats. No score is surer than this.


class _Tempered(Source):
    """Scores of any scale, brought to one at which the best class typically leads by `LEAD`."""

    STATE = ("_lead",)
    spread = 0.5

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._lead = Running()

    def _scores(self, items: Items) -> Floats:
        raise NotImplementedError

    def tune(self, recent: Items) -> None:
        scores, labeling = self._scores(recent), self.scene.labeling
        leads = np.abs(scores).mean(axis=1) if labeling.multilabel else labeling.decide(scores)[1]
        # A few wild scores must not flatten all the others.
        ceiling = 10 * np.partition(leads, len(leads) // 2)[len(leads) // 2]
        self._lead.add(float(np.minimum(leads, ceiling).sum()), len(leads))

    def temper(self, scores: Floats) -> Floats:
        lead = self._lead.mean()
        scaled = scores * np.float32(self._factor(lead) if lead > 1e-12 else 1)
        if self.scene.labeling.multilabel:
            return scaled.clip(-_LIMIT, _LIMIT)
        return below_top(scaled, -_LIMIT)

    def _factor(self, lead: float) -> float:
        return LEAD / lead

    def support(self, items: Items) -> Floats:
        return self.temper(self._scores(items))


class Model(_Tempered):
    name = "model"

    def _scores(self, items: Items) -> Floats:
        return items.logits

    def _factor(self, lead: float) -> float:
        factor = LEAD / lead
        return factor if factor > 1 or self.scene.labeling.score_kind == "margin" else factor ** (1 - KEEP)

    def prior(self) -> float:
        has_pairs = self.scene.archive.fused.shape[1] > 0
        return MODEL_WITH_PAIRS if has_pairs and not self.scene.labeling.multilabel else 1.0


class Walk(_Tempered):
    """log π of the random walk. It ranks classes well, but is far too flat until tempered."""

    name = "fusion"

    def _scores(self, items: Items) -> Floats:
        labeling = self.scene.labeling
        walk = np.ascontiguousarray(items.fused[:, : labeling.classes])
        return walk + np.float32(np.log(labeling.classes)) if labeling.multilabel else walk

    def prior(self) -> float:
        return WALK


class Pairs(_Tempered):
    """Each class's worst one-vs-one margin: a class that loses to any other is unlikely."""

    name = "pairs"

    def _scores(self, items: Items) -> Floats:
        return np.ascontiguousarray(items.fused[:, self.scene.labeling.classes :])

    def prior(self) -> float:
        return PAIRS
