"""The gain on recorded streams in each regime, and under harder conditions.

python -m benchmarks.accuracy DATA [--quick]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import f1_score, recall_score

from benchmarks.replay import (
    REGIMES,
    Answers,
    Regime,
    Stream,
    gain,
    gains,
    heading,
    load,
    replay,
    show,
)

WINDOW = 2048


def scoreboard(streams: dict[str, Stream]) -> None:
    answers = {
        name: [replay(stream, regime) for stream in streams.values()]
        for name, regime in REGIMES.items()
    }

    def table(measure) -> np.ndarray:
        return np.array([list(map(measure, streams.values(), row)) for row in answers.values()])

    arrival = table(lambda stream, given: gain(stream, given.probabilities.argmax(axis=1)))
    heading("stream", "model", *REGIMES)
    for (name, stream), row in zip(streams.items(), arrival.T, strict=True):
        base = 100 * np.mean(stream["scores"].argmax(axis=1) == stream["label"])
        show(name, f"{base:.1f}", *(f"{value:+.1f}" for value in row))
    show("**mean**", "", *arrival.mean(axis=1))
    show("**worst**", "", *arrival.min(axis=1))
    show("mean, finalized", "", *table(lambda s, given: gain(s, given.finalized)).mean(axis=1))
    show("mean, balanced accuracy", "", *table(balanced_gain).mean(axis=1))

    ours = map(log_loss, streams.values(), (given.probabilities for given in answers["labelled"]))
    scaled = (log_loss(stream, temperature_scaled(stream)) for stream in streams.values())
    print(f"\nMean log loss: {np.mean(list(ours)):.3f} labelled, ", end="")
    print(f"{np.mean(list(scaled)):.3f} for the temperature-scaled model.")


def conditions(streams: dict[str, Stream]) -> None:
    """Feedback is measured on the streams that are long enough to get some."""
    heading("condition", "streams", "mean", "worst")
    for name, regime in REGIMES.items():
        points = gains(streams, replace(regime, batch=1))
        show(f"{name}, one item a call", len(points), points.mean(), points.min())
    heading("feedback, with no hold-out rows", "streams", "mean", "worst", "over none", "worst")
    for name, regime in {
        "samples": Regime(feedback="sample"),
        "samples, five windows late": Regime(feedback="sample", delay=5 * WINDOW),
        "corrections only": Regime(feedback="correction"),
    }.items():
        long = {key: each for key, each in streams.items() if len(each["label"]) > regime.delay}
        if long:
            points = gains(long, regime)
            added = points - gains(long, Regime())
            show(name, len(points), points.mean(), points.min(), added.mean(), added.min())


def multilabel(streams: dict[str, Stream]) -> None:
    heading("micro-F1", "model", "plain", "side", "labelled")
    for name, stream in streams.items():
        marks = [stream["scores"] > (0.5 if stream["score_kind"] == "prob" else 0)]
        for regime in ("plain", "side", "labelled"):
            marks.append(replay(stream, REGIMES[regime]).probabilities > 0.5)
        show(name, *(f"{100 * f1_score(stream['label'], m, average='micro'):.1f}" for m in marks))


def balanced_gain(stream: Stream, answers: Answers) -> float:
    truth = stream["label"]
    ours, base = (
        recall_score(truth, scores.argmax(axis=1), labels=np.unique(truth), average="macro")
        for scores in (answers.probabilities, stream["scores"])
    )
    return 100 * (ours - base)


def log_loss(stream: Stream, probabilities: np.ndarray, truth: str = "label") -> float:
    right = probabilities[np.arange(len(probabilities)), stream[truth]]
    return float(-np.log(np.maximum(right, 1e-6)).mean())


def temperature_scaled(stream: Stream) -> np.ndarray:
    """The model's probabilities at the temperature that is best on the hold-out rows."""

    def at(log_factor: float, key: str) -> np.ndarray:
        scores = stream[key].astype(float)
        logits = np.log(scores + 1e-6) if stream["score_kind"] == "prob" else scores
        return softmax(np.exp(log_factor) * logits, axis=1)

    best = minimize_scalar(
        lambda x: log_loss(stream, at(x, "val_scores"), "val_label"), bounds=(-5, 5)
    )
    return at(best.x, "scores")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of recorded streams")
    parser.add_argument("--quick", action="store_true", help="only the first table")
    arguments = parser.parse_args()
    streams = load(arguments.data)
    scoreboard(streams)
    if not arguments.quick:
        multilabel(load(arguments.data, multilabel=True))
        conditions(streams)


if __name__ == "__main__":
    main()
