"""Which sources a stream has. Tuning, explaining, saving and ablation all walk this one list."""

from streamcoco.config import Config
from streamcoco.core.arrays import Floats
from streamcoco.evidence.centroids import Centroids, SeenCentroids
from streamcoco.evidence.examples import Examples
from streamcoco.evidence.graphs import Links, Nearest
from streamcoco.evidence.order import Order
from streamcoco.evidence.proportions import Proportions
from streamcoco.evidence import residuals
from streamcoco.evidence.residuals import Residuals
from streamcoco.evidence.scores import Model, Pairs, Walk
from streamcoco.evidence.source import Scene, Source

MAX_SOURCES = 8  # For budgeting memory: few streams have more.


def sources_for(
    scene: Scene, examples: Examples, spaces: list[str], config: Config, shares: Floats | None
) -> list[Source]:
    """The sources, with the relational ones last. `spaces` names the scene's spaces."""
    smoothness = None if config.smoothness == "auto" else config.smoothness
    # A fixed λ asks for smoothing by the graphs alone.
    self_tuned = smoothness is None and not config.multilabel
    model = Model(scene)
    sources: list[Source] = [model]
    if scene.archive.fused.shape[1]:
        sources += [Walk(scene)] if config.multilabel else [Walk(scene), Pairs(scene)]
    if config.proportions is not None:
        sources.append(Proportions(scene, shares))
    if self_tuned:
        sources += [
            SeenCentroids(scene, model) if name == "features" else Centroids(scene, "side_centroids", index)
            for index, name in enumerate(spaces)
        ]
    if spaces:
        sources += [Residuals(scene, examples, sources[0], name) for name in residuals.KINDS]
    if self_tuned:
        sources.append(Order(scene))
    sources += [Nearest(scene, smoothness, name, index) for index, name in enumerate(spaces)]
    return [*sources, Links(scene, smoothness)]
