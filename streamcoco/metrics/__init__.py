"""Prometheus metrics. `RelabelerCollector` is public; the service and the plugin use the rest."""

from streamcoco.metrics.collectors import HostCollector, RelabelerCollector
from streamcoco.metrics.serving import ServingMetrics

__all__ = ["HostCollector", "RelabelerCollector", "ServingMetrics"]
