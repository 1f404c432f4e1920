"""The method for one stream, on column numbers: from a batch to probabilities.

For each batch: admit it to the window, index it, ask every source for its support, weight that by
trust, and cut. The cut covers the arrivals, the items that they push out, and older items that
earlier arrivals unsettled. The rest of the window is held fixed, so work follows the batch.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamcoco.config import Config
from streamcoco.core.archive import Archive, Rows
from streamcoco.core.arrays import Digests, Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.labeling import Labels
from streamcoco.core.neighbors import BLOCK, any_below
from streamcoco.core.rows import copy_row
from streamcoco.core.running import Running
from streamcoco.core.scaling import linearity
from streamcoco.core.space import FIT_ROWS
from streamcoco.core.state import Stateful, Tree, run_of
from streamcoco.core.window import Window
from streamcoco.engine.context import Context, Items
from streamcoco.engine.escalation import Escalation
from streamcoco.engine.judge import Judge, Judgement
from streamcoco.engine.learning.changes import inputs_surprise
from streamcoco.engine.learning.learner import EXTRA_TERMS, Learner
from streamcoco.engine.limits import OperatingPoint
from streamcoco.engine.policy import Policy, Proposal
from streamcoco.engine.quality.picking import FEWEST
from streamcoco.engine.sources import catalog
from streamcoco.engine.sources.scores import Model
from streamcoco.engine.tuning import Tuning

ARCHIVE_BYTES = 64 << 20  # For learning from late feedback. The window is always kept.
UPDATE = 128  # Statistics are updated once this many items have arrived.
_ENOUGH_EXAMPLES = 200  # With this many, true labels alone set the features' metric.
_SETTLE_ROWS = 4096


class Departures(NamedTuple):
    """Items that left the window."""

    first: int  # The sequence number.
    items: int
    proposal: Proposal  # Theirs are its first rows.


class Engine(Stateful):
    STATE = (
        *("context", "learner", "operating_point", "escalation"),
        *("shares", "cuts", "cut_nodes", "_updated", "_epoch"),
    )
    RINGS = ("_slack",)

    def __init__(
        self,
        config: Config,
        tuning: Tuning,
        window: Window,
        policy: Policy,
        like: Rows,
        shares: Floats | None,
    ) -> None:
        """`like` gives the inputs' widths, and `shares` the proportions if they are known."""
        self.window = window
        labeling = self.labeling = policy.labeling
        row_bytes = like.row_bytes + (catalog.MAX_SOURCES + EXTRA_TERMS) * 2 * (
            labeling.classes + 2
        )
        capacity = max(window.capacity, min(window.remembered, ARCHIVE_BYTES // row_bytes))
        self.archive = Archive(like, capacity)
        context = self.context = Context(config, tuning, window, policy, self.archive)
        self.examples = context.examples
        model = self._model = Model(context)
        self.sources, self.example_index = catalog.sources_for(context, model, shares)
        with_rings = [source for source in self.sources if source.RINGS]
        # The sources to tell of each item: before there are labels, and after.
        self._told = [source for source in with_rings if not source.needs_labels], with_rings
        self.learner = Learner(context, model, self.sources, self.example_index)
        self.operating_point = OperatingPoint(context, shares)
        self.judge = Judge(context, self.sources, self.learner, self.operating_point)
        self.escalation = Escalation(context, self.learner.confidence, self.learner.records)
        self.shares = Running()  # Of the labels given on arrival.
        self.cuts = 0
        self.cut_nodes = 0
        self._updated = 0
        self._surprise = 0, 0.0
        self._epoch = 0  # Of the spaces, when the examples were last placed.
        # Nats of new pull that each item can take before its label might change.
        self._slack = np.zeros(window.capacity)

    def push(
        self, rows: Rows, ids: Sequence[str], times: Floats | None, links: Any = None
    ) -> tuple[Proposal, list[Departures]]:
        """Answer at most `window.max_arrivals` items."""
        window, departures = self.window, []
        # Items that expired before the arrivals came must not influence them.
        if times is not None and window.expired(times.min()):
            departures.append(self.finalize(window.expired(times.max())))
        window.admit(ids, times)
        self.archive.write(window.end - len(ids), rows)
        self.context.links.update(links)
        leaving = window.due()
        proposal, arrivals = self._absorb(rows, leaving)
        if leaving:
            departures.append(self._depart(proposal, leaving))
        return arrivals, departures

    def finalize(self, count: int) -> Departures:
        """Settle the oldest `count` items, and let them go."""
        return self._depart(self._settle(count, commit=True), count)

    def peek(self) -> Departures:
        """The whole window as it would be finalized now, with nothing changed."""
        count = len(self.window)
        return Departures(self.window.first, count, self._settle(count, commit=False))

    def calibrate(self, rows: Rows, truths: Labels) -> None:
        start = self.examples.added
        if self.learner.keep_hold_out(rows, truths):
            self.study_examples(start)

    def study_examples(self, start: int) -> None:
        """The examples from number `start` on have been added from outside the stream."""
        if not self.window.end:
            self._fit_spaces()
        self.learner.study_outsiders(np.arange(start, self.examples.added) % self.examples.capacity)

    def erase(self, sequences: Ints, keys: Digests, items: int) -> None:
        had_examples = len(self.examples.rows_about(sequences, keys))
        super().erase(sequences, keys, items)
        if had_examples:  # What was fitted to the examples gives each of their labels away.
            self.learner.refit()

    def rebuild(self, kept: Tree, weights: Mapping[str, float], offsets: Floats) -> None:
        """Derive the state again from the facts, as if the window's items were arriving now.

        Of what another revision learned, it keeps all that the window cannot show again: the
        weights and offsets that labels taught, and the parts that are `kept`.
        """
        window, end, examples = self.window, self.window.end, self.examples
        self._updated = window.first
        self.learner.records.first = end
        for part in (
            self.context,
            self.learner.records,
            self.learner.likeness,
            *self.sources,
        ):
            part.reserve(end)
        self._fit_spaces()
        self._carry_over(kept)
        added, examples.added = examples.added, 0  # Their turn comes when the window is back.
        self.learner.weights.settle(np.zeros(0))
        for start in range(window.first, end, window.max_arrivals):
            window.end = min(end, start + window.max_arrivals)
            self._absorb(self.archive.read(np.arange(start, window.end)), leaving=0)
        self._carry_over(kept)  # The window's items have been counted in it already.
        if added:
            examples.added = added
            if np.count_nonzero(examples.sequences[: len(examples)] >= 0) >= FEWEST:
                self.learner.weights.carry_over(weights, offsets)
            self.learner.study_outsiders(np.arange(len(examples)))

    def learned(self) -> Tree:
        """What `rebuild` takes. It is saved with the facts, so every later revision reads it."""
        end, weights = self.window.end, self.learner.weights
        kept = {"mix": self.context.mix.export(end)}
        for source in self.sources:
            state = source.export(end) if source.KEPT else {}
            kept[source.name] = {key: state[key] for key in source.KEPT}
        names = (source.name for source in self.sources)
        by_name = dict(zip(names, weights.values.tolist(), strict=True))
        return {"kept": kept, "weights": by_name, "offsets": weights.offsets}

    def _carry_over(self, kept: Tree) -> None:
        self.context.mix.restore(kept["mix"], self.window.end)
        for source in self.sources:
            theirs = kept.get(source.name, {})
            source.restore(
                {key: theirs[key] for key in source.KEPT if key in theirs}, self.window.end
            )

    def _absorb(self, rows: Rows, leaving: int) -> tuple[Proposal, Proposal]:
        """Index the arrivals, and cut. Gives all answers, leavers first, and the arrivals'."""
        window, context, count = self.window, self.context, len(rows.scores)
        start, learner = window.end - count, self.learner
        self._index(rows, start)
        chosen = np.empty(leaving + 2 * count, np.int64)
        size = _select(window.first, leaving, start, window.end, self._slack, chosen)
        items = context.items(chosen[:size], count)
        # What labels taught is held back as the stream moves, so then it is watched more closely.
        recent, span = None, UPDATE // 2 if self.examples.added else UPDATE
        if window.end - self._updated >= min(span, self._updated, window.size):
            newest = np.arange(max(self._updated, window.first), window.end)
            recent = items.tail(count) if len(newest) == count else context.items(newest)
            self._tune(recent)

        judgement = self.judge.weigh(items)
        proposal = self._commit(items, judgement)
        arrivals = proposal.take(slice(-count, None))
        self.operating_point.note(arrivals.probabilities)
        learner.records.write(start, arrivals.signs, judgement.terms, learner.weights.values)
        if self.examples.added:
            learner.likeness.note_choices(start, count, judgement.choices)
        context.judged = window.end

        if recent is not None:
            self.set_bar()
            self._updated = window.end
            self.shares.add(self.labeling.counts(context.labels[recent.slots]), len(recent))
            for source in self.sources:
                source.learn(recent)
        return proposal, arrivals

    def set_bar(self) -> None:
        if self.context.config.target_accuracy is not None:
            self.escalation.settle(self.learner.relevance())

    @property
    def inputs_changed(self) -> bool:
        """Whether the latest items are unlike the earlier ones, or unlike the labelled ones."""
        # The test takes milliseconds, so it is run once for each block of items.
        if (end := self.window.end - self.window.end % UPDATE) != self._surprise[0]:
            self._surprise = end, inputs_surprise(self.context, self._model, end)
        return self.learner.likeness.are_labels_stale or self._surprise[1] > 1

    def _index(self, rows: Rows, start: int) -> None:
        context, base = self.context, self.labeling.model_labels(rows.scores)
        if start < context.capacity:
            for part in (context, *self.sources):
                part.reserve(self.window.end)
        slots = run_of(start, len(base), context.capacity)
        context.base[slots], context.labels[slots], context.known[slots] = base, base, False
        epoch = 0
        for space in context.spaces:
            if space.needs_fit():
                self._fit_spaces()
            space.add(rows, self.archive)
            epoch += space.epoch
        if epoch != self._epoch:
            self._epoch = epoch
            self.learner.place_all()
            self.learner.refit()
            for source in self.sources:
                source.rescale(len(base))
        for source in self._told[self.examples.added > 0]:
            source.observe(len(base))

    def _tune(self, recent: Items) -> None:
        context = self.context
        self._model.tune(recent)
        if context.spaces and self.learner.likeness.model.measure(recent):
            for source in self.sources:
                source.restart()
            recent.shared.clear()
            self._model.tune(recent)
        context.mix.add(self.labeling.counts(context.base[recent.slots]), len(recent))
        for space in context.spaces:
            space.measure(recent.sequences)
        for source in self.sources[1:]:
            source.tune(recent)
        self.learner.tune(recent)

    def _fit_spaces(self) -> None:
        """When an epoch is due, fit it to the latest items and the examples."""
        spaces, end, examples = self.context.spaces, self.window.end, self.examples
        if not spaces or not spaces[0].needs_fit():
            return
        rows = self.archive.read(np.arange(max(0, end - min(FIT_ROWS, self.archive.capacity)), end))
        groups = rows.scores.argmax(axis=1)
        slots, likeness = examples.usable(), self.learner.likeness.weights
        if len(likeness) == len(examples):  # Examples from elsewhere would set the wrong metric.
            slots = slots[likeness[slots] >= 1 / 2]
        if len(slots := slots[:FIT_ROWS]):
            rows = Rows.join(rows, examples.rows.read(slots))
            groups = np.append(groups, self.labeling.spread(examples.truths[slots]).argmax(axis=1))
        if len(slots) >= _ENOUGH_EXAMPLES:
            groups[: -len(slots)] = -1
        for space in spaces:
            space.fit(rows, groups)
        if rows.features.shape[1]:
            logits = self.labeling.logits(rows.scores, floor=1e-30)
            if not self.labeling.multilabel:
                logits = logits - logits.mean(axis=1, keepdims=True)
            self.context.linearity = linearity(rows.features, logits)
            if (side := rows.side_features).shape[1]:
                side = (side - side.mean(axis=0)) / (side.std(axis=0) + 1e-12)
                self.context.redundancy = linearity(rows.features, side)

    def _commit(self, items: Items, judgement: Judgement) -> Proposal:
        """Keep the labels for the next cut."""
        proposal = self.judge.propose(items, judgement)
        _keep(
            self.context.labels,
            self._slack,
            items.slots,
            proposal.labels,
            proposal.leads,
            *judgement.edges,
            judgement.pull,
        )
        for source in self._told[self.examples.added > 0]:
            source.commit(items)
        self.cuts += judgement.work.cuts
        self.cut_nodes += judgement.work.nodes
        return proposal

    def _settle(self, count: int, commit: bool) -> Proposal:
        first, parts = self.window.first, []
        for start in range(first, first + count, _SETTLE_ROWS):
            items = self.context.items(np.arange(start, min(first + count, start + _SETTLE_ROWS)))
            if commit:
                parts.append(self._commit(items, self.judge.weigh(items)))
            else:
                parts.append(self.judge.propose(items, self.judge.inspect(items)))
        return Proposal.join(parts)

    def _depart(self, proposal: Proposal, count: int) -> Departures:
        departures = Departures(self.window.first, count, proposal)
        self.window.evict(count)
        for space in self.context.spaces:
            space.evict()
        return departures

    def _parts(self) -> dict[str, Stateful]:
        spaces = {f"space {space.field}": space for space in self.context.spaces}
        example_index = {"example index": self.example_index} if self.example_index else {}
        return {**spaces, **example_index, **{source.name: source for source in self.sources}}

    def export(self, items: int) -> Tree:
        """The derived state. The window, its links, the archive and the examples are facts."""
        parts = {name: part.export(items) for name, part in self._parts().items()}
        return super().export(items) | {"parts": parts}

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, items)
        for name, part in self._parts().items():
            part.restore(tree["parts"][name], items)

    def parts(self) -> Iterator[Stateful]:
        yield from super().parts()
        # The examples come last, as the parts that follow their numbering look items up in them.
        yield from (*self._parts().values(), self.context.links, self.archive, self.examples)


@kernel
def _select(first: int, leaving: int, start: int, end: int, slack: Floats, chosen: Ints) -> int:
    """List the items to cut, in order: those leaving, unsettled ones, and those from `start`.

    There are no more unsettled ones than arrivals, the newest, which bounds the work. The rest
    wait. Returns the list's length.
    """
    stay, size = min(first + leaving, start), 0
    for item in range(end - 1, start - 1, -1):
        chosen[size], size = item, size + 1
    item, most = start, 2 * size
    while item > stay and size < most:
        stop = (item - 1) % len(slack) + 1
        run = min(item - stay, stop, BLOCK)
        for back in range(run if any_below(slack, stop - run, run, 0) else 0):
            if slack[stop - 1 - back] < 0 and size < most:
                chosen[size], size = item - 1 - back, size + 1
        item -= run
    for item in range(stay - 1, first - 1, -1):
        chosen[size], size = item, size + 1
    for row in range(size // 2):
        chosen[row], chosen[size - 1 - row] = chosen[size - 1 - row], chosen[row]
    return size


@kernel
def _keep(
    ring: Labels,
    slack: Floats,
    slots: Ints,
    labels: Labels,
    leads: Floats,
    heads: Ints,
    tails: Ints,
    weights: Floats,
    pull: float,
) -> None:
    """Charge each edge to the items that were held fixed. Those cut get new labels and slack."""
    for edge in range(len(heads)):
        slack[heads[edge]] -= pull * weights[edge]
        slack[tails[edge]] -= pull * weights[edge]
    for row in range(len(slots)):
        slack[slots[row]] = leads[row]
        copy_row(ring, slots[row], labels, row)
