"""Reproduce the published results with `coclassify` and `fuse`.

    python -m benchmarks.published DATA

DATA holds recorded prediction streams (`NAME.npz`) and the whole citation data sets
(`raw/cora.npz`, `raw/citeseer.npz`). docs/published.md describes them. Exits with 1 when links
gain less than their targets.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.svm import LinearSVC

from streamcoco import Config, coclassify, fuse
from streamcoco.core.fusion import one_vs_all

SPLITS = 5
COMPONENTS = 64
SMOOTHNESS_GRID = (0.25, 0.5, 1, 2, 4, 8)
GROUP_SIZES = (25, 50, 100, 200, 400, 800, None)
# Points that links must gain: with λ chosen on the training half, and with the defaults.
TARGETS = {"cora": (7.0, 6.0), "citeseer": (2.5, 2.0)}


@dataclass(frozen=True)
class Group:
    """Items that are labelled together."""

    scores: np.ndarray
    features: np.ndarray
    truth: np.ndarray
    edges: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Group":
        edges = edges_among(self.edges, rows, len(self.truth))
        return Group(self.scores[rows], self.features[rows], self.truth[rows], edges)

    def base_accuracy(self) -> float:
        return percent(self.scores.argmax(axis=1) == self.truth)

    def accuracy(self, **settings: object) -> float:
        config = Config(score_kind="margin", **settings)
        labels = coclassify(self.scores, self.features, edges=self.edges, config=config)
        return percent(labels == self.truth)

    def true_shares(self) -> dict[int, int]:
        return dict(enumerate(np.bincount(self.truth, minlength=self.scores.shape[1])))


def percent(hits: np.ndarray) -> float:
    return 100 * float(np.mean(hits))


def edges_among(edges: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    position = np.full(count, -1)
    position[rows] = np.arange(len(rows))
    return position[edges][(position[edges] >= 0).all(axis=1)]


def half_split(data: dict[str, np.ndarray], seed: int) -> tuple[Group, float]:
    """The test half with a linear SVM's margins, and the λ that does best on the training half."""
    words, truth, edges = data["X"].astype(np.float32), data["y"], data["edges"]
    train, test = np.array_split(np.random.default_rng(seed).permutation(len(truth)), 2)
    features = PCA(COMPONENTS, random_state=0).fit(words[train]).transform(words)
    model = LinearSVC(random_state=0)

    def group(rows: np.ndarray, scores: np.ndarray) -> Group:
        return Group(scores, features[rows], truth[rows], edges_among(edges, rows, len(truth)))

    seen = (features[train], truth[train])
    rehearsal = group(train, cross_val_predict(model, *seen, method="decision_function"))
    best = max(SMOOTHNESS_GRID, key=lambda s: rehearsal.accuracy(smoothness=s, proportions=None))
    return group(test, model.fit(*seen).decision_function(features[test])), best


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n## {title}\n")
    for row in (header, ["---"] + ["--:"] * (len(header) - 1), *rows):
        print("|", " | ".join(row), "|")


def with_gain(accuracies: list[float], base: list[float]) -> str:
    gains = np.subtract(accuracies, base)
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return f"{np.mean(accuracies):.2f} ({gains.mean():+.2f} ± {error:.2f})"


def citation_table(splits: dict[str, list[tuple[Group, float]]]) -> list[str]:
    """Print the paper's table, and return the targets that were missed."""
    rows, misses = [], []
    for name, halves in splits.items():
        base = [half.base_accuracy() for half, _ in halves]
        for setting, target in zip(("λ from training", "defaults"), TARGETS[name], strict=True):
            links, shares = [], []
            for half, chosen in halves:
                fixed = {} if setting == "defaults" else {"smoothness": chosen, "proportions": None}
                links.append(half.accuracy(**fixed))
                shares.append(half.accuracy(**fixed | {"proportions": half.true_shares()}))
            cells = [f"{np.mean(base):.2f}", with_gain(links, base), with_gain(shares, base)]
            rows.append([f"{name}, {setting}", *cells, f"{target:+.1f}"])
            if np.mean(links) - np.mean(base) < target:
                misses.append(rows[-1][0])
    print_table("Links", ["", "model", "with links", "and true proportions", "target"], rows)
    return misses


