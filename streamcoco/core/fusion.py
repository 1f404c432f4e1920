"""Random-walk fusion of one-vs-all margins s with one-vs-one margins r (Sánchez and Redolfi).

    q_c ∝ σ(β s_c)      a_ij = σ(β r_ji), a_ii = 0      P = a with rows scaled to sum 1
    π = (1 − α) (I − α Pᵀ)⁻¹ q

π is where a walker ends up who moves from the loser of a pair to its winner, and restarts from q
with probability 1 − α. Pairs are ordered (0,1), (0,2), ..., and positive favours the first.
"""

import numpy as np
from scipy.special import expit, log_expit, softmax

from streamcoco.core.arrays import Floats
from streamcoco.core.compiled import allocating_kernel

ALPHA = 0.6
BETA = 2.0
_CHUNK_BYTES = 16 << 20
_SATURATED = 200.0  # A class that wins every pair by more than this would have an all-zero row.


def random_walk(ova: Floats, ovo: Floats, alpha: float = ALPHA, beta: float = BETA) -> Floats:
    """π (n, C) for margins ova (n, C) and ovo (n, C(C-1)/2). O(C³) for each item."""
    count, classes = ova.shape
    restart = softmax(log_expit(beta * ova.astype(np.float64)), axis=1)
    if classes == 2:  # The walker can only swap sides, so the margin itself has to speak.
        first_wins = expit(beta * ovo.astype(np.float64))
        return (1 - alpha) * restart + alpha * np.hstack([first_wins, 1 - first_wins])
    firsts, seconds = np.triu_indices(classes, 1)
    stationary = np.empty((count, classes))
    step = max(1, _CHUNK_BYTES // (8 * classes**2))
    for start in range(0, count, step):
        rows = slice(start, start + step)
        margins = np.clip(beta * ovo[rows].astype(np.float64), -_SATURATED, _SATURATED)
        flow = np.zeros((len(margins), classes, classes))  # flow[j, i] = a_ij
        flow[:, firsts, seconds] = expit(margins)
        flow[:, seconds, firsts] = expit(-margins)
        flow *= -alpha / flow.sum(axis=1, keepdims=True)
        flow += np.eye(classes)
        stationary[rows] = np.linalg.solve(flow, (1 - alpha) * restart[rows, :, None])[:, :, 0]
    return stationary


@allocating_kernel
def worst_margins(ovo: Floats, classes: int) -> Floats:
    """Each class's margin (n, C) in the pair that it does worst in."""
    worst = np.full((len(ovo), classes), np.inf, np.float32)
    for item in range(len(ovo)):
        pair = 0
        for first in range(classes):
            for second in range(first + 1, classes):
                worst[item, first] = min(worst[item, first], ovo[item, pair])
                worst[item, second] = min(worst[item, second], -ovo[item, pair])
                pair += 1
    return worst


def log_odds(probabilities: Floats, floor: float = 1e-6) -> Floats:
    """One-vs-all margins from probabilities."""
    return np.log((probabilities + floor) / (1 - probabilities + floor))


def one_vs_all(scores: Floats, score_kind: str, multilabel: bool) -> Floats:
    """Any kind of scores as one-vs-all margins."""
    if score_kind == "prob":
        return log_odds(scores)
    if score_kind != "margin" and not multilabel:
        return log_odds(softmax(scores.astype(np.float64), axis=1))
    return scores
