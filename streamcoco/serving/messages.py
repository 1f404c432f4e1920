"""The bodies of requests and answers. They drive both parsing and the OpenAPI document.

The types fix structure, and with it how deep JSON may nest. Values are checked by
`streamcoco.inputs`, which is why a null is let through to be refused there by its item's name.
"""

from typing import Annotated, Any, Literal, TypedDict

from msgspec import Meta, Struct

from streamcoco.serving.limits import MAX_ITEMS


class ClassScore(TypedDict):
    label: str | int | bool
    score: float | None


Id = str | int
ClassName = str | int | bool
Label = ClassName | list[ClassName]
TrueLabel = ClassName | float | list[ClassName | float] | None
Scores = list[float | list[float | ClassScore | None] | dict[str, float | None] | None]
Features = list[float | list[float | bool | None] | dict[str, float | bool | str | None] | None]
Margins = list[float | list[float | None] | None]
Cursor = Annotated[int, Meta(ge=0, le=2**53)]


class StreamRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    stream: str = "default"


class RowsRequest(StreamRequest, kw_only=True):
    model_version: str = ""
    classes: list[ClassName] | None = None
    score_kind: Literal["prob", "logit", "margin"] | None = None
    scores: Scores
    features: Features | None = None
    side_features: Features | None = None
    ovo: Margins | None = None


class RelabelRequest(RowsRequest, kw_only=True):
    ids: list[Id | None] | None = None
    links: list[list[Id] | None] | None = None
    timestamps: list[float | None] | None = None
    top_k: Annotated[int, Meta(ge=0)] | None = None


class CalibrateRequest(RowsRequest, kw_only=True):
    labels: list[TrueLabel]


class FeedbackRequest(StreamRequest, kw_only=True):
    ids: list[Id | None]
    labels: list[TrueLabel]
    kind: Literal["sample", "correction"] = "sample"
    model_version: str | None = None


class FallbackRequest(StreamRequest, kw_only=True):
    ids: list[str]
    model_version: str = ""


class ResultsRequest(StreamRequest, kw_only=True):
    after: Cursor = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_ITEMS)] = 1000


class ExplainRequest(StreamRequest, kw_only=True):
    id: Id
    model_version: str | None = None


class NamedStreamRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    """A call that destroys something has no default stream."""

    stream: str


class RelabelAnswer(Struct, kw_only=True, omit_defaults=True):
    ids: list[str]
    labels: list[Label]
    base_labels: list[Label]
    proposed_labels: list[Label]
    changed: list[bool]
    probabilities: list[list[float]]
    classes: list[ClassName] | None = None  # The columns of `probabilities`,
    top_classes: list[list[ClassName]] | None = None  # or with `top_k`, those of each row.


class FinalizedAnswer(Struct):
    finalized: int


class StreamsAnswer(Struct):
    streams: list[dict[str, Any]]


class EmptyAnswer(Struct):
    pass


class ErrorAnswer(Struct, omit_defaults=True):
    error: str
    code: str
    oldest: int | None = None


# The fields that have one entry for each item. In Arrow they are the columns.
ITEM_FIELDS = (
    "scores",
    "features",
    "side_features",
    "ovo",
    "ids",
    "links",
    "timestamps",
    "labels",
)
