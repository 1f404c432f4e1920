"""Learning from true labels: feedback on the stream's items, and hold-out rows."""

from collections.abc import Callable

import numpy as np

from streamcoco.core.archive import Rows
from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.hashing import id_keys
from streamcoco.core.labeling import Labels
from streamcoco.core.space import REPEAT
from streamcoco.core.state import Stateful
from streamcoco.engine.context import Context, Items
from streamcoco.engine.examples import CAPACITY, HELD_OUT, Picked
from streamcoco.engine.learning.confidence import SIGNS, Confidence
from streamcoco.engine.learning.likeness import Likeness
from streamcoco.engine.learning.records import Records
from streamcoco.engine.learning.weights import Weights
from streamcoco.engine.quality.monitor import Lesson
from streamcoco.engine.quality.picking import FEWEST
from streamcoco.engine.sources.example_index import ExampleIndex
from streamcoco.engine.sources.scores import Model
from streamcoco.engine.sources.source import Source

EXTRA_TERMS = 2  # Beside the sources, the records hold the offsets and the limits.
_LEAST = 0.02  # The weight of an example that another model scored. It may be all there is.
_STALE = 0.2  # The sources study all examples again when their weights have moved this much.


class Learner(Stateful):
    STATE = ("weights", "likeness", "records", "confidence", "_judged")

    def __init__(
        self, context: Context, model: Model, sources: list[Source], index: ExampleIndex | None
    ) -> None:
        self._context, self._examples = context, context.examples
        self._sources, self._index = sources, index
        names = [source.name for source in sources]
        self.kernel = names.index("examples") if "examples" in names else None
        self._judged = 0  # The count of examples when all were last judged again.
        # Whether the model's labels are served, so that confidence must be about those.
        self.holds_back: Callable[[], bool] = bool
        self.weights = Weights(context, sources)
        self.likeness = Likeness(context, model, index)
        self.confidence = Confidence(context)
        terms = len(sources) + EXTRA_TERMS
        self.records = Records(terms, context.labeling.classes, SIGNS, context.archive.capacity)

    def tune(self, recent: Items) -> None:
        self.likeness.measure(recent)
        examples, slots = self._examples, np.arange(len(self._examples))
        if len(slots) and np.abs(self._worth(slots) - examples.weights[slots]).mean() > _STALE:
            self._study(slots)
        self._settle()

    def feedback(self, lesson: Lesson) -> None:
        context, examples = self._context, self._examples
        self.pin(lesson.sequences, lesson.truths)
        self.weights.suspicion = lesson.picking.suspicion
        self.weights.are_errors = lesson.picking.are_errors
        self.likeness.excess = lesson.picking.excess(context.tuning.noise)
        if len(lesson.withdrawn):
            is_withdrawn = np.isin(examples.sequences[: len(examples)], lesson.withdrawn)
            is_withdrawn &= examples.picked[: len(examples)] != Picked.AS_ERROR
            examples.picked[is_withdrawn.nonzero()] = lesson.unasked
        is_kept = lesson.sequences >= context.window.end - context.archive.capacity
        for row in np.flatnonzero(~lesson.is_new):  # The label replaces an earlier one.
            slots = examples.find(lesson.sequences[row])
            examples.truths[slots] = lesson.truths[row]
            self._weigh(slots if is_kept[row] else slots[:0], lesson.served[[row]], slots)
            self._study(slots)
        if len(rows := np.flatnonzero(lesson.is_new & is_kept)[-CAPACITY:]):
            self._add(lesson, rows)
        self._settle()
        # While examples are few, each doubling makes another engine.
        if max(FEWEST, 2 * self._judged) <= len(examples) and self._judged < CAPACITY // 4:
            self._judged = len(examples)
            self._judge_all_again()

    def pin(self, sequences: Ints, truths: Labels) -> None:
        """Hold items of the window to their true labels. One that is no class frees its item."""
        context = self._context
        inside = sequences >= context.window.first
        slots, truths = sequences[inside] % context.window.capacity, truths[inside]
        known = context.known[slots] = (truths >= 0).reshape(len(slots), context.known.shape[1])
        context.labels[slots] = np.where(truths >= 0, truths, context.labels[slots])
        beliefs = context.labeling.spread(truths)
        context.beliefs[slots] = np.where(known, beliefs, context.beliefs[slots])

    def keep_hold_out(self, rows: Rows, truths: Labels) -> bool:
        """Returns whether any row is new. Those that are kept already count once."""
        examples = self._examples
        if len(truths) > CAPACITY:
            chosen = np.linspace(0, len(truths) - 1, CAPACITY).astype(np.int64)
            rows, truths = rows.take(chosen), truths[chosen]
        if count := np.count_nonzero(is_new := ~examples.match(rows, truths)):
            sequences, keys = np.full(count, HELD_OUT), np.zeros(count, np.uint64)
            picked = np.full(count, Picked.FAIRLY)
            examples.add(rows.take(is_new), truths[is_new], sequences, picked, keys)
        return bool(count)

    def study_outsiders(self, slots: Ints) -> None:
        """Take in examples that have no records, and weigh the sources on the hold-out rows."""
        context, examples = self._context, self._examples
        self.weights.drop(slots)
        self.confidence.outcomes.reserve(examples.added)
        self.confidence.outcomes.counts[slots] = 0
        self.likeness.note_undated(slots)
        held = self._items_of(examples.held_out())
        if len(held) and not context.window.end:
            for source in self._sources:
                if source.is_model or source.from_stream:
                    source.tune(held)
        self.place_all()
        self.likeness.update()
        self._study(np.arange(len(examples)))
        if (own := held.own_examples) is not None and len(own):
            support = np.zeros((len(own), len(self._sources), context.labeling.classes), np.float32)
            for column, source in enumerate(self._sources):
                if not source.relational and (given := source.support(held)) is not None:
                    support[:, column] = given
            ones = np.ones(len(own))
            self.weights.keep(own, support, examples.rows.scores[own], None, ones)
            self._settle()
            outcomes = self._outcomes(held, support, own, 0 * ones)
            self.confidence.outcomes.keep(own, *outcomes, ones, context.window.end)
        self.weights.drop(slots[:0])
        self._settle()

    def _outcomes(
        self, items: Items, support: Floats, slots: Ints, strangeness: Floats
    ) -> tuple[Floats, Bools]:
        """The signs of what these examples would now be answered, and whether that is right."""
        context, weights = self._context, self.weights
        labeling, logits = (
            context.labeling,
            weights.values.astype(np.float32) @ support + weights.offsets,
        )
        labels = labeling.decide(items.logits if self.holds_back() else logits)[0]
        nearby = 0 * logits if self.kernel is None else support[:, self.kernel].copy()
        signs, _ = self.confidence.signs(
            items, labeling.probabilities(logits), labels, nearby, strangeness
        )
        return signs, labeling.is_right(labels, self._examples.truths[slots])

    def _judge_again(self, items: Items, support: Floats, slots: Ints) -> None:
        """On a bursty stream that would flatter the engine, which now knows the items' time."""
        if self._context.mix.burstiness < 1 / 2:
            outcomes = self.confidence.outcomes
            outcomes.revise(
                slots, *self._outcomes(items, support, slots, outcomes.strangeness(slots))
            )

    def _judge_all_again(self) -> None:
        examples, slots = self._examples, self._examples.usable()
        slots = slots[self.records.has(examples.sequences[slots], self._context.window.end)]
        if len(slots):
            items, support = self._items_of(slots), self._recalled(examples.sequences[slots])
            for column, source in enumerate(self._sources):
                if source.from_examples and (given := source.support(items)) is not None:
                    support[:, column] = given
            self._judge_again(items, support, slots)
            self._calibrate()

    def place_all(self) -> None:
        """Measure the examples anew, as the space or the hold-out rows have changed."""
        if self._index is not None and len(self._examples):
            self._index.place(np.arange(len(self._examples)))
        if len(held := self._examples.given()):
            self.likeness.note_rows(self._items_of(held))

    def refit(self) -> None:
        """Fit all that rests on the examples again."""
        self.likeness.update()
        self._study(np.arange(len(self._examples)))
        self.weights.drop(np.arange(0))
        self._settle()

    def relevance(self) -> Floats:
        """How far each example shows how often answers like its own are now right."""
        examples = self._examples
        is_complaint = examples.picked[: len(examples)] == Picked.AS_ERROR
        is_complaint |= self.weights.are_errors & (
            examples.picked[: len(examples)] != Picked.FAIRLY
        )
        return self.likeness.weights * ~is_complaint

    def _settle(self) -> None:
        if self.weights.settle(self.likeness.weights):
            self._calibrate()

    def _calibrate(self) -> None:
        freshness = self.weights.freshness()
        unlike = (
            1 - np.average(self.likeness.weights, weights=freshness + 1e-9) if len(freshness) else 0
        )
        self.confidence.settle(self.relevance() * freshness, self.weights.taught, float(unlike))

    def _add(self, lesson: Lesson, rows: Ints) -> None:
        context, examples = self._context, self._examples
        sequences, is_asked = lesson.sequences[rows], lesson.is_asked[rows]
        inputs = context.archive.read(sequences)
        items, support = context.outsiders(inputs), self._recalled(sequences)
        # On a steady stream, sources are judged as they are now, which saves waiting for later
        # labels. On a bursty one that would flatter them: they now know the item's time.
        steadiness = np.float32(min(1 - context.mix.burstiness, examples.independence()))
        for column, source in enumerate(self._sources):
            if source.from_examples and (given := source.support(items)) is not None:
                support[:, column] += steadiness * (given - support[:, column])
        counts = self._are_new(items) * self.records.has(sequences, context.window.end)

        keys = id_keys(map(context.window.id_of, sequences.tolist()))
        picked = np.where(is_asked, Picked.FAIRLY, lesson.unasked)
        slots = examples.add(inputs, lesson.truths[rows], sequences, picked, keys)
        self._note_outcomes(slots, lesson.served[rows], counts)
        self._judge_again(items, support, slots)
        self.weights.drop(slots[~(is_class := examples.is_usable()[slots])], refit=False)
        is_asked, is_unasked = is_asked & is_class, ~is_asked & is_class
        for part, served in ((is_asked, None), (is_unasked, lesson.served[rows][is_unasked])):
            if part.any():
                self.weights.keep(
                    slots[part], support[part], inputs.scores[part], served, counts[part]
                )
        self.likeness.note_labels(slots, lesson.comparison.means[rows])
        self.likeness.update(len(slots))
        self._study(slots)

    def _weigh(self, slots: Ints, served: Labels, outdated: Ints) -> None:
        """Score the sources again on examples whose labels have changed."""
        examples, end = self._examples, self._context.window.end
        self.weights.drop(outdated)
        self.confidence.outcomes.counts[outdated] = 0
        self._note_outcomes(
            slots, served[: len(slots)], self.records.has(examples.sequences[slots], end)
        )
        slots = slots[
            examples.is_usable()[slots] & self.records.has(examples.sequences[slots], end)
        ]
        if len(slots):
            support, scores = self._recalled(examples.sequences[slots]), examples.rows.scores[slots]
            self.weights.keep(slots, support, scores, served, np.ones(len(slots)))

    def _note_outcomes(self, slots: Ints, served: Labels, counts: Floats) -> None:
        examples = self._examples
        is_right = self._context.labeling.is_right(served, examples.truths[slots])
        signs = self.records.signs(examples.sequences[slots])
        self.confidence.outcomes.keep(slots, signs, is_right, counts, self._context.window.end)

    def _recalled(self, sequences: Ints) -> Floats:
        return self.records.support(sequences)[:, : len(self._sources)]

    def _are_new(self, items: Items) -> Floats:
        """0 for an item that repeats an example or an earlier item: it is no second opinion."""
        if (index := self._index) is None:
            return np.ones(len(items))
        points, squares = index.locate(items)
        among = squares[:, None] + squares - 2 * points @ points.T + np.tri(len(items)).T
        nearest = among.min(axis=1)
        if len(self._examples):
            nearest = np.minimum(nearest, index.nearest(items))
        return 1.0 * (nearest > REPEAT)

    def _items_of(self, slots: Ints) -> Items:
        items = self._context.outsiders(self._examples.rows.read(slots))
        items.own_examples = slots
        return items

    def _worth(self, slots: Ints) -> Floats:
        examples = self._examples
        is_complaint = examples.picked[slots] == Picked.AS_ERROR
        is_complaint |= self.weights.are_errors & (examples.sequences[slots] >= 0)
        worth = (
            np.where(is_complaint, self._context.tuning.complaint, 1) * examples.is_present()[slots]
        )
        return worth * np.where(self.likeness.is_current(slots), 1, _LEAST)

    def _study(self, slots: Ints) -> None:
        if not len(slots):
            return
        self._examples.weights[slots] = self._worth(slots)
        if self._index is not None:
            self._index.place(slots)
        for source in self._sources:
            source.study(slots)
