"""Each source's weight before any label has tested it, from what the stream shows by itself.

A model on its own kind of data knows more than any simple rule, so a source starts from no weight
unless the stream shows that it has news for the model. Sources that need labels earn theirs.
"""

from dataclasses import dataclass

WALK = 0.25
PAIRS = 1.0
ORDER = 1.0
CENTROIDS = 0.7
ESTIMATED_SHARES = 0.1  # Shares that feedback suggests lean to the model's own.
CORRECTIONS = 4.0  # For the examples, as far as they are corrections, which can earn nothing.
RECENT = 4.0
# Each graph's λ at full agreement. What the model never saw is worth more.
NEAR = 3.0
SIDE = 8.0
LINKS = 6.0
FEW_CORRECTIONS = 200  # With this many, they have half of their weight.

# A zero-shot model has not seen the features' classes, so more counts from the start.
ZERO_SHOT_BIAS = 0.7
ZERO_SHOT_CENTROIDS = 1.0
ZERO_SHOT_SPREADING = 0.7
ZERO_SHOT_LINEAR = 0.6
ZERO_SHOT_EXAMPLES = 3.0
FEW_LABELS = 60

# Each pair gives the values at which a source starts to count, and counts in full.
NEWS = (0.45, 0.65)  # The radius. The model scores close neighbours alike, so they bring no news.
GRAPH_KAPPA = (0.1, 0.7)
GRAPH_BACKING = (0.45, 0.6)
GRAPH_MEMBERS = (10, 100)  # For a model that is not linear.
ORDER_KAPPA = (0.15, 0.6)
BLIPS = (0.07, 0.15)
CENTROID_KAPPA = (0.05, 0.15)  # Between neighbours. Noise has centroids too.
CENTROID_MEMBERS = (10, 30)  # The means of fewer are mostly noise.
BACKING = (0.5, 0.62)
WANDER = (0.002, 0.012)
BURSTS = (0.005, 0.02)  # Of wander too.
RUNS = (0.35, 0.6)  # Of wander too. Each class then has a period of its own, which skews its mean.
TIGHT = (0.7, 0.8)  # κ between neighbours, where the classes are clusters.
FIDELITY = (0.7, 0.85)
SIDE_KAPPA = (0.1, 0.5)
NOVELTY = (0.3, 0.7)  # The share of the side features that the model's own do not explain.
ZERO_SHOT_KAPPA = (0.1, 0.3)
EVENNESS = (0.3, 0.6)  # With less, a skewed stream cannot be told from a biased model.


@dataclass(frozen=True, slots=True, kw_only=True)
class Signals:
    """What is measured without labels. A κ is Cohen's, between the model's labels."""

    linearity: float | None  # The share of the scores that a linear map of the features explains.
    redundancy: float = 0.0  # The same for the side features.
    wander: float = 0.0  # How far the mix of classes moves.
    evenness: float = 1.0
    members: float = 0.0  # Items so far of a typical item's class.
    has_pairs: bool = False
    zero_shot: bool = False
    has_shift: bool = False  # The target shares come from feedback.
    smoothness: float | None = None  # A λ that the user fixed.
    features_kappa: float = 0.0
    features_radius: float = 0.0  # The typical squared distance to the k-th neighbour.
    side_features_kappa: float = 0.0
    side_features_radius: float = 0.0
    links_kappa: float = 0.0
    order_kappa: float = 0.0
    order_blips: float = 0.0
    side_centroids_kappa: float | None = None  # With the labels that side features foretell.
    backing: float = 0.5  # The share of neighbours that back the centroids' changes.
    fidelity: float = 1.0  # The share of the model's sure labels that the centroids give too.
    labels: int = 0  # Examples from feedback.
    corrections: int = 0  # Of those.


