"""Small prediction streams from real models."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression


@dataclass(frozen=True)
class Stream:
    classes: list[str]
    scores: np.ndarray
    features: np.ndarray
    truth: np.ndarray

    def __len__(self):
        return len(self.truth)

    def __getitem__(self, rows):
        return Stream(self.classes, self.scores[rows], self.features[rows], self.truth[rows])

    @property
    def labels(self):
        return [self.classes[column] for column in self.truth]

    @property
    def base_accuracy(self):
        return float(np.mean(self.scores.argmax(axis=1) == self.truth))


def predicted(features, truth, per_class, model=None):
    """Fit a model on the first few rows of each class, and return its answers for the rest."""
    count = truth.max() + 1
    train = np.concatenate([np.flatnonzero(truth == c)[:per_class] for c in range(count)])
    model = LogisticRegression(max_iter=1000) if model is None else model
    model.fit(features[train], truth[train])
    rest = np.setdiff1d(np.arange(len(truth)), train)
    return Stream(
        [f"c{column}" for column in range(count)],
        model.predict_proba(features[rest]).astype(np.float32),
        features[rest].astype(np.float32),
        truth[rest],
    )


@cache
def blobs(n=1000, classes=3, d=8, seed=0):
    """Overlapping Gaussian clusters, and a linear model that saw three rows of each."""
    random = np.random.default_rng(seed)
    truth = np.concatenate([np.tile(np.arange(classes), 3), random.integers(classes, size=n)])
    centres = random.normal(size=(classes, d)) * 3 / np.sqrt(d)
    return predicted(centres[truth] + random.normal(size=(len(truth), d)), truth, per_class=3)


@cache
def digits(per_class=5):
    """scikit-learn's handwritten digits, shuffled, and a linear model that saw a few of each."""
    features, truth = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(truth))
    return predicted(features[order] / 16, truth[order], per_class)


@cache
def biased(n=3000, classes=5, d=24, seed=0):
    """Clear clusters, and a model that knows them only roughly and favours some classes."""
    random = np.random.default_rng(seed)
    truth, centres = random.integers(classes, size=n), random.normal(size=(classes, d)) * 0.6
    features = centres[truth] + random.normal(size=(n, d))
    guesses = centres + 0.5 * random.normal(size=(classes, d))
    odds = np.exp(0.25 * features @ guesses.T + np.linspace(0, 1.5, classes))
    scores = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
    names = [f"c{column}" for column in range(classes)]
    return Stream(names, scores, features.astype(np.float32), truth)
