"""A stream's settings."""

import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, NoReturn, get_args

from streamcoco.errors import InputError

ScoreKind = Literal["prob", "logit", "margin", "logprob", "label"]

MAX_WINDOW = 262_144
MAX_HORIZON = 10_000_000
MAX_NEIGHBORS = 128
MAX_SMOOTHNESS = 1e6
MIN_THRESHOLD = 1e-6
WEIGHT_RANGE = (1e-6, 1e6)

_AUTO_WINDOW = 2048
_AUTO_WINDOW_CLASSES = 100


@dataclass(frozen=True, kw_only=True)
class Config:
    """How a stream is relabelled. The defaults are meant for all data.

    Attributes:
        score_kind: What the scores are: probabilities, logits, SVM decision values,
            log-probabilities, or only the predicted labels.
        window: How many recent items are labelled together. "auto" is 2048 for up to 100
            classes, and more for more.
        max_age_seconds: Items also leave the window at this age. Needs timestamps.
        horizon: How many items back feedback and retries are recognised. A horizon shorter than
            the window counts as the window.
        neighbors: Neighbours for each item in the feature graphs.
        metric: The distance between features.
        smoothness: How hard neighbours pull (λ). "auto" finds it from the stream.
        proportions: Each class's expected share, as counts, percentages or fractions; in
            multi-label mode, each label's rate. "auto" estimates them and None turns them off.
        multilabel: An item has any number of the classes.
        thresholds: With two classes or multi-label, the probability from which a class is chosen.
            It also states the costs: a miss costs 1 - t, and a false flag t.
        class_weights: What a miss of each class costs, and 1 for those left out.
        zero_shot: The model was not trained on data like the stream's: it was prompted, or given
            the names of the classes.
        shadow: Answer with the model's labels, and only measure what would have changed.
            "until_gain" does so until feedback has shown a gain.
    """

    score_kind: ScoreKind = "prob"
    window: int | Literal["auto"] = "auto"
    max_age_seconds: float | None = None
    horizon: int = 100_000
    neighbors: int = 10
    metric: Literal["euclidean", "cosine"] = "euclidean"
    smoothness: float | Literal["auto"] = "auto"
    proportions: Mapping[Any, float] | Literal["auto"] | None = "auto"
    multilabel: bool = False
    thresholds: Mapping[Any, float] | None = None
    class_weights: Mapping[Any, float] | None = None
    zero_shot: bool = False
    shadow: bool | Literal["until_gain"] = False

    def __post_init__(self) -> None:
        checked = {
            "score_kind": _choice("score_kind", self.score_kind, *get_args(ScoreKind)),
            "window": _window(self.window),
            "max_age_seconds": _max_age(self.max_age_seconds),
            "horizon": _count("horizon", self.horizon, MAX_HORIZON),
            "neighbors": _count("neighbors", self.neighbors, MAX_NEIGHBORS),
            "metric": _choice("metric", self.metric, "euclidean", "cosine"),
            "smoothness": _smoothness(self.smoothness),
            "proportions": _proportions(self.proportions, _flag("multilabel", self.multilabel)),
            "multilabel": _flag("multilabel", self.multilabel),
            "thresholds": _costs("thresholds", self.thresholds, MIN_THRESHOLD, 1 - MIN_THRESHOLD),
            "class_weights": _costs("class_weights", self.class_weights, *WEIGHT_RANGE),
            "zero_shot": _flag("zero_shot", self.zero_shot),
            "shadow": _shadow(self.shadow),
        }
        if checked["thresholds"] and checked["class_weights"]:
            raise InputError("thresholds and class_weights both state the costs. Give only one.")
        if checked["class_weights"] and self.multilabel:
            raise InputError("class_weights is not for multi-label streams. Use thresholds.")
        for key, value in checked.items():
            object.__setattr__(self, key, value)

    def window_for(self, class_count: int) -> int:
        """The window's size in items, for a stream with this many classes."""
        if self.window != "auto":
            return self.window
        return round(_AUTO_WINDOW * max(1.0, class_count / _AUTO_WINDOW_CLASSES) ** 0.25)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, from which `Config(**data)` makes an equal copy."""
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            key: dict(each) if isinstance(each, Mapping) else each for key, each in data.items()
        }


def _refuse(key: str, value: object, expected: str) -> NoReturn:
    raise InputError(f"{key} must be {expected}, not {shown(value)}.")


def shown(value: object) -> str:
    """A caller's value, short enough for a message."""
    try:
        return _BRIEF.repr(plain(value))
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a huge number"


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 60
_BRIEF.maxlevel = 2


