"""A river classifier that relabels another one's predictions."""

import inspect
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from river import base, compose, linear_model, naive_bayes

from streamcoco.adapters.feature_columns import FeatureColumns, usable_features
from streamcoco.adapters.pending import Pending, fingerprint
from streamcoco.config import Config
from streamcoco.errors import InputError
from streamcoco.relabeler import Relabeler

__all__ = ["RelabeledClassifier"]

Probabilities = dict[Any, float]


@dataclass(slots=True)
class _Item:
    scores: Probabilities
    features: dict[str, float]
    label: Any = None


@dataclass(frozen=True, slots=True)
class _Answer:
    content: int
    method: str
    probabilities: Probabilities


class RelabeledClassifier(base.Wrapper[base.Classifier], base.Classifier):
    """Labels each item together with the recent ones, on top of any river classifier.

    Each prediction adds an item to a `Relabeler`. `learn_one` trains the classifier, and gives
    the label as feedback on the prediction that was made for the same features.

    Parameters
    ----------
    classifier
        The model, or a pipeline that ends in one. Its inputs serve as the features.
    config
        The engine's settings. The scores are always probabilities.

    Attributes
    ----------
    relabeler
        The engine, or None until two classes are known. A new class, or features that outgrow
        their columns, replace it with one that has seen the current window.
    """

    def __init__(self, classifier: base.Classifier, config: Config | None = None) -> None:
        self.classifier = classifier
        self.config = config
        self.relabeler: Relabeler | None = None
        self._settings = replace(config or Config(), score_kind="prob")
        if self._settings.multilabel or self._settings.max_age_seconds is not None:
            raise InputError("The river adapter supports neither multilabel nor max_age_seconds.")
        shares = self._settings.proportions
        self._classes = dict.fromkeys(shares if isinstance(shares, Mapping) else ())
        self._columns = FeatureColumns()
        self._shape = (0, 0)  # The classes and columns that `relabeler` was built for.
        self._window: OrderedDict[str, _Item] = OrderedDict()
        self._pending = Pending(self._settings.horizon)
        self._last: _Answer | None = None
        self._predictions = self._labels = self._exact_matches = 0

    @property
    def _wrapped_model(self) -> base.Classifier:
        return self.classifier

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"classifier": linear_model.LogisticRegression()}
        yield {"classifier": naive_bayes.GaussianNB()}

    def predict_proba_one(self, x: Any, **kwargs: Any) -> Probabilities:
        return dict(self._answer(x, "predict_proba_one", kwargs))

    def predict_one(self, x: Any, **kwargs: Any) -> Any:
        probabilities = self._answer(x, "predict_one", kwargs)
        return max(probabilities, key=probabilities.__getitem__, default=None)

    def learn_one(self, x: Any, y: Any, **kwargs: Any) -> None:
        item = self._prediction_for(x)
        if "w" in kwargs and not _takes_weights(self.classifier):
            del kwargs["w"]  # As river's evaluation does for such a classifier on its own.
        self.classifier.learn_one(x, y, **kwargs)
        self._last = None
        self._classes.setdefault(y)
        if item is not None and self.relabeler is not None:
            self.relabeler.feedback([item], [y])
            if item in self._window:
                self._window[item].label = y

    def _answer(self, x: Any, method: str, kwargs: dict[str, Any]) -> Probabilities:
        """Both kinds of prediction in a row, for equal features, are one item."""
        content, last = fingerprint(x), self._last
        if last is not None and last.content == content and last.method != method:
            self._last = None
            return last.probabilities
        probabilities = self._model_probabilities(x, kwargs)
        self._classes.update(dict.fromkeys(probabilities))
        total = sum(probabilities.values())
        if len(self._classes) > 1 and 0 < total < np.inf:
            scores = {name: value / total for name, value in probabilities.items()}
            probabilities = self._push(content, _Item(scores, self._features(x)))
        self._last = _Answer(content, method, probabilities)
        return probabilities

    def _model_probabilities(self, x: Any, kwargs: dict[str, Any]) -> Probabilities:
        try:
            return self.classifier.predict_proba_one(x, **kwargs)
        except NotImplementedError:
            label = self.classifier.predict_one(x, **kwargs)
            return {} if label is None else {label: 1.0}

    def _features(self, x: Any) -> dict[str, float]:
        if isinstance(self.classifier, compose.Pipeline):
            x = self.classifier.transform_one(x)
        return usable_features(x)

    def _push(self, content: int, item: _Item) -> Probabilities:
        self._columns.admit(item.features)
        if self.relabeler is None or self._shape != (len(self._classes), self._columns.width):
            self.relabeler = self._rebuild()
        key, vector = str(self._predictions), self._columns.vector(item.features)
        result = self.relabeler.push(scores=[item.scores], features=vector[None], ids=[key])
        self._predictions += 1
        self._pending.add(key, content, vector)
        self._window[key] = item
        while len(self._window) > len(self.relabeler):
            self._window.popitem(last=False)
        row = result.probabilities[0].astype(np.float64)
        return dict(zip(self._classes, (row / row.sum()).tolist(), strict=True))

    def _rebuild(self) -> Relabeler:
        """An engine for today's classes and columns, which has seen the window and its labels."""
        settings = self._settings
        if isinstance(shares := settings.proportions, Mapping):
            settings = replace(settings, proportions=dict.fromkeys(self._classes, 0.0) | {**shares})
        relabeler = Relabeler(list(self._classes), settings)
        if items := self._window:
            relabeler.push(
                scores=[item.scores for item in items.values()],
                features=[self._columns.vector(item.features) for item in items.values()],
                ids=list(items),
            )
            labels = {key: item.label for key, item in items.items() if item.label is not None}
            relabeler.feedback(list(labels), list(labels.values()))
        self._shape = (len(self._classes), self._columns.width)
        return relabeler

    def _prediction_for(self, x: Any) -> str | None:
        self._labels += 1
        if (item := self._pending.take_equal(fingerprint(x))) is not None:
            self._exact_matches += 1
            return item
        # Where features mostly come back unchanged, a miss is an item that was never predicted.
        if self.relabeler is None or 2 * self._exact_matches > self._labels:
            return None
        return self._pending.take_close(self._columns.vector(self._features(x)))


def _takes_weights(classifier: base.Classifier) -> bool:
    parameters = inspect.signature(classifier.learn_one).parameters.values()
    return any(each.name == "w" or each.kind is each.VAR_KEYWORD for each in parameters)
