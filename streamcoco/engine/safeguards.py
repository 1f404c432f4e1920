"""Three limits on what evidence may overturn, whatever its weight."""

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.running import Running
from streamcoco.core.state import Stateful, copy_run, write_ring
from streamcoco.engine.evidence.shares import LONG_SPAN
from streamcoco.engine.evidence.source import Items, Scene

STRICT = 1.4  # The operating point's bonus is this many times what exact probabilities would need.
MAX_BONUS = 7.0  # Nats.

CEILING = 0.35  # The share of the latest items that may change, with no more to go by.
ZERO_SHOT_CEILING = 0.5
DOUBT = 8.0  # It is at most this many times the error rate that the model's probabilities admit,
ERRORS = 2.0  # and rises by this many times the model's error rate on labels.
SPAN = 256  # Items.
_ALWAYS_ALLOWED = 2

LATELY = 128  # Items.
SURGE = 3.0  # Times its earlier share at which a label counts as unfamiliar,
SLACK = 3.0  # with this many items to spare.
NEW_CLASS = 8  # Examples after which a class that was added counts as known.
PRIOR = 16  # The items' worth of the mix that is assumed at the start.


class OperatingPoint(Stateful):
    """With two classes, and for each label of a multi-label stream: keep the rarer side's recall.

    An item leaves that side only when it is less likely to belong there than an item taken at
    random. Then the change helps balanced accuracy as well as accuracy. A model that flags more
    items than the side has shows that a miss costs more yet, and the bar falls in proportion.
    """

    STATE = ("_believed",)

    def __init__(self, scene: Scene, shares: Floats | None) -> None:
        self._scene = scene
        # A user who states costs or shares has chosen the operating point.
        is_binary = scene.labeling.multilabel or scene.labeling.classes == 2
        self._applies = ~scene.costs.stated & is_binary & (shares is None)
        self._is_on = bool(self._applies.any())
        self._believed = Running()

    def note(self, probabilities: Floats) -> None:
        if self._is_on:
            self._believed.add(probabilities.sum(axis=0, dtype=np.float64), len(probabilities))

    def bonus(self, items: Items) -> Floats | None:
        """(n, C) float32, to add to the items' logits."""
        if not self._is_on:
            return None
        scene = self._scene
        flagged = scene.mix.usual.clip(1e-4, 1 - 1e-4)
        believed, base = self._believed.mean(flagged), scene.base[items.slots]
        if scene.labeling.multilabel:
            on, off = _bonus(flagged, believed), _bonus(1 - flagged, 1 - believed)
            return (np.where(base, on, -off) * self._applies).astype(np.float32)
        return np.diag(_bonus(flagged, believed)).astype(np.float32)[base]


def _bonus(flagged: Floats, believed: Floats) -> Floats:
    share = np.maximum(np.minimum(flagged, believed), 1e-4)
    return (STRICT * np.log((1 - share) / share * flagged / share)).clip(0, MAX_BONUS)


