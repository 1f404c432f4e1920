"""The live page at `/dashboard`, for people with no Grafana."""

from streamcoco.serving.dashboard.document import page
from streamcoco.serving.dashboard.live import Dashboard

__all__ = ["Dashboard", "page"]
