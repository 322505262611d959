"""The statistical options that `compare` and `replay` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import override

from unseat.errors import InputError
from unseat.metrics.names import Metric
from unseat.options import Config, FiniteNumber, Range
from unseat.stats.inference_config import InferenceConfig
from unseat.stats.paired import Method

LEVEL_RANGE = Range(0.5, 0.9999)
PROTECTED_LOSS_RANGE = Range(minimum=1e-12)


@dataclass(frozen=True, kw_only=True)
class HypothesisConfig(Config):
    """What a challenger must show, and how its intervals are computed."""

    margin: FiniteNumber | None = None
    level: float = 0.95
    method: Method = "dirichlet"
    protected: Mapping[str, float] | None = None  # the tolerated loss, by slice

    @override
    def __post_init__(self) -> None:
        try:
            LEVEL_RANGE.validate_value("level", self.level)
        except InputError as error:
            raise InputError(t"{error} Pass a fraction, such as 0.95.") from None
        super().__post_init__()
        for loss in (self.protected or {}).values():
            PROTECTED_LOSS_RANGE.validate_value("protected", loss)

    def resolve_for_models(
        self, names: Sequence[str], metrics: Sequence[Metric], default_margin: float = 0.0
    ) -> InferenceConfig:
        """Apply the options to `metrics` and the models `names`, the champion's first."""
        return InferenceConfig(
            challengers=names[1:],
            metrics=[metric.name for metric in metrics],
            margin=float(default_margin if self.margin is None else self.margin),
            level=float(self.level),
            method=self.method,
            lower_is_better={metric.name for metric in metrics if metric.lower_is_better},
            protected=self.protected or {},
        )
