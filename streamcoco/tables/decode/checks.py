"""Signs that a log's scores are not what the flags take them for."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcoco.config import Config
from streamcoco.core.arrays import Floats
from streamcoco.errors import InputError
from streamcoco.inputs.spelling import PLAIN_NUMBER, ClassNames, fold
from streamcoco.tables.block import Block, Origin
from streamcoco.tables.decode.cells import as_names, holds_lists
from streamcoco.tables.decode.columns import Roles, listing
from streamcoco.tables.options import Columns

_ENOUGH_ROWS = 200
_TOTAL_WORDS = ("total", "grand_total", "sum")
_ANSWER_NAME = re.compile(r"(.+_)?(label|class|answer|pred|predicted|prediction)")


def require_header(block: Block, roles: Roles, classes: Sequence[str]) -> None:
    """Without one, the first row would be taken for the names of the columns, and be lost."""
    names = [name.strip() for name in roles.scores]
    are_numbers = all(PLAIN_NUMBER.fullmatch(name.replace(",", ".")) for name in names)
    has_fractions = are_numbers and any(float(name.replace(",", ".")) % 1 for name in names)
    if block.origin.is_delimited and has_fractions and not set(names) <= set(classes):
        raise InputError(
            f"{block.origin.name}: the first line holds numbers ({listing(names, 3)}) where column "
            "names belong. Add a header, or if these are the classes, list them with --classes."
        )


class ScoreChecks:
    """Sees every block's scores. A doubt ends at the first row that rules it out."""

    def __init__(self, columns: Columns, config: Config) -> None:
        self._config = config
        self._are_named_by_user = bool(columns.scores)
        self._rows = 0
        self._lowest, self._highest = np.inf, -np.inf
        self._sum_to_one = True
        self._is_one_score = False
        self._sums: tuple[Origin, Floats] | None = None

    def check(
        self, block: Block, roles: Roles, classes: Sequence[str], scores: NDArray[Any]
    ) -> None:
        if scores.dtype == object:
            self._refuse_lone_logit(block, roles)
            return
        self._refuse_totals(block, scores)
        self._rows += len(scores)
        self._lowest, self._highest = (
            min(self._lowest, scores.min()),
            max(self._highest, scores.max()),
        )
        self._is_one_score = scores.shape[1] == 1 and not self._config.multilabel
        if self._config.score_kind in ("logit", "margin") and self._are_probabilities():
            self._sum_to_one &= np.allclose(scores.sum(axis=1), 1, atol=0.02)
            if self._rows >= _ENOUGH_ROWS and (self._is_one_score or self._config.multilabel):
                raise InputError(
                    f"{block.origin.name}: all of {self._rows:,} rows have scores from 0 to 1, so "
                    "as logits or margins they would all be positive. If they are probabilities, "
                    "leave out --score-kind."
                )
        if self._may_be_winners(roles, classes):
            self._refuse_winners(block, classes)

    def notes(self) -> list[str]:
        if self._rows < _ENOUGH_ROWS:
            return []
        kind = self._config.score_kind
        if kind in ("logit", "margin") and self._are_probabilities() and self._sum_to_one:
            return ["the scores look like probabilities. If they are, leave out --score-kind."]
        if self._is_one_score and kind == "prob" and self._lowest >= 0.5:
            return ["no score is below 0.5. If it is the predicted class's, see --top-labels."]
        return []

    def _are_probabilities(self) -> bool:
        return bool(self._lowest >= 0 and self._highest <= 1)

    def _may_be_winners(self, roles: Roles, classes: Sequence[str]) -> bool:
        even = {"prob": 0.5, "logprob": np.log(0.5)}.get(self._config.score_kind, np.inf)
        if not self._is_one_score or self._lowest < even:
            return False
        is_named = ClassNames(classes).find(*roles.scores.values()) is not None
        return not is_named and (not self._are_named_by_user or self._rows >= _ENOUGH_ROWS)

    def _refuse_winners(self, block: Block, classes: Sequence[str]) -> None:
        """A lone score that is never below a half may be that of the label beside it."""
        names = ClassNames(classes)
        for column in block.table.column_names:
            if _ANSWER_NAME.fullmatch(fold(column)) and not column.startswith("streamcoco_"):
                texts = set(as_names(block.column(column)))
                if classes[0] in {names.find(text) for text in texts if text}:
                    raise InputError(
                        f"{block.origin.name}: the score is never below a half, though some rows "
                        f"have {classes[0]!r} in {column!r}. If it is that label's score, pass "
                        f"--top-labels {column} with --top-scores. If it is the chance of "
                        f"{classes[1]!r}, name its column 'score_{classes[1]}'."
                    )

    def _refuse_lone_logit(self, block: Block, roles: Roles) -> None:
        if self._config.score_kind != "logit" or self._config.multilabel:
            return
        if len(roles.top_scores) == 1 and not holds_lists(block.column(*roles.top_scores)):
            raise InputError(
                f"{block.origin.name}: one logit a row says nothing of how sure the model is. For "
                "a log-probability, pass --score-kind logprob. Otherwise give --top-labels alone."
            )

    def _refuse_totals(self, block: Block, scores: Floats) -> None:
        """A spreadsheet's last row of sums would pass for an item, where scores are logits."""
        if not block.origin.is_delimited:
            return
        sums = scores.sum(axis=0)
        if self._sums and self._sums[0] is block.origin:
            sums += self._sums[1]
        title = fold(block.table.column(0)[-1].as_py())
        if title.startswith(_TOTAL_WORDS) and np.allclose(2 * scores[-1], sums, rtol=0.01):
            problem = "this row holds the totals of the others. Remove it."
            raise block.error(len(block) - 1, None, problem)
        self._sums = block.origin, sums
