"""Which sources a stream has. Tuning, explaining, saving and ablation all walk this one list."""

from streamcoco.config import Config
from streamcoco.core.arrays import Floats
from streamcoco.engine.evidence.centroids import SeenCentroids, SideCentroids
from streamcoco.engine.evidence.example_index import ExampleIndex
from streamcoco.engine.evidence.graphs import Links, Nearest
from streamcoco.engine.evidence.linear import Linear
from streamcoco.engine.evidence.order import Order
from streamcoco.engine.evidence.proportions import Proportions
from streamcoco.engine.evidence.recent import Recent
from streamcoco.engine.evidence.regression import Regression
from streamcoco.engine.evidence.scores import Bias, Frequency, Model, Pairs, Tempered, Walk
from streamcoco.engine.evidence.source import Scene, Source
from streamcoco.engine.evidence.spreading import Spreading

MAX_SOURCES = 13  # For budgeting memory: few streams have more.


def sources_for(
    scene: Scene, spaces: list[str], config: Config, shares: Floats | None
) -> tuple[list[Source], ExampleIndex | None]:
    """The sources, with the relational ones last. `spaces` names the scene's spaces."""
    smoothness = None if config.smoothness == "auto" else config.smoothness
    # A fixed λ asks for smoothing by the graphs alone.
    self_tuned = smoothness is None and not config.multilabel
    model = Model(scene)
    scorers: list[Tempered] = [model]
    if scene.archive.fused.shape[1]:
        scorers += [Walk(scene)] if config.multilabel else [Walk(scene), Pairs(scene)]
    sources: list[Source] = [*scorers]
    if config.proportions is not None:
        sources.append(Proportions(scene, shares))
    if not config.multilabel:
        sources += [Bias(scene, model), Frequency(scene), Linear(scene, [])]
    graphs = []
    if "features" in spaces:
        graphs.append(Nearest(scene, smoothness, "features", 0))
        if self_tuned:
            sources.append(SeenCentroids(scene, model))
    if "side_features" in spaces:
        graphs.append(Nearest(scene, smoothness, "side_features", len(spaces) - 1))
        if self_tuned:
            sources.append(SideCentroids(scene, scene.archive.side_features.shape[1]))
    example_index = ExampleIndex(scene, scene.examples, scorers) if spaces else None
    if example_index is not None:
        sources += [Regression(scene, example_index), Recent(scene, example_index)]
        if not config.multilabel:
            sources.append(Linear(scene, spaces))
    if self_tuned:
        sources += [Order(scene), Spreading(scene)] if spaces else [Order(scene)]
    return [*sources, *graphs, Links(scene, smoothness)], example_index
