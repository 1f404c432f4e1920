"""The kernels that every call runs, against plain NumPy."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from streamcoco import Config
from streamcoco.core.rows import find_changes
from streamcoco.engine import engine, judge
from streamcoco.engine.learning.records import Records
from streamcoco.engine.policy import Decisions, Policy
from streamcoco.engine.quality.ledger import Ledger

pytestmark = pytest.mark.parametrize("seed", range(5))
either_kind = pytest.mark.parametrize("multilabel", [False, True])


def labels_of(random, count, multilabel):
    return random.random((count, 3)) < 0.5 if multilabel else random.integers(3, size=count)


def test_the_cut_takes_those_leaving_the_newest_unsettled_and_the_arrivals(seed):
    random = np.random.default_rng(seed)
    for _ in range(100):
        capacity = int(random.integers(2, 400))
        first, size = int(random.integers(1000)), int(random.integers(1, capacity + 1))
        end, leaving = first + size, int(random.integers(size + 1) * random.random())
        start = end - int(1 + random.integers(size) * random.random() ** 3)
        slack = random.random(capacity) - random.choice([0, 0.01, 0.5])
        stay = min(first + leaving, start)
        unsettled = [item for item in range(stay, start) if slack[item % capacity] < 0]
        expected = [*range(first, stay), *unsettled[start - end :], *range(start, end)]
        chosen = np.empty(leaving + 2 * (end - start), np.int64)
        assert (
            chosen[: engine._select(first, leaving, start, end, slack, chosen)].tolist() == expected
        )


@either_kind
def test_beliefs_come_from_the_weighted_terms_and_the_known_labels(seed, multilabel):
    random = np.random.default_rng(seed)
    terms, weights = random.normal(size=(4, 6, 3)).astype(np.float32), random.random(2)
    slots, labels = random.permutation(20)[:6], labels_of(random, 20, multilabel)
    known = random.random((20, 3 if multilabel else 1)) < seed / 8
    marks = labels if multilabel else np.eye(3)[labels]
    expected = np.tensordot([*weights, 1, 1], terms, 1) + (100 * known * (2 * marks - 1))[slots]

    beliefs, (logits, scratch) = np.zeros((20, 3), np.float32), np.zeros((2, 6, 3), np.float32)
    has_known = judge._believe(terms, weights, slots, known, labels, beliefs, logits, scratch)
    assert has_known == known[slots].any()
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    probabilities = np.zeros((20, 3))
    probabilities[slots] = expit(expected) if multilabel else softmax(expected, axis=1)
    np.testing.assert_allclose(beliefs, probabilities, atol=1e-5)


@either_kind
def test_edges_use_up_the_slack_of_items_that_were_held_fixed(seed, multilabel):
    random = np.random.default_rng(seed)
    ring, slack, slots = (
        labels_of(random, 20, multilabel),
        random.random(20),
        random.permutation(20)[:6],
    )
    labels, leads = labels_of(random, 6, multilabel), random.random(6)
    ends, weights = random.integers(20, size=(2, 30)), random.random(30)
    kept, left = ring.copy(), slack - 0.5 * np.bincount(ends.ravel(), np.tile(weights, 2), 20)
    kept[slots], left[slots] = labels, leads
    engine._keep(ring, slack, slots, labels, leads, *ends, weights, 0.5)
    np.testing.assert_array_equal(ring, kept)
    np.testing.assert_allclose(slack, left)


def test_records_keep_the_last_rows_of_each_term_across_the_rings_end(seed):
    random, records = np.random.default_rng(seed), Records(4, 3, 2, capacity=8)
    terms, weights = 30 * random.normal(size=(4, 9, 3)).astype(np.float32), random.random(2)
    records.write(5 + seed, signs := random.random((5, 2), np.float32), terms, weights)
    sequences = 5 + seed + np.arange(5)
    np.testing.assert_array_equal(records.signs(sequences), signs)
    expected = terms[:, -5:].swapaxes(0, 1).clip(-64, 64)
    np.testing.assert_allclose(records.support(sequences), expected, atol=1 / 500)
    np.testing.assert_allclose(records.weights(sequences), [[*weights, 1, 1]] * 5, rtol=1e-6)


@either_kind
def test_the_ledger_gives_back_what_it_was_given_and_counts_the_changes(seed, multilabel):
    random, policy = np.random.default_rng(seed), Policy((0, 1, 2), Config(multilabel=multilabel))
    ledger, sequences = Ledger(policy, capacity=8, minimum=8), 5 + seed + np.arange(5)
    labels = [labels_of(random, 5, multilabel) for _ in range(3)]
    chances = random.random((5, 3), np.float32), random.random(5, np.float32)
    answers = Decisions(*labels, *chances, *random.random((2, 5)) < 0.5)
    digests, leads = random.integers(2**64, size=5, dtype=np.uint64), random.random(5)
    counts = ledger.write(5 + seed, digests, answers, leads)

    differ = [(each != answers.base).reshape(5, -1).any(axis=1) for each in labels[1:]]
    assert counts == (differ[0].sum(), differ[1].sum())
    find_changes(answers.served, answers.base, changed := np.empty(5, bool))
    np.testing.assert_array_equal(changed, differ[1])
    np.testing.assert_equal(tuple(ledger.read(sequences, sequences[-1] + 1)), tuple(answers))
    slots, own = sequences % 8, policy.labeling.chance_of(answers.probabilities, answers.served)
    np.testing.assert_array_equal(ledger.digests[slots], digests)
    np.testing.assert_allclose([ledger.leads[slots], ledger.probability[slots]], [leads, own], 1e-6)
