"""Noticing, without labels, that the inputs have changed, or that another model scores them.

Under one model, like inputs get like scores, however the inputs drift. So the arrivals are set
beside their earlier neighbours: is the model as sure of both, and do its opinions differ as usual?
"""

import numpy as np
from scipy import linalg
from scipy.special import chdtri

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import allocating_kernel
from streamcoco.core.keys import EMPTY, distance_of, tag_of
from streamcoco.core.running import Running
from streamcoco.core.state import Growing
from streamcoco.engine.context import Context, Items
from streamcoco.engine.sources.scores import SMALL, Model

_DIRECTIONS = 32
_PAIRS = 3  # Nearest neighbours of each item.


def inputs_surprise(context: Context, model: Model, end: int) -> float:
    """How far the latest items before `end` differ from earlier ones. Chance hardly ever gives 1.

    It is Hotelling's test, on the main directions of the features and of the model's opinions, and
    on how far each item lies from those. Both samples choose the directions alike.
    """
    span = 3 * context.tuning.recent_items
    count = min(end, context.archive.capacity - (context.window.end - end), 4 * span)
    if (latest := min(span, count // 3)) < _DIRECTIONS:
        return 0.0
    rows = context.archive.read(np.arange(end - count, end))
    opinions = model.opinions(context.labeling.logits(rows.scores))
    parts = [_outline(part) for part in (opinions, rows.features, rows.side_features) if part.size]
    directions = linalg.orth(_standardised(np.hstack(parts)), 1e-3)
    apart = np.square(directions[-latest:].sum(axis=0)).sum() * count / latest
    bar = chdtri(max(1, directions.shape[1]), context.tuning.false_alarm)
    return float(apart * count / (count - latest) / bar)


def _outline(values: Floats) -> Floats:
    """The rows along their main directions, found by power iteration, and their log lengths."""
    values = _standardised(values)
    directions = np.random.default_rng(0).standard_normal((values.shape[1], _DIRECTIONS), "f")
    for _ in range(2):
        directions = np.linalg.qr(values.T @ (values @ directions))[0]
    return np.column_stack([values @ directions, np.log(np.square(values).sum(axis=1) + 1)])


def _standardised(values: Floats) -> Floats:
    """Clipped, as a few wild values would upset the test."""
    values = values - values.mean(axis=0)
    values = (values / (values.std(axis=0) + np.float32(1e-6))).clip(-4, 4)
    return values - values.mean(axis=0)


class ModelChange(Growing):
    STATE = ("since", "examples", "_lately", "_usual", "_swings")
    RINGS = ("_opinions", "_sureness")

    def __init__(self, context: Context, model: Model) -> None:
        self._context, self._model = context, model
        self.capacity = context.capacity
        self._opinions, self._sureness = np.zeros_like(context.beliefs), np.zeros(1)
        self.since = 0  # The present model has scored the items from this one on,
        self.examples = 0  # and no example before this one.
        recent, past = self._context.tuning.recent_items, self._context.tuning.past_items
        self._lately, self._usual, self._swings = Running(recent // 2), Running(past), Running(past)

    def measure(self, recent: Items) -> bool:
        """Whether these items show that the model has changed."""
        context, tuning = self._context, self._context.tuning
        self.reserve(context.window.end)
        self._opinions[recent.slots] = self._model.opinions_of(recent)
        self._sureness[recent.slots] = self._model.sureness_of(recent)
        nearest = context.spaces[0].graph.nearest
        totals = compare(recent.sequences, self.since, nearest, self._opinions, self._sureness)
        if not (count := float(totals[-1])):
            return False
        self._lately.add(sums := totals[:-1], count)
        if self._usual.weight > tuning.recent_items / 2:
            lately, usual = self._lately.mean(), self._usual.mean()
            apart, further = np.log((lately[1:3] + SMALL) / (usual[1:3] + SMALL))
            changes = np.array([abs(lately[0] - usual[0]), apart])
            variances = np.maximum(usual[3:] - usual[:2] ** 2, 0)
            errors = np.sqrt(variances / self._lately.weight + variances / self._usual.weight)
            # In a stream that has always swung, another swing says less.
            swings = np.maximum(errors / (1, usual[1] + SMALL), self._swings.mean())
            bars = np.maximum(tuning.model_change, tuning.swings * swings)
            if np.linalg.norm(changes.clip(0) / bars) > 1 and further < tuning.model_change / 2:
                self.since, self.examples = context.window.end, context.examples.added
                self.restart()
                return True
            self._swings.add(np.abs(changes) * len(recent), len(recent))
        self._usual.add(sums, count)
        return False


@allocating_kernel
def compare(
    sequences: Ints, since: int, nearest: Ints, opinions: Floats, sureness: Floats
) -> Floats:
    """Sums over the pairs of these items and their nearest from `since` up to the first of them.

    They are of the gaps in sureness, opinions and features, of the first two's squares, and of 1.
    """
    sums, capacity = np.zeros(6), len(nearest)
    for item in sequences:
        for rank in range(min(_PAIRS, nearest.shape[1])):
            key = nearest[item % capacity, rank]
            if key != EMPTY and since <= item - tag_of(key) < sequences[0]:
                ours, theirs, apart = (
                    item % capacity,
                    (item - tag_of(key)) % capacity,
                    np.float32(0),
                )
                for column in range(opinions.shape[1]):
                    apart += abs(opinions[ours, column] - opinions[theirs, column])
                surer, gap = sureness[ours] - sureness[theirs], np.float64(apart)
                terms = (surer, gap, np.float64(distance_of(key)), surer * surer, gap * gap, 1.0)
                for column, term in enumerate(terms):
                    sums[column] += term / _PAIRS
    return sums