def plain(value: Any) -> Any:
    """The Python value of a NumPy scalar. Anything else is returned as it is."""
    is_scalar = type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0
    return value.item() if is_scalar else value


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _number(value: object) -> float:
    """`value` as a float, or NaN (which fails every range check) when it is no number."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return math.nan
    try:
        return float(value)
    except (OverflowError, TypeError):  # NumPy counts its time spans among the integers.
        return math.nan


def _choice(key: str, value: object, *choices: str) -> str:
    if not (isinstance(value, str) and value in choices):
        _refuse(key, value, " or ".join(f'"{choice}"' for choice in choices))
    return choices[choices.index(value)]


def _flag(key: str, value: object) -> bool:
    if not isinstance(plain(value), bool):
        _refuse(key, value, "true or false")
    return bool(value)


def _count(key: str, value: object, limit: int, alternative: str = "") -> int:
    number = _number(value)
    if not (1 <= number <= limit and number.is_integer()):
        _refuse(key, value, f"{alternative}a whole number from 1 to {limit:,}")
    return int(number)


def _window(value: object) -> int | str:
    return "auto" if _is_auto(value) else _count("window", value, MAX_WINDOW, '"auto" or ')


def _max_age(value: object) -> float | None:
    if value is None:
        return None
    if not 0 < _number(value) < math.inf:
        _refuse("max_age_seconds", value, "a positive number of seconds, or left out")
    return _number(value)


def _smoothness(value: object) -> float | str:
    if _is_auto(value):
        return "auto"
    if not 0 <= _number(value) <= MAX_SMOOTHNESS:
        _refuse("smoothness", value, f'"auto" or a number from 0 to {MAX_SMOOTHNESS:,.0f}')
    return _number(value)


def _proportions(value: object, multilabel: bool) -> dict[Any, float] | str | None:
    if value is None:
        return None
    if _is_auto(value):
        return "auto"
    if not isinstance(value, Mapping):
        _refuse("proportions", value, 'a mapping of class to share, "auto" or None')
    limit, expected = (1.0, "a rate from 0 to 1") if multilabel else (1e300, "a number, 0 or more")
    shares = {}
    for name, share in value.items():
        if not isinstance(plain(name), str | Integral):
            _refuse("Each class in proportions", name, "a string or an integer")
        if not 0 <= _number(share) <= limit:
            _refuse(f"proportions[{shown(name)}]", share, expected)
        shares[plain(name)] = _number(share)
    if not shares or not (multilabel or any(shares.values())):
        _refuse("proportions", value, "a mapping with at least one share above 0")
    return shares


def _costs(key: str, value: object, low: float, high: float) -> dict[Any, float] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        _refuse(key, value, "a mapping of class to number, or left out")
    for name, number in value.items():
        if not isinstance(plain(name), str | Integral):
            _refuse(f"Each class in {key}", name, "a string or an integer")
        if not low <= _number(number) <= high:
            _refuse(f"{key}[{shown(name)}]", number, f"a number from {low:f} to {high:,.6g}")
    return {plain(name): _number(number) for name, number in value.items()} or None


def _shadow(value: object) -> bool | str:
    if isinstance(value, str) and value == "until_gain":
        return "until_gain"
    if not isinstance(plain(value), bool):
        _refuse("shadow", value, 'true, false or "until_gain"')
    return bool(value)
