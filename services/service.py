"""The deployable Bento: what `streamcoco serve` runs, with the project's dependencies.

Set STREAMCOCO_CONFIG, STREAMCOCO_STATE and STREAMCOCO_TOKEN to configure it.
"""

import bentoml

from streamcoco.serving.service import service

service.image = bentoml.images.Image().pyproject_toml("pyproject.toml")
