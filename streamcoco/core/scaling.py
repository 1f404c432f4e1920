"""A linear map that makes distances between raw features meaningful.

Columns are brought to comparable sizes, whitened by the shrunk within-class covariance, and
scaled so that the median item has length 1.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from streamcoco.core.arrays import Floats, Ints
from streamcoco.core.compiled import kernel

MAX_WHITENED = 512  # Wider features are only scaled by column: whitening costs d² an item.
COLUMN_SPREAD = 4.0  # Columns keep their relative sizes within this factor of the median one.
SHRINKAGE = 0.45
_FARTHEST = 1e4  # In typical lengths. Squared distances must fit float32.


class Scaling(NamedTuple):
    centre: Floats  # (d,) float64
    matrix: Floats  # (d, d) float32, or its diagonal (d,)

    def apply(self, features: Floats) -> Floats:
        centred = np.empty(features.shape, np.float32)
        _centre(features, self.centre, centred)
        points = centred.dot(self.matrix) if self.matrix.ndim == 2 else centred * self.matrix
        _rein_in(points)
        return points


@kernel
def _centre(features: Floats, centre: Floats, out: Floats) -> None:
    for row in range(len(features)):
        for column in range(len(centre)):
            out[row, column] = features[row, column] - centre[column]


@kernel
def _rein_in(points: Floats) -> None:
    limit = np.float32(_FARTHEST)
    for row in range(len(points)):
        for column in range(points.shape[1]):
            points[row, column] = min(max(points[row, column], -limit), limit)


def fit_scaling(features: Floats, groups: Ints | None, least: float = SHRINKAGE) -> Scaling:
    """Fit to features (n, d), given each row's class or -1. With none, nothing is whitened.

    `least` is the shrinkage of the covariance when there are many rows.
    """
    centre = np.quantile(features, 0.5, axis=0, method="lower")
    centred = features.astype(np.float64) - centre
    typical = _typical_rows(centred)
    centred = centred[typical]
    width = centred.shape[1]

    spread = centred.std(axis=0)
    varies = spread > 1e-12
    if not varies.any():
        return Scaling(np.zeros(width), np.zeros(width, np.float32))
    # A median is some item's own value, which must not outlive the item. So it is rounded.
    step = 2.0 ** np.floor(np.log2(np.where(varies, spread, 1) / 16))
    centre = np.round(centre / step) * step * varies
    usual = np.median(spread[varies])
    wanted = spread.clip(usual / COLUMN_SPREAD, usual * COLUMN_SPREAD) / usual
    matrix = np.divide(wanted, spread, out=np.zeros(width), where=varies)
    points = (centred * matrix).astype(np.float32)
    if groups is not None and width <= MAX_WHITENED and (groups[typical] >= 0).any():
        grouped = np.flatnonzero(groups[typical] >= 0)
        shrinkage = least + (1 - least) * width / (width + len(grouped))
        whitener = _whitener(points[grouped], groups[typical][grouped], shrinkage)
        points, matrix = points @ whitener, matrix[:, None] * whitener
    lengths = np.linalg.norm(points, axis=1)
    return Scaling(centre, (matrix / np.median(lengths[lengths > 0])).astype(np.float32, order="C"))


def _typical_rows(centred: Floats) -> Ints:
    """All rows but the few wild ones, which would otherwise set the scale alone."""
    spread = np.abs(centred).mean(axis=0)
    lengths = np.abs(centred) @ np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return np.flatnonzero(lengths <= 5 * np.quantile(lengths, 0.9, method="lower"))


def _whitener(points: Floats, groups: Ints, shrinkage: float) -> Floats:
    count, width = points.shape
    members = sparse.csr_array((np.ones(count, np.float32), (groups, np.arange(count))))
    points = points - points.mean(axis=0)
    means = (members @ points) / (members.sum(axis=1)[:, None] + 1)
    residuals = points - means[groups]
    covariance = (residuals.T @ residuals).astype(np.float64)
    covariance *= (1 - shrinkage) * width / np.trace(covariance)
    covariance += shrinkage * np.eye(width)
    inverse, _ = linalg.lapack.dtrtri(linalg.cholesky(covariance))
    return inverse.astype(np.float32)


def linearity(features: Floats, scores: Floats) -> float:
    """The share of the variance in scores (n, C) that a linear map of features (n, d) explains.

    It is measured leave-one-out, so that it stays honest when d is near n.
    """
    count, width = features.shape
    centred = features - features.mean(axis=0, dtype=np.float64)
    centred /= np.maximum(centred.std(axis=0), 1e-12)
    design = np.hstack([centred, np.ones((count, 1))])
    targets = scores - scores.mean(axis=0, dtype=np.float64)
    ridge = 1e-3
    if width < count:
        factor = linalg.cholesky(design.T @ design + ridge * np.eye(width + 1), lower=True)
        basis = linalg.solve_triangular(factor, design.T, lower=True)
        residuals = targets - basis.T @ (basis @ targets)
        residuals /= np.maximum(1 - (basis**2).sum(axis=0), 1e-9)[:, None]
    else:
        inverse = linalg.inv(design @ design.T + ridge * np.eye(count))
        residuals = inverse @ targets / inverse.diagonal()[:, None]
    total = (targets**2).sum()
    return float(max(0.0, 1 - (residuals**2).sum() / total)) if total > 0 else 0.0
