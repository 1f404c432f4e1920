"""Streams the digits through the service, and scores the answers as they were given."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console
from rich.progress import track
from rich.table import Table

from streamcoco.client import Client
from streamcoco.demo.digits import CLASSES, TRAINING_ROWS, Digits, Predictions
from streamcoco.serving.launcher import LocalServer

_BATCH = 32
_WATCH_BATCH = 5
_WATCH_ITEMS_PER_SECOND = 20
_HEAD_START = 1000  # Items sent at full speed, so that the page opens on a verdict.
_REVIEW_EVERY = 40  # Items.
_REVIEW_COUNT = 5
_REMEMBERED = 2000  # True labels. Review seldom asks about older items.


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


class ReviewLoop:
    """Streams items, and labels those that `review` asks about, as a person would."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._truth: dict[str, str] = {}
        self._unreviewed = 0

    def send(self, batch: Predictions, tally: Tally) -> None:
        tally.relabel(self._client, batch)
        self._truth.update(zip(batch.ids, batch.truth, strict=True))
        self._unreviewed += len(batch)
        if self._unreviewed >= _REVIEW_EVERY:
            ids = self._client.review(_REVIEW_COUNT).ids
            known = [item for item in ids if item in self._truth]
            self._client.feedback(known, [self._truth[item] for item in known])
            self._truth = dict(list(self._truth.items())[-_REMEMBERED:])
            self._unreviewed = 0


def run_demo(*, watch: bool) -> None:
    console = Console(highlight=False, soft_wrap=True)
    digits = Digits()
    predictions = digits.real()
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
                _watch(client, digits, server.url, console)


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


def _watch(client: Client, digits: Digits, url: str, console: Console) -> None:
    loop, tally, real, ticks = ReviewLoop(client), Tally(), digits.real(), _ticks()
    for batch in real[:_HEAD_START].batches(_REVIEW_EVERY):
        loop.send(batch, tally)
    console.print(
        f"\n[bold]Live page:[/] {url}/dashboard\n"
        f"The same images in a new stream, with true labels for the {_REVIEW_COUNT} in "
        f"{_REVIEW_EVERY} that review asks about.\nThe first {_HEAD_START:,} went at full speed, "
        f"and the rest go at {_WATCH_ITEMS_PER_SECOND} a second. Then come generated images,\n"
        "which are easier, so that the engine never meets an image twice. Press Ctrl-C to stop."
    )

    def stream(name: str, predictions: Predictions, tally: Tally) -> None:
        for batch, _ in zip(predictions.batches(_WATCH_BATCH), ticks, strict=False):
            loop.send(batch, tally)
        console.print(
            f"{tally.items:,} {name} images: {tally.before:.1%} before, {tally.after:.1%} after, "
            f"{tally.fixed} fixed, {tally.broken} broken."
        )

    stream("real", real[_HEAD_START:], tally)
    for predictions in digits.generated():
        stream("generated", predictions, Tally())


def _ticks() -> Iterator[None]:
    while True:
        due = time.monotonic() + _WATCH_BATCH / _WATCH_ITEMS_PER_SECOND
        yield
        time.sleep(max(0.0, due - time.monotonic()))
