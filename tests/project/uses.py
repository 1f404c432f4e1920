"""Warms up, uses streams in many ways, and prints each kernel and module that came only then."""

import gc
import sys
import warnings

import numpy as np
from numba.core.dispatcher import Dispatcher

import streamcoco
from streamcoco import Config, Relabeler

CLASSES = ["a", "b", "c", "d"]
COUNT = 2600  # More than a window.

random = np.random.default_rng(0)
truth, centres = random.integers(4, size=COUNT), random.normal(size=(4, 12))
FEATURES = centres[truth] + random.normal(size=(COUNT, 12))
odds = np.exp(0.3 * FEATURES @ (centres + random.normal(size=(4, 12))).T)
SCORES = odds / odds.sum(axis=1, keepdims=True)
LABELS = np.array(CLASSES)[truth]


def loaded():
    kernels = (each for each in gc.get_objects() if type(each).__base__ is Dispatcher)
    ours = [each for each in kernels if each.__module__.startswith("streamcoco")]
    assert sum(len(each.signatures) for each in ours) > 10
    return {(each.__name__, types) for each in ours for types in each.signatures} | {
        (name, ()) for name in sys.modules
    }


def use(config, scores=SCORES, features=FEATURES, count=600):
    def push(relabeler, start, stop):
        rows = slice(start, stop)
        given = None if features is None else features[rows]
        return relabeler.push(scores[rows], features=given, ids=range(start, stop))

    def tell(ids):
        labels = LABELS[list(map(int, ids))]
        relabeler.feedback(ids, (labels[:, None] if config.multilabel else labels).tolist())

    relabeler = Relabeler(CLASSES, config)
    push(relabeler, 0, 1)
    for start in range(0, count - 100, 100):
        tell(push(relabeler, start, start + 100).ids[:30])
        tell(relabeler.review(5).ids)
    for start in range(count - 100, count - 60):
        tell(ids := push(relabeler, start, start + 1).ids)
    relabeler.stats()
    relabeler.explain(ids[0])
    relabeler.explain(ids[0], at="served")
    relabeler = Relabeler.from_bytes(relabeler.to_bytes())
    relabeler.forget(ids)
    push(relabeler, count - 60, count)
    push(relabeler.successor(CLASSES), 0, 100)
    relabeler.flush()


streamcoco.warm_up()
before = loaded()
warnings.simplefilter("ignore")
use(Config(), count=COUNT)
use(Config(target_accuracy=0.9, zero_shot=True), SCORES.astype("f4"), FEATURES.astype("f4"))
use(Config(multilabel=True, target_accuracy=0.9), SCORES.tolist(), FEATURES.tolist())
use(Config(score_kind="logit"), np.asfortranarray(np.log(SCORES)), features=None)
use(Config(score_kind="label"), np.array(CLASSES)[SCORES.argmax(axis=1)])
mixed = Relabeler(CLASSES)
for kind in ("f4", "f8"):
    mixed.push(SCORES[:300], features=FEATURES[:300].astype(kind))
SCORES.flags.writeable = FEATURES.flags.writeable = False  # As Arrow's arrays are.
use(Config(class_weights={"a": 2}))
for name, types in sorted(loaded() - before, key=str):
    print(name, *types)
