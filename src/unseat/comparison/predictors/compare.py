"""The paired comparison of classifiers or regressors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import nan
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unseat.comparison.checks import THRESHOLD_CHECK
from unseat.comparison.predictors.direction import check_direction, check_hard_predictions
from unseat.comparison.predictors.options import PredictorOptions
from unseat.comparison.predictors.rows import PredictionHoldout, Predictions
from unseat.comparison.predictors.threshold_policy import ThresholdPolicy
from unseat.comparison.result import Comparison
from unseat.datasets.attributes import Keys
from unseat.datasets.per_query import build_per_query_frame, collect_per_query_frames
from unseat.datasets.population import UNIT
from unseat.execution.partitions import LazyPayload
from unseat.execution.threads import map_in_threads
from unseat.inference.checks import COVERAGE_CHECK
from unseat.inference.paired import evaluate_hypothesis
from unseat.metrics.cases import Cases, FunctionOfMeans, RowValues
from unseat.metrics.names import Metric
from unseat.results import Check, PairedResult, Slice, Status
from unseat.stats.inference_config import OVERALL_SLICE, InferenceConfig, SliceOutcomes
from unseat.stats.outcomes import Floats, Outcomes, dot, find_run_starts
from unseat.tables.batches import QUERY

ORIGINAL_ID = "\0id"


type MetricKey = tuple[Slice, int, int]  # slice, model index, metric index


class _SliceMetrics(NamedTuple):
    """The metric values on one slice of a shard."""

    unit: Keys
    weight: Floats
    values_by_model: list[list[RowValues | FunctionOfMeans]]
    groupings: dict[str, Keys]


class _MeasuredShard(NamedTuple):
    """A shard's metric values, before the means over all shards are known."""

    query_attributes: LazyPayload
    parts: Mapping[Slice, _SliceMetrics]
    flag_extremes: tuple[set[float], ...]  # by model: the minimum and maximum flag


class _FinalizedShard(NamedTuple):
    """A shard's outcomes, after the means over all shards are substituted."""

    query_attributes: LazyPayload
    parts: dict[Slice, SliceOutcomes]
    support_counts: dict[Slice, tuple[tuple[int, ...], ...]]  # by metric: units per required class
    mean_metric_indexes: set[int]  # the metrics that are plain means


def compare_predictors(
    holdout: PredictionHoldout, champion: str, options: PredictorOptions, config: InferenceConfig
) -> Comparison:
    """Score every model overall and separately on each slice, and evaluate each challenger."""
    design, population = holdout.sampling_design, holdout.sampling_design.population
    config = config.use_studentized()
    measured = holdout.shards.map(partial(_measure_shard, options.metrics, options.policy))
    sums, flag_extremes = measured.aggregate(
        lambda shard: (_sum_metric_terms(shard), shard.flag_extremes)
    )
    shards = measured.map(partial(_finalize_shard, sums)).persist()
    support_counts, mean_metric_indexes = shards.aggregate(
        lambda shard: (shard.support_counts, shard.mean_metric_indexes)
    )
    support = {
        key: [min(counts, default=None) for counts in by_metric]
        for key, by_metric in support_counts.items()
    }
    names = [champion, *config.challengers]
    validity_checks = list(_check_threshold_scale(names, flag_extremes))
    if options.is_classification:
        validity_checks += check_direction(champion, holdout.shards)
        validity_checks += check_hard_predictions(names, config.metrics, holdout.shards)
    evaluation = evaluate_hypothesis(
        config, shards.map(lambda shard: shard.parts), design.slices, validity_checks, {}, support
    )
    # Wins, ties and losses are undefined for a metric that is not a mean over rows.
    results = (
        result
        if config.metrics.index(result.metric) in mean_metric_indexes
        else replace(result, wins=None, ties=None, losses=None)
        for result in map(partial(_mask_undefined_result, support, config), evaluation.results)
    )
    checks = list(evaluation.checks)
    if holdout.dropped_row_count:
        reason = f"Rows that lack a prediction are left out for all: {holdout.dropped_row_count:,}."
        checks.append(Check(COVERAGE_CHECK, Status.WARN, reason))

    def build_per_row_frame(shard: _FinalizedShard) -> pl.DataFrame:
        attributes = shard.query_attributes.rows
        renamed = population.restore_column_names(attributes)
        if population.unit == QUERY:  # the QUERY column now holds row numbers
            renamed = renamed.with_columns(attributes[UNIT].alias(ORIGINAL_ID))
        return build_per_query_frame(config, renamed, shard.parts[OVERALL_SLICE].outcomes)

    return Comparison(
        results=tuple(results),
        checks=tuple(checks),
        champion=champion,
        task=options.task,
        queries=evaluation.row_count,
        unit=design.unit_name if population.unit else design.unit_name.replace(QUERY, "row"),
        weight=population.weight,
        mix=population.shares,
        method=config.method,
        coverage=(),
        largest_losses=(),
        largest_gains=(),
        flagged=str(options.policy) if options.policy else None,
        _per_query=lambda: collect_per_query_frames(shards, build_per_row_frame).rename(
            {QUERY: "row", ORIGINAL_ID: QUERY}, strict=False
        ),
    )


