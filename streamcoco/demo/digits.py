"""A model that was short of training data, and its answers for the rest of the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split

from streamcoco.core.arrays import Floats, Ints

CLASSES = [str(digit) for digit in range(10)]
TRAINING_ROWS = 50

_STYLES = 3  # Gaussians for each digit.
_DRAWN_AT_ONCE = 100  # Of each digit.


@dataclass(frozen=True, slots=True)
class Predictions:
    """The model's answers for images that it was not trained on, in random order."""

    ids: list[str]
    scores: Floats
    pixels: Floats
    truth: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice) -> "Predictions":
        return Predictions(self.ids[rows], self.scores[rows], self.pixels[rows], self.truth[rows])

    def batches(self, size: int) -> list["Predictions"]:
        return [self[start : start + size] for start in range(0, len(self), size)]


class Digits:
    """Alpaydin and Kaynak's handwritten digits, as scikit-learn ships them."""

    def __init__(self) -> None:
        images, self._digits = load_digits(return_X_y=True)
        self._pixels = images / 16
        train, self._rest = train_test_split(
            np.arange(len(images)), train_size=TRAINING_ROWS, stratify=self._digits, random_state=0
        )
        self._model = LogisticRegression(max_iter=1000)
        self._model.fit(self._pixels[train], self._digits[train])

    def real(self) -> Predictions:
        ids = [f"image-{row}" for row in self._rest]
        return self._predict(ids, self._pixels[self._rest], self._digits[self._rest])

    def generated(self) -> Iterator[Predictions]:
        """New images for ever, from a mixture of Gaussians for each digit.

        Sending the real ones again would flatter the engine: an image's earlier copy would be its
        nearest neighbour, and might bring its true label.
        """
        random = np.random.RandomState(0)
        mixtures = [
            GaussianMixture(_STYLES, random_state=random).fit(self._pixels[self._digits == digit])
            for digit in range(len(CLASSES))
        ]
        digits = np.repeat(np.arange(len(CLASSES)), _DRAWN_AT_ONCE)
        for start in count(0, len(digits)):
            pixels = np.vstack([each.sample(_DRAWN_AT_ONCE)[0] for each in mixtures]).clip(0, 1)
            order = random.permutation(len(digits))
            ids = [f"generated-{start + row}" for row in range(len(digits))]
            yield self._predict(ids, pixels[order], digits[order])

    def _predict(self, ids: list[str], pixels: Floats, digits: Ints) -> Predictions:
        truth = [CLASSES[digit] for digit in digits]
        return Predictions(ids, self._model.predict_proba(pixels), pixels, truth)
