"""Streams the digits through the service, and scores the answers as they were given."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from rich.console import Console
from rich.progress import track
from rich.table import Table

from streamcoco.client import Client
from streamcoco.demo.digits import CLASSES, TRAINING_ROWS, Predictions, predict_digits
from streamcoco.serving.launcher import LocalServer

_BATCH = 32
_WATCH_BATCH = 5
_WATCH_ITEMS_PER_SECOND = 20
_FEEDBACK_SHARE = 0.5
_FEEDBACK_DELAY = 8  # Batches.


@dataclass(slots=True)
class Tally:
    items: int = 0
    base_correct: int = 0
    fixed: int = 0
    broken: int = 0

    @property
    def before(self) -> float:
        return self.base_correct / self.items

    @property
    def after(self) -> float:
        return (self.base_correct + self.fixed - self.broken) / self.items

    def relabel(self, client: Client, batch: Predictions) -> None:
        """Send a batch without its true labels, and score the answers against them."""
        answers = client.relabel(scores=batch.scores, features=batch.pixels, ids=batch.ids)
        for truth, base, label in zip(
            batch.truth, answers.base_labels, answers.labels, strict=True
        ):
            self.items += 1
            self.base_correct += base == truth
            self.fixed += label == truth != base
            self.broken += base == truth != label


def run_demo(*, watch: bool) -> None:
    console = Console(highlight=False, soft_wrap=True)
    predictions = predict_digits(seed=0)
    console.print(
        f"[bold]The model:[/] logistic regression, trained on {TRAINING_ROWS} of scikit-learn's "
        "handwritten digits.\n"
        f"[bold]streamcoco gets:[/] its probabilities and the pixels of the other "
        f"{len(predictions):,} images,\nin random order, {_BATCH} a call. No true labels, and "
        "default settings.\n"
        "Starting the service. The first start compiles its kernels, which takes a minute or so."
    )
    with LocalServer() as server:
        with Client(server.url, stream="unlabelled", classes=CLASSES) as client:
            tally, started = Tally(), time.perf_counter()
            for batch in track(predictions.batches(_BATCH), "Streaming", console=console):
                tally.relabel(client, batch)
            console.print(_summary(tally, time.perf_counter() - started))
            client.delete()
        if watch:
            with Client(server.url, stream="digits", classes=CLASSES) as client:
                _watch(client, server.url, console)


def _summary(tally: Tally, seconds: float) -> Table:
    table = Table(box=None, show_header=False, padding=(0, 2))
    table.add_column()
    table.add_column(justify="right", style="bold")
    table.add_row("Accuracy before (model alone)", f"{tally.before:.1%}")
    table.add_row("Accuracy after (with streamcoco)", f"{tally.after:.1%}")
    table.add_row("Gain, in points", f"{100 * (tally.after - tally.before):+.1f}")
    table.add_row("Items fixed", f"{tally.fixed:,}")
    table.add_row("Items broken", f"{tally.broken:,}")
    table.add_row("Items a second, over HTTP", f"{tally.items / seconds:,.0f}")
    return table


def _watch(client: Client, url: str, console: Console) -> None:
    console.print(
        f"\n[bold]Live page:[/] {url}/dashboard\n"
        f"Now {_WATCH_ITEMS_PER_SECOND} items a second, and true labels for a random "
        f"{_FEEDBACK_SHARE:.0%} of them, sent after their answers.\n"
        "Each round trains a new model and resets the stream, so the engine never meets an image "
        "twice.\nPress Ctrl-C to stop."
    )
    for number in count(1):
        tally = stream_round(client, predict_digits(seed=number), _ticks())
        console.print(
            f"Round {number}: {tally.before:.1%} before, {tally.after:.1%} after, "
            f"{tally.fixed} fixed, {tally.broken} broken."
        )


def stream_round(client: Client, predictions: Predictions, ticks: Iterator[object]) -> Tally:
    """Send one batch for each tick, with late feedback for a sample of the items."""
    # An earlier copy of an image would be its nearest neighbour, and might bring its true label.
    if client.streams():
        client.reset()
    random, tally, answered = np.random.default_rng(0), Tally(), deque[Predictions]()
    for batch, _ in zip(predictions.batches(_WATCH_BATCH), ticks, strict=False):
        tally.relabel(client, batch)
        answered.append(batch)
        if len(answered) > _FEEDBACK_DELAY:
            due = answered.popleft()
            if rows := np.flatnonzero(random.random(len(due)) < _FEEDBACK_SHARE).tolist():
                client.feedback([due.ids[row] for row in rows], [due.truth[row] for row in rows])
    return tally


def _ticks() -> Iterator[None]:
    while True:
        due = time.monotonic() + _WATCH_BATCH / _WATCH_ITEMS_PER_SECOND
        yield
        time.sleep(max(0.0, due - time.monotonic()))
