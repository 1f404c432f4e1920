"""The model's own scores, and their fusion with its one-vs-one margins."""

import math

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.compiled import kernel
from streamcoco.core.rows import below_top
from streamcoco.core.running import Running
from streamcoco.engine.evidence.source import Items, Scene, Source

LEAD = 2.0  # Nats by which a tempered source's best class typically leads its second.
LIMIT = 30.0  # Nats. No source is surer than this.
RARE = 0.3  # Of an even share. No class counts as rarer.
BIAS_SPAN = 8192  # Items.
BIAS_ITEMS = 30  # With this many, half of a class's level is believed.


class Tempered(Source):
    """Scores of any scale, brought to one at which the best class typically leads by `LEAD`."""

    STATE = KEPT = ("_lead",)
    spread = 0.5
    is_model = is_local = needs_tuning = True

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
        support = items.shared[self.name] = self.temper(self._scores(items))
        return support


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


class Bias(Source):
    """What brings the model's support to the same mean and spread for every class."""

    KEPT = ("_sums", "_squares")
    STATE = (*KEPT, "_slopes", "_offsets")
    name = "bias"
    spread = 0.5
    needs_tuning = True

    def __init__(self, scene: Scene, model: Model) -> None:
        super().__init__(scene)
        self._model = model
        self._sums, self._squares = Running(BIAS_SPAN), Running(BIAS_SPAN)
        self._slopes: Floats = np.zeros(scene.labeling.classes, np.float32)
        self._offsets: Floats = np.zeros(scene.labeling.classes, np.float32)

    def tune(self, recent: Items) -> None:
        ones = np.ones_like(self._slopes)
        scores = rescale(self._model.support(recent), ones, 0 * ones)
        self._sums.add(scores.sum(axis=0).astype(np.float64), len(recent))
        self._squares.add(np.einsum("nc,nc->c", scores, scores).astype(np.float64), len(recent))
        means, maturity = self._sums.mean(), self._sums.weight / (self._sums.weight + BIAS_ITEMS)
        variances = np.maximum(self._squares.mean() - means**2, 0) + 1e-9
        scales = ((variances.mean() / variances) ** (maturity / 2)).clip(0.5, 2)
        self._slopes = (scales - 1).astype(np.float32)
        self._offsets = (-maturity * means * scales).astype(np.float32)

    def support(self, items: Items) -> Floats:
        scores = items.shared.get(self._model.name)
        scores = self._model.support(items) if scores is None else scores
        return rescale(scores, self._slopes, self._offsets)


class Frequency(Source):
    """How common each class is. It lets labels undo the pull of sources that treat all alike."""

    name = "frequency"
    spread = 0.5

    def support(self, items: Items) -> Floats:
        usual = self.scene.mix.usual
        steadiness = 1 - self.scene.burstiness
        return (steadiness * np.log(usual + RARE / len(usual))).astype(np.float32)[None]


@kernel
def rescale(scores: Floats, slopes: Floats, offsets: Floats) -> Floats:
    """Each row less its mean, times the slopes, plus the offsets."""
    rescaled = np.empty_like(scores)
    for row in range(len(scores)):
        mean = scores[row].sum() / np.float32(scores.shape[1])
        for column in range(scores.shape[1]):
            rescaled[row, column] = (scores[row, column] - mean) * slopes[column] + offsets[column]
    return rescaled