def group_size_table(splits: dict[str, list[tuple[Group, float]]]) -> None:
    def gain(half: Group, size: int | None, with_shares: bool) -> float:
        count = len(half.truth)
        parts = np.array_split(np.arange(count), round(count / (size or count)))
        accuracies = [
            group.accuracy(proportions=group.true_shares() if with_shares else "auto")
            for group in (half[rows] for rows in parts)
        ]
        return np.average(accuracies, weights=list(map(len, parts))) - half.base_accuracy()

    rows = [
        [f"{name}, links{' and true proportions' * with_shares}"]
        + [
            f"{np.mean([gain(half, n, with_shares) for half, _ in halves]):+.1f}"
            for n in GROUP_SIZES
        ]
        for name, halves in splits.items()
        for with_shares in (False, True)
    ]
    print_table("Gain by group size", ["", *(str(size or "all") for size in GROUP_SIZES)], rows)


def modality_table(stream: dict[str, np.ndarray]) -> None:
    config = Config(score_kind=str(stream["score_kind"]))
    scores, features = stream["scores"], stream["features"]
    labels = [
        scores.argmax(axis=1),
        coclassify(scores, features, config=config),
        coclassify(scores, features, stream["extra"], config=config),
    ]
    row = ["mfeat", *(f"{percent(each == stream['label']):.1f}" for each in labels)]
    print_table("A second modality", ["", "model", "own features", "both modalities"], [row])


def features_table(streams: dict[str, dict[str, np.ndarray]]) -> None:
    """Micro-F1, which with one class for each item is accuracy."""
    rows = []
    for name, stream in streams.items():
        scores, truth, kind = stream["scores"], stream["label"], str(stream["score_kind"])
        multilabel = truth.ndim > 1
        own = one_vs_all(scores, kind, multilabel) > 0 if multilabel else scores.argmax(axis=1)
        base = 100 * f1_score(truth, own, average="micro")
        shares = (truth if multilabel else np.eye(scores.shape[1])[truth]).mean(axis=0)
        rows.append([name, f"{base:.1f}"])
        for proportions in ("auto", dict(enumerate(shares))):
            config = Config(score_kind=kind, multilabel=multilabel, proportions=proportions)
            labels = coclassify(scores, stream["features"], config=config)
            rows[-1].append(f"{100 * f1_score(truth, labels, average='micro') - base:+.1f}")
    print_table("Features alone", ["", "model", "features", "and true proportions"], rows)


def pair_votes(ovo: np.ndarray, classes: int) -> np.ndarray:
    """Pairs won by each class, with ties broken by the summed margins."""
    margins = np.zeros((len(ovo), classes, classes))
    margins[:, *np.triu_indices(classes, 1)] = ovo
    margins -= margins.transpose(0, 2, 1)
    total = margins.sum(axis=2)
    return (margins > 0).sum(axis=2) + total / (3 * (np.abs(total) + 1))


def fusion_table(streams: dict[str, dict[str, np.ndarray]]) -> None:
    rows = []
    for name, stream in streams.items():
        scores, ovo, truth = stream["scores"], stream["ovo"], stream["label"]
        kind = str(stream["score_kind"])
        ova = one_vs_all(scores, kind, multilabel=truth.ndim > 1)
        rankings = [scores, pair_votes(ovo, scores.shape[1]), fuse(ova, ovo)]
        if truth.ndim == 1:
            blend = coclassify(scores, ovo=ovo, config=Config(score_kind=kind))
            labels = [*(ranking.argmax(axis=1) for ranking in rankings), blend]
            rows.append([name, *(f"{percent(each == truth):.1f}" for each in labels)])
            continue
        for over, average in (("labels", "macro"), ("items", "samples")):
            figures = [100 * average_precision_score(truth, r, average=average) for r in rankings]
            rows.append([f"{name}, mAP over {over}", *(f"{value:.1f}" for value in figures), ""])
    print_table("Fusion", ["", "one-vs-all", "one-vs-one vote", "`fuse`", "`coclassify`"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Reproduce the published results.")
    parser.add_argument("data", type=Path, help="the folder of recorded streams")
    folder = parser.parse_args().data
    raw = {name: dict(np.load(folder / "raw" / f"{name}.npz")) for name in TARGETS}
    splits = {name: [half_split(raw[name], seed) for seed in range(SPLITS)] for name in raw}
    streams = {path.stem: np.load(path) for path in sorted(folder.glob("*.npz"))}

    misses = citation_table(splits)
    group_size_table(splits)
    features_table(streams)
    modality_table(streams["mfeat"])
    fusion_table({name: stream for name, stream in streams.items() if "ovo" in stream})
    if misses:
        sys.exit(f"Below target: {'; '.join(misses)}")


if __name__ == "__main__":
    main()
