"""The method for one stream, on column numbers: from a batch to probabilities.

For each batch: admit it to the window, index it, ask every source for its support, weight that by
trust, and cut. The cut covers the arrivals, the items that they push out, and older items that
earlier arrivals unsettled. The rest of the window is held fixed, so work follows the batch.
"""

from typing import NamedTuple

import numpy as np

from streamcoco.config import Config
from streamcoco.core.archive import Archive, Rows
from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.batch import Batch
from streamcoco.core.compiled import kernel
from streamcoco.core.cuts import Solution
from streamcoco.core.energy import Edges
from streamcoco.core.labeling import Labeling, Labels
from streamcoco.core.rows import add_scaled
from streamcoco.core.running import Running
from streamcoco.core.scaling import linearity
from streamcoco.core.space import FIT_ROWS, Space
from streamcoco.core.state import Stateful, Tree, copy_run, fill_ring, write_ring
from streamcoco.core.window import Window
from streamcoco.engine.evidence import catalog
from streamcoco.engine.evidence.examples import Examples
from streamcoco.engine.evidence.graphs import Graph
from streamcoco.engine.evidence.learner import LabelLearner
from streamcoco.engine.evidence.source import Items, Scene
from streamcoco.engine.evidence.trust import Trust

ARCHIVE_BYTES = 64 << 20  # For learning from late feedback. The window is always kept.
CUT_SHARE = 0.5  # Of each graph's pull. The rest acts through the neighbours' beliefs.
ROUNDS = 4  # Max-flow calls for one batch.
REVIEW = 32  # Statistics are updated once this many items have arrived.
_CERTAIN = 100.0  # Nats for a label that feedback gave.
_SETTLE_ROWS = 4096


class Departures(NamedTuple):
    """Items that left the window."""

    ids: list[str]
    probabilities: Floats
    scores: Floats  # The model's.

    @staticmethod
    def join(parts: list["Departures"], classes: int) -> "Departures":
        if len(parts) == 1:
            return parts[0]
        nothing = np.zeros((0, classes), np.float32)
        return Departures(
            [item_id for part in parts for item_id in part.ids],
            np.concatenate([nothing, *(part.probabilities for part in parts)]),
            np.concatenate([nothing, *(part.scores for part in parts)]),
        )


class Judgement(NamedTuple):
    """The energy of some items, and its minimum."""

    support: list[Floats | None]  # From each source, unweighted.
    edges: Edges
    solution: Solution


