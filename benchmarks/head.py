"""What a user could do with the labelled regime's labels instead: refit a logistic head."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from benchmarks.replay import DELAY, Stream, sampled_rows

REFIT = 512  # Items.
SEARCH = 2048  # The penalty is chosen anew this often.
PENALTIES = [0.01, 0.1, 1.0]


def refitted_head(stream: Stream) -> np.ndarray:
    """Labels from a head on scores and features, wherever it beat the model in cross-validation."""
    held = len(stream["val_label"])
    scores, features, truth = (
        np.concatenate([stream[f"val_{key}"], stream[key]])
        for key in ("scores", "features", "label")
    )
    logits = np.log(scores + 1e-3) if stream["score_kind"] == "prob" else scores
    parts = (logits - logits.mean(axis=1, keepdims=True), features.astype(np.float32))
    parts = (part - part[:held].mean(axis=0) for part in parts)
    inputs = np.hstack([part / (part[:held].std() + 1e-9) for part in parts])
    is_labelled = np.append(np.ones(held, bool), sampled_rows(len(truth) - held))
    base = scores.argmax(axis=1)
    labels, splits = base.copy(), ShuffleSplit(3, test_size=0.25, random_state=0)
    search = GridSearchCV(LogisticRegression(), {"C": PENALTIES}, cv=splits, refit=False)
    for start in range(held, len(truth), REFIT):
        known = np.flatnonzero(is_labelled[: max(held, start - DELAY)])
        with warnings.catch_warnings(action="ignore"):  # Of convergence, and of rare classes.
            if (start - held) % SEARCH == 0:
                search.fit(inputs[known], truth[known])
            if search.best_score_ > np.mean(base[known] == truth[known]):
                head = LogisticRegression(**search.best_params_).fit(inputs[known], truth[known])
                labels[start : start + REFIT] = head.predict(inputs[start : start + REFIT])
    return labels[held:]
