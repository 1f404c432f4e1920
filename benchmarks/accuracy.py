"""The gain on recorded streams in each regime, beside a refitted head.

python -m benchmarks.accuracy DATA... [--each] [--batch 1]
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.head import refitted_head
from benchmarks.replay import (
    REGIMES,
    Outcome,
    Regime,
    Stream,
    gain,
    heading,
    load,
    on_all_cores,
    outcome,
    replay,
    show,
)


class Run(NamedTuple):
    arrival: Outcome
    finalized: float  # The gain of the finalized labels.
    log_loss: float  # Over the model's, or NaN for margins.
    interval: tuple[float, float] | None  # In points, as reported at the end.


def run(regime: Regime, stream: Stream) -> Run:
    answers, truth, kind = replay(stream, regime), stream["label"], stream["score_kind"]
    model = stream["scores"].astype(float)
    if kind != "prob":
        model = np.exp(model - np.logaddexp.reduce(model, axis=1, keepdims=True))
    ours, theirs = (
        -np.log(each[np.arange(len(truth)), truth].clip(1e-6)).mean()
        for each in (answers.probabilities, model)
    )
    reported = answers.stats.accuracy
    return Run(
        outcome(stream, answers.labels, keeps_balance=not regime.shares),
        gain(stream, answers.finalized),
        np.nan if kind == "margin" else ours / max(theirs, 1e-6),
        reported and (100 * reported.gain_low, 100 * reported.gain_high),
    )


def summary(outcomes: list[Outcome]) -> list[object]:
    """The mean, the median, the worst, and how many were harmed."""
    points, harmed = np.transpose(outcomes)
    return [points.mean(), np.median(points), points.min(), f"{harmed.sum():.0f} of {len(harmed)}"]


def scoreboard(
    streams: dict[str, Stream], batch: int = 128, each: bool = False
) -> dict[str, list[Outcome]]:
    """Prints the tables, and returns every outcome by regime."""
    runs = {
        name: on_all_cores(partial(run, replace(regime, batch=batch)), streams.values())
        for name, regime in REGIMES.items()
    }
    head = on_all_cores(lambda stream: outcome(stream, refitted_head(stream)), streams.values())
    if each:
        heading("stream", "model", *REGIMES, "head")
        for row, (name, stream) in enumerate(streams.items()):
            base = 100 * np.mean(stream["scores"].argmax(axis=1) == stream["label"])
            outcomes = [*(column[row].arrival for column in runs.values()), head[row]]
            show(name, f"{base:.1f}", *(f"{it.gain:+.1f}{'!' * it.harmed}" for it in outcomes))
    heading("regime", "mean", "median", "worst", "harmed", "finalized", "median log loss")
    for name, column in runs.items():
        arrival, finalized, losses, _ = zip(*column, strict=True)
        show(name, *summary(arrival), np.mean(finalized), f"{np.nanmedian(losses):.0%}")
    show("a refitted head", *summary(head), "", "")
    heading("labels", "mean width of the interval", "covers the true gain")
    for name in ("sampled", "asked"):
        rows = [(*each.interval, each.arrival.gain) for each in runs[name] if each.interval]
        low, high, true = np.transpose(rows)
        show(name, f"{np.mean(high - low):.1f}", f"{np.mean((low <= true) & (true <= high)):.0%}")
    outcomes = {name: [each.arrival for each in column] for name, column in runs.items()}
    return outcomes | {"a refitted head": head}


def multilabel(streams: dict[str, Stream]) -> None:
    regimes = ("plain", "side", "labelled")
    heading("micro-F1", "model", *regimes)
    for name, stream in streams.items():
        marks = [stream["scores"] > (0.5 if stream["score_kind"] == "prob" else 0)]
        marks += [replay(stream, REGIMES[regime]).labels for regime in regimes]
        show(name, *(f"{100 * f1_score(stream['label'], m, average='micro'):.1f}" for m in marks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="folders of recorded streams")
    parser.add_argument("--each", action="store_true", help="a row for each stream; ! marks harm")
    parser.add_argument("--batch", type=int, default=128, help="items in a call")
    arguments = parser.parse_args()
    scoreboard(load(*arguments.data), arguments.batch, arguments.each)
    if streams := load(*arguments.data, multilabel=True):
        multilabel(streams)


if __name__ == "__main__":
    main()
