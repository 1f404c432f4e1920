"""Counts of right and wrong answers, in memory that does not grow with the log."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streamcoco.evaluation.fairness import Fairness
from streamcoco.evaluation.figures import ClassRecall, Comparison, Example, Period, compare
from streamcoco.tables.backlog import Answered

_MOST_PERIODS = 40
_FEWEST_PER_PERIOD = 50
_EXAMPLES_PER_OUTCOME = {"fixed": 8, "broken": 8, "still_wrong": 4}


@dataclass(slots=True)
class Counts:
    labelled: int = 0
    base_correct: int = 0
    fixed: int = 0
    broken: int = 0

    def add(self, base_is_right: bool, is_right: bool) -> None:
        self.labelled += 1
        self.base_correct += base_is_right
        self.fixed += is_right and not base_is_right
        self.broken += base_is_right and not is_right

    def comparison(self) -> Comparison:
        return compare(self.labelled, self.base_correct, self.fixed, self.broken)


class Timeline:
    """Periods with equal numbers of labelled rows. When they get too many, neighbours merge."""

    def __init__(self) -> None:
        self._size = _FEWEST_PER_PERIOD
        self._periods: list[list[int]] = []  # First row, last row, labelled, base right, right.

    def add(self, row: int, base_is_right: bool, is_right: bool) -> None:
        periods = self._periods
        if len(periods) == _MOST_PERIODS and periods[-1][2] == self._size:
            periods[:] = map(_merge, periods[::2], periods[1::2])
            self._size *= 2
        latest = [row, row, 1, base_is_right, is_right]
        if periods and periods[-1][2] < self._size:
            periods[-1] = _merge(periods[-1], latest)
        else:
            periods.append(latest)

    def periods(self) -> list[Period]:
        periods = self._periods
        if len(periods) > 1 and periods[-1][2] < self._size / 2:  # Alone it would be mostly noise.
            periods = [*periods[:-2], _merge(*periods[-2:])]
        return [
            Period(
                first_row=first,
                last_row=last,
                labelled=count,
                base_accuracy=base_right / count,
                accuracy=right / count,
            )
            for first, last, count, base_right, right in periods
        ]


def _merge(earlier: list[int], later: list[int]) -> list[int]:
    return [earlier[0], later[1], *(a + b for a, b in zip(earlier[2:], later[2:], strict=True))]


class Tally:
    """Takes blocks with the columns `truth`, `id`, `stream` and `text`."""

    def __init__(self) -> None:
        self.rows = self.changed = self.repeats = 0
        self.on_arrival = Counts()
        self.finalized = Counts()
        self.streams: defaultdict[str, Counts] = defaultdict(Counts)
        self.timeline = Timeline()
        self.fairness = Fairness()
        self._classes: defaultdict[str, Counts] = defaultdict(Counts)
        self._examples: defaultdict[str, list[Example]] = defaultdict(list)
        self._outcomes: Counter[str] = Counter()
        self._random = random.Random(0)

    def add(self, answered: Answered) -> None:
        answers = answered.answers
        is_new = ~answers["is_retry"]
        self.rows += int(is_new.sum())
        self.repeats += int((~is_new).sum())
        self.changed += int((answers["first_label"] != answers["base_label"])[is_new].sum())
        self.fairness.add_rows(map(_members, answers["base_label"][is_new]))
        counts = is_new & answered.table["truth"].is_valid().to_numpy()
        for facts, position, base, first, final in zip(
            answered.table.filter(counts).to_pylist(),
            answered.positions[counts].tolist(),
            answers["base_label"][counts],
            answers["first_label"][counts],
            answers["label"][counts],
            strict=True,
        ):
            truth = _members(facts["truth"])
            before, after = _members(base), _members(first)
            rights = before == truth, after == truth
            self.on_arrival.add(*rights)
            self.finalized.add(rights[0], _members(final) == truth)
            self.timeline.add(position + 1, *rights)
            self.fairness.add_label(facts["stream"], truth, before, before != after)
            if facts["stream"] is not None:
                self.streams[facts["stream"]].add(*rights)
            for name in truth:
                self._classes[name].add(name in before, name in after)
            if before != after:
                self._offer(
                    Example(
                        outcome="fixed" if rights[1] else "broken" if rights[0] else "still_wrong",
                        row=position + 1,
                        id=facts["id"],
                        text=facts["text"],
                        true_label=facts["truth"],
                        base_label=base,
                        label=first,
                    )
                )

    def _offer(self, example: Example) -> None:
        """Reservoir sampling: each change is as likely to be shown as any other of its outcome."""
        kept = self._examples[example.outcome]
        self._outcomes[example.outcome] += 1
        if len(kept) < _EXAMPLES_PER_OUTCOME[example.outcome]:
            kept.append(example)
        elif (slot := self._random.randrange(self._outcomes[example.outcome])) < len(kept):
            kept[slot] = example

    def examples(self) -> list[Example]:
        return [
            example
            for outcome in _EXAMPLES_PER_OUTCOME
            for example in sorted(self._examples[outcome], key=lambda example: example.row)
        ]

    def recalls(self, classes: Sequence[str]) -> list[ClassRecall]:
        comparisons = {name: self._classes[name].comparison() for name in classes}
        return [
            ClassRecall(
                name=name, labelled=c.labelled, base_recall=c.base_accuracy, recall=c.accuracy
            )
            for name, c in comparisons.items()
        ]


def _members(label: Any) -> frozenset[str]:
    return frozenset(label if isinstance(label, list) else [label])
