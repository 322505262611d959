"""The options of `unseat.compare` for classifiers and regressors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from unseat.comparison.config import CompareConfig, Task
from unseat.comparison.predictors.threshold_policy import ThresholdPolicy
from unseat.errors import InputError, parse_fraction_option, quote_value
from unseat.metrics import prediction
from unseat.metrics.names import Metric, parse_metrics
from unseat.options import ensure_list
from unseat.parameters import Parameter

METRICS_BY_TASK = {"classification": prediction.CLASSIFICATION, "regression": prediction.REGRESSION}


@dataclass(frozen=True)
class PredictorOptions:
    """The parsed options that determine how predictions are read and scored."""

    task: Task
    metrics: Sequence[Metric]
    policy: ThresholdPolicy | None
    drop_missing: bool  # whether a row that lacks any prediction is excluded for all models

    @property
    def is_classification(self) -> bool:
        return self.task == "classification"

    @property
    def needs_probabilities(self) -> bool:
        return any(metric.definition in prediction.PROBABILITY_METRICS for metric in self.metrics)

    @property
    def global_sort_option(self) -> str | Parameter | None:
        """The first metric or parameter that sorts all rows, and so requires a single shard."""
        for metric in self.metrics:
            if metric.definition in prediction.RANK_METRICS:
                return metric.name
        return Parameter("flag") if self.policy and self.policy.threshold is None else None


def parse_predictor_options(config: CompareConfig) -> PredictorOptions:
    """Parse the metrics and threshold policy. Raise unless both or neither use a threshold."""
    metrics = parse_task_metrics(config.task, config.metrics)
    policy = _parse_threshold_policy(config.threshold, config.flag)
    threshold_metrics = [m.name for m in metrics if m.definition in prediction.THRESHOLD_METRICS]
    if threshold_metrics and not policy:
        raise InputError(
            t"{threshold_metrics[0]} needs one threshold policy for all models. Pass "
            t"{Parameter('threshold', 'X')}, or a number or share of cases as {Parameter('flag')}."
        )
    if policy and not threshold_metrics:
        raise InputError(
            t"No metric uses the threshold. "
            t"Add one that does, such as {Parameter('metrics', 'precision')}."
        )
    return PredictorOptions(config.task, metrics, policy, drop_missing=config.missing == "drop")


def parse_task_metrics(task: str, requested: Any) -> list[Metric]:
    """Parse the `requested` metrics, which default to the first metric of `task`."""
    catalogue: Any = METRICS_BY_TASK[task]
    if not all(isinstance(name, str) for name in ensure_list(requested)):
        raise InputError(
            f"A user-defined metric is only for ranking. Use one of {', '.join(catalogue)}."
        )
    metrics = parse_metrics(ensure_list(requested) or list(catalogue)[:1], catalogue)
    if metric_with_cutoff := next((metric.name for metric in metrics if metric.k), None):
        raise InputError(
            t"{metric_with_cutoff} has a cut-off, which is only for ranking. "
            t"Remove it, and limit the flagged cases with {Parameter('flag')}."
        )
    return [replace(m, lower_is_better=m.definition in prediction.LOSSES) for m in metrics]


def _parse_threshold_policy(
    threshold: float | None, flag: float | str | None
) -> ThresholdPolicy | None:
    if threshold is not None and flag is not None:
        raise InputError(
            t"{Parameter('threshold')} and {Parameter('flag')} are mutually exclusive. Choose one."
        )
    if flag is None:
        return None if threshold is None else ThresholdPolicy(threshold=float(threshold))
    with suppress(InputError):
        number, is_percentage = parse_fraction_option(Parameter("flag"), flag)
        if 0 < number < 1:
            return ThresholdPolicy(share=number)
        if 1 <= number < 1e15 and number.is_integer() and not is_percentage:
            return ThresholdPolicy(number=int(number))
    raise InputError(
        t"{Parameter('flag')} is {quote_value(flag)}. "
        t"Pass a number of cases, or a share such as 5%."
    )
