"""What `fuse` is built from. tests/whole_set compares the walk with power iteration."""

import numpy as np
import pytest
from scipy.special import softmax

from streamcoco.core import fusion


@pytest.mark.parametrize("classes", [2, 3, 9])
def test_worst_margins_are_the_least_of_each_class(classes):
    ovo = np.random.default_rng(0).normal(size=(20, classes * (classes - 1) // 2))
    firsts, seconds = np.triu_indices(classes, 1)
    table = np.full((20, classes, classes), np.inf)
    table[:, firsts, seconds], table[:, seconds, firsts] = ovo, -ovo
    worst = fusion.worst_margins(ovo.astype(np.float32), classes)
    np.testing.assert_allclose(worst, table.min(axis=2), rtol=1e-6)


def test_items_are_fused_alone_however_many_come_together():
    random = np.random.default_rng(0)
    # Enough classes that the items are taken in several chunks.
    ova, ovo = random.normal(size=(60, 200)), random.normal(size=(60, 19_900))
    alone = [fusion.random_walk(ova[[row]], ovo[[row]])[0] for row in range(60)]
    np.testing.assert_allclose(fusion.random_walk(ova, ovo), alone, rtol=1e-9)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("size", [0, 1, 1e15])
def test_any_margins_give_a_distribution(size, classes):
    random = np.random.default_rng(0)
    ova = size * random.normal(size=(50, classes))
    walk = fusion.random_walk(ova, size * random.normal(size=(50, classes * (classes - 1) // 2)))
    assert walk.min() >= 0
    np.testing.assert_allclose(walk.sum(axis=1), 1)


def test_probabilities_and_logits_become_the_same_log_odds():
    logits = np.random.default_rng(0).normal(size=(20, 4))
    probabilities = softmax(logits, axis=1)
    expected = np.log(probabilities / (1 - probabilities))
    for scores, kind in ((probabilities, "prob"), (logits + 1000, "logit")):
        np.testing.assert_allclose(fusion.one_vs_all(scores, kind, False), expected, atol=1e-3)
    assert np.isfinite(fusion.one_vs_all(np.eye(3), "prob", False)).all()
