"""Matching of column and class names, as people spell them."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

_GLOB_PARTS = re.compile(r"(\*|\?|\[[^\]]+\]|[\s_-]+)")
_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:[.,]0*)?")
_NO_LABEL = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "_"])
_BOOLEANS = {"true": "1", "false": "0"}


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """What is left of a name without its letter case, outer spaces and style of word break."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts feature_2 before feature_10."""
    parts = re.split(r"(\d{1,18})", fold(name))
    return [(int(part), "") if index % 2 else (-1, part) for index, part in enumerate(parts)]


@lru_cache(maxsize=4096)
def _compile(glob: str) -> re.Pattern[str]:
    parts = _GLOB_PARTS.split(unicodedata.normalize("NFC", glob))
    pattern, wild = [], []
    for index, part in enumerate(parts):
        if index % 2 == 0:
            pattern.append(re.escape(part))
        elif part[0] in "*?[":
            wild.append(index)
            members = re.sub(r"[^\w-]", lambda found: re.escape(found[0]), part[1:-1].lstrip("!"))
            one_of = f"[{'^' * part.startswith('[!')}{members}]"
            pattern.append({"*": ".*", "?": "."}.get(part, one_of))
        else:
            pattern.append(r"[\s_-]")
    first, last = (wild[0], wild[-1]) if wild else (0, len(parts) - 1)
    pattern[first] = "(" + pattern[first]
    pattern[last] += ")"
    try:
        return re.compile("".join(pattern), re.IGNORECASE | re.DOTALL)
    except re.error:  # Brackets that are no range, so part of the name.
        return re.compile(f"({re.escape(glob)})", re.IGNORECASE)


def match_glob(glob: str, name: str) -> str | None:
    """The part of `name` that the glob's wildcards span, or all of it if there are none.

    >>> match_glob("score_*", " Score -1"), match_glob("cat", "Cat"), match_glob("f?", "id")
    ('-1', 'Cat', None)
    """
    found = _compile(glob).fullmatch(unicodedata.normalize("NFC", name).strip())
    return found[1].strip() if found else None


def _class_key(name: str) -> str:
    text = unicodedata.normalize("NFKC", name).replace("−", "-").strip().removeprefix("'")
    if number := _WHOLE_NUMBER.fullmatch(text):
        return re.sub(r"^(-?)0+(?=\d)", r"\1", number[1])
    key = fold(text.removesuffix("."))
    return _BOOLEANS.get(key, key)


class ClassNames:
    """Finds the class that a cell means: `Dog `, `dog.` and `DOG` are `dog`, and `1.0` is `1`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self._exact = frozenset(classes)
        self._loose: dict[str, str | None] = {}
        for name in classes:
            key = _class_key(name)
            self._loose[key] = None if key in self._loose else name  # None: more than one.

    def find(self, text: str) -> str | None:
        if text.strip() in self._exact:
            return text.strip()
        return self._loose.get(_class_key(text))

    def label(self, text: str | None) -> str | None:
        """The class; None for a missing value; or the text, for a class that the model lacks."""
        if not text:
            return None
        stranger = None if fold(text) in _NO_LABEL else unicodedata.normalize("NFC", text.strip())
        return self.find(text) or stranger
