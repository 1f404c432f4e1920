"""The kinds of entry in the catalog."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from streamcoco.stats import Stats

Source = TypeVar("Source")
# A mapping gives one series for each value of the metric's `label`, and None gives no series.
Reading = float | Mapping[str, float | None] | None
ClassValues = Sequence[float | None]


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    help: str

    @property
    def kind(self) -> str:
        return "counter" if self.name.endswith("_total") else "gauge"


@dataclass(frozen=True, slots=True)
class Measured(Metric, Generic[Source]):
    """A metric that is read off a snapshot."""

    read: Callable[[Source], Reading]
    label: str = ""


@dataclass(frozen=True, slots=True)
class PerClass(Metric):
    """A metric with a `class` label. `read` gives each class's value, or those by `source`."""

    read: Callable[[Stats], ClassValues | Mapping[str, ClassValues] | None]


class Histogram(Metric):
    @property
    def kind(self) -> str:
        return "histogram"
