"""The records of one stream: answers, feedback, and what they say of the engine."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from streamcoco.core.arrays import Bools, Digests, Floats, Ints
from streamcoco.core.labeling import Labels
from streamcoco.core.state import Stateful, Tree, read_ring, write_ring
from streamcoco.core.window import Window
from streamcoco.engine.examples import Picked
from streamcoco.engine.policy import Decisions, Policy
from streamcoco.engine.quality import review
from streamcoco.engine.quality.accuracy import Tally
from streamcoco.engine.quality.drift import Drift
from streamcoco.engine.quality.guard import Guard
from streamcoco.engine.quality.holds import Holds
from streamcoco.engine.quality.ledger import CORRECTED, SAMPLED, UNLABELLED, Ledger
from streamcoco.engine.quality.picking import Comparison, Picking

CHECKED = 0.05  # The share of the sure answers that is escalated, as a check.
REVIEW_REACH = 4  # Review picks from the latest quarter of the horizon, so labels can take a while.
_CHOICE = 4  # It keeps to items that it has not drawn from, if there are this many for each pick.


class Lesson(NamedTuple):
    """What one call's feedback has to teach the engine."""

    sequences: Ints  # The items with news.
    truths: Labels
    served: Labels
    is_new: Bools  # Whether the item had no label before the call.
    is_asked: Bools  # Whether streamcoco picked it.
    comparison: Comparison
    unasked: Picked  # How the others were picked,
    withdrawn: Ints  # and so these earlier ones, which had passed as another kind.
    picking: Picking


