"""What a piece of text means, as people, spreadsheets and language models spell it."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-", "_")
PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")

_NUMBER_LIKE = re.compile(
    r"[(+−$€£ -]*+(\d[\d.,' ]*+|[.,]\d+|inf(inity)?)(e[+-]?\d+)?[%$€£) -]*|true|false",
    re.IGNORECASE,
)
_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:[.,]0*)?")
_BOOLEANS = {"true": "1", "false": "0"}


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """What is left of a name without its letter case, outer spaces and style of word break."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def is_missing(text: str | None) -> bool:
    return text is None or text.strip().lower() in MISSING_WORDS


def looks_numeric(text: str) -> bool:
    """Whether it is a number in any spelling, such as `$1,200` or `5 %`, and so no category."""
    return _NUMBER_LIKE.fullmatch(unicodedata.normalize("NFKC", text).strip()) is not None


class ClassNames:
    """Finds the class that a text means: `Dog ` and `DOG` are `dog`, and `1.0` and `true` are `1`.

    In `free_text`, which a person or a language model wrote or a spreadsheet saved, `Card arrival.`
    is also `card_arrival`, and `7` is `007`. An exact spelling always wins.
    """

    def __init__(self, classes: Sequence[str], *, free_text: bool = True) -> None:
        self.classes = classes
        self._key = free_key if free_text else _key
        self._exact = frozenset(classes)
        self._loose: dict[str, str | None] = {}
        for name in classes:
            key = self._key(name)
            self._loose[key] = None if key in self._loose else name  # None: more than one.

    def find(self, text: str) -> str | None:
        for spelling in (text, text.strip()):
            if spelling in self._exact:
                return spelling
        return self._loose.get(self._key(text))

    def label(self, text: str | None) -> str | None:
        """The class; None for a missing value; or the text, for a class that the model lacks."""
        if not text:
            return None
        stranger = None if is_missing(text) else unicodedata.normalize("NFC", text.strip())
        return self.find(text) or stranger


def _key(name: str) -> str:
    text = unicodedata.normalize("NFKC", name).replace("−", "-").strip().casefold()
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else _BOOLEANS.get(text, text)


def free_key(name: str) -> str:
    # Tokenizers write a leading space as Ġ or ▁, and spreadsheets mark text with '.
    key = _key(name.strip().lstrip("Ġ▁'").removesuffix("."))
    return re.sub(r"^(-?)0+(?=\d)", r"\1", key) if _WHOLE_NUMBER.fullmatch(key) else fold(key)
