"""Multipliers in a loop with items that each take their cheapest class."""

import numpy as np
import pytest
from scipy.special import softmax

from streamcoco.core.multipliers import LIMIT, Multipliers

BIAS = np.array([1.0, 0.0, 0.0, -1.0])  # Left alone, class 0 gets 0.42 of the items.


def steer(multipliers, target, items, batch, bias=BIAS):
    """The shares of each batch's labels."""
    random, shares = np.random.default_rng(0), []
    for _ in range(items // batch):
        logits = bias + 2 * random.normal(size=(batch, len(bias))) - multipliers.values
        counts = np.bincount(logits.argmax(axis=1), minlength=len(bias))
        probabilities = softmax(logits, axis=1)
        response = (probabilities * (1 - probabilities)).sum(axis=0)
        multipliers.step(counts - batch * np.array(target), response, batch)
        shares.append(counts / batch)
    return np.array(shares)


@pytest.mark.parametrize("batch", [8, 256])
@pytest.mark.parametrize("target", [[0.25, 0.25, 0.25, 0.25], [0.1, 0.2, 0.3, 0.4]])
def test_shares_come_to_a_reachable_target(target, batch):
    shares = steer(Multipliers(4), target, 16_384, batch)
    np.testing.assert_allclose(shares[len(shares) // 2 :].mean(axis=0), target, atol=0.02)


def test_multipliers_follow_a_change_in_the_model():
    multipliers, target = Multipliers(4), [0.25] * 4
    steer(multipliers, target, 16_384, 256)
    shares = steer(multipliers, target, 32_768, 256, bias=-BIAS)
    np.testing.assert_allclose(shares[-32:].mean(axis=0), target, atol=0.02)


def test_an_unreachable_target_does_not_override_a_sure_model():
    multipliers = Multipliers(2)
    shares = steer(multipliers, [0, 1], 16_384, 256, bias=np.array([30.0, 0.0]))
    assert multipliers.values.tolist() == [LIMIT, -LIMIT]
    assert shares[-1].tolist() == [1, 0]
