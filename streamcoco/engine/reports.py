"""Read-only views of a stream, in the caller's class names: its statistics, and explanations."""

from collections import defaultdict

import numpy as np

from streamcoco.core.labeling import Labels
from streamcoco.engine.engine import CUT_SHARE
from streamcoco.engine.evidence.graphs import Graph, Nearest
from streamcoco.engine.evidence.proportions import Proportions
from streamcoco.engine.policy import named
from streamcoco.engine.stream import StreamState
from streamcoco.results import ClassName, Explanation, Neighbor
from streamcoco.stats import Stats

MAX_NEIGHBORS = 10


def stats(classes: tuple[ClassName, ...], stream: StreamState) -> Stats:
    window, monitor, engine = stream.window, stream.monitor, stream.engine
    counts, outcomes = monitor.counts, monitor.tally.outcomes
    shares = multipliers = np.zeros(len(classes))
    target, trust = stream.shares, {}
    if engine is not None:
        shares = engine.shares.mean(shares)
        for source, weight in zip(engine.sources, engine.trust.weights.tolist(), strict=True):
            trust[source.name] = weight
            if isinstance(source, Proportions):
                multipliers, target = source.multipliers.values, source.target()
    class_feedback, class_base_correct, class_correct = map(tuple, monitor.tally.by_class.tolist())
    return Stats(
        classes=classes,
        items=window.end,
        changed=counts["changed"],
        proposed_changes=counts["proposed_changes"],
        retries=counts["retries"],
        fallbacks=counts["fallbacks"],
        finalized=window.first,
        window_items=len(window),
        window_capacity=window.size,
        feedback=int(outcomes.sum()),
        corrections=counts["corrections"],
        repeated_feedback=counts["repeated_feedback"],
        unknown_feedback=counts["unknown_feedback"],
        unknown_class_labels=counts["unknown_class_labels"],
        feedback_delay=counts["feedback_delay"],
        base_correct=int(outcomes[1].sum()),
        correct=int(outcomes[:, 1].sum()),
        proposed_correct=int(outcomes[:, :, 1].sum()),
        fixed=int(outcomes[0, 1].sum()),
        broken=int(outcomes[1, 0].sum()),
        proposed_fixed=int(outcomes[0, :, 1].sum()),
        proposed_broken=int(outcomes[1, :, 0].sum()),
        accuracy=monitor.tally.rolling(),
        class_feedback=class_feedback,
        class_base_correct=class_base_correct,
        class_correct=class_correct,
        shares=tuple(shares.tolist()),
        target_shares=None if target is None else tuple(target.tolist()),
        multipliers=tuple(multipliers.tolist()),
        trust=trust,
        cuts=engine.cuts if engine else 0,
        cut_nodes=engine.cut_nodes if engine else 0,
        shadow=stream.config.shadow,
        guard_active=monitor.guard.active,
        guard_trips=monitor.guard.trips,
        drifts=monitor.drift.count,
    )


def explain(classes: tuple[ClassName, ...], stream: StreamState, sequence: int) -> Explanation:
    """Judge one item of the window again, with all others held fixed, and itemise the result."""
    engine, window, labeling = stream.engine, stream.window, stream.labeling
    assert engine is not None
    scene, items = engine.scene, engine.scene.items(np.array([sequence]))
    judgement = engine.inspect(items)
    logits, slot = judgement.solution.logits, items.slots[0]
    label, base = labeling.decide(logits)[0], scene.base[items.slots]
    rival = _runner_up(logits, label) if labeling.same(label, base)[0] else base
    contrast = (labeling.spread(label) - labeling.spread(rival))[0]

    contributions: dict[str, float] = {}
    pulls: dict[tuple[str, int], float] = defaultdict(float)
    weights = engine.trust.weights.tolist()
    for source, weight, support in zip(engine.sources, weights, judgement.support, strict=True):
        if support is None:
            if isinstance(source, Nearest):  # No neighbour names this item back.
                contributions[source.name] = 0.0
            continue
        if isinstance(source, Graph):
            edges = source.edges(items)
            others = edges.heads + edges.tails - slot
            agreeing = labeling.spread(scene.labels[others])
            votes = edges.weights @ (2 * agreeing - 1 if labeling.multilabel else agreeing)
            support = (1 - CUT_SHARE) * support + CUT_SHARE * votes
            for other, strength in zip(others.tolist(), edges.weights.tolist(), strict=True):
                pulls[source.name, other] += weight * strength
        contributions[source.name] = weight * float(support[0] @ contrast)
    if scene.known[slot]:
        contributions["feedback"] = float(logits[0] @ contrast) - sum(contributions.values())

    strongest = sorted((key for key in pulls if pulls[key] > 0), key=pulls.__getitem__)[::-1]
    neighbors = [
        Neighbor(
            graph=graph,
            id=window.id_of(window.first + (other - window.first) % window.capacity),
            label=named(classes, scene.labels[[other]])[0],
            weight=pulls[graph, other],
        )
        for graph, other in strongest[:MAX_NEIGHBORS]
    ]
    served = stream.monitor.ledger.read(items.sequences, window.end).served
    return Explanation(
        id=window.id_of(sequence),
        label=named(classes, label)[0],
        served_label=named(classes, served)[0],
        base_label=named(classes, base)[0],
        rival=named(classes, rival)[0],
        contributions=contributions,
        neighbors=neighbors,
    )


def _runner_up(logits: np.ndarray, label: Labels) -> Labels:
    """The second-best labelling of one item."""
    if label.ndim == 1:
        return np.where(np.arange(logits.shape[1]) == label, -np.inf, logits).argmax(axis=1)
    return label ^ (np.arange(logits.shape[1]) == np.abs(logits).argmin())
