"""Which sources a stream has. Weighing, explaining, saving and ablation all walk this one list."""

from streamcoco.core.arrays import Floats
from streamcoco.engine.context import Context
from streamcoco.engine.sources.example_index import ExampleIndex
from streamcoco.engine.sources.kernel import Recent, Regression
from streamcoco.engine.sources.neighbors import Links, Nearest
from streamcoco.engine.sources.offsets import Bias, Proportions, Rarity
from streamcoco.engine.sources.order import Order
from streamcoco.engine.sources.prototypes import MOST_SCORES, Centroids, Linear
from streamcoco.engine.sources.scores import Fusion, Model
from streamcoco.engine.sources.source import Source
from streamcoco.engine.sources.spreading import Spreading

MAX_SOURCES = 14


def sources_for(
    context: Context, model: Model, shares: Floats | None
) -> tuple[list[Source], ExampleIndex | None]:
    """The sources, with the relational ones last."""
    config, spaces = context.config, context.spaces
    # A fixed λ asks for smoothing by the graphs alone.
    self_tuned = config.smoothness == "auto" and not config.multilabel
    sources: list[Source] = [model, Fusion(context)] if context.archive.fused.shape[1] else [model]
    index = ExampleIndex(context, sources.copy()) if spaces else None
    graphs = [Nearest(context, space) for space in spaces]
    if config.proportions is not None:
        sources.append(Proportions(context, shares))
    if context.costs.is_balanced:
        sources.append(Rarity(context))
    if not config.multilabel:
        sources.append(Bias(context, model))
        if spaces or context.labeling.classes <= MOST_SCORES:
            sources.append(Linear(context))
    if self_tuned and spaces:
        sources.append(Centroids(context, model, graphs[0]))
    if index is not None:
        sources += [Regression(context, index), Recent(context, index)]
    if self_tuned:
        sources += [Order(context), Spreading(context, graphs[0])] if spaces else [Order(context)]
    return [*sources, *graphs, Links(context)], index
