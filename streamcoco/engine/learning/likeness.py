"""Whether the stream is now like the items that taught the engine.

Two things are compared. *Traits* say whether the inputs and the model are the same: how far the
nearest example lies, and how sure the model is. An example vouches for the engine only as far as
its time's traits are the present ones, and not at all once the model has changed.

The *mix* says whether the classes are as common. The model's mean opinion of a class moves by its
variance for each nat by which the class's share does, so a gap in those means gives the shift.
"""

from typing import Literal

import numpy as np

from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.labeling import Labels
from streamcoco.core.rows import moments
from streamcoco.core.running import Running
from streamcoco.core.state import Growing, fill_ring, numbers_of, read_ring, run_of
from streamcoco.engine.context import Context, Items
from streamcoco.engine.examples import ByExample, Picked
from streamcoco.engine.learning.changes import ModelChange
from streamcoco.engine.quality.ledger import Ledger
from streamcoco.engine.quality.picking import BYSTANDERS, FEWEST, Comparison, bystanders
from streamcoco.engine.sources.example_index import ExampleIndex
from streamcoco.engine.sources.scores import LIMIT, SMALL, Model
from streamcoco.engine.tuning import clipped

_TRAITS = 2
_LEAST_VARIANCE = 0.002


class Taught(ByExample):
    """The stream as it was around each example."""

    RINGS = ("traits", "means")

    def __init__(self, context: Context) -> None:
        super().__init__(context.examples)
        self.traits = np.zeros((1, _TRAITS), np.float32)  # NaN for one that was not known.
        self.means = np.zeros((1, context.labeling.classes), np.float32)  # Of the model's opinions.


