"""`coclassify` and `fuse`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamcoco.config import Config, shown
from streamcoco.core.archive import fill_missing
from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.batch import Batch
from streamcoco.core.cuts import solve
from streamcoco.core.energy import Edges
from streamcoco.core.fusion import ALPHA, BETA, random_walk
from streamcoco.core.scaling import linearity
from streamcoco.engine.costs import Costs
from streamcoco.errors import InputError
from streamcoco.inputs import Reader
from streamcoco.inputs.containers import column_names, rows_of
from streamcoco.inputs.matrices import check_and_absorb, matrix_of
from streamcoco.inputs.scores import read_ovo
from streamcoco.whole_set.alternation import shares_of, steer
from streamcoco.whole_set.graphs import (
    agreement,
    joint_points,
    link_graph,
    nearest_graph,
    read_pairs,
)
from streamcoco.whole_set.unaries import class_scores, label_scores, sharpness

_DEFAULTS = Config()
_MAX_BETA = 1e6

# The automatic λ is the graph's strength, times a gate that opens as κ goes from 0.1 to 0.5.
_GATE = (0.1, 0.5)
_LINK_STRENGTH = 5.0
_FEATURE_STRENGTH = 2.0
# A model that is far from linear in the features (by R²) knows more than their neighbours do.
_LINEARITY = (0.75, 0.9)
_NONLINEAR_SHARE = 0.2
_LINEARITY_ROWS = 2048


class _Graph(NamedTuple):
    edges: Edges
    strength: float


def coclassify(
    scores: Any,
    features: Any = None,
    side_features: Any = None,
    edges: Any = None,
    ovo: Any = None,
    config: Config = _DEFAULTS,
) -> Ints:
    """Label n items together, by minimising

        E(y) = Σ_i −f_i(y_i) + λ Σ_i 1/|N_i| Σ_(j∈N_i) w_ij [y_i ≠ y_j] + n μ Σ_c |p_c(y) − Q_c|

    Args:
        scores: (n, C) outputs of the model, or (n,) for the second of two classes.
        features: (n, d) vectors in which similar items are close.
        side_features: (n, e) a second modality. Neighbours are found in both together.
        edges: (m, 2) row numbers of related items. They replace the nearest neighbours, and the
            features then weight them.
        ovo: (n, C(C-1)/2) one-vs-one margins, positive for a pair's first class.
        config: `score_kind`, `neighbors`, `metric`, `smoothness`, `proportions`, `multilabel`,
            `thresholds` and `class_weights` apply. Classes are named by their column's number or
            header. `proportions` may also have other names, in column order.

    Returns:
        (n,) column numbers, or in multi-label mode (n, C) of 0 and 1.
    """
    if not isinstance(config, Config):
        raise InputError(f"config must be a streamcoco.Config, not {shown(config)}.")
    values = matrix_of("scores", rows_of("scores", scores))
    if len(values) == 0:
        return np.zeros(values.shape if config.multilabel else 0, np.int64)
    reader = Reader(_classes(values.shape[1], column_names(scores), config), config)
    batch = reader.batch(scores=values, features=features, side_features=side_features, ovo=ovo)
    pairs = None if edges is None else read_pairs(edges, len(batch))
    shares, tilt = reader.proportions, Costs(reader.classes, config).tilt

    if not config.multilabel:
        gains = class_scores(batch.scores, config.score_kind, batch.ovo) + tilt
        return _label(gains, _graph(batch, pairs, gains, config), shares, config)
    margins = label_scores(batch.scores, config.score_kind, batch.ovo) + tilt
    graph = _graph(batch, pairs, margins, config)
    columns = []
    for column, margin in enumerate(margins.T):
        target = None if shares is None else np.array([1 - shares[column], shares[column]])
        columns.append(_label(np.column_stack([0 * margin, margin]), graph, target, config))
    return np.column_stack(columns)


def fuse(ova: Any, ovo: Any, alpha: float = ALPHA, beta: float = BETA) -> Floats:
    """Combine one-vs-all and one-vs-one margins by a random walk over the classes.

    Args:
        ova: (n, C) one-vs-all margins.
        ovo: (n, C(C-1)/2) margins for the pairs (0,1), (0,2), ...; positive favours the first.
        alpha: The chance that the walker follows the pairs instead of restarting from `ova`.
        beta: The slope of the sigmoid that turns margins into weights.

    Returns:
        (n, C) rows that sum to 1. They rank classes well, but are too flat to be confidences.
    """
    if not (isinstance(alpha, Real) and 0 <= alpha < 1):
        raise InputError(f"alpha must be from 0 to below 1, not {shown(alpha)}.")
    if not (isinstance(beta, Real) and 0 < beta <= _MAX_BETA):
        raise InputError(f"beta must be above 0 and at most {_MAX_BETA:,.0f}, not {shown(beta)}.")
    margins = matrix_of("ova", rows_of("ova", ova))
    if len(margins) == 0:
        return np.zeros(margins.shape)
    if margins.shape[1] == 0:
        raise InputError("ova has no columns. Send one margin for each class.")
    digests = np.zeros(len(margins), np.uint64)
    check_and_absorb("ova", margins, digests)
    if margins.shape[1] == 1:
        margins = np.hstack([-margins, margins])
    return random_walk(margins, read_ovo(ovo, margins.shape[1], digests), float(alpha), float(beta))


def _classes(width: int, headers: list[Any] | None, config: Config) -> list[Any]:
    """Names for the columns, by which the config's classes can be matched to them."""
    numbers = list(range(width if config.multilabel else max(width, 2)))
    texts = [str(header).removeprefix("score_") for header in headers or ()]
    if not isinstance(config.proportions, Mapping):
        costly = set(map(str, config.stated_costs))
        return texts if costly and costly <= set(texts) and len(texts) == len(numbers) else numbers
    names = list(config.proportions)
    if len(names) != len(numbers):
        raise InputError(
            f"proportions has {len(names)} shares for {len(numbers)} classes. Give one for each."
        )
    for candidates in (texts, numbers):
        if set(map(str, candidates)) == set(map(str, names)):
            return candidates
    return names


