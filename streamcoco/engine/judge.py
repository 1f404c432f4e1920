"""From all the evidence about some items to their labels: weigh, limit, cut and propose.

The evidence is one table, with a *term* (n, C) for each source, which the source's own kernel fills
in. Each later stage is a kernel over that table, so a call of one item takes few Python steps.
"""

from typing import NamedTuple

import numpy as np

from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.energy import Edges
from streamcoco.core.labeling import Labels, Work
from streamcoco.core.rows import add_terms, copy_row, decide, has_class, to_probabilities, weighted
from streamcoco.engine.context import Context, Items
from streamcoco.engine.learning.learner import EXTRA_TERMS, Learner
from streamcoco.engine.limits import OperatingPoint, withhold
from streamcoco.engine.policy import Proposal
from streamcoco.engine.sources.neighbors import CUT_SHARE, Graph
from streamcoco.engine.sources.source import Source

OFFSETS, LIMITS = -2, -1  # The terms that follow the sources'.
_CERTAIN = np.float32(100)  # Nats for a label that feedback gave.

Asked = list[tuple[int, Source]]  # Each source with the number of its term.


class Judgement(NamedTuple):
    """The energy of some items, and its minimum."""

    terms: Floats  # (T, n, C) each source's support, unweighted, the offsets and the limits.
    logits: Floats  # (n, C) their weighted sum, with the pull of the neighbours' labels.
    bonus: Floats | None  # Of the limits, the part that keeps the model's operating point.
    has_known: bool  # Whether feedback has given any of their labels.
    choices: Labels | None  # As `Likeness.note_choices` takes them.
    edges: Edges
    pull: float  # What their weights are multiplied by.
    work: Work