class Monitor(Stateful):
    STATE = (
        "ledger",
        "tally",
        "guard",
        "drift",
        "picking",
        "holds",
        "counts",
        "has_gained",
        "_drawn",
    )

    def __init__(self, window: Window, policy: Policy, span: int) -> None:
        """How labels were picked is judged on the latest `span` of them."""
        self._span = span
        self._window = window
        self._costs, self._has_target = policy.costs, policy.has_target
        labeling = self._labeling = policy.labeling
        self.ledger = Ledger(policy, window.remembered, window.capacity)
        self.tally = Tally(labeling.classes, policy.costs)
        self.guard = Guard()
        self.holds = Holds()
        self.drift = Drift()
        self.picking = Picking(span)
        self.counts: Counter[str] = Counter()
        self.has_gained = False  # For `shadow="until_gain"`.
        self._drawn = 0  # Review has drawn from the items before this one.

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, items)
        self.counts = Counter(self.counts)

    def note_answers(self, digests: Digests, answers: Decisions, leads: Floats) -> None:
        """Record the answers for the window's newest items."""
        count = len(digests)
        proposals, changes = self.ledger.write(self._window.end - count, digests, answers, leads)
        self.counts["proposed_changes"] += proposals
        self.counts["changed"] += changes
        if self._has_target:
            is_sure = ~answers.escalate | answers.checked
            write_ring(self.ledger.chances, self._window.end - count, np.where(is_sure, CHECKED, 1))
            self.counts["escalated"] += int(np.count_nonzero(answers.escalate))
            self.counts["checks"] += int(np.count_nonzero(answers.checked))

    def note_unread(self, is_unread: Bools) -> None:
        """Of the window's newest items. The model may have been right, so these are no samples."""
        write_ring(self.ledger.unread, self._window.end - len(is_unread), is_unread)
        self.counts["unread_answers"] += int(np.count_nonzero(is_unread))

    def note_feedback(
        self, sequences: Ints, truths: Labels, sampled: bool, compare: Callable[[Ints], Comparison]
    ) -> Lesson:
        """Record true labels. Of several for one item, the last stands."""
        ledger, given = self.ledger, len(sequences)
        sequences, truths = ledger.merged(sequences, truths)
        slots = sequences % ledger.capacity
        status, earlier = ledger.status[slots], ledger.truths[slots]
        is_new, is_counted = status == UNLABELLED, status == SAMPLED
        is_news = is_new | self._labeling.differ(earlier, truths)
        self.counts["repeated_feedback"] += given - int(np.count_nonzero(is_new))
        with self._recounting(sequences[is_counted & is_news]):
            ledger.truths[slots] = truths

        ledger.status[slots[~is_counted]] = CORRECTED
        # A sample also counts after a correction: leaving those out would hide errors.
        is_sample, withdrawn = ~is_counted & sampled & ~ledger.unread[slots], sequences[:0]
        is_unasked = is_sample & ~ledger.is_picked(slots)
        comparison = compare(sequences[is_news])
        if (is_tested := is_unasked[is_news]).any():
            withdrawn = self._test_picking(sequences[is_unasked & is_news], comparison, is_tested)
        if cause := self.picking.cause:
            is_sample &= ~is_unasked
            self.counts["unfair_feedback"] += int(np.count_nonzero(is_unasked & is_new))
        self.counts["corrections"] += int(np.count_nonzero(is_new & ~is_sample))
        self._count(sequences[is_sample])
        # Complaints would show the breaks and none of the fixes. Any other label can show harm.
        if cause not in (None, "errors"):
            self._watch(sequences[is_unasked & is_news])

        unasked = Picked.OTHERWISE if cause else Picked.FAIRLY
        if cause == "errors" or not sampled:
            unasked = Picked.AS_ERROR
        columns = (
            sequences,
            truths,
            ledger.served[slots],
            is_new,
            ledger.is_picked(slots) & sampled,
        )
        news: Any = [column[is_news] for column in columns]
        return Lesson(*news, comparison, unasked, withdrawn, self.picking)  # type: ignore[call-arg]

    def note_fallback(self, sequence: int, probabilities: Floats) -> None:
        """The model's label was served for this item, whatever the engine answered."""
        ledger, slot = self.ledger, sequence % self.ledger.capacity
        if ledger.fell_back[slot]:
            return
        self.counts["fallbacks"] += 1
        self.counts["escalated"] += self._has_target and not ledger.escalate[slot]
        self.counts["changed"] -= bool(np.any(ledger.served[slot] != ledger.base[slot]))
        with self._recounting(np.array([sequence] if ledger.status[slot] == SAMPLED else [])):
            ledger.serve_base(sequence, probabilities, self._window.end)

    def waiting(self) -> Ints:
        """The items that were escalated or given to review, and have no label yet."""
        ledger, window = self.ledger, self._window
        held = np.arange(max(0, window.end - window.horizon), window.end)
        slots = held % ledger.capacity
        return held[ledger.is_picked(slots) & (ledger.status[slots] == UNLABELLED)]

    def draw(self, count: int, reach: int, cover: Callable[[Ints, Ints, int], Ints]) -> Tree:
        """Choose items for review, and change nothing yet.

        Those that were escalated come first, and then others among the latest `reach`. `cover`
        chooses from some items, given those that wait for a label, so many that cover the most.
        """
        ledger, window = self.ledger, self._window
        waiting = self.waiting()
        escalated = waiting[~read_ring(ledger.asked, waiting)][:count]
        if not (count := count - len(escalated)):
            return {"start": window.end, "picked": escalated, "chances": np.zeros(0, np.float32)}
        reach = min(reach, max(window.size, window.horizon // REVIEW_REACH))
        start = max(0, window.end - reach)
        if window.end - self._drawn >= _CHOICE * count:
            start = max(start, self._drawn)
        slots = np.arange(start, window.end) % ledger.capacity
        is_changed = self._labeling.differ(ledger.proposed[slots], ledger.base[slots])
        status, is_open = ledger.status[slots], ~ledger.is_picked(slots) & ~ledger.erased[slots]
        worths = review.worth(is_changed, ledger.leads[slots])
        candidates = start + np.flatnonzero(is_open & (status == UNLABELLED))
        covering = cover(candidates, waiting, math.ceil(review.COVERING * count)) - start
        worths = review.favouring(worths, covering, candidates - start, count)
        random = np.random.default_rng([window.end, self.counts["reviewed"]])
        rows, chances = review.draw(worths, is_open & (status == UNLABELLED), count, random)
        # Corrected items are drawn on top, or the sample would lack the errors that were reported.
        corrected = np.flatnonzero(is_open & (status == CORRECTED))
        rows = np.union1d(rows, corrected[random.random(len(corrected)) < chances[corrected]])
        picked = np.append(escalated, start + rows)
        return {"start": start, "picked": picked, "chances": chances.astype(np.float32)}

    def note_draw(self, draw: Tree) -> Ints:
        """Record what `draw` chose. Returns the items that still need a label."""
        ledger, picked = self.ledger, draw["picked"]
        sequences = draw["start"] + np.arange(len(draw["chances"]))
        slots = sequences % ledger.capacity
        ledger.chances[slots] += (1 - ledger.chances[slots]) * draw["chances"]
        ledger.asked[picked % ledger.capacity] = True
        self._drawn = self._window.end if len(sequences) else self._drawn
        is_labelled = ledger.status[picked % ledger.capacity] != UNLABELLED
        self.counts["reviewed"] += len(picked) - int(np.count_nonzero(is_labelled))
        self._count(picked[is_labelled])
        self._reweigh(sequences)
        return picked[~is_labelled]

    def _test_picking(self, sequences: Ints, comparison: Comparison, rows: Bools) -> Ints:
        """Test these labels. When the sample turns out unfair, its latest are counted no longer."""
        ledger, before, end = self.ledger, self.picking.cause, self._window.end
        slots = sequences % ledger.capacity
        is_right = self._labeling.is_right(ledger.served[slots], ledger.truths[slots])
        self.picking.add(is_right, Comparison(*(column[rows] for column in comparison)))
        if self.picking.cause in (None, before):
            return sequences[:0]
        latest = self.tally.latest(self._span)
        latest = latest[latest >= end - self._window.horizon]
        latest = latest[
            ~(ledger.is_picked(slots := latest % ledger.capacity) | ledger.erased[slots])
        ]
        with self._recounting(latest):
            ledger.weights[latest % ledger.capacity] = 0
            ledger.status[latest % ledger.capacity] = CORRECTED
        self._reweigh(latest)
        self.counts["unfair_feedback"] += len(latest)
        self.counts["corrections"] += len(latest)
        if self.picking.cause == "errors":
            self.guard.reset()
        held = np.arange(max(0, end - self._window.horizon), end)
        is_unasked = (read_ring(ledger.status, held) != UNLABELLED) & ~ledger.is_picked(
            held % ledger.capacity
        )
        return held[is_unasked][-self._span :]

    def _count(self, sequences: Ints) -> None:
        """Count new samples."""
        sequences = sequences[~self.ledger.unread[sequences % self.ledger.capacity]]
        if not len(sequences):
            return
        ledger, slots = self.ledger, sequences % self.ledger.capacity
        ledger.status[slots] = SAMPLED
        ledger.weights[slots] = ledger.steps[slots] = 1
        samples = ledger.score(sequences)
        self.tally.add(samples)
        self._reweigh(sequences)
        self.counts["feedback_delay"] += int((self._window.end - 1 - sequences).sum())
        self._watch(sequences)
        # Review asks about hard items, so its errors would look like a rise.
        for is_right in samples.right[2, ~ledger.is_picked(slots)].tolist():
            if self.drift.update(not is_right):
                self.tally.drop_earlier()

    def _watch(self, sequences: Ints) -> None:
        ledger, slots = self.ledger, sequences % self.ledger.capacity
        harms = self._costs.losses(ledger.proposed[slots], ledger.truths[slots])
        harms = (
            harms - self._costs.losses(ledger.base[slots], ledger.truths[slots])
        ) / self._costs.largest
        for harm in harms[harms != 0].tolist():
            self.guard.update(harm)

    def _reweigh(self, sequences: Ints) -> None:
        """Weigh again the samples in these items' blocks, where review has drawn from them."""
        ledger, end = self.ledger, self._window.end
        drawn = end if self.counts["escalated"] else self._drawn
        for block in np.unique(sequences[sequences < drawn + review.BLOCK] // review.BLOCK):
            start = max(block * review.BLOCK, end - self._window.horizon)
            members = np.arange(start, min((block + 1) * review.BLOCK, end))
            slots = members % ledger.capacity
            is_sample = ledger.status[slots] == SAMPLED
            if not (is_sample.any() and ledger.chances[slots].any()):
                continue
            is_changed = self._labeling.differ(ledger.proposed[slots], ledger.base[slots])
            chances, is_asked = ledger.chances[slots], ledger.is_picked(slots)
            weights = review.weights(chances, is_asked, is_sample, is_changed)
            steps = weights[is_changed & (weights > 0)]
            step = np.sqrt(np.square(steps).mean()) if len(steps) else weights[weights > 0].min()
            with self._recounting(members[is_sample]):
                ledger.weights[slots[is_sample]] = weights[is_sample]
                ledger.steps[slots[is_sample]] = step

    @contextmanager
    def _recounting(self, sequences: Ints) -> Iterator[None]:
        """Around a change to the ledger's entries for samples that are already counted."""
        before = self.ledger.score(sequences) if len(sequences) else None
        yield
        if before is not None:
            self.tally.recount(before, self.ledger.score(sequences))
