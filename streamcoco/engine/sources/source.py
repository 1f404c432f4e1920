"""What a source of evidence is."""

from typing import ClassVar

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.labeling import Labeling, Labels
from streamcoco.core.running import Running
from streamcoco.core.state import Growing, Stateful
from streamcoco.engine.context import Context, Items
from streamcoco.engine.tuning import clipped

_DOUBT = 4  # Imagined pairs that agree only by chance.


class Source(Growing):
    """One kind of evidence. An item's logits are the weighted sum of the sources' support."""

    KEPT: ClassVar[tuple[str, ...]] = ()  # Of `STATE`: what means the same in every revision.
    name: str
    is_model = False  # It only restates the model's own output.
    relational = False  # Its support comes from other items' beliefs, so it is asked after them.
    from_stream = False  # It rests on the stream's past,
    from_examples = False  # or on the examples, whenever they came.
    needs_labels = False  # Without examples it has no opinion, and nothing to keep.
    from_beliefs = False  # It takes its classes from the engine's own beliefs.

    def __init__(self, context: Context) -> None:
        self.context, self.tuning, self.capacity = context, context.tuning, context.capacity
        self.spread = self.tuning.spread  # How far labels may move its weight from the prior.

    def prior(self) -> float:
        """Its weight before any label has tested it.

        A model on its own kind of data knows more than any simple rule. So this is 0 unless the
        stream shows that the source has news for the model.
        """
        return 0.0

    def write(self, items: Items, support: Floats) -> bool:
        """Put its logits in `support`, which is (n, C) float32 zeros. False for no opinion."""
        raise NotImplementedError

    def support(self, items: Items) -> Floats | None:
        support = np.zeros(items.logits.shape, np.float32)
        return support if self.write(items, support) else None

    def rescale(self, count: int) -> None:
        """The spaces have a new scaling, and the window has admitted this many items since."""

    def observe(self, count: int) -> None:
        """The window has admitted this many items. Only a source with rings is told."""

    def tune(self, recent: Items) -> None:
        """Update statistics from the items since the last update, before the newest are judged."""

    def study(self, slots: Ints) -> None:
        """The examples in these slots are new, or have a new label or weight."""

    def commit(self, items: Items) -> None:
        """The judgement of these items stands. Only a source with rings is told."""

    def learn(self, recent: Items) -> None:
        """As `tune`, once all of them have beliefs and labels."""


class Agreement(Stateful):
    """Cohen's κ between the model's labels for pairs of related items.

    Only the model's labels are used: the engine's own would confirm whatever made them.
    """

    STATE = ("_excess", "_room")

    def __init__(self, labeling: Labeling) -> None:
        self._labeling = labeling
        self._excess = Running()
        self._room = Running()

    def add(
        self, first: Labels, second: Labels, weights: Floats, chance: float | None = None
    ) -> None:
        """Take in weighted pairs. Chance is, by default, that of these labels paired at random."""
        labeling, total = self._labeling, float(weights.sum())
        if total <= 0:
            return
        if chance is None:
            shares = (labeling.counts(side, weights) / total for side in (first, second))
            chance = labeling.chance_overlap(*shares)
        self._excess.add(float(weights @ labeling.overlap(first, second)) - chance * total, total)
        self._room.add((1 - chance) * total, total)

    @property
    def noise(self) -> float:
        """The standard error of a κ near 0."""
        return float((self._room.total + _DOUBT) ** -0.5)

    @property
    def kappa(self) -> float:
        """Shrunk toward 0 while there are few pairs that could have disagreed."""
        return float(self._excess.total / (self._room.total + _DOUBT))

    @property
    def strength(self) -> float:
        """From 0 to 1: κ, less what chance could give."""
        return clipped(self.kappa - self.noise)
