"""Three limits on what evidence may overturn, whatever its weight."""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.running import Running
from streamcoco.core.state import Stateful, read_ring
from streamcoco.engine.evidence.shares import LONG_SPAN
from streamcoco.engine.evidence.source import Items, Scene

STRICT = 1.4  # The operating point's bonus is this many times what exact probabilities would need.
MAX_BONUS = 7.0  # Nats.

CEILING = 0.35  # The share of the latest items that may change, with no more to go by.
ZERO_SHOT_CEILING = 0.5
DOUBT = 8.0  # It is at most this many times the error rate that the model's probabilities admit,
ERRORS = 5.0  # and rises by this many times the model's error rate on labels.
SPAN = 256  # Items.
_ALWAYS_ALLOWED = 2

LATELY = 128  # Items.
SURGE = 4.0  # Times its earlier share at which a label counts as unfamiliar,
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

    STATE = ("bonus", "rate", "_doubt")
    RINGS = ("_advantages",)

    def __init__(self, scene: Scene, shares: Floats | None) -> None:
        self._scene = scene
        self._shares = shares
        self._advantages = np.zeros(scene.window.capacity, np.float32)
        self._doubt = Running(4 * SPAN)
        self.rate = CEILING
        self.bonus = 0.0  # Nats for the model's label.

    def tune(self, recent: Items) -> None:
        scene, labeling = self._scene, self._scene.labeling
        gap = 0.0 if self._shares is None else np.abs(self._shares - scene.mix.usual).sum() / 2
        rate = (ZERO_SHOT_CEILING if scene.zero_shot else CEILING) + gap
        if not scene.zero_shot and labeling.score_kind not in ("margin", "label"):
            scores = read_ring(scene.archive.scores, recent.sequences)
            sureness = labeling.choose(labeling.model_probabilities(scores))[1]
            self._doubt.add(len(recent) - float(sureness.sum()), len(recent))
            plausible = DOUBT * self._doubt.mean()
            # A gap from stated shares that so sure a model cannot have made is the mix drifting.
            rate = min(rate, plausible * min(1.0, plausible / (gap + 1e-9)) ** 2)
        errors = max(scene.sample.errors, scene.hold_out.errors * scene.hold_out.likeness)
        self.rate = float(rate + ERRORS * errors)

    def admit(self, logits: Floats, count: int) -> None:
        """Set the bonus, given logits whose last `count` rows are for the arrivals."""
        scene, window = self._scene, self._scene.window
        if not scene.labeling.multilabel:
            span = min(SPAN, len(window))
            allowed = max(_ALWAYS_ALLOWED, int(self.rate * span))
            self.bonus = bar(
                logits[-count:], scene.base, self._advantages, window.end, span, allowed
            )

    def apply(self, items: Items, logits: Floats) -> None:
        if self.bonus:
            logits[np.arange(len(items)), self._scene.base[items.slots]] += self.bonus


class Familiarity(Stateful):
    """What was learned from past items holds only for items like those.

    When the model suddenly gives one label far more often than it did on the earlier items, or on
    the labelled ones, the stream has moved on. Items with that label are left mostly to the model.
    """

    STATE = ("_earlier", "_labelled", "_shares", "_known", "_examples")
    RINGS = ("values",)

    def __init__(self, scene: Scene) -> None:
        classes = scene.labeling.classes
        self._scene = scene
        self.values = np.ones(scene.window.capacity, np.float32)  # From 0 to 1, by slot.
        self._earlier = Running(LONG_SPAN)
        self._labelled: Floats = np.full(classes, 1 / classes)
        self._shares: Floats = self._labelled
        self._known: Floats = np.ones(classes)  # Below 1 for an added class with few examples.
        self._examples = 0

    def admit(self, count: int) -> None:
        """Judge the `count` items that have just arrived."""
        scene, window = self._scene, self._scene.window
        if scene.labeling.multilabel:
            return
        if self._examples != scene.examples.added:
            self._study()
        span = min(max(LATELY, count), len(window))
        familiarity(scene.base, self.values, window.end, count, span, self._shares, self._known)

    def learn(self, recent: Items) -> None:
        self._earlier.add(self._scene.labeling.counts(self._scene.base[recent.slots]), len(recent))
        self._combine()

    def _study(self) -> None:
        """Count the model's labels for the examples. Hold-out rows soon give way to feedback."""
        examples, labeling = self._scene.examples, self._scene.labeling
        is_held = examples.sequences[: len(examples)] < 0
        weights = np.where(is_held, PRIOR / max(PRIOR, int(is_held.sum())), 1.0)
        labels = labeling.choose(examples.rows.scores[: len(examples)])[0]
        counts = labeling.counts(labels, weights)
        self._labelled = (counts + 1 / labeling.classes) / (weights.sum() + 1)
        if examples.is_new_class.any():
            truths = examples.truths[: len(examples)]
            known = np.minimum(1, labeling.counts(truths[truths >= 0]) / NEW_CLASS)
            self._known = np.where(examples.is_new_class, known, 1)
        self._examples = examples.added
        self._combine()

    def _combine(self) -> None:
        shares = (self._earlier.total + PRIOR * self._labelled) / (self._earlier.weight + PRIOR)
        self._shares = np.minimum(shares, self._labelled) if self._examples else shares


@kernel
def bar(logits: Floats, base: Ints, advantages: Floats, end: int, span: int, allowed: int) -> float:
    """Note how far each arrival's best class leads the model's. Returns what few enough exceed."""
    for row in range(len(logits)):
        slot = (end - len(logits) + row) % len(base)
        advantages[slot] = logits[row].max() - logits[row, base[slot]]
    leads, count, slot = np.empty(span, np.float32), 0, (end - span) % len(base)
    for _ in range(span):
        leads[count] = advantages[slot]
        count += int(advantages[slot] > 0)
        slot = slot + 1 if slot + 1 < len(base) else 0
    return float(np.sort(leads[:count])[count - allowed - 1]) + 1e-3 if count > allowed else 0.0


@kernel
def familiarity(
    base: Ints, values: Floats, end: int, count: int, span: int, shares: Floats, known: Floats
) -> None:
    """For each arrival: how often its label may come in the last `span`, over how often it did."""
    counts = np.zeros(len(shares))
    for item in range(end - span, end):
        counts[base[item % len(base)]] += 1
    for item in range(end - count, end):
        label = base[item % len(base)]
        expected = SURGE * span * shares[label] + SLACK
        values[item % len(base)] = min(1.0, expected / counts[label]) * known[label]
