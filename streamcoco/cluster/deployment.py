"""Starts a cluster's actors, and tells fronts how to find them."""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from streamcoco.cluster.placement import Placement
from streamcoco.cluster.session import count_shards, ray_session
from streamcoco.errors import InputError
from streamcoco.host.errors import StoreError, UnavailableError
from streamcoco.host.settings import Settings

_START_SECONDS = 600  # A shard on a new machine compiles the kernels first.
_STOP_SECONDS = 60
_CONCURRENT_CALLS = 100_000  # The host's own queue sets the limit, and refuses past it.


@dataclass(frozen=True)
class Locator:
    """All that a front needs to know."""

    address: str
    namespace: str
    placement: Placement
    max_queue_bytes: int
    durable: bool

    @staticmethod
    def parse(text: str) -> "Locator":
        return msgspec.json.decode(text, type=Locator)

    def shards(self, ray: Any) -> list[Any]:
        numbers = range(self.placement.shards)
        return [ray.get_actor(f"shard-{number}", self.namespace) for number in numbers]


@contextlib.contextmanager
def start_shards(
    address: str,
    settings: Settings | None = None,
    *,
    state: str | PathLike[str] | None = None,
    shards: int | None = None,
) -> Iterator[str]:
    """Run streams on Ray while the block lasts, and yield the text that `ClusterHost` takes.

    The store is kept in the folder `state` on this node, or in a temporary one. The actors belong
    to this process, so Ray ends them if it dies.
    """
    settings = settings or Settings()
    with ray_session(address) as ray, contextlib.ExitStack() as stack:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        from streamcoco.cluster.actors import Keeper, Shard

        splits = {name: each.split for name, each in settings.streams.items() if each.split > 1}
        placement = Placement(count_shards(ray, shards), splits)
        context = ray.get_runtime_context()
        shared = {"namespace": f"streamcoco-{secrets.token_hex(8)}", "max_restarts": -1}
        folder = state or stack.enter_context(TemporaryDirectory(prefix="streamcoco-"))

        here = NodeAffinitySchedulingStrategy(context.get_node_id(), soft=False)
        keeper_class = ray.remote(Keeper).options(
            name="keeper", num_cpus=0, scheduling_strategy=here, **shared
        )
        keeper = keeper_class.remote(str(Path(folder).absolute()))
        stack.callback(_stop, ray, [keeper])
        _check_catalog(ray.get(keeper.open.remote()), placement)

        # Shards reserve half of the CPUs at most, so that those of a dead node find room.
        cpus = round(min(0.5, count_shards(ray, None) / (2 * placement.shards)), 3)
        shard_class = ray.remote(Shard).options
        actors = [
            shard_class(
                name=f"shard-{number}",
                num_cpus=cpus,
                scheduling_strategy="SPREAD",
                max_concurrency=_CONCURRENT_CALLS,
                **shared,
            ).remote(number, placement, _with_parts(settings, placement), keeper)
            for number in range(placement.shards)
        ]
        stack.callback(_stop, ray, actors)
        try:
            ray.get([actor.process.remote() for actor in actors], timeout=_START_SECONDS)
        except ray.exceptions.RayError as error:
            raise UnavailableError(
                f"The shards did not start. Every node needs this version of streamcoco, and the "
                f"cluster needs free CPUs. {error}"
            ) from error
        locator = Locator(
            address=context.gcs_address,
            namespace=str(shared["namespace"]),
            placement=placement,
            max_queue_bytes=settings.limits.max_queue_bytes,
            durable=state is not None,
        )
        yield msgspec.json.encode(locator).decode()


def _check_catalog(catalog: dict[str, float | None] | StoreError, placement: Placement) -> None:
    if isinstance(catalog, StoreError):
        raise catalog
    for name in placement.splits.keys() & catalog.keys():
        raise InputError(
            f"split: stream {name!r} is in the store as one window. Start without split, flush "
            "it, read its results and delete it; or give the split stream another name."
        )


def _with_parts(settings: Settings, placement: Placement) -> Settings:
    parts = {
        part: settings.streams[name] for name in placement.splits for part in placement.parts(name)
    }
    return replace(settings, streams={**settings.streams, **parts})


def _stop(ray: Any, actors: list[Any]) -> None:
    """Closing only shortens the next start: all that was answered is in the store already."""
    closing = [actor.close.remote() for actor in actors]
    ray.wait(closing, num_returns=len(closing), timeout=_STOP_SECONDS)
    for actor in actors:
        ray.kill(actor)
