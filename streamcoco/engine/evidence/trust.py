"""How far each source is trusted: one weight θ_s, so that an item's logits are Σ_s θ_s support_s.

Each source has a prior weight, from what can be seen without labels. Labels then move the
weights by Bayesian logistic regression on the support that each item had when it was answered.
The likelihood is kept as a running quadratic (Laplace's approximation), in which old labels fade.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel
from streamcoco.core.labeling import Labels
from streamcoco.core.state import Stateful, Tree, fill_ring, read_ring
from streamcoco.engine.evidence.example_index import ExampleIndex
from streamcoco.engine.evidence.priors import Signals, prior_weights
from streamcoco.engine.evidence.source import Scene, Source

SPAN = 500  # Labels.
_NEWTON_STEPS = 4
_UNIT = 512  # Support is recorded in 16 bits, as this many steps to the nat.


class Trust(Stateful):
    STATE = ("weights", "_feedback", "_hold_out")
    RINGS = ("_recorded",)

    def __init__(
        self,
        scene: Scene,
        sources: Sequence[Source],
        example_index: ExampleIndex | None,
        capacity: int,
    ) -> None:
        count = len(sources)
        self._scene = scene
        self._sources = sources
        self._example_index = example_index
        self._labeling = scene.labeling
        self.weights: Floats = np.zeros(count)
        # Each log-likelihood bᵀθ − θᵀAθ/2 is kept as the rows of A, and then b.
        self._feedback = np.zeros((count + 1, count))
        self._hold_out = np.zeros((count + 1, count))
        self._recorded = np.zeros((capacity, count, scene.labeling.classes), np.int16)

    def settle(self) -> None:
        """Bring the weights up to date with the sources' priors."""
        self.weights = self._posterior()

    def record(self, start: int, count: int, supports: Sequence[Floats | None]) -> None:
        """Keep each source's support for the arrivals, its last `count` rows, until labels come."""
        fill_ring(self._recorded, start, count, 0)
        for source, support in enumerate(supports):
            if support is not None:
                _quantise(self._recorded, source, start, count, support)

    def recall(self, sequences: Ints) -> Floats:
        """(n, S, C) the support that these items had on arrival."""
        return read_ring(self._recorded, sequences) / np.float32(_UNIT)

    def learn(self, support: Floats, truths: Labels) -> None:
        """Take in sampled feedback, with the items' support (n, S, C)."""
        self.fade(math.exp(-len(truths) / SPAN))
        self._fit(self._feedback, support, truths, 1.0)

    def learn_hold_out(self, support: Floats, truths: Labels, weight: float) -> None:
        """Take in all hold-out rows in place of the earlier ones, each counting `weight` times."""
        self._hold_out = np.zeros_like(self._hold_out)
        self.settle()
        self._fit(self._hold_out, support, truths, weight)

    def carry_over(self, saved: Tree, names: list[str]) -> None:
        """Take what labels taught another revision, whose sources had these names.

        A quadratic depends on neither the priors nor the classes. Sources that are new start from
        their priors, and those that are gone count as having no weight.
        """
        ours = [row for row, source in enumerate(self._sources) if source.name in names]
        theirs = [names.index(self._sources[row].name) for row in ours]
        for name in ("_feedback", "_hold_out"):
            quadratic = np.zeros_like(getattr(self, name))
            quadratic[np.ix_([*ours, -1], ours)] = saved[name][np.ix_([*theirs, -1], theirs)]
            setattr(self, name, quadratic)
        self.settle()

    def fade(self, keep: float) -> None:
        self._feedback, self._hold_out = keep * self._feedback, keep * self._hold_out

    def _fit(self, quadratic: Floats, support: Floats, truths: Labels, weight: float) -> None:
        """Add to `quadratic` the rows' likelihood, expanded around the weights they lead to."""
        before, targets, weights = quadratic.copy(), self._labeling.spread(truths), self.weights
        for _ in range(_NEWTON_STEPS):
            gradient, hessian = self._derivatives(support, targets, weights)
            quadratic[:] = before + weight * np.vstack([hessian, hessian @ weights + gradient])
            self.settle()
            step = self.weights - weights
            size = np.abs(step).max()
            if size < 0.1:
                break
            weights = weights + step / max(1.0, size)  # A full step overshoots from far away.

    def _derivatives(
        self, support: Floats, targets: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        """The log-likelihood's gradient (S,) and negated Hessian (S, S) at `weights`."""
        probabilities = self._labeling.probabilities(weights.astype(np.float32) @ support)
        if self._labeling.multilabel:
            variances: Floats = probabilities * (1 - probabilities)
        else:
            support, variances = support - support @ probabilities[:, :, None], probabilities
        gradient = (support @ (targets - probabilities)[:, :, None]).sum(axis=(0, 2), dtype=float)
        hessian = (support * variances[:, None]) @ support.transpose(0, 2, 1)
        return gradient, hessian.sum(axis=0, dtype=float)

    def _posterior(self) -> Floats:
        scene, measured = self._scene, self._scene.signals()
        for source in self._sources:
            measured |= source.signals()
        by_name = prior_weights(Signals(**measured))
        priors = np.array([by_name[source.name] for source in self._sources])
        if not (self._feedback.any() or self._hold_out.any()):
            return priors
        quadratic = scene.sample.fairness * scene.independence * self._feedback
        quadratic += (self._example_index.likeness if self._example_index else 1) * self._hold_out
        spreads = np.array([source.spread for source in self._sources])
        return _most_probable(quadratic[:-1], quadratic[-1], priors, spreads)


@kernel
def _most_probable(curvature: Floats, pull: Floats, priors: Floats, spreads: Floats) -> Floats:
    """Minimise θᵀAθ/2 − bᵀθ + Σ ((θ − prior) / spread)² / 2 over θ ≥ 0, a coordinate at a time."""
    weights = priors.copy()
    for _ in range(200):
        largest = 0.0
        for s in range(len(weights)):
            slope = pull[s]
            for other in range(len(weights)):
                slope -= curvature[s, other] * weights[other]
            variance = spreads[s] ** 2
            step = (variance * slope + priors[s] - weights[s]) / (variance * curvature[s, s] + 1)
            step = max(step, -weights[s])
            weights[s] += step
            largest = max(largest, abs(step))
        if largest < 1e-4:
            break
    return weights


@kernel
def _quantise(recorded: Ints, source: int, start: int, count: int, support: Floats) -> None:
    for row in range(count):
        slot, given = (start + row) % len(recorded), max(len(support) - count + row, 0)
        for column in range(support.shape[1]):
            value = support[given, column] * np.float32(_UNIT)
            recorded[slot, source, column] = min(max(value, np.float32(-32e3)), np.float32(32e3))
