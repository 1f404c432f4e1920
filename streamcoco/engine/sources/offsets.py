"""Class offsets: evidence about how common each class is, and none about the item.

The rule: a class's cost rises while it is given more often than it should be. With stated shares
that cost is the Lagrange multiplier of CoConut's co-classification. For a zero-shot model,
whose classes differ in how well their names match, it is batch calibration (Zhou et al., 2024).

>>> scores, slopes, offsets = np.float32([[2, 0]]), np.float32([0, 0]), np.float32([-1, 1])
>>> standardise(scores, slopes, offsets, out=scores)
>>> scores.tolist()
[[-1.0, 1.0]]
"""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.multipliers import Multipliers
from streamcoco.core.rows import moments
from streamcoco.core.running import Running
from streamcoco.engine.context import Context, Items
from streamcoco.engine.sources.scores import Model
from streamcoco.engine.sources.source import Source
from streamcoco.engine.tuning import clipped, gate


class Proportions(Source):
    """A multiplier for each class. It steers to stated shares, or else to the model's own."""

    STATE = KEPT = ("multipliers",)
    name = "proportions"

    def __init__(self, context: Context, shares: Floats | None) -> None:
        super().__init__(context)
        self._shares = shares
        self.multipliers = Multipliers(context.labeling.classes)

    def prior(self) -> float:
        return 1.0

    def write(self, items: Items, support: Floats) -> bool:
        _charge(self.multipliers.values, support)
        return True

    def learn(self, recent: Items) -> None:
        context, labeling, count = self.context, self.context.labeling, len(recent)
        beliefs, costs = context.beliefs[recent.slots], context.costs
        believed, squares = moments(beliefs)
        response = np.maximum(believed - squares, 0)
        given = labeling.counts(context.labels[recent.slots])
        # Without this pull toward 0, ξ would build on itself.
        pull = -response * self.multipliers.values
        if (target := self._shares) is None:
            smoothed = given - labeling.counts(labeling.choose(beliefs)[0])
            self.multipliers.step(self.tuning.undo * smoothed + pull, response, count)
            return
        # A class that is often second is rightly given less than its share. So it is short only if
        # both its labels and its probabilities fall short.
        counts = [given, believed]
        if costs.is_stated or not (context.config.zero_shot or labeling.score_kind == "margin"):
            logits = recent.logits - self.multipliers.values.astype(np.float32) - costs.tilt
            counts[1] = labeling.probabilities(logits).sum(axis=0).astype(np.float64)
        if costs.is_stated:  # Then costs, and not shares, set how often it is chosen.
            counts[0] = counts[1]
        # A stream's start may be only one of its phases, above all if its classes come in bursts.
        enough = self.tuning.share_items * (1 + 2 * context.mix.burstiness)
        trusted = clipped(context.window.end / enough)
        excesses = trusted * (np.array(counts) - count * target) + (1 - trusted) * pull
        before = self.multipliers.values
        self.multipliers.step(excesses, response, count, trusted * count * target * (1 - target))
        # Items with equal scores all flip at once, which the step cannot foresee.
        moved = labeling.logits_of(beliefs) + (before - self.multipliers.values).astype(np.float32)
        flips = labeling.differ(labeling.decide(moved)[0], labeling.choose(beliefs)[0])
        if np.count_nonzero(flips) > np.abs(given - count * target).sum() / 2 + count / 4:
            self.multipliers.values = before


class Rarity(Source):
    """For balanced costs: minus the log of each class's share of the examples."""

    STATE = ("_support",)
    name = "rarity"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.spread = self.tuning.vote_spread
        self._support: Floats = np.zeros((1, context.labeling.classes), np.float32)

    def study(self, slots: Ints) -> None:
        self._support = self.context.examples.rarity().astype(np.float32)[None]

    def write(self, items: Items, support: Floats) -> bool:
        support[:] = self._support
        return True


class Bias(Source):
    """What brings the model's support to the same mean and spread for every class."""

    KEPT = ("_sums", "_squares")
    STATE = (*KEPT, "_slopes", "_offsets")
    name = "bias"
    from_stream = True

    def __init__(self, context: Context, model: Model) -> None:
        super().__init__(context)
        self._model = model
        self._sums, self._squares = (Running(self.tuning.past_items) for _ in range(2))
        self._slopes: Floats = np.zeros(context.labeling.classes, np.float32)
        self._offsets: Floats = np.zeros(context.labeling.classes, np.float32)

    def prior(self) -> float:
        """A stream of very uneven classes, or of bursts, cannot be told from a biased model."""
        context, tuning = self.context, self.tuning
        evenness = gate(1 / (len(self._slopes) * context.mix.typical_share), tuning.evenness)
        return context.config.zero_shot * tuning.zero_shot * evenness * (1 - context.mix.burstiness)

    def tune(self, recent: Items) -> None:
        ones, scores = np.ones_like(self._slopes), np.empty(recent.logits.shape, np.float32)
        standardise(self._model.support(recent), ones, 0 * ones, scores)
        for running, total in zip((self._sums, self._squares), moments(scores), strict=True):
            running.add(total, len(recent))
        means, items = self._sums.mean(), self._sums.weight
        maturity = items / (items + self.tuning.members)
        variances = np.maximum(self._squares.mean() - means**2, 0) + 1e-9
        scales = ((variances.mean() / variances) ** (maturity / 2)).clip(1 / 2, 2)
        self._slopes = (scales - 1).astype(np.float32)
        self._offsets = (-maturity * means * scales).astype(np.float32)

    def write(self, items: Items, support: Floats) -> bool:
        standardise(self._model.support(items), self._slopes, self._offsets, support)
        return True


@kernel
def _charge(multipliers: Floats, out: Floats) -> None:
    for row in range(len(out)):
        for column in range(len(multipliers)):
            out[row, column] = -multipliers[column]


@kernel
def standardise(scores: Floats, slopes: Floats, offsets: Floats, out: Floats) -> None:
    """Each row less its mean, times the slopes, plus the offsets."""
    for row in range(len(scores)):
        mean = np.float32(0)
        for column in range(len(slopes)):
            mean += scores[row, column]
        mean /= np.float32(len(slopes))
        for column in range(len(slopes)):
            out[row, column] = (scores[row, column] - mean) * slopes[column] + offsets[column]