def _measure_shard(
    metrics: Sequence[Metric], policy: ThresholdPolicy | None, shard: Predictions
) -> _MeasuredShard:
    """Apply `metrics` to all rows of `shard` and to each slice."""
    flags = [policy.compute_flags(score) if policy else None for score in shard.scores]

    def apply_metrics(rows: Any, model: int) -> list[RowValues | FunctionOfMeans]:
        flagged = flags[model]
        slice_flags = None if flagged is None else flagged[rows]
        cases = Cases(shard.label[rows], shard.scores[model][rows], shard.weight[rows], slice_flags)
        if policy and isinstance(rows, slice):
            cases = policy.adjust_for_estimated_cutoff(cases)
        functions: list[Any] = [metric.function for metric in metrics]
        return [function(cases) for function in functions]

    parts: dict[Slice, Any] = {OVERALL_SLICE: slice(None), **shard.slices}
    measured = {}
    for key, rows in parts.items():
        values_by_model = (map_in_threads if key == OVERALL_SLICE else map)(
            partial(apply_metrics, rows), range(len(flags))
        )
        groupings = {column: keys[rows] for column, keys in shard.groupings.items()}
        measured[key] = _SliceMetrics(
            shard.unit[rows], shard.weight[rows], list(values_by_model), groupings
        )
    flag_extremes = (
        set() if f is None or not len(f) else {float(f.min()), float(f.max())} for f in flags
    )
    return _MeasuredShard(shard.query_attributes, measured, tuple(flag_extremes))


def _sum_metric_terms(shard: _MeasuredShard) -> dict[MetricKey, Floats]:
    """Return the total weight and each term's weighted sum, for each `FunctionOfMeans` metric."""
    return {
        (key, model, metric): np.array([weight.sum(), *(dot(t, weight) for t in output.terms)])
        for key, (_, weight, models, _) in shard.parts.items()
        for model, outputs in enumerate(models)
        for metric, output in enumerate(outputs)
        if isinstance(output, FunctionOfMeans)
    }


def _finalize_shard(sums: Mapping[MetricKey, Floats], shard: _MeasuredShard) -> _FinalizedShard:
    def finalize_metric(output: RowValues | FunctionOfMeans, *metric_key: Any) -> RowValues:
        if isinstance(output, RowValues):
            return output
        return output.compute_rows(*sums[metric_key][1:] / sums[metric_key][0])

    parts, support_counts, mean_metric_indexes = {}, {}, set()
    for key, (unit, weight, models, groupings) in shard.parts.items():
        by_model = [
            [finalize_metric(output, key, model, metric) for metric, output in enumerate(outputs)]
            for model, outputs in enumerate(models)
        ]
        by_metric = list(zip(*by_model, strict=True))
        values = np.array([[rows.values for rows in model] for model in by_model])
        max_losses = np.array([max(rows.max_loss for rows in metric) for metric in by_metric])
        parts[key] = SliceOutcomes(
            Outcomes(unit, weight, values), max_loss=max_losses, groupings=groupings
        )
        support_counts[key] = tuple(
            tuple(len(find_run_starts(unit[m])) for rows in metric for m in rows.support_masks)
            for metric in by_metric
        )
        mean_metric_indexes = {metric for metric, rows in enumerate(by_model[0]) if rows.is_mean}
    return _FinalizedShard(shard.query_attributes, parts, support_counts, mean_metric_indexes)


def _check_threshold_scale(
    names: Sequence[str], flag_extremes: Sequence[set[float]]
) -> Iterator[Check]:
    """Yield an inconclusive `threshold` check if a model flags every case or none."""
    for name, extremes in zip(names, flag_extremes, strict=True):
        if extremes in ({0}, {1}):
            reason = (
                f"{name} flags {'every' if 1 in extremes else 'no'} case, so --threshold may be on "
                "another scale than its scores. Check that, or use --flag."
            )
            for challenger in names[1:] if name == names[0] else [name]:
                yield Check(THRESHOLD_CHECK, Status.INCONCLUSIVE, reason, challenger)


def _mask_undefined_result(
    support: Mapping[Slice, Sequence[int | None]], config: InferenceConfig, result: PairedResult
) -> PairedResult:
    """Set `auc` and `average_precision` to NaN on a slice that has only one class."""
    if result.slice and result.metric in ("auc", "average_precision") and result.blocked_by:
        (key,) = result.slice.items()
        if not support[key][config.metrics.index(result.metric)]:
            return replace(result, champion=nan, challenger=nan, gap=nan, low=nan, high=nan)
    return result
