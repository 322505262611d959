"""A built-in model, given by name."""

from unseat.models.baselines import BASELINE_NAMES, build_baseline_model
from unseat.models.kinds.base import ModelContext, ModelSource
from unseat.models.model import TrainableModel


class BuiltInSource(ModelSource):
    """`popular` or `trending`, which a replay builds from its history."""

    @classmethod
    def matches_value(cls, value: object) -> bool:
        return isinstance(value, str) and value in BASELINE_NAMES

    def open_model(self, name: str, context: ModelContext) -> TrainableModel:
        half_life = context.half_life if self.value == "trending" else None
        return build_baseline_model(context.depth, half_life, context.request_fields[0] == "prefix")

    def is_trainable(self) -> bool:
        return True
