"""The row-wise kernels against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special

from streamcoco.core import rows, series

pytestmark = [
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
    pytest.mark.parametrize("classes", [2, 3, 17, 300]),
]


def test_the_first_highest_column_wins_by_its_lead_over_the_next(classes, dtype):
    scores = np.random.default_rng(0).integers(-classes, classes, (200, classes)).astype(dtype)
    best, leads = np.empty(200, np.int64), np.empty(200)
    rows.decide(scores, best, leads)
    ordered = np.sort(scores, axis=1)
    np.testing.assert_array_equal(best, scores.argmax(axis=1))
    np.testing.assert_array_equal(leads, ordered[:, -1] - ordered[:, -2])

    marks = np.empty(scores.shape, bool)
    rows.decide(scores, marks, leads)
    np.testing.assert_array_equal(marks, scores > 0)
    np.testing.assert_array_equal(leads, np.abs(scores).min(axis=1))


@pytest.mark.parametrize("size", [0, 3, 1000])
def test_softmax_equals_scipys(size, classes, dtype):
    logits = (size * np.random.default_rng(0).normal(size=(50, classes))).astype(dtype)
    expected = special.softmax(logits.astype(np.float64), axis=1)
    probabilities = rows.softmax(logits)
    assert probabilities.dtype == dtype
    np.testing.assert_allclose(probabilities, expected, atol=1e-6)
    rows.to_probabilities(logits, True, probabilities)
    expected = special.expit(logits.astype(np.float64))
    np.testing.assert_allclose(probabilities, expected, rtol=1e-5, atol=1e-25)


@pytest.mark.parametrize("floor", [1e-30, 0.003])
def test_logs_equal_numpys_and_keep_their_order(floor, classes, dtype):
    values = np.append(0, np.geomspace(1e-35, 1, 99 * classes - 1)).astype(dtype).reshape(99, -1)
    series.to_logs(values, floor, logs := np.empty_like(values))
    np.testing.assert_allclose(logs, np.log(values.astype(float) + floor), rtol=3e-7, atol=3e-7)
    assert (np.diff(logs.ravel()) >= 0).all()


def test_peaks_are_the_first_highest_column_and_its_value(classes, dtype):
    scores = np.random.default_rng(0).integers(-classes, 2, (200, classes)).astype(dtype)
    best, tops = rows.peaks(scores)
    np.testing.assert_array_equal(best, scores.argmax(axis=1))
    np.testing.assert_array_equal(tops, scores.max(axis=1))


@pytest.mark.parametrize("count", [1, 20])
def test_terms_are_added_to_the_last_rows_and_those_beyond_the_weights_in_full(
    count, classes, dtype
):
    terms = np.random.default_rng(0).normal(size=(4, 20, classes)).astype(np.float32)
    total = np.ones((count, classes), dtype)
    rows.add_terms(total, terms, np.array([0.5, 0, -2]))
    expected = 1 + np.tensordot([0.5, 0, -2, 1], terms, 1)[-count:]
    np.testing.assert_allclose(total, expected, atol=1e-5)
