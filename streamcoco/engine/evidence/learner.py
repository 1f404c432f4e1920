"""Learning from true labels: feedback on the stream's items, and hold-out rows."""

import numpy as np

from streamcoco.core.archive import Rows
from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.labeling import Labels
from streamcoco.engine.evidence.example_index import ExampleIndex
from streamcoco.engine.evidence.examples import CAPACITY, HELD_OUT, Examples
from streamcoco.engine.evidence.priors import ramp
from streamcoco.engine.evidence.source import Scene, Source
from streamcoco.engine.evidence.trust import Trust

HOLD_OUT = 300  # Hold-out rows count as at most this many labels, so feedback can overrule them.
DELAY = (1024, 4096)  # Items after which a bursty stream's labels start to go stale, and are stale.
_BYSTANDERS = np.array([-211, -97, -43, -18, 18, 43, 97, 211])  # Offsets from a labelled item.


class LabelLearner:
    def __init__(
        self,
        scene: Scene,
        sources: list[Source],
        trust: Trust,
        examples: Examples,
        example_index: ExampleIndex | None,
    ) -> None:
        self._scene = scene
        self._sources = sources
        self._trust = trust
        self._examples = examples
        self._example_index = example_index

    def feedback(self, sequences: Ints, truths: Labels, sampled: bool, is_new: Bools) -> None:
        """Where `is_new` is false, the label replaces an earlier one."""
        scene, examples = self._scene, self._examples
        self.pin(sequences, truths)
        for sequence, truth in zip(sequences[~is_new], truths[~is_new], strict=True):
            slots = examples.find(sequence)
            examples.truths[slots] = truth
            self._place(slots)

        is_kept = sequences >= scene.window.end - scene.archive.capacity
        usable = np.flatnonzero(is_new & is_kept & scene.labeling.is_class(truths))[-CAPACITY:]
        if not len(usable):
            return
        sequences, truths = sequences[usable], truths[usable]
        rows = scene.archive.read(sequences)
        self._place(examples.add(rows, truths, sequences, np.full(len(usable), sampled)))
        if sampled:
            bystanders = sum(self._marks(sequences + offset) for offset in _BYSTANDERS)
            marks = scene.labeling.spread(truths), self._marks(sequences)
            delay = scene.window.end - float(sequences.mean())
            staleness = ramp(delay, *DELAY) * scene.burstiness
            scene.sample.add(*marks, np.divide(bystanders, len(_BYSTANDERS)), staleness)
            self._trust.learn(self._trust.recall(sequences), truths)

    def pin(self, sequences: Ints, truths: Labels) -> None:
        """Hold items of the window to their true labels. One that is no class frees its item."""
        scene = self._scene
        inside = sequences >= scene.window.first
        slots, truths = sequences[inside] % scene.window.capacity, truths[inside]
        scene.known[slots] = is_class = scene.labeling.is_class(truths)
        scene.labels[slots[is_class]] = truths[is_class]
        scene.beliefs[slots[is_class]] = scene.labeling.spread(truths[is_class])

    def keep_hold_out(self, rows: Rows, truths: Labels) -> None:
        if len(truths) > CAPACITY:
            chosen = np.linspace(0, len(truths) - 1, CAPACITY).astype(np.int64)
            rows, truths = rows.take(chosen), truths[chosen]
        count = len(truths)
        self._examples.add(rows, truths, np.full(count, HELD_OUT), np.ones(count, np.bool_))

    def study_again(self) -> None:
        """Take in every example anew, now that the sources have a sense of scale."""
        self._place(np.arange(len(self._examples)))
        self.study_hold_out()

    def study_hold_out(self) -> None:
        """Weigh the sources on the hold-out rows, each judged without itself."""
        scene, slots = self._scene, self._examples.held_out()
        if not len(slots):
            return
        items = scene.outsiders(self._examples.rows.read(slots))
        items.own_examples = slots
        for source in self._sources:
            if source.needs_tuning and not len(scene.window):
                source.tune(items)
        if self._example_index is not None:
            self._example_index.redraw()
        support = np.zeros((len(slots), len(self._sources), scene.labeling.classes), np.float32)
        for index, source in enumerate(self._sources):
            if not source.relational and (given := source.support(items)) is not None:
                support[:, index] = given
        weight = min(1.0, HOLD_OUT / len(slots))
        self._trust.learn_hold_out(support, self._examples.truths[slots], weight)

    def _place(self, slots: Ints) -> None:
        if self._example_index is not None and len(slots):
            self._example_index.place(slots)
            for source in self._sources:
                source.study(slots)

    def _marks(self, sequences: Ints) -> Floats:
        """(n, C) the model's labels. Sequence numbers past the archive's ends wrap around in it."""
        scene, archive = self._scene, self._scene.archive
        kept = min(scene.window.end, archive.capacity)
        sequences = scene.window.end - 1 - (scene.window.end - 1 - sequences) % kept
        scores = archive.scores.take(sequences % archive.capacity, axis=0)
        return scene.labeling.spread(scene.labeling.model_labels(scores))
