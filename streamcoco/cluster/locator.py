"""How a front finds the shards that a server has started."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from streamcoco.cluster.placement import Placement
from streamcoco.cluster.session import LOCAL, ray_session
from streamcoco.errors import InputError
from streamcoco.host.errors import UnavailableError

KEEPER = "keeper"
_PATIENCE_SECONDS = 30
_SHARD = re.compile(r"shard-\d+-\w+-\d+")


class NoShardsError(UnavailableError):
    """No server runs shards in the namespace."""


@dataclass(frozen=True)
class Layout:
    """What a front needs to know of one start of the shards."""

    # Part of each shard's name, so that an old placement can never reach the next start's shards.
    generation: str
    placement: Placement
    max_queue_bytes: int
    durable: bool
    database_id: str | None = None  # Where the store is in PostgreSQL.

    def shard_names(self, rank: int) -> list[str]:
        """Where two starts overlap, the one of higher rank holds the store."""
        return [f"shard-{rank}-{self.generation}-{n}" for n in range(self.placement.shards)]


@dataclass(frozen=True)
class Locator:
    """Names the shards in a way that outlasts their restarts. HTTP workers get it as text."""

    address: str
    namespace: str

    @classmethod
    def of_session(cls, ray: Any) -> Self:
        namespace = os.environ.get("RAY_NAMESPACE") or "streamcoco"
        return cls(ray.get_runtime_context().gcs_address, namespace)

    @classmethod
    def parse(cls, text: str) -> Self:
        return msgspec.json.decode(text, type=cls)

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()

    def shards(self, ray: Any) -> dict[str, Any]:
        """Every shard in the namespace, of any start, by name."""
        found = {}
        for actor in ray.util.list_named_actors(all_namespaces=True):
            if actor["namespace"] == self.namespace and _SHARD.fullmatch(actor["name"]):
                with suppress(ValueError):  # It has just ended.
                    found[actor["name"]] = ray.get_actor(actor["name"], self.namespace)
        return found

    def find(self, ray: Any) -> tuple[Layout, list[Any]]:
        """The running layout, and its shards. Any one of them can tell it."""
        shards = self.shards(ray)
        if not shards:
            raise NoShardsError(
                f"No server runs shards in the Ray namespace {self.namespace!r}. Start one first, "
                "without --join."
            )
        rank = max(map(_rank, shards))
        asked = [shard.layout.remote() for name, shard in shards.items() if _rank(name) == rank]
        while asked:
            done, asked = ray.wait(asked, timeout=_PATIENCE_SECONDS)
            if not done:
                break
            with suppress(ray.exceptions.RayError, KeyError):  # One is down, or yet to be made.
                layout = ray.get(done[0])
                return layout, [shards[name] for name in layout.shard_names(rank)]
        raise UnavailableError(f"The shards in the Ray namespace {self.namespace!r} do not answer.")


def _rank(name: str) -> int:
    return int(name.split("-")[1])


@contextmanager
def find_shards(address: str) -> Iterator[str]:
    """Yield the text that `ClusterHost` takes, for the shards that another server runs."""
    if address == LOCAL:
        raise InputError("--join needs a shared cluster. Use --ray auto, or the head's HOST:PORT.")
    with ray_session(address) as ray:
        locator = Locator.of_session(ray)
        locator.find(ray)
        yield str(locator)
