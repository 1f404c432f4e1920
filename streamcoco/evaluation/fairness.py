"""Signs that a log cannot show what streamcoco would do for its stream."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable

from streamcoco.evaluation.figures import FEWEST_LABELS, Comparison

_SURE = 4.0  # Standard errors. A fair log is rarely doubted.
_FIX = "Label rows drawn at random."


class Fairness:
    """Compares the labelled rows with the others, and looks at the order of the labels."""

    def __init__(self) -> None:
        self._answers: Counter[Hashable] = Counter()  # The model's, over all rows.
        self._labelled_answers: Counter[Hashable] = Counter()
        self._labelled_changes = 0
        self._truths: dict[str | None, Counter[Hashable]] = {}  # By stream.
        self._latest: dict[str | None, Hashable] = {}
        self._runs = 0  # Of equal true labels.

    def add_rows(self, answers: Iterable[Hashable]) -> None:
        self._answers.update(answers)

    def add_label(
        self, stream: str | None, truth: Hashable, answer: Hashable, changed: bool
    ) -> None:
        self._labelled_answers[answer] += 1
        self._labelled_changes += changed
        self._truths.setdefault(stream, Counter())[truth] += 1
        self._runs += self._latest.get(stream) != truth
        self._latest[stream] = truth

    def doubts(self, result: Comparison, changed: int) -> list[str]:
        """`changed` counts all rows, labelled or not."""
        if result.labelled < FEWEST_LABELS:
            return []
        return list(filter(None, (self._selection(result, changed), self._order())))

    def _selection(self, result: Comparison, changed: int) -> str | None:
        labelled, rows = result.labelled, self._answers.total()
        if (others := rows - labelled) < FEWEST_LABELS:
            return None
        truths = sum(self._truths.values(), Counter())
        (commonest, count), accuracy = truths.most_common(1)[0], result.base_accuracy or 0
        if accuracy <= 0.05:
            return (
                f"the model is right on only {accuracy:.0%} of the labelled rows, as if only its "
                f"errors had been labelled. On such rows no change can do harm. {_FIX}"
            )
        # One class is no surprise where the model, too, hardly ever sees another.
        if count == labelled and (share := self._answers[commonest] / rows) < 0.7:
            return (
                f"all true labels are of one class, which the model gives to {share:.0%} of the "
                f"rows. {_FIX}"
            )
        for answer, total in self._answers.most_common(100):
            own = self._labelled_answers[answer]
            inside, outside = own / labelled, (total - own) / others
            if abs(inside - outside) > max(0.2, _chance_gap(total / rows, labelled, others)):
                return (
                    f"the labelled rows are no fair sample: the model gives one class to "
                    f"{inside:.0%} of them, and to {outside:.0%} of the others. {_FIX}"
                )
        inside = self._labelled_changes / labelled
        outside = (changed - self._labelled_changes) / others
        if inside - outside > max(1.5 * outside, _chance_gap(changed / rows, labelled, others)):
            return (
                f"the labelled rows are no fair sample: {inside:.0%} of them changed, and "
                f"{outside:.0%} of the others. {_FIX}"
            )
        return None

    def _order(self) -> str | None:
        """In a bursty stream classes come back. In a sorted one, each has a single run."""
        streams = self._truths.values()
        fewest = sum(map(len, streams))
        by_chance = sum(c.total() - sum(n * n for n in c.values()) / c.total() for c in streams)
        if self._runs >= 1.5 * fewest or by_chance < 5 * self._runs:
            return None
        return (
            "the log is sorted by true class, so a row's place gives its label away. Put the rows "
            "in order of arrival, or shuffle them."
        )


def _chance_gap(share: float, first: int, second: int) -> float:
    return _SURE * math.sqrt(share * (1 - share) * (1 / first + 1 / second))
