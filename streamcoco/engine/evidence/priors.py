"""Each source's weight before any label has tested it, from what the stream shows by itself."""

from dataclasses import dataclass

WALK = 0.25
PAIRS = 1.0
ORDER = 1.0
CENTROIDS = 0.7
EXAMPLES = 4.0
RECENT = 2.5
# Each graph's λ at full agreement. What the model never saw is worth more.
NEAR = 3.0
SIDE = 8.0
LINKS = 6.0
FEW_EXAMPLES = 200  # With this many, the examples have half of their weight.

# Each pair gives the values at which a source starts to count, and counts in full.
GRAPH_KAPPA = (0.1, 0.7)
GRAPH_MEMBERS = (10, 100)  # For a model that is not linear.
ORDER_KAPPA = (0.35, 0.6)
CENTROID_KAPPA = (0.05, 0.15)  # Between neighbours. Noise has centroids too.
CENTROID_MEMBERS = (10, 30)  # The means of fewer are mostly noise.
BACKING = (0.5, 0.62)
WANDER = (0.002, 0.012)
SIDE_KAPPA = (0.1, 0.5)
NOVELTY = (0.3, 0.7)  # The share of the side features that the model's own do not explain.


@dataclass(frozen=True, slots=True, kw_only=True)
class Signals:
    """What is measured without labels. A κ is Cohen's, between the model's labels."""

    linearity: float | None  # The share of the scores that a linear map of the features explains.
    redundancy: float = 0.0  # The same for the side features.
    wander: float = 0.0  # How far the mix of classes moves.
    members: float = 0.0  # Items so far of a typical item's class.
    has_pairs: bool = False
    smoothness: float | None = None  # A λ that the user fixed.
    features_kappa: float = 0.0
    features_radius: float = 0.0  # The typical squared distance to the k-th neighbour.
    side_features_kappa: float = 0.0
    side_features_radius: float = 0.0
    links_kappa: float = 0.0
    order_kappa: float = 0.0
    side_centroids_kappa: float | None = None  # With the labels that side features foretell.
    backing: float = 0.5  # The share of neighbours that back the centroids' changes.
    corrections: int = 0
    labels: int = 0
    zero_shot: bool = False
    evenness: float = 1.0
    classes: int = 2
    order_blips: float = 0.0
    fidelity: float = 1.0


BLIPS = (0.02, 0.1)
NEWS = (0.55, 0.9)
NEWS_FLOOR = 0.0
FIDELITY = (0.7, 0.85)
TIGHT = (0.7, 0.8)
GBACK = (0.45, 0.6)
ZS_BIAS = 0.7
ZS_EVEN = (0.3, 0.6)
ZS_CENTROIDS = 1.0
ZS_SPREAD = 0.7
ZS_MODEL = 0.6
ZS_KAPPA = (0.1, 0.3)
FAIR_EXAMPLES = 0.0
CORR = 4.0


def prior_weights(signals: Signals) -> dict[str, float]:
    """A weight for every source that a stream may have, by name."""
    linear = _linear(signals.linearity)
    # A model that can bend its own borders has less need of a simple rule.
    simple = 0.25 + 0.75 * linear
    # Side features must foretell the model's labels, or they may be noise, and must not follow from
    # its features, or it has already weighed them.
    side_kappa, novelty = signals.side_centroids_kappa, 1 - signals.redundancy
    side = ramp(side_kappa or 0.0, *SIDE_KAPPA) * ramp(novelty, *NOVELTY)
    # The model may know its own features better than centroids do. They count when neighbours back
    # their changes, or when a linear model meets a stream that moves.
    backed = ramp(signals.backing, *BACKING)
    tight = ramp(signals.features_kappa, *TIGHT) * ramp(signals.fidelity, *FIDELITY)
    earned = max(
        backed * simple * ramp(signals.features_radius, *NEWS),
        ramp(signals.wander, *WANDER) * linear * tight,
    )
    maturity = ramp(signals.members, *CENTROID_MEMBERS)
    corrections = signals.corrections

    def nearest(radius: float) -> float:
        # The model scores near twins alike, so very close neighbours bring it no news.
        news = NEWS_FLOOR + (1 - NEWS_FLOOR) * ramp(radius, *NEWS)
        # A model that bends its own borders knows more than the few neighbours of a new stream.
        return (
            NEAR
            * news
            * ramp(signals.backing, *GBACK)
            * (linear + 0.7 * (1 - linear) * ramp(signals.members, *GRAPH_MEMBERS))
        )

    def graph(full: float, kappa: float) -> float:
        fixed = signals.smoothness
        return full * ramp(kappa, *GRAPH_KAPPA) if fixed is None else fixed

    side_graph = nearest(signals.side_features_radius) if side_kappa is None else SIDE * side
    weights = score_weights(signals.linearity, signals.has_pairs) | {
        "proportions": 1.0,
        "centroids": CENTROIDS * ramp(signals.features_kappa, *CENTROID_KAPPA) * maturity * earned,
        "side_centroids": side * simple,
        "examples": CORR
        * corrections
        / (corrections + FEW_EXAMPLES)
        * ramp(signals.features_radius, *NEWS)
        * ramp(signals.features_kappa, *GRAPH_KAPPA),
        "recent": RECENT
        * simple
        * ramp(signals.features_kappa, *TIGHT)
        * ramp(signals.wander, *WANDER)
        * bool(signals.labels),
        "bias": 0.0,
        "choice": 0.0,
        "linear": 0.0,
        "confusions": 0.0,
        "spreading": 0.0,
        "order": ORDER
        * ramp(signals.order_kappa, *ORDER_KAPPA)
        * ramp(signals.order_blips, *BLIPS),
        "features": graph(nearest(signals.features_radius), signals.features_kappa),
        "side_features": graph(side_graph, signals.side_features_kappa),
        "links": graph(LINKS, signals.links_kappa),
    }
    if signals.zero_shot:
        steady = 1 - ramp(signals.wander, 0.005, 0.02)
        grouped = ramp(signals.features_kappa, *ZS_KAPPA)
        even = ramp(signals.evenness, *ZS_EVEN)
        weights["bias"] = ZS_BIAS * steady * even
        weights["centroids"] = max(weights["centroids"], ZS_CENTROIDS * grouped)
        weights["spreading"] = ZS_SPREAD * grouped
    return weights


def score_weights(linearity: float | None, has_pairs: bool) -> dict[str, float]:
    """Pairs know all that linear one-vs-all scores do, and the walk starts from those."""
    return {"model": 1 - _linear(linearity) if has_pairs else 1.0, "fusion": WALK, "pairs": PAIRS}


def _linear(linearity: float | None) -> float:
    """1 for a model that is linear in the features, and 0 for one that knows more than that."""
    return 0.5 if linearity is None else ramp(linearity, 0.9, 0.98)


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high`, and linear between."""
    return min(1.0, max(0.0, (value - low) / (high - low)))
