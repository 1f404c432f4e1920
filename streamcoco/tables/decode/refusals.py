"""The engine's refusals, for someone who has a file and types flags."""

import re

from streamcoco.errors import InputError
from streamcoco.relabeler import Relabeler
from streamcoco.tables.decode.items import Items
from streamcoco.tables.options import SETTING_FLAGS

_SETTING_NAMES = re.compile(
    r"^(window|neighbors|smoothness|proportions)\b|\b(score_kind|max_age_seconds|multilabel)\b"
)


def in_flag_terms(error: InputError) -> str:
    message = _SETTING_NAMES.sub(lambda found: SETTING_FLAGS[found[0]], str(error))
    return re.sub(r"\bitem 0\b", "the row", message)


def locate(error: InputError, items: Items, engine: Relabeler, *, push: bool) -> InputError:
    """The refusal of the first row that fails alone. With `push` this spoils the engine."""
    for row in range(len(items)):
        keywords = items.take(slice(row, row + 1)).keywords()
        reused_id = None
        try:
            engine.prepare(**keywords)
            reused_id = next(filter(engine.knows, keywords.get("ids", ())), None)
            if push:
                engine.push(**keywords)
        except InputError as own:
            if reused_id is None:
                return InputError(f"{items.place(row)}: {in_flag_terms(own)}")
            return InputError(
                f"{items.place(row)}: an earlier row has the id {reused_id!r} with other values. "
                "Name a column of unique ids with --id, or pass --no-id."
            )
    return InputError(f"{items.place(0)} and after: {in_flag_terms(error)}")
