"""How a front finds the shards that a server has started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from streamcoco.cluster.placement import Placement
from streamcoco.cluster.session import LOCAL, ray_session
from streamcoco.errors import InputError
from streamcoco.host.errors import UnavailableError

KEEPER = "keeper"
_PATIENCE_SECONDS = 30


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

    @property
    def shard_names(self) -> list[str]:
        return [f"shard-{number}-{self.generation}" for number in range(self.placement.shards)]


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

    def find(self, ray: Any) -> tuple[Layout, list[Any]]:
        """The running layout, and its shards."""
        try:
            keeper = ray.get_actor(KEEPER, self.namespace)
            layout = ray.get(keeper.layout.remote(), timeout=_PATIENCE_SECONDS)
            return layout, [ray.get_actor(name, self.namespace) for name in layout.shard_names]
        except ValueError:
            raise NoShardsError(
                f"No server runs shards in the Ray namespace {self.namespace!r}. Start one first, "
                "without --join."
            ) from None
        except ray.exceptions.RayError as error:
            raise UnavailableError(f"The shards do not answer. {error}") from error


@contextmanager
def find_shards(address: str) -> Iterator[str]:
    """Yield the text that `ClusterHost` takes, for the shards that another server runs."""
    if address == LOCAL:
        raise InputError("--join needs a shared cluster. Use --ray auto, or the head's HOST:PORT.")
    with ray_session(address) as ray:
        locator = Locator.of_session(ray)
        locator.find(ray)
        yield str(locator)
