"""Calls to a stream that is split into several windows.

A `relabel` call goes whole to one part, chosen by its first id. So it stays all-or-nothing, its
items stay together, and the same call sent again is recognised. Other calls go to every part.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from streamcoco.cluster.futures import gather
from streamcoco.cluster.placement import bucket
from streamcoco.errors import InputError
from streamcoco.host.errors import UnknownStreamError
from streamcoco.host.interface import numbered_ids
from streamcoco.inputs.ids import read_ids
from streamcoco.results import Explanation, FeedbackResult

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
    if name == "feedback":
        arguments = (*arguments, True)  # Most ids belong to another part, and are not unknown.
    return gather([send(name, part, arguments) for part in parts], partial(_combine, name))


def part_for(ids: Any, parts: list[str]) -> str:
    return parts[bucket(next(iter(read_ids(ids)), ""), len(parts))]


def _combine(name: str, outcomes: list[Any]) -> Any:
    # A part exists only once it has had a call.
    present = [each for each in outcomes if not isinstance(each, UnknownStreamError)] or outcomes
    for outcome in present:
        if isinstance(outcome, Explanation if name == "explain" else Exception):
            return outcome
    if name in ("flush", "reset"):
        return sum(present)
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
