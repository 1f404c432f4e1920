"""What labelled rows near an item say that the model gets wrong there."""

import numpy as np

from streamcoco.core.arrays import Floats, Ints
from streamcoco.evidence.examples import CAPACITY, Examples
from streamcoco.evidence.source import Items, Scene, Source

WEIGHT = 2.0


class Residuals(Source):
    name = "examples"
    spread = 2.0

    def __init__(self, scene: Scene, examples: Examples) -> None:
        super().__init__(scene)
        self._examples = examples

    def prior(self) -> float:
        return WEIGHT

    def support(self, items: Items) -> Floats | None:
        return None
