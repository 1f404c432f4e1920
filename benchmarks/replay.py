"""Replaying recorded prediction streams through the public interface. See docs/accuracy.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamcoco import Config, Relabeler

Stream = dict[str, Any]
FEEDBACK_SHARE = 0.05
ARGUMENTS = {"scores": "scores", "features": "features", "ovo": "ovo", "extra": "side_features"}


@dataclass(frozen=True)
class Regime:
    """What streamcoco is given besides scores and features."""

    side: bool = True
    shares: bool = False
    hold_out: bool = False
    feedback: str | None = None  # A `kind` of feedback.
    delay: int = 256
    batch: int = 128


REGIMES = {
    "plain": Regime(side=False),
    "side": Regime(),
    "shares": Regime(shares=True),
    "labelled": Regime(hold_out=True, feedback="sample"),
}


class Answers(NamedTuple):
    probabilities: np.ndarray
    finalized: list[Any]


def load(folder: Path, multilabel: bool = False) -> dict[str, Stream]:
    streams = {path.stem: dict(np.load(path)) for path in sorted(folder.glob("*.npz"))}
    return {name: each for name, each in streams.items() if (each["label"].ndim > 1) == multilabel}


def replay(stream: Stream, regime: Regime) -> Answers:
    """Classes are column numbers, and ids are row numbers."""
    scores, truth = stream["scores"], stream["label"]
    count, classes = scores.shape
    keys = [key for key in list(ARGUMENTS)[: 4 if regime.side else 2] if key in stream]
    columns = {ARGUMENTS[key]: stream[key] for key in keys}
    columns["ids"] = ids = np.arange(count).astype(str)
    if regime.side and "edges" in stream:
        columns["links"] = [[] for _ in ids]
        for earlier, later in np.sort(stream["edges"], axis=1):
            columns["links"][later].append(str(earlier))

    settings: dict[str, Any] = {"multilabel": truth.ndim > 1}
    if regime.shares:
        settings["proportions"] = dict(enumerate(np.bincount(truth, minlength=classes).tolist()))
    relabeler = Relabeler(range(classes), Config(score_kind=str(stream["score_kind"]), **settings))
    if regime.hold_out:
        hold_out = {ARGUMENTS[key]: stream[f"val_{key}"] for key in keys}
        relabeler.calibrate(labels=named(stream["val_label"]), **hold_out)

    probabilities, finalized = np.zeros(scores.shape), []
    for start, due in _schedule(count, regime):
        if regime.feedback == "correction":
            due = due[probabilities[due].argmax(axis=1) != truth[due]]
        if regime.feedback and len(due):
            relabeler.feedback(ids[due], named(truth[due]), kind=regime.feedback)
        rows = slice(start, start + regime.batch)
        result = relabeler.push(**{name: column[rows] for name, column in columns.items()})
        probabilities[rows] = result.probabilities
        finalized += result.finalized.labels
    return Answers(probabilities, finalized + relabeler.flush().labels)


def gain(stream: Stream, labels: Any) -> float:
    """Points of accuracy over the model's own labels."""
    truth = stream["label"]
    return 100 * float(np.mean(labels == truth) - np.mean(stream["scores"].argmax(axis=1) == truth))


def gains(streams: dict[str, Stream], regime: Regime) -> np.ndarray:
    """Each stream's gain for the labels given on arrival."""
    return np.array(
        [gain(each, replay(each, regime).probabilities.argmax(axis=1)) for each in streams.values()]
    )


def named(truth: np.ndarray) -> list[Any]:
    return truth.tolist() if truth.ndim == 1 else [np.flatnonzero(row).tolist() for row in truth]


def show(*cells: object) -> None:
    """Print one row of a Markdown table."""
    texts = (f"{cell:+.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def heading(*names: str) -> None:
    print()
    show(*names)
    show(*["---"] * len(names))


def _schedule(count: int, regime: Regime) -> Iterator[tuple[int, np.ndarray]]:
    """Each call's first row, and the rows whose labels are revealed before it."""
    waiting = np.flatnonzero(np.random.default_rng(0).random(count) < FEEDBACK_SHARE)
    for start in range(0, count, regime.batch):
        due, waiting = np.split(waiting, [np.searchsorted(waiting, start - regime.delay)])
        yield start, due
