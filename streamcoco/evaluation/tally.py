"""Counts of right and wrong answers, in memory that does not grow with the log."""

import random
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from streamcoco.config import Config
from streamcoco.core.labeling import Labels
from streamcoco.engine.policy import Policy
from streamcoco.evaluation.automation import CutOffs
from streamcoco.evaluation.counts import Blocks, ClassCounts, Counts, Outcomes, terms_of
from streamcoco.evaluation.fairness import Order
from streamcoco.evaluation.figures import Automated, Comparison, Example, LabelsNeeded, Period
from streamcoco.inputs.labels import marks_of
from streamcoco.tables.backlog import Answered

_MOST_PERIODS = 40
_FEWEST_PER_PERIOD = 50
_EXAMPLES_PER_OUTCOME = {"fixed": 8, "broken": 8, "still_wrong": 4}


class Timeline:
    """Periods with equal numbers of labelled rows. When they get too many, neighbours merge."""

    def __init__(self) -> None:
        self._size = _FEWEST_PER_PERIOD
        self._periods: list[list[Any]] = []  # First row, last row, labelled, and the three sums.

    def add(self, row: int, stake: float, base_loss: float, loss: float) -> None:
        periods = self._periods
        if len(periods) == _MOST_PERIODS and periods[-1][2] == self._size:
            periods[:] = map(_merge, periods[::2], periods[1::2])
            self._size *= 2
        latest = [row, row, 1, stake, base_loss, loss]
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
                base_accuracy=(stakes - base_losses) / stakes,
                accuracy=(stakes - losses) / stakes,
            )
            for first, last, count, stakes, base_losses, losses in periods
        ]


def _merge(earlier: list[Any], later: list[Any]) -> list[Any]:
    return [earlier[0], later[1], *(a + b for a, b in zip(earlier[2:], later[2:], strict=True))]


class Tally:
    """Takes blocks with the columns `truth`, `marks`, `id`, `stream` and `text`."""

    def __init__(self, classes: list[str], config: Config) -> None:
        self.rows = self.changed = self.repeats = 0
        self.on_arrival, self.finalized = Blocks(), Blocks()
        self.streams: defaultdict[str, Blocks] = defaultdict(Blocks)
        self.timeline = Timeline()
        self.order = Order()
        self._columns = {name: column for column, name in enumerate(classes)}
        policy = Policy(tuple(classes), config)
        self._labeling, self._costs = policy.labeling, policy.costs
        self._true_counts = np.zeros(len(classes))
        self._costs.true_counts = lambda: self._true_counts
        self.cut_offs = CutOffs(self._costs.largest)
        self._target, self._escalated, self._automated = config.target_accuracy, 0, Counts()
        self.classes = ClassCounts(classes, policy.labeling)
        self.finalized_classes = ClassCounts(classes, policy.labeling)
        self._examples: defaultdict[str, list[Example]] = defaultdict(list)
        self._outcomes: Counter[str] = Counter()
        self._random = random.Random(0)

    def comparison(self, rows: Blocks) -> Comparison:
        return rows.total.comparison(self._costs.largest, self._costs.is_stated, rows.widening())

    def labels_needed(self) -> LabelsNeeded:
        return self.on_arrival.total.labels_needed(self._costs.largest, self.on_arrival.widening())

    def automated(self) -> Automated | None:
        if self._target is None:
            return None
        result, share = self._automated.comparison(), 1 - self._escalated / self.rows
        return Automated(
            target=self._target, share=share, labelled=result.labelled, accuracy=result.accuracy
        )

    def add(self, answered: Answered) -> None:
        answers = answered.answers
        is_new = ~answers["is_retry"]
        self.rows += int(is_new.sum())
        self.repeats += int((~is_new).sum())
        self._escalated += int(answers["escalate"][is_new].sum())
        is_new &= ~answers["is_unread"]  # The model may have been right.
        self.changed += int((answers["first_label"] != answers["base_label"])[is_new].sum())
        rows = np.flatnonzero(is_new & answered.table["truth"].is_valid().to_numpy())
        if len(rows):
            self._add_labelled(answered.take(rows))

    def _add_labelled(self, answered: Answered) -> None:
        answers, facts = answered.answers, answered.table.to_pylist()
        truths = [_truth(row) for row in facts]
        true = self._coded(truths)
        coded = [self._coded(answers[key]) for key in ("base_label", "first_label", "label")]
        if self._labeling.multilabel:
            coded = [marks > 0 for marks in coded]
            has_answer = np.array([self._columns.keys() >= _members(each) for each in truths])
        else:
            has_answer = true >= 0
        self._true_counts += (
            self._labeling.counts(true[has_answer]) if self._costs.is_balanced else 0
        )
        before, first, final = (self._score(labels, true, has_answer) for labels in coded)
        stakes = self._costs.stakes(true)
        terms = terms_of(before, first, stakes)
        self.on_arrival.add(terms)
        self.finalized.add(terms_of(before, final, stakes))
        self._automated = self._automated.plus(terms[~answers["escalate"]])
        confidence = [answers["base_confidence"], answers["first_confidence"]]
        self.cut_offs.add(confidence, [before.losses, first.losses], stakes)
        self.classes.add(true, coded[0], coded[1])
        self.finalized_classes.add(true, coded[0], coded[2])

        is_changed = (self._labeling.differ(coded[0], coded[1])).tolist()
        amounts = np.column_stack((stakes, before.losses, first.losses)).tolist()
        by_stream = defaultdict(list)
        for row, position in enumerate(answered.positions.tolist()):
            stream, base = facts[row]["stream"], answers["base_label"][row]
            self.timeline.add(position + 1, *amounts[row])
            self.order.add(stream, _members(truths[row]))
            if stream is not None:
                by_stream[stream].append(row)
            if is_changed[row] and not (before.right[row] and first.right[row]):
                wrong: Any = "broken" if before.right[row] else "still_wrong"
                self._offer(
                    Example(
                        outcome="fixed" if first.right[row] else wrong,
                        row=position + 1,
                        id=facts[row]["id"],
                        text=facts[row]["text"],
                        true_label=truths[row],
                        base_label=base,
                        label=answers["first_label"][row],
                    )
                )
        for stream, rows in by_stream.items():
            self.streams[stream].add(terms[rows])

    def _coded(self, labels: Any) -> Labels:
        if self._labeling.multilabel:
            return marks_of(labels, list(self._columns))
        return np.array([self._columns.get(label, -1) for label in labels])

    def _score(self, answers: Labels, truths: Labels, has_answer: np.ndarray) -> Outcomes:
        """A row with a class that the model lacks has no right answer."""
        right = self._labeling.is_right(answers, truths) & has_answer
        is_weighted = self._costs.is_weighted
        return Outcomes(right, self._costs.losses(answers, truths) if is_weighted else 1.0 - right)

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


def _truth(facts: dict[str, Any]) -> Any:
    marks = facts["marks"]
    return facts["truth"] if marks is None else dict(zip(facts["truth"], marks, strict=True))


def _members(label: Any) -> frozenset[str]:
    if isinstance(label, dict):
        return frozenset(name for name, mark in label.items() if mark)
    return frozenset(label if isinstance(label, list) else [label])
