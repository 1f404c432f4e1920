"""Starts and stops a cluster's actors."""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from streamcoco.cluster.locator import KEEPER, Layout, Locator
from streamcoco.cluster.placement import Placement
from streamcoco.cluster.session import count_shards, ray_session
from streamcoco.errors import InputError
from streamcoco.host.errors import StoreError, UnavailableError
from streamcoco.host.settings import Settings

_START_SECONDS = 600  # A shard on a new machine compiles the kernels first.
_STOP_SECONDS = 60
_CONCURRENT_CALLS = 100_000  # The host's own queue sets the limit, and refuses past it.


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

        from streamcoco.cluster.actors import Keeper, Plan, Shard

        splits = {name: each.split for name, each in settings.streams.items() if each.split > 1}
        placement = Placement(count_shards(ray, shards), splits)
        locator = Locator.of_session(ray)
        layout = Layout(
            generation=secrets.token_hex(8),
            placement=placement,
            max_queue_bytes=settings.limits.max_queue_bytes,
            durable=state is not None,
        )
        folder = state or stack.enter_context(TemporaryDirectory(prefix="streamcoco-"))
        plan = Plan(locator.namespace, layout, _with_parts(settings, placement)).publish()
        shared = {"namespace": locator.namespace, "max_restarts": -1}

        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        keeper_class = ray.remote(Keeper).options(
            name=KEEPER, num_cpus=0, scheduling_strategy=here, **shared
        )
        try:
            keeper = keeper_class.remote(str(Path(folder).absolute()), plan)
        except ray.exceptions.ActorAlreadyExistsError:
            raise InputError(
                f"Another server runs shards in the Ray namespace {locator.namespace!r}. Add "
                "--join to share its streams, or set RAY_NAMESPACE to keep separate ones."
            ) from None
        stack.callback(_stop, ray, [keeper])

        # Shards reserve half of the CPUs at most, so that those of a dead node find room.
        cpus = round(min(0.5, count_shards(ray, None) / (2 * placement.shards)), 3)
        shard_class = ray.remote(Shard).options
        shared |= {"num_cpus": cpus, "max_concurrency": _CONCURRENT_CALLS}
        try:
            _check_catalog(ray.get(keeper.open.remote()), placement)
            actors = [
                shard_class(name=name, scheduling_strategy="SPREAD", **shared).remote(number, plan)
                for number, name in enumerate(layout.shard_names)
            ]
            stack.callback(_stop, ray, actors)
            ray.get([actor.process.remote() for actor in actors], timeout=_START_SECONDS)
        except ray.exceptions.RayError as error:
            raise UnavailableError(
                f"The shards did not start. Every node needs this version of streamcoco, and the "
                f"cluster needs free CPUs. {error}"
            ) from error
        yield str(locator)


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
