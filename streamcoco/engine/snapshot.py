"""The saved form of a stream.

    "streamcoco\\n" | format version (uint32) | XXH3-64 of the body | body (see `codec`)

The body keeps facts apart from derived state. Facts (settings, items, answers, labels, counts) are
read by every later version. Derived state (graphs, weights, multipliers) is stamped with the
engine's revision, and another revision rebuilds it from the facts, keeping what labels taught.
"""

import struct
from typing import Any

import xxhash

from streamcoco.core.archive import Rows
from streamcoco.core.arrays import Bytes
from streamcoco.core.batch import Layout
from streamcoco.core.state import Tree
from streamcoco.engine import codec, migrations
from streamcoco.engine.policy import Policy
from streamcoco.engine.stream import StreamState
from streamcoco.errors import InputError

FORMAT_VERSION = 3
ENGINE_REVISION = 3  # Raise it with any change to the meaning or shape of the derived state.

_MAGIC = b"streamcoco\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sIQ")


def dump(
    classes: tuple[Any, ...], columns: Tree, stream: StreamState, into: Bytes | None = None
) -> Bytes:
    items, engine = stream.window.end, stream.engine
    facts = {
        "classes": classes,
        "config": stream.config.to_dict(),
        "window_size": stream.window.size,
        "window": stream.window.export(items),
        "monitor": stream.monitor.export(items),
        "layout": stream.layout,
        "columns": columns,
        "stream": stream.export(items),
    }
    derived = None
    if engine is not None:
        facts["items"] = engine.archive.export(items)
        facts["examples"] = engine.examples.export(items)
        facts["links"] = engine.context.links.export(items)
        facts["learned"] = engine.learned()
        derived = engine.export(items)
    tree = {"facts": facts, "revision": ENGINE_REVISION, "derived": derived}
    data = codec.pack_large(tree, _HEADER.size, into)
    checksum = xxhash.xxh3_64_intdigest(data.data[_HEADER.size :])
    _HEADER.pack_into(data.data, 0, _MAGIC, FORMAT_VERSION, checksum)
    return data


def parse(data: bytes) -> Tree:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise InputError("This is not a saved streamcoco stream. Give a file that save() wrote.")
    _, version, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise InputError(
            f"This stream was saved in format {version} by a newer streamcoco, and this one reads "
            f"formats up to {FORMAT_VERSION}. Upgrade streamcoco."
        )
    body = memoryview(data)[_HEADER.size :]
    if xxhash.xxh3_64_intdigest(body) != checksum:
        raise InputError("This saved stream is damaged: its checksum is wrong. Restore a backup.")
    tree = codec.unpack(body) | {"format": version}
    migrations.convert(tree)
    return tree


def restore(stream: StreamState, tree: Tree, earlier: Policy | None = None) -> None:
    """Fill a new stream. If its settings are not the saved ones, `earlier` is their policy."""
    facts = tree["facts"]
    items = facts["window"]["end"]
    stream.window.restore(facts["window"], items)
    stream.monitor.restore(facts["monitor"], items)
    stream.restore(facts["stream"], items)
    if facts["layout"] is None:
        return
    engine = stream.start(Layout(*facts["layout"]), Rows(**facts["items"]))
    engine.archive.restore(facts["items"], items)
    engine.examples.restore(facts["examples"], items)
    engine.context.links.restore(facts["links"], items)
    if earlier is not None and (change := stream.policy.costs.tilt - earlier.costs.tilt).any():
        stream.monitor.tally.drop_latest()
        for scores in (engine.archive.scores, engine.examples.rows.scores):
            scores[:] = stream.policy.retilt(scores, change)
    if tree["revision"] == ENGINE_REVISION and earlier is None:
        engine.restore(tree["derived"], items)
    else:
        stream.rebuild(facts["learned"])
    migrations.complete(stream, tree)