def prior_weights(signals: Signals) -> dict[str, float]:
    """A weight for every source that a stream may have, by name."""
    linear = _linear(signals.linearity)
    # A model that can bend its own borders has less need of a simple rule.
    simple = 0.25 + 0.75 * linear
    kappa, news = signals.features_kappa, ramp(signals.features_radius, *NEWS)
    # Side features must foretell the model's labels, or they may be noise, and must not follow from
    # its features, or it has already weighed them.
    side_kappa, novelty = signals.side_centroids_kappa, 1 - signals.redundancy
    side = ramp(side_kappa or 0.0, *SIDE_KAPPA) * ramp(novelty, *NOVELTY)
    # Centroids count when neighbours back their changes, or when tight clusters move under a
    # linear model.
    moving = ramp(signals.wander, *WANDER) * ramp(kappa, *TIGHT)
    centroids = max(
        ramp(signals.backing, *BACKING) * simple * news,
        moving * linear * ramp(signals.fidelity, *FIDELITY) * (1 - ramp(signals.wander, *RUNS)),
    )
    centroids *= ramp(kappa, *CENTROID_KAPPA) * ramp(signals.members, *CENTROID_MEMBERS)
    corrected = signals.corrections / (signals.corrections + FEW_CORRECTIONS)
    order = ramp(signals.order_kappa, *ORDER_KAPPA) * ramp(signals.order_blips, *BLIPS)

    def nearest(radius: float) -> float:
        # A model that bends its own borders knows more than the few neighbours of a new stream.
        need = linear + 0.7 * (1 - linear) * ramp(signals.members, *GRAPH_MEMBERS)
        return NEAR * need * ramp(radius, *NEWS) * ramp(signals.backing, *GRAPH_BACKING)

    def graph(full: float, kappa: float) -> float:
        fixed = signals.smoothness
        return full * ramp(kappa, *GRAPH_KAPPA) if fixed is None else fixed

    side_graph = nearest(signals.side_features_radius) if side_kappa is None else SIDE * side
    weights = dict.fromkeys(("bias", "frequency", "confusions", "linear", "spreading"), 0.0)
    weights |= score_weights(signals.linearity, signals.has_pairs) | {
        "proportions": ESTIMATED_SHARES if signals.has_shift else 1.0,
        "centroids": CENTROIDS * centroids,
        "side_centroids": side * simple,
        "examples": CORRECTIONS * corrected * news * ramp(kappa, *GRAPH_KAPPA),
        "recent": RECENT * simple * moving if signals.labels else 0.0,
        "order": ORDER * order,
        "features": graph(nearest(signals.features_radius), kappa),
        "side_features": graph(side_graph, signals.side_features_kappa),
        "links": graph(LINKS, signals.links_kappa),
    }
    if signals.zero_shot:
        weights |= {name: max(weights[name], least) for name, least in _zero_shot(signals).items()}
    return weights


def _zero_shot(signals: Signals) -> dict[str, float]:
    steady = 1 - ramp(signals.wander, *BURSTS)
    grouped = ramp(signals.features_kappa, *ZERO_SHOT_KAPPA)
    taught = steady * signals.labels / (signals.labels + FEW_LABELS)
    return {
        "bias": ZERO_SHOT_BIAS * steady * ramp(signals.evenness, *EVENNESS),
        "centroids": ZERO_SHOT_CENTROIDS * grouped,
        "spreading": ZERO_SHOT_SPREADING * grouped,
        "linear": ZERO_SHOT_LINEAR * taught,
        "examples": ZERO_SHOT_EXAMPLES * taught,
    }


def score_weights(linearity: float | None, has_pairs: bool) -> dict[str, float]:
    """Pairs know all that linear one-vs-all scores do, and the walk starts from those."""
    return {"model": 1 - _linear(linearity) if has_pairs else 1.0, "fusion": WALK, "pairs": PAIRS}


def _linear(linearity: float | None) -> float:
    """1 for a model that is linear in the features, and 0 for one that knows more than that."""
    return 0.5 if linearity is None else ramp(linearity, 0.9, 0.98)


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high`, and linear between."""
    return min(1.0, max(0.0, (value - low) / (high - low)))
