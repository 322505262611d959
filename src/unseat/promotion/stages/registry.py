"""The gate's stages, in the order in which they run. Those that use traffic come last."""

from unseat.promotion.stages.base import Stage
from unseat.promotion.stages.cost import CostStage
from unseat.promotion.stages.forward import ForwardStage
from unseat.promotion.stages.offline import OfflineStage
from unseat.promotion.stages.shadow import ShadowStage
from unseat.promotion.stages.split import SplitStage

_ORDERED_STAGES: tuple[Stage, ...] = (
    OfflineStage(),
    ForwardStage(),
    CostStage(),
    ShadowStage(),
    SplitStage(),
)
STAGES = {stage.name: stage for stage in _ORDERED_STAGES}
