"""Order: in many streams an item tends to have the class of the one before it.

The rule: a sticky hidden Markov chain (Rabiner, 1989) over the beliefs of the items before and
after, as sticky as the model's own labels are. Below, a doubtful item stands between sure ones.

>>> beliefs, usual = np.float32([[1, 0], [0.4, 0.6], [1, 0]]), np.float32([0.5, 0.5])
>>> int(chain(np.array([1]), 0, 3, beliefs, usual, 0.9).argmax())
0
"""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import allocating_kernel
from streamcoco.engine.context import Context, Items
from streamcoco.engine.sources.source import Agreement, Source
from streamcoco.engine.tuning import clipped, gate

REACH = 24  # Items. The chain has forgotten anything further away.


class Order(Source):
    STATE = KEPT = ("_agreement", "_skipping")
    name = "order"
    relational = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._agreement = Agreement(context.labeling)
        self._skipping = Agreement(context.labeling)  # Between items that are two apart.

    def prior(self) -> float:
        """It counts when the next item undoes the model's disagreement with the one before.

        Real runs show the model's errors as such blips. An order that the model's own labels made,
        or repeats of one item, has none, and then there is nothing to correct.
        """
        near, far = self._agreement.kappa, self._skipping.kappa
        noise = self.tuning.noise * self._agreement.noise
        blips = 1 - near**2 / (far - noise * (1 - far)) if far > noise else 0.0
        return clipped(self._agreement.strength / self.tuning.order) ** 2 * gate(
            blips, self.tuning.blips
        )

    def tune(self, recent: Items) -> None:
        context, usual = self.context, self.context.mix.usual
        slots = recent.slots[recent.sequences > context.window.first + 1]
        chance, ones = context.labeling.chance_overlap(usual, usual), np.ones(len(slots))
        self._agreement.add(context.base[slots], context.base[slots - 1], ones, chance)
        self._skipping.add(context.base[slots], context.base[slots - 2], ones, chance)

    def write(self, items: Items, support: Floats) -> bool:
        kappa, context, window = self._agreement.kappa, self.context, self.context.window
        if kappa <= self.tuning.noise * self._agreement.noise:
            return False
        # No class counts as much rarer than a typical one, or absent ones would win.
        usual = np.maximum(context.mix.usual, context.mix.typical_share / 2)
        usual = (usual / usual.sum()).astype(np.float32)
        stickiness = self._agreement.strength
        odds = chain(items.sequences, window.first, window.end, context.beliefs, usual, stickiness)
        np.log(odds, out=support)
        return True


@allocating_kernel
def chain(
    sequences: Ints, first: int, end: int, beliefs: Floats, usual: Floats, stickiness: float
) -> Floats:
    """(n, C) how much likelier than `usual` each class is, given the other items.

    An item keeps the class of the one before with probability `stickiness`, and otherwise draws
    from `usual`. Beliefs count by their square root, as adjacent items tend to err alike.
    """
    capacity, classes = beliefs.shape
    count = len(sequences)
    odds = np.ones((count, classes), np.float32)
    message = np.empty(classes, np.float32)
    for step in (1, -1):
        at = -1
        for turn in range(count):
            row = turn if step > 0 else count - 1 - turn
            item = sequences[row]
            if at < 0 or not 0 <= (item - at) * step <= REACH:
                at = min(max(item - step * REACH, first), end - 1)
                message[:] = 1
            while at != item:
                total = np.float32(0)
                slot = at % capacity
                for column in range(classes):
                    emission = np.sqrt(beliefs[slot, column] / usual[column]) + np.float32(1e-6)
                    message[column] *= emission
                    total += message[column] * usual[column]
                keep, redraw = np.float32(stickiness / total), np.float32(1 - stickiness)
                for column in range(classes):
                    message[column] = keep * message[column] + redraw
                at += step
            for column in range(classes):
                odds[row, column] *= message[column]
    return odds
