"""What one serving process holds: its host, its metrics and its live page."""

import os
from abc import ABC, abstractmethod
from contextlib import ExitStack
from os import PathLike
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest

from streamcoco.errors import InputError
from streamcoco.host import Host, Settings, StreamHost, check_store, load_settings
from streamcoco.host.warmup import warm_up
from streamcoco.metrics import HostCollector, ServingMetrics
from streamcoco.serving import arrow_body, environment
from streamcoco.serving.dashboard import Dashboard
from streamcoco.serving.lifetime import end_with_parent


class Runtime(ABC):
    """Made when a service is imported, which BentoML does in its supervisor and in each worker.

    So nothing is opened until `start`, which runs only in workers.
    """

    host: Host
    dashboard: Dashboard
    only_stream: str | None = None  # Where set, the routes reach no other.

    def __init__(self) -> None:
        self.metrics = ServingMetrics()
        # BentoML's registry would add a `pid` to gauges, ignore collectors and keep dead series.
        self._registry = CollectorRegistry()
        self._registry.register(self.metrics)
        self._on_close = ExitStack()

    def check(self, workers: int) -> None:  # noqa: B027
        """Raise what would stop `start`. BentoML restarts a failing worker for ever."""

    @abstractmethod
    def _open_host(self) -> Host: ...

    def start(self, *, dashboard: bool) -> None:
        end_with_parent()
        arrow_body.warm_up()
        self.host = self._open_host()
        self._on_close.callback(self.host.close)
        self._export_host_metrics()
        if dashboard:
            self.dashboard = Dashboard(self.host, self.metrics)
            self.dashboard.start()
            self._on_close.callback(self.dashboard.close)

    def close(self) -> None:
        self._on_close.close()

    def metrics_text(self) -> str:
        return generate_latest(self._registry).decode()

    def _export_host_metrics(self) -> None:
        collector = HostCollector(self.host)
        self._registry.register(collector)
        self._on_close.callback(self._registry.unregister, collector)


class LocalRuntime(Runtime):
    """Streams live in this process."""

    def __init__(self, settings: Settings, state: str | PathLike[str] | None, advice: str) -> None:
        """`advice` says what to do instead of running several workers."""
        super().__init__()
        self._settings = settings
        self._state = None if state is None else Path(state).expanduser().absolute()
        self._advice = advice

    def check(self, workers: int) -> None:
        if workers > 1:
            raise InputError(
                f"Each of {workers} workers would see only part of a stream, and miss most of its "
                f"feedback. Set workers=1, or {self._advice}"
            )
        if self._state is not None:
            check_store(self._state)

    def _open_host(self) -> Host:
        warm_up()
        return StreamHost(settings=self._settings, state=self._state)


class ClusterRuntime(Runtime):
    """Streams live on Ray, so there may be any number of workers."""

    def __init__(self, locator: str) -> None:
        super().__init__()
        self._locator = locator

    def _open_host(self) -> Host:
        from streamcoco.cluster import ClusterHost

        return ClusterHost(self._locator)


def runtime_from_environment() -> Runtime:
    if locator := os.environ.get(environment.SHARDS):
        return ClusterRuntime(locator)
    config = os.environ.get(environment.CONFIG)
    return LocalRuntime(
        load_settings(config) if config else Settings(),
        os.environ.get(environment.STATE) or None,
        advice="use `streamcoco serve --ray`.",
    )