class Engine(Stateful):
    STATE = ("scene", "trust", "shares", "cuts", "cut_nodes", "_reviewed")
    RINGS = ("_slack",)

    def __init__(
        self, config: Config, window: Window, labeling: Labeling, like: Rows, shares: Floats | None
    ) -> None:
        """`like` gives the inputs' widths, and `shares` the proportions if they are known."""
        self.window = window
        self.labeling = labeling
        row_bytes = like.row_bytes + 2 * catalog.MAX_SOURCES * labeling.classes
        capacity = max(window.capacity, min(window.remembered, ARCHIVE_BYTES // row_bytes))
        self.archive = Archive(like, capacity)
        self.examples = Examples(like, labeling)
        present = [name for name in ("features", "side_features") if getattr(like, name).shape[1]]
        spaces = [
            Space(window, like, present[:count], config.neighbors, config.metric == "cosine")
            for count in range(1, len(present) + 1)
        ]
        self.scene = Scene(window, labeling, self.archive, spaces)
        self.sources, self._example_index = catalog.sources_for(
            self.scene, self.examples, present, config, shares
        )
        self.trust = Trust(self.scene, self.sources, self._example_index, capacity)
        self.learner = LabelLearner(
            self.scene, self.sources, self.trust, self.examples, self._example_index
        )
        self.shares = Running()  # Of the labels given on arrival.
        self.cuts = 0
        self.cut_nodes = 0
        self._reviewed = 0
        # Nats of new pull that each item can take before its label might change.
        self._slack = np.zeros(window.capacity)

    def push(self, batch: Batch) -> tuple[Floats, list[Departures]]:
        """Answer at most `window.max_arrivals` items that have ids."""
        assert batch.ids is not None
        window, departures = self.window, []
        # Items that expired before the arrivals came must not influence them.
        if batch.timestamps is not None and window.expired(batch.timestamps.min()):
            departures.append(self.finalize(window.expired(batch.timestamps.max())))
        window.admit(batch.ids, batch.timestamps)
        rows = Rows.of(batch, self.labeling)
        self.archive.write(window.end - len(batch), rows)
        self.scene.links.update(batch.links)
        leaving = window.due()
        probabilities = self._absorb(rows, leaving)
        if leaving:
            departures.append(self._depart(probabilities[:leaving]))
        return probabilities[-len(batch) :], departures

    def finalize(self, count: int) -> Departures:
        """Settle the oldest `count` items, and let them go."""
        return self._depart(self._settle(count, commit=True))

    def peek(self) -> Departures:
        """The whole window as it would be finalized now, with nothing changed."""
        return self._describe(self._settle(len(self.window), commit=False))

    def judge(self, items: Items) -> Judgement:
        """Weigh all evidence about the items and cut. Of the state, only their beliefs change."""
        scene, labeling = self.scene, self.labeling
        logits = np.zeros((len(items), labeling.classes), np.float32)
        (known,) = scene.known[items.slots].nonzero()
        if len(known):
            logits[known] = _CERTAIN * (2 * labeling.spread(scene.labels[items.slots[known]]) - 1)
        supports, edges, believed = [], [], False
        for source, weight in zip(self.sources, self.trust.weights.tolist(), strict=True):
            if source.relational and not believed:
                scene.beliefs[items.slots] = labeling.probabilities(logits)
                believed = True
            support = source.support(items)
            supports.append(support)
            if support is None or not weight:
                continue
            if isinstance(source, Graph):
                edges.append(source.edges(items).scaled(weight * CUT_SHARE))
                weight *= 1 - CUT_SHARE
            add_scaled(logits, support, weight)
        joined = Edges.join(edges)
        solution = labeling.cut(logits, joined, items.slots, scene.labels, ROUNDS)
        return Judgement(supports, joined, solution)

    def inspect(self, items: Items) -> Judgement:
        """`judge`, leaving the state as it was."""
        beliefs = self.scene.beliefs[items.slots]
        try:
            return self.judge(items)
        finally:
            self.scene.beliefs[items.slots] = beliefs

    def calibrate(self, rows: Rows, truths: Labels) -> None:
        self.learner.keep_hold_out(rows, truths)
        if not self.window.end:
            self._fit_spaces()
        self.learner.study_hold_out()

    def rebuild(self, saved: Tree) -> None:
        """Derive the state again from the facts, as if the window's items were arriving now.

        Of what another revision `saved`, it keeps all that the window cannot show again: what
        labels taught the weights, the shares, and what each source keeps.
        """
        window, end = self.window, self.window.end
        self._reviewed = window.first
        self._fit_spaces()
        self._carry_over(saved)
        for start in range(window.first, end, window.max_arrivals):
            window.end = min(end, start + window.max_arrivals)
            self._absorb(self.archive.read(np.arange(start, window.end)), leaving=0)
        self.learner.study_again()
        self._carry_over(saved)  # The window's items have been counted in it already.

    def _carry_over(self, saved: Tree) -> None:
        parts, end = saved["parts"], self.window.end
        self.scene.sample.restore(saved["scene"]["sample"], end)
        self.scene.mix.restore(saved["scene"]["mix"], end)
        for source in self.sources:
            theirs = parts.get(source.name, {})
            source.restore({key: theirs[key] for key in source.KEPT if key in theirs}, end)
        names = [name for name in parts if name != "atlas" and not name.startswith("space ")]
        self.trust.carry_over(saved["trust"], names)

    def forget(self) -> None:
        """The stream has shifted, so what feedback taught is stale."""
        self.trust.fade(0.25)
        self.trust.settle()

    def _absorb(self, rows: Rows, leaving: int) -> Floats:
        """Index the arrivals, and cut. The answer has those leaving first, and arrivals last."""
        window, scene, count = self.window, self.scene, len(rows.scores)
        start = window.end - count
        self._index(rows, start)
        items = scene.items(_select(window.first, leaving, start, window.end, self._slack))
        recent = None
        if window.end - self._reviewed >= min(REVIEW, self._reviewed, window.size):
            unreviewed = np.arange(max(self._reviewed, window.first), window.end)
            recent = items.tail(count) if len(unreviewed) == count else scene.items(unreviewed)
            self._tune(recent)

        judgement = self.judge(items)
        probabilities = self._commit(items, judgement)
        self.trust.record(start, count, judgement.support)

        if recent is not None:
            self._reviewed = window.end
            self.shares.add(self.labeling.counts(scene.labels[recent.slots]), len(recent))
            for source in self.sources:
                source.learn(recent)
        return probabilities

    def _index(self, rows: Rows, start: int) -> None:
        scene, base = self.scene, self.labeling.model_labels(rows.scores)
        write_ring(scene.base, start, base)
        write_ring(scene.labels, start, base)
        fill_ring(scene.known, start, len(base), False)
        self._fit_spaces()
        for space in scene.spaces:
            space.add(rows, self.archive)
        if self._example_index is not None:
            self._example_index.follow()
        for source in self.sources:
            source.observe(len(base))

    def _tune(self, recent: Items) -> None:
        scene = self.scene
        scene.mix.add(self.labeling.counts(scene.base[recent.slots]), len(recent))
        for space in scene.spaces:
            space.measure(recent.sequences)
        if self._example_index is not None:
            self._example_index.survey(recent)
        for source in self.sources:
            source.tune(recent)
        self.trust.settle()

    def _fit_spaces(self) -> None:
        """When an epoch is due, fit it to the latest items and the examples."""
        spaces, end, examples = self.scene.spaces, self.window.end, self.examples
        if not spaces or not spaces[0].needs_fit():
            return
        rows = self.archive.read(np.arange(max(0, end - min(FIT_ROWS, self.archive.capacity)), end))
        groups = rows.scores.argmax(axis=1)
        slots = np.flatnonzero(self.labeling.is_class(examples.truths[: len(examples)]))
        if len(slots := slots[:FIT_ROWS]):
            rows = Rows.join(rows, examples.rows.read(slots))
            groups = np.append(groups, self.labeling.spread(examples.truths[slots]).argmax(axis=1))
        for space in spaces:
            space.fit(rows, groups)
        if rows.features.shape[1]:
            logits = self.labeling.logits(rows.scores, floor=1e-30)
            if not self.labeling.multilabel:
                logits = logits - logits.mean(axis=1, keepdims=True)
            self.scene.linearity = linearity(rows.features, logits)
            if (side := rows.side_features).shape[1]:
                side = (side - side.mean(axis=0)) / (side.std(axis=0) + 1e-12)
                self.scene.redundancy = linearity(rows.features, side)

    def _commit(self, items: Items, judgement: Judgement) -> Floats:
        """Keep the labels for the next cut, and return the items' probabilities."""
        solution = judgement.solution
        labels, leads = self.labeling.decide(solution.logits)
        self.scene.labels[items.slots] = labels
        _spend_slack(self._slack, items.slots, leads, *judgement.edges)
        self.cuts += solution.cuts
        self.cut_nodes += solution.nodes
        return self.labeling.probabilities(solution.logits)

    def _settle(self, count: int, commit: bool) -> Floats:
        first, parts = self.window.first, []
        for start in range(first, first + count, _SETTLE_ROWS):
            items = self.scene.items(np.arange(start, min(first + count, start + _SETTLE_ROWS)))
            if commit:
                parts.append(self._commit(items, self.judge(items)))
            else:
                parts.append(self.labeling.probabilities(self.inspect(items).solution.logits))
        return np.concatenate(parts)

    def _describe(self, probabilities: Floats) -> Departures:
        first, count = self.window.first, len(probabilities)
        scores = copy_run(self.archive.scores, first, count)
        return Departures(self.window.id_run(first, count), probabilities, scores)

    def _depart(self, probabilities: Floats) -> Departures:
        departures = self._describe(probabilities)
        self.window.evict(len(probabilities))
        for space in self.scene.spaces:
            space.evict()
        return departures

    def _parts(self) -> dict[str, Stateful]:
        spaces = {f"space {index}": space for index, space in enumerate(self.scene.spaces)}
        example_index = {"atlas": self._example_index} if self._example_index else {}
        return {**spaces, **example_index, **{source.name: source for source in self.sources}}

    def export(self, items: int) -> Tree:
        """The derived state. The window, its links, the archive and the examples are facts."""
        parts = {name: part.export(items) for name, part in self._parts().items()}
        return super().export(items) | {"parts": parts}

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, items)
        for name, part in self._parts().items():
            part.restore(tree["parts"][name], items)

    def nbytes(self, items: int) -> int:
        parts = (self.archive, self.examples, self.scene.links, *self._parts().values())
        return super().nbytes(items) + sum(part.nbytes(items) for part in parts)


@kernel
def _select(first: int, leaving: int, start: int, end: int, slack: Floats) -> Ints:
    """The items to cut, in order: those leaving, some that are unsettled, and those from `start`.

    There are no more unsettled ones than arrivals, which bounds the work. The rest wait.
    """
    stay = min(first + leaving, start)
    unsettled, found = np.empty(end - start, np.int64), 0
    item, slot = start, start % len(slack)
    while item > stay and found < len(unsettled):
        run = min(item - stay, slot or len(slack))
        slot = (slot or len(slack)) - run
        item -= run
        for offset in range(run - 1, -1, -1):
            if slack[np.uint64(slot + offset)] < 0 and found < len(unsettled):
                unsettled[found] = item + offset
                found += 1
    return np.concatenate((np.arange(first, stay), unsettled[:found][::-1], np.arange(start, end)))


@kernel
def _spend_slack(
    slack: Floats, slots: Ints, leads: Floats, heads: Ints, tails: Ints, weights: Floats
) -> None:
    """Charge each edge to the items that were held fixed, and renew the slack of those cut."""
    for edge in range(len(heads)):
        slack[heads[edge]] -= weights[edge]
        slack[tails[edge]] -= weights[edge]
    for row in range(len(slots)):
        slack[slots[row]] = leads[row]
