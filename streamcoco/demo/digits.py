"""A model that was short of training data, and its answers for the rest of the data."""

from dataclasses import dataclass

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from streamcoco.core.arrays import Floats

CLASSES = [str(digit) for digit in range(10)]
TRAINING_ROWS = 50


@dataclass(frozen=True, slots=True)
class Predictions:
    """One entry for each image that the model was not trained on, in random order."""

    ids: list[str]
    scores: Floats
    pixels: Floats
    truth: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    def batches(self, size: int) -> list["Predictions"]:
        parts = (slice(start, start + size) for start in range(0, len(self), size))
        return [
            Predictions(self.ids[rows], self.scores[rows], self.pixels[rows], self.truth[rows])
            for rows in parts
        ]


def predict_digits(seed: int) -> Predictions:
    """The data is Alpaydin and Kaynak's handwritten digits, as scikit-learn ships it."""
    images, digits = load_digits(return_X_y=True)
    pixels = images / 16
    train, rest = train_test_split(
        np.arange(len(digits)), train_size=TRAINING_ROWS, stratify=digits, random_state=seed
    )
    model = LogisticRegression(max_iter=1000).fit(pixels[train], digits[train])
    return Predictions(
        ids=[f"image-{row}" for row in rest],
        scores=model.predict_proba(pixels[rest]),
        pixels=pixels[rest],
        truth=[CLASSES[digit] for digit in digits[rest]],
    )
