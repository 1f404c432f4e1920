"""The answer given for each item within the horizon, and its true label once that is known."""

import numpy as np

from streamcoco.core.arrays import Digests, Floats, Ints
from streamcoco.core.state import Stateful, fill_ring, read_ring, write_ring
from streamcoco.engine.policy import Decisions, Policy

# A retry older than this allows gets its first label and confidence, and even shares for the rest.
PROBABILITY_BYTES = 32 << 20

UNLABELLED, CORRECTED, SAMPLED = 0, 1, 2


class Ledger(Stateful):
    RINGS = (
        *("digests", "base", "proposed", "served", "confidence", "probabilities"),
        *("fell_back", "truths", "status"),
    )

    def __init__(self, policy: Policy, capacity: int, minimum: int) -> None:
        """Remember `capacity` items, and the full probabilities of at least `minimum`."""
        self._policy = policy
        labeling = self._labeling = policy.labeling
        self.capacity = capacity
        self.digests = np.zeros(capacity, np.uint64)
        self.base, self.proposed, self.served, self.truths = (
            labeling.blank(capacity) for _ in range(4)
        )
        self.confidence = np.zeros(capacity, np.float32)
        self.fell_back = np.zeros(capacity, np.bool_)
        self.status = np.zeros(capacity, np.int8)
        detailed = min(capacity, max(minimum, PROBABILITY_BYTES // (4 * labeling.classes)))
        self.probabilities = np.zeros((detailed, labeling.classes), np.float32)

    def write(self, start: int, digests: Digests, answers: Decisions) -> None:
        write_ring(self.digests, start, digests)
        write_ring(self.base, start, answers.base)
        write_ring(self.proposed, start, answers.proposed)
        write_ring(self.served, start, answers.served)
        write_ring(self.probabilities, start, answers.probabilities)
        write_ring(self.confidence, start, self._policy.confidence(answers.probabilities))
        fill_ring(self.fell_back, start, len(digests), False)
        fill_ring(self.status, start, len(digests), UNLABELLED)

    def read(self, sequences: Ints, end: int) -> Decisions:
        """The first answers again. `end` is the number of items so far."""
        slots = sequences % self.capacity
        probabilities = read_ring(self.probabilities, sequences)
        faded = sequences < end - len(self.probabilities)
        probabilities[faded] = self._labeling.spread(
            self.served[slots[faded]], self.confidence[slots[faded]]
        )
        return Decisions(self.base[slots], self.proposed[slots], self.served[slots], probabilities)

    def serve_base(self, sequence: int, probabilities: Floats, end: int) -> None:
        """Note that the model's label, with these (1, C) probabilities, was served instead."""
        slot = sequence % self.capacity
        self.fell_back[slot] = True
        self.served[slot] = self.base[slot]
        self.confidence[slot] = self._policy.confidence(probabilities)[0]
        if sequence >= end - len(self.probabilities):
            write_ring(self.probabilities, sequence, probabilities)