class Ceiling(Stateful):
    """Changing most of a model's answers is never plausible, unless labels or shares show why.

    When too many of the latest items would change, only those with the most evidence do.
    """

    STATE = ("bonus", "_doubt")
    RINGS = ("_advantages",)

    def __init__(self, scene: Scene, shares: Floats | None) -> None:
        self._scene = scene
        self._shares = shares
        self._advantages = np.zeros(scene.window.capacity, np.float32)
        self._doubt = Running(SPAN * 4)
        self.bonus = 0.0

    @property
    def rate(self) -> float:
        scene = self._scene
        errors = max(scene.sample.errors, scene.hold_out.errors * scene.hold_out.likeness)
        rate = ZERO_SHOT_CEILING if scene.zero_shot else CEILING
        gap = (
            0.0 if self._shares is None else float(np.abs(self._shares - scene.mix.usual).sum()) / 2
        )
        rate += gap
        if not scene.zero_shot and scene.labeling.score_kind != "margin":
            plausible = DOUBT * self._doubt.mean(1.0)
            # A gap from stated shares that so sure a model cannot have made is the mix drifting.
            rate = min(rate, plausible * min(1.0, plausible / (gap + 1e-9)) ** 2)
        return rate + ERRORS * errors

    def admit(self, items: Items, logits: Floats, count: int) -> None:
        """Set the bonus, given the logits of the last `count` items, which have just arrived."""
        if self._scene.labeling.multilabel:
            return
        scene, slots, logits = self._scene, items.slots[-count:], logits[-count:]
        if scene.labeling.score_kind != "margin":
            scores = copy_run(scene.archive.scores, scene.window.end - count, count)
            sureness = scene.labeling.choose(scene.labeling.model_probabilities(scores))[1]
            self._doubt.add(count - float(sureness.sum()), count)
        own = logits[np.arange(count), scene.base[slots]]
        self._advantages[slots] = scene.labeling.choose(logits)[1] - own
        span = min(SPAN, len(scene.window))
        latest = copy_run(self._advantages, scene.window.end - span, span)
        allowed = max(_ALWAYS_ALLOWED, int(self.rate * span))
        self.bonus = 0.0
        if np.count_nonzero(latest) > allowed:
            self.bonus = float(np.partition(latest, span - allowed - 1)[span - allowed - 1]) + 1e-3

    def apply(self, items: Items, logits: Floats) -> None:
        if self.bonus:
            logits[np.arange(len(items)), self._scene.base[items.slots]] += self.bonus


class Familiarity(Stateful):
    """What was learned from past items holds only for items like those.

    When the model suddenly gives one label far more often than it did on the earlier items, or on
    the labelled ones, the stream has moved on. Items with that label are left mostly to the model.
    """

    STATE = ("_earlier", "_labelled", "_examples")
    RINGS = ("values",)

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.values = np.ones(scene.window.capacity, np.float32)  # From 0 to 1, by slot.
        self._earlier = Running(LONG_SPAN)
        self._labelled: Floats = np.zeros(scene.labeling.classes)
        self._examples = 0

    def admit(self, count: int) -> None:
        """Judge the `count` items that have just arrived."""
        scene, end, classes = self._scene, self._scene.window.end, self._scene.labeling.classes
        if scene.labeling.multilabel:
            return
        span = min(max(LATELY, count), len(scene.window))
        labels = copy_run(scene.base, end - span, span)
        examples, start = scene.examples, np.full(classes, 1 / classes)
        if self._examples != examples.added:
            self._examples, self._labelled = examples.added, self._labelled_mix()
        if len(examples):
            start = self._labelled
        shares = (self._earlier.total + PRIOR * start) / (self._earlier.weight + PRIOR)
        if len(examples):
            shares = np.minimum(shares, self._labelled)
        arrivals = labels[-count:]
        usual = SURGE * span * shares[arrivals] + SLACK
        values = np.minimum(1, usual / np.bincount(labels)[arrivals])
        if examples.is_new_class.any():
            truths = examples.truths[: len(examples)]
            known = np.minimum(1, scene.labeling.counts(truths[truths >= 0]) / NEW_CLASS)
            values *= np.where(examples.is_new_class, known, 1)[arrivals]
        write_ring(self.values, end - count, values)
        self._earlier.add(scene.labeling.counts(arrivals), count)

    def _labelled_mix(self) -> Floats:
        """The model's labels for the examples. Hold-out rows count only until there is feedback."""
        examples, labeling = self._scene.examples, self._scene.labeling
        weights, held = (
            np.ones(len(examples)),
            np.flatnonzero(examples.sequences[: len(examples)] < 0),
        )
        weights[held] = PRIOR / max(PRIOR, len(held))
        counts = labeling.counts(
            labeling.model_labels(examples.rows.scores[: len(weights)]), weights
        )
        return (counts + 1 / labeling.classes) / (weights.sum() + 1)
