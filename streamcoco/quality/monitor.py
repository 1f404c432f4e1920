"""Keeping the books for one stream: answers, feedback, and what they say of the engine."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from streamcoco.core.arrays import Bools, Digests, Floats, Ints
from streamcoco.core.labeling import Labeling, Labels
from streamcoco.core.state import Stateful, Tree
from streamcoco.core.window import Window
from streamcoco.quality.accuracy import Outcome, Tally
from streamcoco.quality.drift import Drift
from streamcoco.quality.guard import Guard
from streamcoco.quality.ledger import CORRECTED, SAMPLED, UNLABELLED, Answers, Ledger


class Lesson(NamedTuple):
    """What one call's feedback has to teach the engine."""

    rows: Ints  # Of the call: those with news, the last one for each item.
    is_new: Bools  # Whether the item had no label before the call.
    drifted: bool


class Monitor(Stateful):
    STATE = ("ledger", "tally", "guard", "drift", "counts")

    def __init__(self, window: Window, labeling: Labeling) -> None:
        self._window = window
        self._labeling = labeling
        self.ledger = Ledger(labeling, window.remembered, window.capacity)
        self.tally = Tally(labeling.classes)
        self.guard = Guard()
        self.drift = Drift()
        self.counts: Counter[str] = Counter()

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, items)
        self.counts = Counter(self.counts)

    def note_answers(self, digests: Digests, answers: Answers, confidence: Floats) -> None:
        """Record the answers for the window's newest items."""
        count, same = len(digests), self._labeling.same
        self.ledger.write(self._window.end - count, digests, answers, confidence)
        for name, labels in (("changed", answers.served), ("proposed_changes", answers.proposed)):
            self.counts[name] += count - int(np.count_nonzero(same(labels, answers.base)))

    def note_feedback(self, sequences: Ints, truths: Labels, sampled: bool) -> Lesson:
        ledger, news, fresh, drifted = self.ledger, {}, set(), False
        for row, sequence in enumerate(sequences.tolist()):
            slot = sequence % ledger.capacity
            status = ledger.status[slot]
            if status == UNLABELLED:
                fresh.add(sequence)
                self.counts["corrections"] += not sampled
            else:
                self.counts["repeated_feedback"] += 1
            is_news = status == UNLABELLED or bool(np.any(ledger.truths[slot] != truths[row]))
            if is_news:
                news[sequence] = row
            if status == SAMPLED:
                if is_news:
                    self.tally.remove(sequence, *self._score(slot))
                    ledger.truths[slot] = truths[row]
                    self.tally.add(sequence, *self._score(slot))
                continue
            ledger.truths[slot] = truths[row]
            ledger.status[slot] = SAMPLED if sampled else CORRECTED
            if sampled:  # Also after a correction: leaving those out would hide errors.
                outcome, classes, recalled = self._score(slot)
                self.tally.add(sequence, outcome, classes, recalled)
                self.guard.update(outcome.base, outcome.proposed)
                drifted |= self.drift.update(not outcome.proposed)
                self.counts["feedback_delay"] += self._window.end - 1 - sequence
        is_new = np.array([sequence in fresh for sequence in news], np.bool_)
        return Lesson(np.array(list(news.values()), np.int64), is_new, drifted)

    def note_fallback(self, sequence: int, probabilities: Floats) -> None:
        """The model's label was served for this item, whatever the engine answered."""
        ledger, slot = self.ledger, sequence % self.ledger.capacity
        if ledger.fell_back[slot]:
            return
        self.counts["fallbacks"] += 1
        self.counts["changed"] -= bool(np.any(ledger.served[slot] != ledger.base[slot]))
        is_counted = ledger.status[slot] == SAMPLED
        if is_counted:
            self.tally.remove(sequence, *self._score(slot))
        ledger.serve_base(sequence, probabilities, self._window.end)
        if is_counted:
            self.tally.add(sequence, *self._score(slot))

    def _score(self, slot: int) -> tuple[Outcome, Ints, Bools]:
        ledger = self.ledger
        truth = ledger.truths[slot]
        answers = np.array([ledger.base[slot], ledger.served[slot], ledger.proposed[slot]])
        right = answers == truth
        if self._labeling.multilabel:
            classes = np.flatnonzero(truth)
            return Outcome(*right.all(axis=1).tolist()), classes, right[:2, classes]
        classes = np.array([truth] if truth >= 0 else [], np.int64)
        return Outcome(*right.tolist()), classes, right[:2, None][:, : len(classes)]
