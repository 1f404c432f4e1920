"""The answer given for each item within the horizon, and its true label once that is known."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from streamcoco.core.arrays import Bools, Digests, Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.labeling import Labels
from streamcoco.core.rows import chance_of, copy_row, differs
from streamcoco.core.state import Growing, read_ring, run_of, write_ring
from streamcoco.engine.policy import Decisions, Policy
from streamcoco.engine.quality.accuracy import Samples
from streamcoco.engine.quality.by_class import count_by_class

# A retry older than this allows gets its first label and confidence, and even shares for the rest.
PROBABILITY_BYTES = 32 << 20

UNLABELLED, CORRECTED, SAMPLED = 0, 1, 2

_CLEARED = ("fell_back", "status", "asked", "erased", "chances", "weights", "unread")
_cleared = attrgetter(*_CLEARED)
_written = attrgetter("digests", "leads", *Decisions._fields)


class Ledger(Growing):
    RINGS = (
        *("digests", "base", "proposed", "served", "confidence", "probabilities", "leads"),
        *("truths", "steps", "escalate", "checked", "probability", *_CLEARED),
    )
    BLANK: ClassVar[Mapping[str, Any]] = {"erased": True}

    def __init__(self, policy: Policy, capacity: int, minimum: int) -> None:
        """Remember `capacity` items, and the full probabilities of at least `minimum`."""
        self._policy = policy
        labeling = self._labeling = policy.labeling
        self.capacity = capacity
        self.digests = np.zeros(1, np.uint64)
        self.base, self.proposed, self.served = (labeling.blank(1) for _ in range(3))
        self.truths = labeling.blank_truths(1)
        # The answer's confidence, and by how many nats the engine's label led.
        self.confidence, self.leads = (np.zeros(1, np.float32) for _ in range(2))
        self.fell_back, self.asked, self.erased = (np.zeros(1, np.bool_) for _ in range(3))
        self.unread = np.zeros(1, np.bool_)  # The model's answer was not understood.
        self.escalate, self.checked = (np.zeros(1, np.bool_) for _ in range(2))
        self.probability = np.zeros(1, np.float32)  # The served label's probability.
        self.status = np.zeros(1, np.int8)
        # Review's chance of picking the item, and what `Samples` has of a sample.
        self.chances, self.weights, self.steps = (np.zeros(1, np.float32) for _ in range(3))
        self.probabilities = np.zeros((1, labeling.classes), np.float32)
        self._detailed = min(capacity, max(minimum, PROBABILITY_BYTES // (4 * labeling.classes)))

    def capacity_of(self, ring: str) -> int:
        return self._detailed if ring == "probabilities" else self.capacity

    def write(
        self, start: int, digests: Digests, answers: Decisions, leads: Floats
    ) -> tuple[int, int]:
        """Returns how many of the proposed labels are changes, and of the served ones."""
        count = len(digests)
        self.reserve(start + count)
        if start + count > self.capacity:  # New rows are zero already.
            slots = run_of(start, count, self.capacity)
            for ring in _cleared(self):
                ring[slots] = 0
        return _write(start, (digests, leads, *answers), _written(self), self.probability)

    def read(self, sequences: Ints, end: int) -> Decisions:
        """The first answers again. `end` is the number of items so far."""
        slots = sequences % self.capacity
        probabilities = read_ring(self.probabilities, sequences)
        faded = sequences < end - self._detailed
        probabilities[faded] = self._labeling.spread(
            self.served[slots[faded]], self.probability[slots[faded]]
        )
        labels = (self.base[slots], self.proposed[slots], self.served[slots])
        flags = (self.escalate[slots], self.checked[slots])
        return Decisions(*labels, probabilities, self.confidence[slots], *flags)

    def is_picked(self, slots: Ints) -> Bools:
        """Whether streamcoco has asked for these items' labels, by review or by escalating."""
        return self.asked[slots] | self.escalate[slots]

    def serve_base(self, sequence: int, probabilities: Floats, end: int) -> None:
        """Note that the model's label, with these (1, C) probabilities, was served instead."""
        slot = sequence % self.capacity
        self.fell_back[slot] = True
        self.served[slot] = self.base[slot]
        base = self.base[[slot]]
        answer = self._policy.unjudged(base, base, base, probabilities)
        self.confidence[slot], self.escalate[slot] = answer.confidence[0], answer.escalate[0]
        self.probability[slot] = self._labeling.chance_of(probabilities, base)[0]
        self.checked[slot], self.chances[slot] = False, max(self.chances[slot], answer.escalate[0])
        if sequence >= end - self._detailed:
            write_ring(self.probabilities, sequence, probabilities)

    def merged(self, sequences: Ints, truths: Labels) -> tuple[Ints, Labels]:
        """One truth for each item: the last given. Partial ones add to what is known already."""
        last_rows = {sequence: row for row, sequence in enumerate(sequences.tolist())}
        if self._labeling.multilabel and (truths < 0).any():
            truths = truths.copy()
            known: dict[int, Labels] = {}
            for row, sequence in enumerate(sequences.tolist()):
                if self.status[slot := sequence % self.capacity] != UNLABELLED:
                    known.setdefault(sequence, self.truths[slot])
                truths[row] = np.where(truths[row] < 0, known.get(sequence, -1), truths[row])
                known[sequence] = truths[row]
        rows = np.fromiter(last_rows.values(), np.int64)
        return sequences[rows], truths[rows]

    def score(self, sequences: Ints) -> Samples:
        labeling, costs, slots = self._labeling, self._policy.costs, sequences % self.capacity
        truths, weights = self.truths[slots], self.weights[slots].astype(np.float64)
        answers = (self.base[slots], self.served[slots], self.proposed[slots])
        right = np.array([labeling.is_right(answer, truths) for answer in answers])
        by_class = count_by_class(labeling, truths, answers, weights)
        losses = np.array([costs.losses(answer, truths) for answer in answers])
        steps, stakes = self.steps[slots], costs.stakes(truths)
        return Samples(sequences, weights, steps, right, losses, stakes, by_class)


@kernel
def _write(start: int, given: Any, rings: Any, probability: Floats) -> tuple[int, int]:
    """`given` has the new items' columns, in the order of their rings."""
    digests, leads, base, proposed, served, probabilities, confidence, escalate, checked = rings
    proposals = changes = 0
    for row in range(len(given[0])):
        slot = (start + row) % len(digests)
        digests[slot], leads[slot] = given[0][row], given[1][row]
        copy_row(base, slot, given[2], row)
        copy_row(proposed, slot, given[3], row)
        copy_row(served, slot, given[4], row)
        copy_row(probabilities, (start + row) % len(probabilities), given[5], row)
        confidence[slot] = given[6][row]
        escalate[slot], checked[slot] = given[7][row], given[8][row]
        probability[slot] = chance_of(given[5], given[4], row)
        proposals += differs(proposed, base, slot)
        changes += differs(served, base, slot)
    return proposals, changes
