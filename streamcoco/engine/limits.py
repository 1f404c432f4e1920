"""All that may hold a change back, whatever the weight of its evidence.

The model is the safe choice, and a change needs a reason that holds for this item now.

1. What was learned holds only for a mix of classes like the one that taught it. A change away from
   a class that has become commoner, or to one that has become rarer, loses the part of its evidence
   that was learned. That goes for what labels taught, and, with more room, for the stream's past.
2. With two classes, the model's operating point is taken as deliberate.

One more limit needs labels, and acts on the answers instead: `quality.guard`.
"""

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.compiled import inlined, kernel
from streamcoco.core.labeling import Labels
from streamcoco.core.running import Running
from streamcoco.core.series import exp
from streamcoco.core.state import Stateful
from streamcoco.engine.context import Context, Items

_RAREST = 1e-4


@kernel
def withhold(
    evidence: Floats, base: Labels, shifts: Floats, tolerated: float, logits: Floats
) -> None:
    """Take out of the logits (n, C) some of the evidence against the model's labels.

    `shifts` (C,) is how many nats commoner each class has become.
    """
    for row in range(len(base)):
        if base.ndim == 1:
            own, commoner = evidence[row, base[row]], max(shifts[base[row]], 0.0)
            for column in range(len(shifts)):
                gap = (commoner + max(-shifts[column], 0.0)) / tolerated
                logits[row, column] -= _lost(evidence[row, column] - own, gap)
        else:
            for column in range(len(shifts)):
                against = -1 if base[row, column] else 1
                gap = 2 * max(-against * shifts[column], 0.0) / tolerated
                logits[row, column] -= against * _lost(against * evidence[row, column], gap)


@inlined
def _lost(advantage: float, gap: float) -> np.float32:
    return max(np.float32(advantage), np.float32(0)) * (np.float32(1) - exp(-gap * gap))


class OperatingPoint(Stateful):
    """With two classes, and for each label of a multi-label stream: keep the rarer side's recall.

    An item leaves that side only when it is less likely to belong there than an item taken at
    random. Then the change helps balanced accuracy as well as accuracy. A model that flags more
    items than the side has shows that a miss costs more yet, and the bar falls in proportion.
    """

    STATE = ("_believed",)

    def __init__(self, context: Context, shares: Floats | None) -> None:
        self._context = context
        # A user who states costs or shares has chosen the operating point.
        is_binary = context.labeling.multilabel or context.labeling.classes == 2
        self._applies = ~context.costs.stated & is_binary & (shares is None)
        self._is_on = bool(self._applies.any())
        self._believed = Running(2 * context.tuning.recent_items)

    def note(self, probabilities: Floats) -> None:
        if self._is_on:
            self._believed.add(probabilities.sum(axis=0, dtype=np.float64), len(probabilities))

    def bonus(self, items: Items) -> Floats | None:
        """(n, C) float32, to add to the items' logits."""
        if not self._is_on:
            return None
        context = self._context
        flagged = context.mix.usual.clip(_RAREST, 1 - _RAREST)
        believed, base = self._believed.mean(flagged), context.base[items.slots]
        if context.labeling.multilabel:
            on, off = self._bonus(flagged, believed), self._bonus(1 - flagged, 1 - believed)
            return (np.where(base, on, -off) * self._applies).astype(np.float32)
        return np.diag(self._bonus(flagged, believed)).astype(np.float32)[base]

    def _bonus(self, flagged: Floats, believed: Floats) -> Floats:
        share = np.maximum(np.minimum(flagged, believed), _RAREST)
        odds = np.log((1 - share) / share * flagged / share)
        return (self._context.tuning.operating_point * odds).clip(0, -np.log(_RAREST))
