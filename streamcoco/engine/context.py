"""What every part of the engine may look at, and the items that it is asked about."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from streamcoco.config import Config
from streamcoco.core.archive import Archive, Rows
from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.links import LinkList
from streamcoco.core.rows import copy_row
from streamcoco.core.space import Space
from streamcoco.core.state import Growing, read_ring
from streamcoco.core.window import Window
from streamcoco.engine.examples import Examples
from streamcoco.engine.mix import Mix
from streamcoco.engine.policy import Policy
from streamcoco.engine.tuning import Tuning


@dataclass(slots=True)
class Items:
    """n items that are being judged."""

    sequences: Ints
    slots: Ints
    scores: Floats  # (n, C) the model's,
    logits: Floats  # and those on a log scale.
    fused: Floats  # With no columns, it may have any number of rows.
    points: list[Floats]  # In each space.
    squares: list[Floats]  # (n,) their squared lengths.
    places: Any = None  # (capacity,) by slot, each one's row or -1.
    arrivals: int = 0  # So many of the last are new.
    rows: Rows | None = None  # For items that are not in the window, and so have no slots.
    own_examples: Ints | None = None  # For those that are examples, their slots among these.
    shared: dict[str, Any] = field(default_factory=dict)  # Work that is needed more than once.
    whole: "Items | None" = None  # For a `tail`, the items that it ends.

    def __len__(self) -> int:
        return len(self.slots)

    def tail(self, count: int) -> "Items":
        rows = slice(-count, None)
        columns = (
            self.sequences[rows],
            self.slots[rows],
            self.scores[rows],
            self.logits[rows],
            self.fused[rows],
        )
        points, squares = ([part[rows] for part in parts] for parts in (self.points, self.squares))
        return Items(*columns, points, squares, whole=self if self.whole is None else self.whole)


class Context(Growing):
    """The window and the examples. Rings are indexed by slot."""

    STATE = ("linearity", "redundancy", "mix", "judged")
    RINGS = ("base", "labels", "beliefs", "known")
    BLANK: ClassVar[Mapping[str, Any]] = {"beliefs": 1e-6}

    def __init__(
        self, config: Config, tuning: Tuning, window: Window, policy: Policy, archive: Archive
    ) -> None:
        self.config, self.tuning, self.window, self.archive = config, tuning, window, archive
        labeling = self.labeling = policy.labeling
        self.costs, self.capacity = policy.costs, window.capacity
        like = archive.read(np.arange(0))
        self.examples = Examples(like, labeling)
        self.spaces = [
            Space(window, like, name, config.neighbors, config.metric == "cosine")
            for name in ("features", "side_features")
            if getattr(like, name).shape[1]
        ]
        self.links = LinkList(window)
        self.mix = Mix(labeling.classes, tuning)
        self.base = labeling.blank(1)  # The model's labels.
        self.labels = labeling.blank(1)  # The engine's: the next cut's warm start.
        # Probabilities from each item's own evidence, before its neighbours have spoken.
        self.beliefs = np.zeros((1, labeling.classes), np.float32)
        # Feedback has given the label, or each of its marks.
        self.known = np.zeros((1, labeling.classes if labeling.multilabel else 1), bool)
        self.judged = 0  # The items before this one have beliefs.
        # How much of the scores a linear map of the features explains, if there are features,
        self.linearity: float | None = None
        self.redundancy = 0.0  # and how much of the side features.

    def items(self, sequences: Ints, arrivals: int = 0) -> Items:
        slots, archive = np.empty(len(sequences), np.int64), self.archive
        scores = np.empty((len(sequences), self.labeling.classes), np.float32)
        places = np.empty(self.capacity, np.int32)
        _locate(sequences, archive.scores, slots, places, scores)
        fused = read_ring(archive.fused, sequences) if archive.fused.size else archive.fused
        points, squares = [], []
        for space in self.spaces:
            graph = space.graph
            points.append(graph.points.take(slots, 0))
            squares.append(graph.norms.take(slots))
        logits = self.labeling.logits(scores)
        return Items(sequences, slots, scores, logits, fused, points, squares, places, arrivals)

    def outsiders(self, rows: Rows) -> Items:
        """Rows that need not be in the window, such as examples."""
        nowhere = np.full(len(rows.scores), -1)
        points = [space.embed(rows) for space in self.spaces]
        squares = [np.einsum("nd,nd->n", part, part) for part in points]
        logits = self.labeling.logits(rows.scores)
        return Items(nowhere, nowhere, rows.scores, logits, rows.fused, points, squares, rows=rows)


@kernel
def _locate(sequences: Ints, ring: Floats, slots: Ints, places: Ints, scores: Floats) -> None:
    for slot in range(len(places)):
        places[slot] = -1
    for row in range(len(sequences)):
        slots[row] = sequences[row] % len(places)
        places[slots[row]] = row
        copy_row(scores, row, ring, sequences[row] % len(ring))
