import numpy as np
import pytest
from scipy.special import expit

from streamcoco import InputError, fuse


def power_iteration(ova, ovo, alpha, beta):
    margins = np.zeros((len(ova), len(ova)))
    margins[np.triu_indices(len(ova), 1)] = ovo
    moves = expit(beta * (margins.T - margins))
    np.fill_diagonal(moves, 0)
    moves /= moves.sum(axis=1, keepdims=True)
    walker = restart = expit(beta * ova) / expit(beta * ova).sum()
    for _ in range(400):
        walker = alpha * walker @ moves + (1 - alpha) * restart
    return walker


@pytest.mark.parametrize(("alpha", "beta"), [(0.6, 2.0), (0.9, 0.5), (0, 1)])
def test_fuse_equals_power_iteration(alpha, beta):
    random = np.random.default_rng(0)
    ova, ovo = random.normal(size=(6, 5)), random.normal(size=(6, 10))
    expected = [power_iteration(*item, alpha, beta) for item in zip(ova, ovo, strict=True)]
    np.testing.assert_allclose(fuse(ova, ovo, alpha, beta), expected, atol=1e-12)


@pytest.mark.parametrize("size", [1, 1e6])
def test_the_class_that_wins_its_pairs_is_preferred(size):
    assert fuse([[0, 0, 0]], [[-size, 0, size]]).argmax() == 1
    assert fuse([0, 0], [size, -size]).argmax(axis=1).tolist() == [0, 1]


def test_no_items_give_no_rows():
    assert fuse(np.zeros((0, 3)), np.zeros((0, 3))).shape == (0, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"alpha": 1}, "alpha"),
        ({"beta": float("nan")}, "beta"),
        ({"ovo": np.zeros((1, 4))}, "6 pairs"),
        ({"ovo": None}, "ovo"),
        ({"ova": [[0, 0, np.inf, 0]]}, "ova: item 0"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        fuse(**{"ova": np.zeros((1, 4)), "ovo": np.zeros((1, 6))} | changes)
