"""Handwritten digits: one-vs-all and one-vs-one SVMs, fused and relabelled by the plugin.

    bentoml serve services.digits_svm:Digits --host 127.0.0.1

The SVMs see five images of each digit from scikit-learn's copy of the UCI optical digits.
"""

import os

import bentoml
import numpy as np
from sklearn.datasets import load_digits
from sklearn.svm import SVC, LinearSVC

from streamcoco import Config
from streamcoco.adapters.sklearn import pairwise_margins
from streamcoco.plugin import Plugin

IMAGES_PER_DIGIT = 5
BRIGHTEST = 16

plugin = Plugin(
    range(10),
    Config(score_kind="margin"),
    state=os.environ.get("DIGITS_STATE"),
    url=os.environ.get("DIGITS_STREAMCOCO_URL"),
    budget_seconds=float(os.environ.get("DIGITS_BUDGET_SECONDS", 0.25)),
)


@plugin.attach
@bentoml.service
class Digits:
    def __init__(self) -> None:
        images, digits = load_digits(return_X_y=True)
        rows = np.concatenate([np.flatnonzero(digits == d)[:IMAGES_PER_DIGIT] for d in range(10)])
        self.one_vs_all = LinearSVC(random_state=0).fit(images[rows] / BRIGHTEST, digits[rows])
        self.one_vs_one = SVC(kernel="linear").fit(images[rows] / BRIGHTEST, digits[rows])

    @bentoml.api
    def classify(self, images: list[list[float]], ids: list[str] | None = None) -> dict:
        """Each image is 64 grey values from 0 to 16. Send true digits to /streamcoco/feedback."""
        pixels = np.array(images) / BRIGHTEST
        answers = plugin.relabel(
            scores=self.one_vs_all.decision_function(pixels),
            ovo=pairwise_margins(self.one_vs_one, pixels),
            features=pixels,
            ids=ids,
        )
        return {"ids": answers.ids, "labels": answers.labels, "model_labels": answers.base_labels}
