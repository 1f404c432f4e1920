"""The deployable Bento: what `streamcoco serve` runs.

Set STREAMCOCO_CONFIG, STREAMCOCO_STATE and STREAMCOCO_TOKEN to configure it.
"""

from streamcoco.serving.service import service

__all__ = ["service"]
