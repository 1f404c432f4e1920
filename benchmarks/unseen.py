"""The gain on data sets that played no part in choosing any constant. They ship in dependencies.

python -m benchmarks.unseen
"""

import numpy as np
from river import datasets
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks.replay import REGIMES, Stream, gains, heading, show

SPLITS = 5
MODELS = {
    "linear": LogisticRegression(),
    "naive Bayes": GaussianNB(),
    "forest": RandomForestClassifier(random_state=0),
    "network": MLPClassifier(max_iter=3000, random_state=0),
}


def from_river(dataset) -> tuple[np.ndarray, np.ndarray]:
    rows, labels = zip(*dataset, strict=True)
    return np.array([list(row.values()) for row in rows]), np.array(labels, np.int64)


def recorded(features: np.ndarray, truth: np.ndarray, model, seed: int) -> Stream:
    """A tenth of the rows train the model, a tenth are held out, and the rest are the stream."""
    order, tenth = np.random.default_rng(seed).permutation(len(truth)), len(truth) // 10
    train, held, live = np.split(order, [tenth, 2 * tenth])
    features = StandardScaler().fit(features[train]).transform(features)
    scores = model.fit(features[train], truth[train]).predict_proba(features)
    stream = {"score_kind": "prob"}
    for key, column in {"scores": scores, "features": features, "label": truth}.items():
        stream |= {key: column[live], f"val_{key}": column[held]}
    return stream


def main() -> None:
    data = {
        "bananas": from_river(datasets.Bananas()),
        "breast cancer": load_breast_cancer(return_X_y=True),
        "phishing": from_river(datasets.Phishing()),
    }
    regimes, table = ("plain", "shares", "labelled"), []
    heading("data and model", "model", *regimes)
    for name, (features, truth) in data.items():
        for kind, model in MODELS.items():
            streams = {str(seed): recorded(features, truth, model, seed) for seed in range(SPLITS)}
            base = np.mean([s["scores"].argmax(axis=1) == s["label"] for s in streams.values()])
            table.append([gains(streams, REGIMES[regime]).mean() for regime in regimes])
            show(f"{name}, {kind}", f"{100 * base:.1f}", *(f"{each:+.1f}" for each in table[-1]))
    show("**mean**", "", *np.mean(table, axis=0))


if __name__ == "__main__":
    main()
