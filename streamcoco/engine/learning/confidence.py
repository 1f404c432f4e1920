"""The chance that a served label is right.

It starts from a guess that needs no labels: the engine's odds for the label and the model's,
lowered for an item that is unlike anything seen. Labels then correct that by Bayesian logistic
regression on a few *signs* of each labelled item, as the engine judges it without its label.
"""

import math

import numpy as np

from streamcoco.core.arrays import Bools, Floats, Ints
from streamcoco.core.compiled import inlined, kernel
from streamcoco.core.labeling import Labels
from streamcoco.core.state import Stateful
from streamcoco.engine.context import Context, Items
from streamcoco.engine.examples import ByExample
from streamcoco.engine.learning.fit import Cases, Prior, fit

# The signs: the guess, in log-odds; the log of a wrong answer's cost over a right one's worth; and
# those that labels may give a weight, of which the first is constant.
GUESS, COST, _FIRST_FITTED = range(3)
FITTED, SIGNS = slice(_FIRST_FITTED, None), 7
_STRANGE = _FIRST_FITTED + 3
SERVED, LATER = 0, 1
_SUREST = 1e-7
_SOFT = 3.0  # Log-odds beyond about this count less and less, by the inverse sinh.


class Outcomes(ByExample):
    """Each example's signs and whether its answer was right: as `SERVED`, and as judged `LATER`.

    A learning engine soon outgrows its first answers. So each is judged again by the engine as it
    has become, without its own label.
    """

    RINGS = ("signs", "is_right", "counts", "arrivals")

    def __init__(self, context: Context) -> None:
        super().__init__(context.examples)
        self.signs = np.zeros((1, 2, SIGNS), np.float32)
        self.is_right = np.zeros((1, 2), np.bool_)
        self.counts = np.zeros(1, np.float32)
        self.arrivals = np.zeros(1, np.int64)  # The item at which the label came.

    def keep(self, slots: Ints, signs: Floats, is_right: Bools, counts: Floats, now: int) -> None:
        self.reserve(self.examples.added)
        self.signs[slots], self.is_right[slots] = signs[:, None], is_right[:, None]
        self.counts[slots], self.arrivals[slots] = counts, now

    def revise(self, slots: Ints, signs: Floats, is_right: Bools) -> None:
        self.signs[slots, LATER], self.is_right[slots, LATER] = signs, is_right

    def strangeness(self, slots: Ints) -> Floats:
        return 4 * self.signs[slots, SERVED, _STRANGE].astype(np.float64)


class Confidence(Stateful):
    STATE = ("outcomes", "_weights", "_taught", "_unlike", "held")

    def __init__(self, context: Context) -> None:
        self._context, self._tuning = context, context.tuning
        self.outcomes = Outcomes(context)
        self._weights: Floats = np.zeros(SIGNS - FITTED.start, np.float32)
        self._taught = 0.0  # From 0 to 1: how far labels have set the scale of the engine's odds,
        self._unlike = 0.0  # how far the stream is unlike them,
        self.held = 0.0  # and how far they are hold-out rows.

    def signs(
        self,
        items: Items,
        probabilities: Floats,
        labels: Labels,
        nearby: Floats,
        strangeness: Floats,
    ) -> tuple[Floats, Floats]:
        """(n, SIGNS) for serving `labels`, and their chances. `nearby` is the kernel's support."""
        context, tuning, labeling = self._context, self._tuning, self._context.labeling
        of_engine, of_model, level = tuning.engine_odds, tuning.model_odds, -self._unlike
        if context.config.zero_shot:  # Its own odds say little, and labels soon set the engine's.
            rest = 1 - self._taught
            of_engine, of_model = 1 - rest * (1 - of_model), rest * of_engine
            level -= rest / 2
        costs, count = context.costs, len(labels)
        signs, chances = np.zeros((count, SIGNS), np.float32), np.empty(count, np.float32)
        if costs.is_weighted:
            signs[:, COST] = costs.log_ratio(probabilities, labels)
        rule = (of_engine, of_model, level, tuning.strange)
        model = labeling.model_probabilities(items.scores)
        read_signs(
            labels, probabilities, model, nearby, strangeness, *rule, self._weights, signs, chances
        )
        return signs, chances

    def settle(self, weights: Floats, taught: float, unlike: float) -> None:
        """Fit to the examples, with these weights."""
        self._taught, self._unlike, outcomes = taught, unlike, self.outcomes
        outcomes.reserve(outcomes.examples.added)
        counts = weights * outcomes.counts[: len(weights)]
        held = counts * (outcomes.examples.sequences[: len(counts)] < 0)
        self.held = float(held.sum() / (counts.sum() + 1e-9))
        self._weights = self.fitted(counts, self._tuning.sign_spread, self._weights)[0]

    def fitted(self, counts: Floats, spread: float, start: Floats) -> tuple[Floats, Cases]:
        """The signs' weights for examples that count this much, and the cases that gave them."""
        (slots,), zeros, outcomes = counts.nonzero(), np.zeros(len(start)), self.outcomes
        sides = outcomes.signs[slots, LATER]
        sides[~outcomes.is_right[slots, LATER]] *= -1
        cases = Cases(sides[:, None, FITTED].copy(), sides[:, [GUESS]], counts[slots], 1e-2)
        prior = Prior(zeros, zeros + spread, zeros - np.inf)
        weights = fit(cases, prior, start.astype(np.float64)) if len(slots) else zeros
        return weights.astype(np.float32), cases


@kernel
def read_signs(
    labels: Labels,
    engine: Floats,
    model: Floats,
    nearby: Floats,
    strangeness: Floats,
    of_engine: float,
    of_model: float,
    level: float,
    strange: float,
    weights: Floats,
    signs: Floats,
    chances: Floats,
) -> None:
    """Fill in the signs, which have their cost already, and the chances that the weights give.

    `engine` and `model` are probabilities (n, C).
    """
    for row in range(len(labels)):
        if labels.ndim == 1:
            own = labels[row]
            ours, theirs, near = engine[row, own], model[row, own], nearby[row, own]
        else:  # All marks must be right, and the weakest one speaks for the kernel.
            ours, theirs, near = 1.0, 1.0, np.inf
            for column in range(labels.shape[1]):
                is_on = labels[row, column]
                ours *= engine[row, column] if is_on else 1 - engine[row, column]
                theirs *= model[row, column] if is_on else 1 - model[row, column]
                near = min(near, nearby[row, column] if is_on else -nearby[row, column])
        ours, theirs, far = _softened(ours), _softened(theirs), strangeness[row]
        guess = of_engine * ours + of_model * theirs + level - strange * max(far - 2, 0.0)
        # The odds count stated costs, and confidence does not.
        odds = signs[row, GUESS] = guess + signs[row, COST]
        terms = (1.0, guess - 1, theirs - ours, min(far, _SOFT) / 2, 4.0 * near)
        for column in range(len(terms)):
            signs[row, _FIRST_FITTED + column] = terms[column] / 2
            odds += weights[column] * terms[column] / 2
        chances[row] = 1 / (1 + math.exp(-odds))


@inlined
def _softened(chance: float) -> float:
    chance = min(max(np.float64(chance), _SUREST), 1 - _SUREST)
    odds = abs(math.log(chance / (1 - chance))) / _SOFT
    return math.copysign(_SOFT * math.log(odds + math.sqrt(odds * odds + 1)), chance - 1 / 2)
