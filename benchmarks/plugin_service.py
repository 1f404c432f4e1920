"""The service of `plugin_latency`: one endpoint with the plugin, and the same one without."""

import gc
import os
import time

import bentoml
import numpy as np

from streamcoco import Config
from streamcoco.plugin import Plugin

CLASSES = [f"c{column}" for column in range(10)]

plugin = Plugin(CLASSES, Config(target_accuracy=0.9), state=os.environ["LATENCY_STATE"])


class Collections:
    """The time that Python's collector has held the process, for whoever's objects."""

    seconds = _start = 0.0

    def __call__(self, phase: str, _: dict) -> None:
        if phase == "stop":
            self.seconds += time.perf_counter() - self._start
        self._start = time.perf_counter()


gc.callbacks.append(collections := Collections())


@plugin.attach
@bentoml.service(
    logging={"access": {"enabled": False}},
    traffic={"timeout": float(os.environ["LATENCY_TIMEOUT"])},
)
class Model:
    def __init__(self) -> None:
        with np.load(os.environ["LATENCY_ROWS"]) as rows:
            self.scores, self.features = rows["scores"], rows["features"]

    @bentoml.api
    async def plain(self, row: int) -> dict:
        return {"label": CLASSES[self.scores[row].argmax()], "figures": []}

    @bentoml.api
    async def plugged(self, row: int) -> dict:
        start, collected, rows = time.perf_counter(), collections.seconds, slice(row, row + 1)
        answers = await plugin.relabel_async(
            scores=self.scores[rows], features=self.features[rows], ids=[f"item-{row}"]
        )
        seconds = time.perf_counter() - start
        figures = [seconds, seconds - (collections.seconds - collected), answers.fallback]
        return {"label": answers.labels[0], "figures": figures}
