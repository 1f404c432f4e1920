"""Streams on several processes and machines, with Ray. Ray is loaded only once it is needed."""

from streamcoco.cluster.cluster_host import ClusterHost
from streamcoco.cluster.deployment import start_shards
from streamcoco.cluster.locator import find_shards

__all__ = ["ClusterHost", "find_shards", "start_shards"]