def _graph(batch: Batch, pairs: Ints | None, gains: Floats, config: Config) -> _Graph | None:
    if config.smoothness == 0 or len(batch) < 2:
        return None
    views = [
        fill_missing(view, view[:0]) if np.isnan(view).any() else view
        for view in (batch.features, batch.side_features)
        if view is not None
    ]
    points = joint_points(views, gains.argmax(axis=1), config.metric) if views else None
    if pairs is not None:
        return _Graph(link_graph(pairs, len(batch), points), _LINK_STRENGTH)
    if points is None:
        return None
    strength = _FEATURE_STRENGTH
    if config.smoothness == "auto" and batch.side_features is None:
        sample = slice(None, None, -(-len(batch) // _LINEARITY_ROWS))
        fit = linearity(points[sample], gains[sample] - gains[sample].mean(axis=1, keepdims=True))
        strength *= float(np.interp(fit, _LINEARITY, (_NONLINEAR_SHARE, 1)))
    return _Graph(nearest_graph(points, config.neighbors), strength)


def _label(gains: Floats, graph: _Graph | None, target: Floats | None, config: Config) -> Ints:
    """Minimise one energy. It is scaled to nats, in which the multipliers' limits are set."""
    own = gains.argmax(axis=1)
    scale = sharpness(gains)
    costs = -scale * (gains - gains.max(axis=1, keepdims=True))
    if graph is None:
        edges = Edges.join([])
    elif config.smoothness == "auto":
        gate = float(np.interp(agreement(graph.edges, own), _GATE, (0, 1)))
        edges = Edges.join([(graph.edges, gate * graph.strength)])
    else:
        edges = Edges.join([(graph.edges, scale * config.smoothness)])
    smoothed = solve(costs, edges, own)
    if config.proportions is None:
        return smoothed.labels
    if target is None:  # Smoothing favours large classes, so undo half of the drift it caused.
        classes = gains.shape[1]
        target = (shares_of(own, classes) + shares_of(smoothed.labels, classes)) / 2
    return steer(costs, edges, smoothed, target)