class Judge:
    """It keeps no state of its own."""

    def __init__(
        self,
        context: Context,
        sources: list[Source],
        learner: Learner,
        operating_point: OperatingPoint,
    ) -> None:
        self.context, self.labeling, self.sources = context, context.labeling, sources
        self.learner, self.operating_point = learner, operating_point
        self._unlabelled = _in_turn(sources, has_labels=False)
        self._labelled = _in_turn(sources, has_labels=True)
        self._is_from_stream = np.array([source.from_stream for source in sources], np.float64)
        self._is_tested = np.array([not (each.relational or each.from_beliefs) for each in sources])

    def weigh(self, items: Items) -> Judgement:
        """Weigh all evidence about the items and cut. Of the state, only their beliefs change."""
        context, weights, shape = self.context, self.learner.weights, items.logits.shape
        terms = np.zeros((len(self.sources) + EXTRA_TERMS, *shape), np.float32)
        own, relational = self._labelled if context.examples.added else self._unlabelled
        for term, source in own:
            source.write(items, terms[term])
        terms[OFFSETS] = weights.offsets
        choices = self._withhold(items, terms)
        logits, scratch = np.zeros(shape, np.float32), np.empty(shape, np.float32)
        rings = context.known, context.labels, context.beliefs
        has_known = _believe(terms, weights.values, items.slots, *rings, logits, scratch)

        # Now that the items have beliefs, they can speak of each other.
        values, votes, edges = weights.values.tolist(), np.zeros(len(terms)), []
        for term, source in relational:
            if source.write(items, terms[term]) and (weight := values[term]):
                if isinstance(source, Graph):
                    edges.append((source.edges(items), weight * CUT_SHARE))
                    weight *= 1 - CUT_SHARE
                votes[term] = weight
        add_terms(logits, terms, votes)
        if (bonus := self.operating_point.bonus(items)) is not None:
            logits += bonus
            terms[LIMITS] += bonus
        joined, pull = edges[0] if len(edges) == 1 else (Edges.join(edges), 1.0)
        work = self.labeling.cut(logits, joined, pull, items.slots, items.places, context.labels)
        return Judgement(terms, logits, bonus, has_known, choices, joined, pull, work)

    def _withhold(self, items: Items, terms: Floats) -> Labels | None:
        """Put in the limits what was learned from another mix of classes, negated."""
        weights, likeness, tuning = self.learner.weights, self.learner.likeness, self.context.tuning
        if not likeness.has_shifted:
            return None
        base, limits = self.context.base.take(items.slots, 0), terms[LIMITS]
        if np.count_nonzero(factors := weights.safe * self._is_from_stream):
            past = weighted(terms[:OFFSETS], factors)
            withhold(past, base, likeness.from_past, tuning.stream_shift, limits)
        if not self.context.examples.added:
            return None
        learned, choices = weighted(terms[:LIMITS], weights.values - weights.safe), None
        if arrivals := items.arrivals:
            logits, new = weighted(terms, weights.values, arrivals), slice(-arrivals, None)
            bold = self.labeling.decide(logits)[0]
            withhold(learned[new], base[new], likeness.since_labels, tuning.label_shift, logits)
            choices = np.array([bold, self.labeling.decide(logits)[0]]).swapaxes(0, 1)
        withhold(learned, base, likeness.from_labels, tuning.label_shift, limits)
        return choices

    def inspect(self, items: Items) -> Judgement:
        """`weigh`, leaving the state as it was."""
        beliefs = self.context.beliefs[items.slots]
        try:
            return self.weigh(items)
        finally:
            self.context.beliefs[items.slots] = beliefs

    def propose(self, items: Items, judgement: Judgement) -> Proposal:
        """The answers that a judgement leads to."""
        context, labeling, learner = self.context, self.labeling, self.learner
        logits, confidence, count = judgement.logits, learner.confidence, len(items.slots)
        if judgement.bonus is not None:
            logits = logits - judgement.bonus
        labels, leads = labeling.blank(count), np.empty(count)
        probabilities = np.empty(logits.shape, np.float32)
        _conclude(judgement.logits, logits, labels, leads, probabilities)
        served = context.base[items.slots] if learner.holds_back() else labels
        signs, chances = confidence.signs(
            items,
            self._tested(judgement, logits) if confidence.held > 0.01 else probabilities,
            served,
            0 * logits if learner.kernel is None else judgement.terms[learner.kernel],
            context.spaces[0].strangeness(items.sequences) if context.spaces else 0 * leads,
        )
        if judgement.has_known:  # A label that feedback gave is certain.
            rows = context.known[items.slots].all(axis=1)
            chances[rows] = labeling.same(served, labels)[rows]
        return Proposal(labels, probabilities, leads, signs, chances)

    def _tested(self, judgement: Judgement, logits: Floats) -> Floats:
        """Probabilities without the stream's own evidence, as far as only hold-out rows vouch.

        Those rows had no neighbours, so they could not put that evidence to the test.
        """
        held = self.learner.confidence.held
        tested = weighted(judgement.terms[:LIMITS], self.learner.weights.values * self._is_tested)
        return self.labeling.probabilities((1 - held) * logits + held * tested)


def _in_turn(sources: list[Source], *, has_labels: bool) -> tuple[Asked, Asked]:
    """Those that can have an opinion: first of an item alone, and then the relational ones."""
    asked = [pair for pair in enumerate(sources) if has_labels or not pair[1].needs_labels]
    own = [pair for pair in asked if not pair[1].relational]
    return own, asked[len(own) :]


@kernel
def _believe(
    terms: Floats,
    weights: Floats,
    slots: Ints,
    known: Bools,
    labels: Labels,
    beliefs: Floats,
    logits: Floats,
    probabilities: Floats,
) -> bool:
    """Add the terms and any known labels to the logits, and keep their probabilities as beliefs.

    Returns whether there was a known label.
    """
    add_terms(logits, terms, weights)
    has_known = False
    for row in range(len(slots)):
        for mark in range(known.shape[1]):  # A single label has one mark for all its columns.
            if known[slots[row], mark]:
                has_known = True
                for column in range(mark, logits.shape[1] - known.shape[1] + mark + 1):
                    is_true = has_class(labels, slots[row], column)
                    logits[row, column] += _CERTAIN if is_true else -_CERTAIN
    to_probabilities(logits, bool(labels.ndim == 2), probabilities)
    for row in range(len(slots)):
        copy_row(beliefs, slots[row], probabilities, row)
    return has_known


@kernel
def _conclude(
    logits: Floats, without_bonus: Floats, labels: Labels, leads: Floats, probabilities: Floats
) -> None:
    decide(logits, labels, leads)
    to_probabilities(without_bonus, bool(labels.ndim == 2), probabilities)
