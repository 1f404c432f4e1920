"""Scores: the model's own, and their fusion with its one-vs-one margins.

The rule: whatever their scale, the best class typically leads by `Tuning.lead` nats, so that every
other source can have one weight for all models. The fusion is Sánchez and Redolfi's random walk.

>>> tempered(np.float32([[3.0, 2.5, 0.0]]), 4.0, False, np.empty((1, 3), np.float32)).tolist()
[[0.0, -2.0, -12.0]]
"""

import math

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.rows import below_top
from streamcoco.core.running import Running
from streamcoco.core.state import Stateful
from streamcoco.engine.context import Context, Items
from streamcoco.engine.sources.source import Source
from streamcoco.engine.tuning import gate

LIMIT = 30.0  # Nats. No source is surer than this.
SMALL = 0.2  # Leads and distances below about this all count as the same.
_WILD = 10  # Times the median lead. A few wild scores must not flatten all the others.


class Scale(Stateful):
    """The factor that brings some scores to the common lead."""

    STATE = ("_lead",)

    def __init__(self, context: Context) -> None:
        self._labeling, self._wanted = context.labeling, context.tuning.lead
        self._lead = Running()

    def add(self, scores: Floats, weight: float = 1.0) -> None:
        labeling = self._labeling
        leads = np.abs(scores).mean(axis=1) if labeling.multilabel else labeling.decide(scores)[1]
        ceiling = _WILD * np.partition(leads, len(leads) // 2)[len(leads) // 2]
        self._lead.add(weight * float(np.minimum(leads, ceiling).sum()), weight * len(leads))

    @property
    def factor(self) -> float:
        lead = self._lead.mean()
        return self._wanted / lead if lead > 1e-9 else 1.0


def tempered(scores: Floats, factor: float, multilabel: bool, out: Floats) -> Floats:
    if multilabel:
        return (scores * np.float32(factor)).clip(-LIMIT, LIMIT, out=out)
    below_top(scores, factor, -LIMIT, out)
    return out


def linearity(context: Context) -> float:
    """1 for a model that is linear in the features, and 0 for one that knows more than that."""
    explained = context.linearity
    return 0.5 if explained is None else 1 - gate(1 - explained, context.tuning.curvature)


class Model(Source):
    STATE = KEPT = ("scale",)
    name = "model"
    is_model = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.scale = Scale(context)

    def prior(self) -> float:
        """Pairs know all that linear one-vs-all scores do."""
        has_pairs = self.context.archive.fused.shape[1] and not self.context.labeling.multilabel
        return 1 - linearity(self.context) if has_pairs else 1.0

    def tune(self, recent: Items) -> None:
        self.scale.add(recent.logits)

    def write(self, items: Items, support: Floats) -> bool:
        labeling, factor = self.context.labeling, self.scale.factor
        # A margin's scale is arbitrary. Sure probabilities are partly earned: meet half way.
        if factor < 1 and labeling.score_kind != "margin":
            factor = math.sqrt(factor)
        items.shared[self.name] = tempered(items.logits, factor, labeling.multilabel, support)
        return True

    def support(self, items: Items) -> Floats:
        if self.name not in items.shared:
            self.write(items, np.empty(items.logits.shape, np.float32))
        return items.shared[self.name]

    def opinions(self, logits: Floats) -> Floats:
        """(n, C) probabilities at the common lead, which mean much the same for every model."""
        return self.context.labeling.probabilities(logits * np.float32(self.scale.factor))

    def opinions_of(self, items: Items) -> Floats:
        if "opinions" not in items.shared:
            items.shared["opinions"] = self.opinions(items.logits)
        return items.shared["opinions"]

    def sureness_of(self, items: Items) -> Floats:
        """(n,) the log of each lead."""
        if "sureness" not in items.shared:
            items.shared["sureness"] = np.log(self.context.labeling.decide(items.logits)[1] + SMALL)
        return items.shared["sureness"]


class Fusion(Source):
    """log π of the walk, and each class's worst margin: one that loses to any other is unlikely."""

    STATE = KEPT = ("_walk", "_pairs")
    name = "fusion"
    is_model = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._walk, self._pairs = Scale(context), Scale(context)

    def prior(self) -> float:
        return 1.0

    def tune(self, recent: Items) -> None:
        for scale, scores in zip((self._walk, self._pairs), self._parts(recent), strict=True):
            scale.add(scores)

    def write(self, items: Items, support: Floats) -> bool:
        multilabel, (walk, pairs) = self.context.labeling.multilabel, self._parts(items)
        if not multilabel:
            tempered(pairs, self._pairs.factor, False, support)
        support += self.tuning.walk * tempered(walk, self._walk.factor, multilabel, walk)
        return True

    def _parts(self, items: Items) -> tuple[Floats, Floats]:
        classes = self.context.labeling.classes
        walk, pairs = items.fused[:, :classes], items.fused[:, classes:]
        return walk + np.float32(math.log(classes)), np.ascontiguousarray(pairs)
