"""Which answers a person should decide, so that the rest are right as often as was asked.

An item's *risk* is the share of its stake that it is expected to lose. It is fitted as confidence
is, but follows the latest labels more freely, and errs on the side of caution.

The safest items are automated, up to a bar. For each possible bar, their error rate is estimated
from the risks of the latest items, and corrected by the labelled items under that bar: by what
those lost beyond their risks, and by a margin that grows as they get fewer. So nothing is automated
until labels show it safe, and less is when they stop coming. A random share of the safe items is
escalated as a check.
"""

import math

import numpy as np
from scipy.special import expit

from streamcoco.core.arrays import Bools, Digests, Floats, Ints
from streamcoco.core.running import Running
from streamcoco.core.state import Stateful
from streamcoco.engine.context import Context
from streamcoco.engine.learning.confidence import COST, FITTED, GUESS, SIGNS, Confidence
from streamcoco.engine.learning.records import Records
from streamcoco.engine.quality.monitor import CHECKED

_GOLDEN = int(2**64 * (math.sqrt(5) - 1) / 2) | 1  # Spreads a hash over all 64 bits.


class Escalation(Stateful):
    STATE = ("bar", "labels", "_delay", "_unsteady", "_weights", "_covariance")

    def __init__(self, context: Context, confidence: Confidence, records: Records) -> None:
        self._context, self._confidence, self._records = context, confidence, records
        self.bar = -1.0  # The highest risk that is automated.
        self.labels = 0.0  # What the labels that vouch for the answers are now worth.
        self._delay = Running(context.tuning.labels)
        self._unsteady = 0.0  # From 0 to 1: the classes come and go, or some are new.
        self._weights: Floats = np.zeros(SIGNS - FITTED.start, np.float32)
        self._covariance: Floats = np.eye(len(self._weights))

    @property
    def allowed(self) -> float:
        """The share of the automated answers that may be wrong."""
        return 1 - (self._context.config.target_accuracy or 0.0)

    @property
    def span(self) -> float:
        """Items over which a label fades. Higher targets need more labels, and slow teams time."""
        return max(self._context.tuning.vouching / self.allowed, 2 * self._delay.mean())

    def note_delays(self, delays: Ints) -> None:
        self._delay.add(float(delays.sum()), len(delays))

    def settle(self, weights: Floats) -> None:
        """Set the bar. `weights` is how far each example speaks for the present stream."""
        context, tuning, outcomes = self._context, self._context.tuning, self._confidence.outcomes
        end, count = context.window.end, len(weights)
        outcomes.reserve(outcomes.examples.added)
        fading = np.exp((outcomes.arrivals[:count] - end) / self.span)
        weights, self._unsteady = weights * outcomes.counts[:count], context.mix.burstiness
        # Once labels name classes that the model lacks, earlier ones are of other traffic. One such
        # label alone may be a slip.
        sequences, examples = context.examples.sequences[:count], context.examples
        if len(strangers := sequences[examples.is_present() & ~examples.is_usable()]) > 1:
            weights *= sequences >= strangers.min() - tuning.recent_items
            self._unsteady = 1.0
        self._weights, cases = self._confidence.fitted(
            weights * fading, tuning.risk_spread, self._weights
        )
        curvature = cases.derivatives(cases.leads(self._weights))[1]
        precision = np.eye(len(curvature)) / tuning.risk_spread**2 + curvature
        self._covariance, self.labels = np.linalg.inv(precision), float(weights @ fading)

        latest = np.arange(max(0, end - min(tuning.labels, self._records.capacity)), end)
        risks, stakes = self._risks(self._records.signs(latest))
        order = np.argsort(risks, kind="stable")
        bars, expected = risks[order], (risks * stakes)[order].cumsum() / stakes[order].cumsum()

        # Answers judged again flatter the engine, and those that were served are out of date. So
        # each label counts half as either.
        signs, is_right = (
            outcomes.signs[:count].reshape(-1, SIGNS),
            outcomes.is_right[:count].ravel(),
        )
        order = np.argsort(ranks := self._risks(signs)[0], kind="stable")
        risks, stakes = self._risks(signs, cautious=False)
        losses = ~is_right * np.exp(signs[:, COST])
        # Few labels lie under the bar, so there they fade half as fast.
        weights = (weights * np.sqrt(fading) / 2).repeat(2) / np.maximum(np.exp(signs[:, COST]), 1)
        columns = np.array([stakes, losses - risks * stakes]) * weights
        sums = np.hstack([np.zeros((2, 1)), columns[:, order].cumsum(axis=1)])
        worth, excess = sums[:, np.searchsorted(ranks[order], bars, side="right")] + 1e-9
        # Luck among a few labels must not promise more than the risks do.
        is_safe = expected + (np.maximum(excess, 0) + tuning.doubt) / worth <= self.allowed
        self.bar = float(bars[is_safe][-1]) if is_safe.any() else -1.0

    def decide(self, signs: Floats, start: int, digests: Digests) -> tuple[Bools, Bools]:
        """For the items from number `start` on: which are escalated, and which only as checks."""
        is_safe = self._risks(signs)[0] <= self.bar
        # A hash of the item and its place: random, and the same in every replay.
        marks = (digests + np.arange(start, start + len(signs), dtype=np.uint64)) * np.uint64(
            _GOLDEN
        )
        is_check = is_safe & (marks < np.uint64(CHECKED * 2**64))
        return ~is_safe | is_check, is_check

    def _risks(self, signs: Floats, cautious: bool = True) -> tuple[Floats, Floats]:
        """Each item's risk, and its stake in units of what a right answer is worth."""
        tuning, terms = self._context.tuning, signs[:, FITTED].astype(np.float64)
        odds = signs[:, GUESS] + terms @ self._weights
        if cautious:
            errors = np.sqrt((terms @ self._covariance * terms).sum(axis=1))
            odds -= tuning.caution * errors + tuning.unsteady * self._unsteady
        losses = expit(-odds) * np.exp(signs[:, COST])
        return losses / (losses + expit(odds)), losses + expit(odds)
