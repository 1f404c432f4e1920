"""Calls to a stream that is split into several windows.

A `relabel` call goes whole to one part, chosen by its first id. So it stays all-or-nothing, its
items stay together, and the same call sent again is recognised. Other calls go to every part.
"""

import random
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import fields
from functools import partial
from typing import Any

from streamcoco.cluster.futures import gather
from streamcoco.cluster.placement import bucket
from streamcoco.config import plain, shown
from streamcoco.errors import InputError
from streamcoco.host.errors import UnknownStreamError
from streamcoco.host.interface import ReviewQueue, numbered_ids
from streamcoco.inputs.ids import read_ids
from streamcoco.relabeler import MAX_REVIEW
from streamcoco.results import Explanation, FeedbackResult, Review

Send = Callable[[str, str, tuple[Any, ...]], Future[Any]]


def submit(send: Send, parts: list[str], name: str, arguments: tuple[Any, ...]) -> Future[Any]:
    """Raises `InputError` for a call that cannot be routed."""
    if name in ("results", "describe", "backup"):
        raise InputError(
            f"This stream is split, and each part has its own cursors and counts. Ask for the "
            f"streams {parts[0]!r} to {parts[-1]!r}."
        )
    if name == "mark_fallback":
        return send(name, part_for(arguments[1], parts), arguments)
    if name == "relabel":
        _, items, id_prefix = arguments[0]
        ids = numbered_ids(id_prefix, 1) if items.get("ids") is None else items["ids"]
        return send(name, part_for(ids, parts), arguments)
    if name == "review":
        return _review(send, parts, *arguments)
    if name == "feedback":
        arguments = (*arguments, True)  # Most ids belong to another part, and are not unknown.
    return gather([send(name, part, arguments) for part in parts], partial(_combine, name))


def part_for(ids: Any, parts: list[str]) -> str:
    return parts[bucket(next(iter(read_ids(ids)), ""), len(parts))]


def _review(send: Send, parts: list[str], count: Any, version: str | None) -> Future[Any]:
    """Each part picks its share. They take turns at the remainder, so that all get reviewed."""
    count = plain(count)
    if type(count) is not int or not 0 <= count <= MAX_REVIEW:
        raise InputError(
            f"count must be a whole number from 0 to {MAX_REVIEW:,}, not {shown(count)}."
        )
    turn = random.randrange(len(parts))
    shares = [(count + (turn + n) % len(parts)) // len(parts) for n in range(len(parts))]
    asked = [send("review", part, (n, version)) for part, n in zip(parts, shares, strict=True)]
    return gather(asked, partial(_combine, "review"))


def _join_reviews(queues: list[ReviewQueue]) -> ReviewQueue:
    columns: dict[str, Any] = {
        field.name: [value for queue in queues for value in getattr(queue.review, field.name)]
        for field in fields(Review)
    }
    texts = [text for queue in queues for text in queue.texts or ()]
    first = max(queues, key=lambda queue: len(queue.review))
    return ReviewQueue(
        Review(**columns), first.model_version, None if first.texts is None else texts
    )


def _combine(name: str, outcomes: list[Any]) -> Any:
    # A part exists only once it has had a call.
    present = [each for each in outcomes if not isinstance(each, UnknownStreamError)] or outcomes
    if name in ("review", "set_shadow"):  # Nor has every part had each model version.
        present = [each for each in present if not isinstance(each, InputError)] or present
    for outcome in present:
        if isinstance(outcome, Explanation if name == "explain" else Exception):
            return outcome
    if name in ("flush", "reset", "forget"):
        return sum(present)
    if name == "review":
        return _join_reviews(present)
    if name == "set_shadow":
        return list(dict.fromkeys(version for versions in present for version in versions))
    if name == "feedback":
        unknown = set.intersection(*(set(report.unknown) for report in present))
        return FeedbackResult(
            matched=sum(report.matched for report in present),
            repeated=sum(report.repeated for report in present),
            unknown=[item for item in present[0].unknown if item in unknown],
            unknown_classes=tuple(
                dict.fromkeys(name for report in present for name in report.unknown_classes)
            ),
        )
    return present[0]