class Likeness(Growing):
    STATE = (
        *("_taught", "_sums", "_counts", "_past", "_past_squares", "_wins", "_trials", "model"),
        *(
            "_now",
            "_variance",
            "_items",
            "_measured",
            "excess",
            "weights",
            "since_labels",
            "from_labels",
            "from_past",
            "has_shifted",
        ),
    )
    RINGS = ("_traits", "_choices")

    def __init__(self, context: Context, model: Model, index: ExampleIndex | None) -> None:
        self._context, self._tuning, self._model, self._index = (
            context,
            context.tuning,
            model,
            index,
        )
        self.capacity, labeling = context.archive.capacity, context.labeling
        self._taught = Taught(context)
        self._sums, self._counts = (Running(self._tuning.recent_items // 2) for _ in range(2))
        self._traits = np.zeros((1, _TRAITS), np.float32)  # The stream's, when each item came.
        # Each item's label with all that labels taught, and with what `since_labels` leaves of it.
        self._choices = np.stack([labeling.blank(1)] * 2, axis=1)
        self.model = ModelChange(context, model)
        self._wins, self._trials = (Running(self._tuning.labels) for _ in range(2))
        self._past, self._past_squares = (Running(self._tuning.past_items) for _ in range(2))
        # The mean and variance of the model's opinions of the latest items, and their number.
        self._now, self._variance = np.zeros((2, labeling.classes))
        self._items = 0
        self._measured = 0  # The traits are known up to this item.
        self.excess: Floats = np.zeros(labeling.classes)  # As `Picking.excess` last gave it.
        self.weights: Floats = np.zeros(0)  # From 0 to 1, for each example.
        # Shifts (C,) in nats: since the examples' time; from the examples, however they were
        # picked; and from the stream's past.
        self.since_labels: Floats = np.zeros(labeling.classes)
        self.from_labels: Floats = np.zeros(labeling.classes)
        self.from_past: Floats = np.zeros(labeling.classes)
        self.has_shifted = False  # Whether any of the three is not 0.

    def measure(self, recent: Items) -> None:
        """Take in the items since the last update."""
        end = self._context.window.end
        traits = self._traits_of(recent) * len(recent)
        self._sums.add(np.where(is_known := traits == traits, traits, 0), len(recent))
        self._counts.add(is_known * len(recent), len(recent))
        self.reserve(end)
        count, self._measured = min(end - self._measured, self.capacity), end
        fill_ring(self._traits, end - count, count, self._present_traits())

        sums, squares = moments(self._model.opinions_of(recent))
        self._past.add(sums, len(recent))
        self._past_squares.add(squares, len(recent))
        count = min(end, self.capacity, max(len(recent), self._tuning.recent_items))
        if count != len(recent):
            sums, squares = moments(self._opinions(np.arange(end - count, end)))
        self._now, self._items = sums / count, count
        self._variance = np.maximum(squares / count - self._now**2, 0)
        self.from_past = self._shift(self._now - self._past.mean(), 1 / count)
        self.update()

    def update(self, added: int | None = None) -> None:
        """Compare the examples with the present. A few `added` ones hardly move their mix."""
        self._compare_examples(added)
        shifts = (self.from_past, self.since_labels, self.from_labels)
        self.has_shifted = any(map(np.count_nonzero, shifts))

    def _compare_examples(self, added: int | None) -> None:
        examples, taught, tuning = self._context.examples, self._taught, self._tuning
        count = len(examples)
        if not count:
            self.weights = self.weights[:0]
            return
        taught.reserve(examples.added)
        present, traits = self._present_traits(), taught.traits[:count]
        # Sureness follows the inputs too. Within the stream, `ModelChange` tells the two apart.
        is_held = examples.sequences[:count] < 0
        surer, further = np.abs(present[0] - traits[:, 0]) * is_held, present[1] - traits[:, 1]
        # `fmax` passes over the traits that are not known.
        changes = np.fmax(np.fmax(surer / tuning.lead_change, further / tuning.remoteness), 0)
        self.weights = (2 - 2 * changes).clip(0, 1) * self.is_current(np.arange(count))
        if self._items and (added is None or added >= examples.due_after // 2):
            self._compare_mixes(is_held)

    def is_current(self, slots: Ints) -> Bools:
        """Whether the present model scored these examples."""
        examples, model = self._context.examples, self.model
        numbers = numbers_of(slots, examples.added, examples.capacity)
        sequences = examples.sequences[slots]
        return np.where(sequences < 0, numbers >= model.examples, sequences >= model.since)

    def _compare_mixes(self, is_held: Bools) -> None:
        examples, taught, tuning, count = (
            self._context.examples,
            self._taught,
            self._tuning,
            len(is_held),
        )
        fading = np.exp(-np.count_nonzero(~is_held) / tuning.hold_out_labels)
        shares = (self.weights + 1e-3) * np.where(is_held, fading, 1) * examples.is_usable() + 1e-12
        shares /= shares.sum()
        means = taught.means[:count]
        if (is_undated := np.isnan(means[:, 0])).any():
            means = np.where(is_undated[:, None], self._past.mean(), means)
        noise = 1 / self._items + np.square(shares) @ np.where(is_held, 1, 1 / len(BYSTANDERS))
        self.since_labels = self._shift(self._now - shares.astype(means.dtype) @ means, noise)
        # A class that was added is missing from them, until it has examples of its own.
        if examples.is_new_class.any():
            truths = examples.truths[examples.usable()]
            self.since_labels += (
                examples.is_new_class * LIMIT / (1 + self._context.labeling.counts(truths)) ** 2
            )
        is_unasked = (examples.picked[:count] != Picked.AS_ERROR) & ~is_held
        picked = shares[is_unasked].sum() * self.excess / self._spread()
        # Only labels of known chance may move the shares far, unless the model is zero-shot.
        if not self._context.config.zero_shot:
            unfair = np.flatnonzero(is_unasked & (examples.picked[:count] == Picked.OTHERWISE))
            if len(unfair):
                surplus = self._surplus(unfair)
                picked += shares[unfair].sum() * (surplus - surplus.clip(-tuning.far, tuning.far))
            if len(given := examples.given()):
                self.since_labels -= tuning.hedge * shares[given].sum() * self._surplus(given)
        # Where labels keep showing that the changes hold across such shifts, they are let through.
        wins = self._wins.total / np.sqrt(self._trials.total + 1)
        self.from_labels = (1 - clipped(wins / tuning.noise)) * self.since_labels - picked
        if self._context.costs.is_balanced:  # The rare classes count as commoner than they were.
            self.from_labels += np.maximum(examples.rarity(), 0)

    @property
    def are_labels_stale(self) -> bool:
        return len(self.weights) >= FEWEST and bool(self.weights.mean() < 1 / 2)

    def objection(self) -> Literal["classes", "shares", "items"] | None:
        """Why the hold-out rows count less than they might."""
        examples, labeling = self._context.examples, self._context.labeling
        if not (self._items and len(held := examples.given())):
            return None
        if (
            self._past.mean() @ (labeling.counts(examples.truths[held]) > 0)
            < self._past.mean().sum() / 2
        ):
            return "classes"
        further = np.nan_to_num(self._present_traits() - self._taught.traits[held[0]])[1]
        is_shifted = np.abs(self.since_labels).max() > self._tuning.label_shift / 2
        if is_shifted and further < self._tuning.remoteness / 2:
            return "shares"
        return "items" if self.weights[held].mean() < 1 / 2 else None

    def note_choices(self, start: int, count: int, choices: Labels | None) -> None:
        self.reserve(start + count)
        slots = run_of(start, count, self.capacity)
        self._choices[slots] = 0 if choices is None else choices

    def compare(self, sequences: Ints, ledger: Ledger) -> Comparison:
        """Set items beside those that came around them."""
        end, classes = self._context.window.end, self._context.labeling.classes
        oldest = max(0, end - self.capacity)
        others = bystanders(sequences, oldest, end)
        theirs = self._opinions(others.ravel()).reshape(*others.shape, classes)
        own = self._opinions(sequences.clip(oldest))
        # A label that nobody asked for can only be one of the items that were not asked about.
        is_open = ~ledger.is_picked(others % ledger.capacity) & (sequences >= oldest)[:, None]
        shares = (is_open / np.maximum(is_open.sum(axis=1, keepdims=True), 1)).astype(np.float32)
        gaps = own[:, None] - theirs
        differences = np.einsum("nb,nbc->nc", shares, gaps)
        variances = np.einsum("nb,nbc,nbc->nc", shares, gaps, gaps) / 2
        sureness = np.square(own - 1 / 2).sum(1)[:, None] - np.square(theirs - 1 / 2).sum(2)
        surer = read_ring(ledger.confidence, sequences)[:, None] - read_ring(
            ledger.confidence, others
        )
        ranks = (np.sign([sureness, surer]) * shares).sum(axis=2).T
        return Comparison(theirs.mean(axis=1), variances, differences, ranks)

    def note_labels(self, slots: Ints, means: Floats) -> None:
        """These examples have come from the stream."""
        examples, taught, labeling = self._context.examples, self._taught, self._context.labeling
        taught.reserve(examples.added)
        sequences, truths = examples.sequences[slots], examples.truths[slots]
        taught.traits[slots] = read_ring(self._traits, np.minimum(sequences, self._measured - 1))
        taught.means[slots] = means
        bold, wary = read_ring(self._choices, sequences).swapaxes(0, 1)
        wins = 1.0 * labeling.is_right(bold, truths) - labeling.is_right(wary, truths)
        wins = wins[examples.picked[slots] != Picked.AS_ERROR]
        self._wins.add(wins.sum(), len(wins))
        self._trials.add(wins @ wins, len(wins))

    def note_rows(self, items: Items) -> None:
        """These examples are hold-out rows."""
        taught, slots = self._taught, items.own_examples
        taught.traits[slots] = self._traits_of(items)
        taught.means[slots] = self._model.opinions(items.logits)

    def note_undated(self, slots: Ints) -> None:
        """These examples are from this stream's traffic, at a time that is no longer known."""
        self._taught.reserve(self._context.examples.added)
        self._taught.traits[slots] = self._taught.means[slots] = np.nan

    def _present_traits(self) -> Floats:
        counts = self._counts.total + np.zeros(_TRAITS)
        return np.where(counts >= self._tuning.members, self._sums.total / (counts + 1e-9), np.nan)

    def _traits_of(self, items: Items) -> Floats:
        """Their means. One that cannot be measured is NaN."""
        index, remoteness = self._index, np.nan
        if index is not None and len(self._context.examples) >= FEWEST / 2:
            is_many = items.rows is None and len(items) > self._tuning.recent_items
            latest = items.tail(self._tuning.recent_items) if is_many else items
            remoteness = np.log(index.nearest(latest) + SMALL).mean()
        return np.array([self._model.sureness_of(items).mean(), remoteness])

    def _opinions(self, sequences: Ints) -> Floats:
        scores = read_ring(self._context.archive.scores, sequences)
        return self._model.opinions(self._context.labeling.logits(scores))

    def _spread(self) -> Floats:
        past = self._past_squares.mean() - self._past.mean() ** 2
        return (self._variance + np.maximum(past, 0)) / 2 + _LEAST_VARIANCE

    def _shift(self, gap: Floats, noise: Floats | float) -> Floats:
        """In nats, shrunk as James and Stein do. The gap's variance is `noise` times an item's."""
        spread = self._spread()
        # Among many classes, some always look as if they had moved.
        chance = (
            (self._tuning.noise**2 + np.log(len(gap))) * noise * spread / (np.square(gap) + 1e-12)
        )
        return gap / spread * np.maximum(1 - chance, 0)

    def _surplus(self, slots: Ints) -> Floats:
        """Nats by which each class is commoner among these examples than the model expects."""
        context = self._context
        labeling, examples = context.labeling, context.examples
        slots = slots[examples.is_usable()[slots]]
        logits = labeling.logits(examples.rows.scores[slots]) - context.costs.tilt
        expected = labeling.probabilities(logits * np.float32(max(1, self._model.scale.factor)))
        truths = examples.truths[slots]
        return np.log((labeling.counts(truths) + 2) / (expected.sum(axis=0) + 2))
