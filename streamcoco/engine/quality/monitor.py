"""The records of one stream: answers, feedback, and what they say of the engine."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from streamcoco.core.arrays import Bools, Digests, Floats, Ints
from streamcoco.core.labeling import Labels
from streamcoco.core.state import Stateful, Tree
from streamcoco.core.window import Window
from streamcoco.engine.policy import Decisions, Policy
from streamcoco.engine.quality.accuracy import Samples, Tally
from streamcoco.engine.quality.drift import Drift
from streamcoco.engine.quality.guard import Guard
from streamcoco.engine.quality.ledger import CORRECTED, SAMPLED, UNLABELLED, Ledger


class Lesson(NamedTuple):
    """What one call's feedback has to teach the engine."""

    rows: Ints  # Of the call: those with news, the last one for each item.
    is_new: Bools  # Whether the item had no label before the call, or one that is no class.
    drifted: bool


class Monitor(Stateful):
    STATE = ("ledger", "tally", "guard", "drift", "counts")

    def __init__(self, window: Window, policy: Policy) -> None:
        self._window = window
        labeling = self._labeling = policy.labeling
        self.ledger = Ledger(policy, window.remembered, window.capacity)
        self.tally = Tally(labeling.classes)
        self.guard = Guard()
        self.drift = Drift()
        self.counts: Counter[str] = Counter()

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, items)
        self.counts = Counter(self.counts)

    def note_answers(self, digests: Digests, answers: Decisions) -> None:
        """Record the answers for the window's newest items."""
        count, same = len(digests), self._labeling.same
        self.ledger.write(self._window.end - count, digests, answers)
        changes = count - int(np.count_nonzero(same(answers.proposed, answers.base)))
        self.counts["proposed_changes"] += changes
        if answers.served is not answers.proposed:
            changes = count - int(np.count_nonzero(same(answers.served, answers.base)))
        self.counts["changed"] += changes

    def note_feedback(self, sequences: Ints, truths: Labels, sampled: bool, worth: float) -> Lesson:
        """Record true labels. Of several for one item, the last stands.

        Each is `worth` this much, up to 1, as evidence for the guard.
        """
        ledger, given = self.ledger, len(sequences)
        last_rows = {sequence: row for row, sequence in enumerate(sequences.tolist())}
        rows = np.fromiter(last_rows.values(), np.int64)
        sequences, truths = sequences[rows], truths[rows]
        slots = sequences % ledger.capacity
        status, earlier = ledger.status[slots], ledger.truths[slots]
        is_new, is_counted = status == UNLABELLED, status == SAMPLED
        is_news = is_new | ~self._labeling.same(earlier, truths)
        new = int(np.count_nonzero(is_new))
        self.counts["repeated_feedback"] += given - new
        self.counts["corrections"] += 0 if sampled else new

        with self._recounting(sequences[is_counted & is_news]):
            ledger.truths[slots] = truths
        ledger.status[slots[~is_counted]] = SAMPLED if sampled else CORRECTED
        # A sample also counts after a correction: leaving those out would hide errors.
        drifted = sampled and self._count(sequences[~is_counted], worth)
        if not self._labeling.multilabel:
            is_new |= earlier < 0
        return Lesson(rows[is_news], is_new[is_news], drifted)

    def note_fallback(self, sequence: int, probabilities: Floats) -> None:
        """The model's label was served for this item, whatever the engine answered."""
        ledger, slot = self.ledger, sequence % self.ledger.capacity
        if ledger.fell_back[slot]:
            return
        self.counts["fallbacks"] += 1
        self.counts["changed"] -= bool(np.any(ledger.served[slot] != ledger.base[slot]))
        with self._recounting(np.array([sequence] if ledger.status[slot] == SAMPLED else [])):
            ledger.serve_base(sequence, probabilities, self._window.end)

    def _count(self, sequences: Ints, worth: float) -> bool:
        """Count new samples. Returns whether they show drift."""
        samples, drifted = self._score(sequences), False
        self.tally.add(samples)
        self.counts["feedback_delay"] += int((self._window.end - 1 - sequences).sum())
        for base_right, _, proposed_right in samples.right.T.tolist():
            self.guard.update(base_right, proposed_right, worth)
            drifted |= self.drift.update(not proposed_right)
        return drifted

    @contextmanager
    def _recounting(self, sequences: Ints) -> Iterator[None]:
        """Around a change to the ledger's entries for samples that are already counted."""
        before = self._score(sequences) if len(sequences) else None
        yield
        if before is not None:
            self.tally.recount(before, self._score(sequences))

    def _score(self, sequences: Ints) -> Samples:
        ledger, labeling, slots = self.ledger, self._labeling, sequences % self.ledger.capacity
        truths = ledger.truths[slots]
        answers = (ledger.base[slots], ledger.served[slots], ledger.proposed[slots])
        right = np.array([labeling.same(answer, truths) for answer in answers])
        if labeling.multilabel:
            named = (truths, truths & answers[0], truths & answers[1])
        else:
            named = (truths[truths >= 0], truths[right[0]], truths[right[1]])
        by_class = np.array([labeling.counts(labels) for labels in named], np.int64)
        return Samples(sequences.tolist(), right, by_class)
