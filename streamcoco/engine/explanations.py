"""Why an item has its label, source by source and in a sentence."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.labeling import Labels
from streamcoco.engine.judge import LIMITS, OFFSETS
from streamcoco.engine.policy import named
from streamcoco.engine.sources.neighbors import CUT_SHARE, Graph, Nearest
from streamcoco.engine.stream import StreamState
from streamcoco.results import ClassName, Explanation, Neighbor

MAX_NEIGHBORS = 10
_ROUNDING = 0.02  # Nats that the records may be off by.

_REASONS = {
    "model": "the model's scores",
    "fusion": "the model's one-vs-one margins",
    "proportions": "how often each class is expected",
    "bias": "a correction for the model's bias",
    "rarity": "the weight that rare classes are given",
    "offsets": "how common true labels have shown each class to be",
    "centroids": "its likeness to typical items of the class",
    "examples": "similar items with true labels",
    "recent": "recent errors on similar items",
    "linear": "what true labels taught about its features",
    "order": "the items just before it",
    "spreading": "similar items",
    "features": "similar items",
    "side_features": "similar items",
    "links": "linked items",
    "cut": "similar or linked items that were decided together with it",
    "limits": "the limits on what may overturn the model",
    "feedback": "its true label",
}


def explain_now(
    classes: tuple[ClassName, ...], stream: StreamState, sequence: int, column: int | None
) -> Explanation:
    """Judge one item of the window again, with all others held fixed, and itemise the result."""
    engine, window, labeling = stream.engine, stream.window, stream.labeling
    assert engine is not None
    context, items = engine.context, engine.context.items(np.array([sequence]))
    judgement = engine.judge.inspect(items)
    label = engine.judge.propose(items, judgement).labels
    logits, slot, base = judgement.logits, items.slots[0], context.base[items.slots]
    rival = _rival(logits, label, [base], column)
    contrast = (labeling.spread(label) - labeling.spread(rival))[0]

    contributions: dict[str, float] = {}
    pulls: dict[tuple[str, int], float] = defaultdict(float)
    weights = engine.learner.weights.values.tolist()
    for source, weight, support in zip(engine.sources, weights, judgement.terms, strict=False):
        if not (support.any() or source.is_model):
            if isinstance(source, Nearest):  # No neighbour names this item back.
                contributions[source.name] = 0.0
            continue
        if isinstance(source, Graph):
            edges = source.edges(items)
            others = edges.heads + edges.tails - slot
            agreeing = labeling.spread(context.labels[others])
            votes = edges.weights @ (2 * agreeing - 1 if labeling.multilabel else agreeing)
            support = (1 - CUT_SHARE) * support + CUT_SHARE * votes
            for other, strength in zip(others.tolist(), edges.weights.tolist(), strict=True):
                pulls[source.name, other] += weight * strength
        contributions[source.name] = weight * float(support[0] @ contrast)
    for name, term in (("offsets", OFFSETS), ("limits", LIMITS)):
        if nats := float(judgement.terms[term, 0] @ contrast):
            contributions[name] = nats
    if context.known[slot].any():
        contributions["feedback"] = float(logits[0] @ contrast) - sum(contributions.values())

    strongest = sorted((key for key in pulls if pulls[key] > 0), key=pulls.__getitem__)[::-1]
    neighbors = [
        Neighbor(
            graph=graph,
            id=other_id,
            label=named(classes, context.labels[[other]])[0],
            weight=pulls[graph, other],
        )
        for graph, other in strongest[:MAX_NEIGHBORS]
        if (other_id := window.id_of(window.first + (other - window.first) % window.capacity))
    ]
    return _explanation(classes, stream, sequence, label, rival, contributions, neighbors, "")


def explain_served(
    classes: tuple[ClassName, ...], stream: StreamState, sequence: int, column: int | None
) -> Explanation:
    """The evidence as it was recorded on arrival. The graphs count by their votes alone."""
    engine, ledger, labeling = stream.engine, stream.monitor.ledger, stream.labeling
    assert engine is not None
    sequences, records = np.array([sequence]), engine.learner.records
    base, proposed, served, *_ = ledger.read(sequences, stream.window.end)
    label = np.where(served < 0, proposed, served)
    terms = records.support(sequences)[0] * records.weights(sequences).T
    rival = _rival(terms.sum(axis=0)[None], label, [base, proposed], column)
    nats = terms @ (labeling.spread(label) - labeling.spread(rival))[0]
    names = (*(source.name for source in engine.sources), "offsets", "limits")
    contributions = {
        name: value
        for name, value, term in zip(names, nats.tolist(), terms, strict=True)
        if term.any()
    }
    # The cut's own part is not recorded. It is at least what the engine's label lacks of its lead.
    side = int(labeling.same(label, proposed)[0]) - int(labeling.same(rival, proposed)[0])
    lead = float(ledger.leads[sequence % ledger.capacity])
    if side and (lacking := lead - side * float(nats.sum())) > min(lead, _ROUNDING):
        contributions["cut"] = side * lacking
    remark = ""
    if not labeling.same(served, proposed)[0]:
        cause = "streamcoco fell back" if ledger.fell_back[sequence % ledger.capacity] else ""
        remark = f"{cause or 'streamcoco was holding back'}, and would have chosen "
        remark += _text(classes, proposed)
    return _explanation(classes, stream, sequence, label, rival, contributions, [], remark)


def in_words(contributions: Mapping[str, float]) -> dict[str, float]:
    """The same nats, by a description of each source."""
    reasons: dict[str, float] = defaultdict(float)
    for name, nats in contributions.items():
        reasons[_REASONS[name]] += float(nats)
    return dict(reasons)


def _explanation(
    classes: tuple[ClassName, ...],
    stream: StreamState,
    sequence: int,
    label: Labels,
    rival: Labels,
    contributions: Mapping[str, float],
    neighbors: list[Neighbor],
    remark: str,
) -> Explanation:
    base, _, served, *_ = stream.monitor.ledger.read(np.array([sequence]), stream.window.end)
    reasons = in_words(contributions)
    first, *others = sorted(reasons, key=reasons.__getitem__, reverse=True) or [_REASONS["model"]]
    if others and reasons[others[0]] > reasons[first] / 3:
        first += f", and of {others[0]}"
    if remark:
        sentence = f"The model's label {_text(classes, base)} was served: {remark}."
    elif stream.labeling.same(label, base)[0]:
        sentence = f"The model's label {_text(classes, base)} stands, mostly because of {first}."
    else:
        old, new = _text(classes, base), _text(classes, label)
        sentence = f"Changed from {old} to {new}, mostly because of {first}."
    return Explanation(
        id=stream.window.id_of(sequence),
        label=named(classes, label)[0],
        served_label=named(classes, served)[0],
        base_label=named(classes, base)[0],
        rival=named(classes, rival)[0],
        contributions=contributions,
        neighbors=neighbors,
        sentence=sentence,
    )


def _text(classes: tuple[ClassName, ...], labels: Labels) -> str:
    label = named(classes, labels)[0]
    names = label if isinstance(label, list) else [label]
    return " + ".join(f'"{name}"' for name in names if name is not None) or "none"


def _rival(logits: Floats, label: Labels, others: list[Labels], column: int | None) -> Labels:
    """What a label is set against: the class asked about, another answer, or the runner-up."""
    columns = np.arange(logits.shape[1])
    if column is not None and label.ndim == 2:
        return label ^ (columns == column)
    if column is not None and column != label[0]:
        return np.array([column])
    for other in others:
        if (other != label).any() and other.min() >= 0:
            return other
    if label.ndim == 1:
        return np.where(columns == label, -np.inf, logits).argmax(axis=1)
    return label ^ (columns == np.abs(logits).argmin())
