"""The paired comparison of rankers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from unseat import hashing
from unseat.comparison.config import Missing
from unseat.comparison.ranking import common_support
from unseat.comparison.ranking.click_log import apply_bias_correction, check_position_bias
from unseat.comparison.ranking.id_sample import Respelling, check_respelling
from unseat.comparison.ranking.input_validation import validate_scored_inputs
from unseat.comparison.ranking.inputs import (
    RankingInputs,
    ScoredShard,
    Scorer,
    assign_fields_to_tables,
)
from unseat.comparison.ranking.sensitivity_runner import SortedShard, run_sensitivity_analyses
from unseat.comparison.result import Comparison, Coverage
from unseat.datasets import per_query
from unseat.datasets.population import Population
from unseat.datasets.sampling_design import SamplingDesign, build_sampling_design
from unseat.errors import InputError
from unseat.execution import Shards
from unseat.inference.paired import evaluate_hypothesis
from unseat.inference.verdicts import apply_checks
from unseat.metrics.names import Metric
from unseat.metrics.ranked import Ints
from unseat.parameters import Parameter
from unseat.results import Check, PairedResult, Slice, Status
from unseat.stats.inference_config import InferenceConfig, RobustnessReasons, SliceOutcomes
from unseat.stats.outcomes import Outcomes
from unseat.tables.batches import QUERY


@dataclass(frozen=True)
class _ScoredHoldout:
    """The validated scores of all models, sorted by unit."""

    shards: Shards[SortedShard]
    design: SamplingDesign
    query_count: int  # without those that `missing` excludes
    coverage: list[Coverage]
    validity_checks: list[Check]
    robustness_reasons: RobustnessReasons
    respellings: list[list[Respelling | None]]  # of item ids and of query ids, each by model


def compare_rankers(
    inputs: RankingInputs,
    metrics: Sequence[Metric],
    config: InferenceConfig,
    population: Population,
    missing: Missing | None,
) -> Comparison:
    """Score every model on the holdout, and evaluate each challenger against the champion."""
    metrics, click_analysis = apply_bias_correction(metrics, inputs.bias)
    auxiliary_metrics = click_analysis.build_auxiliary_metrics() if click_analysis else []
    scored = _score_holdout(inputs, metrics, auxiliary_metrics, population, missing)
    shards, design, challengers = scored.shards, scored.design, config.challengers
    if design.blocks:
        config = config.use_studentized()
    evaluation = evaluate_hypothesis(
        config,
        shards.map(partial(_build_slice_outcomes, design, scored.robustness_reasons)),
        design.slices,
        scored.validity_checks,
        scored.robustness_reasons,
        scanned=design.attributes.scanned,
    )
    candidates = shards.aggregate(
        lambda s: per_query.find_delta_candidates(challengers, s.query_attributes, s.outcomes)
    )
    losses, gains = per_query.select_largest_deltas(candidates)
    sensitivity = run_sensitivity_analyses(
        shards, evaluation.results, config.method, metrics[0], click_analysis
    )
    id_checks = _check_respellings(scored.respellings, evaluation.results[: len(challengers)])
    results = [
        apply_checks(result, [*id_checks, *sensitivity.checks])
        for result in (*sensitivity.decisions, *evaluation.results[len(challengers) :])
    ]
    harm_checks = _downgrade_invalid_failures(evaluation.checks, results[: len(challengers)])
    support_checks = common_support.check_common_support(
        scored.coverage, scored.query_count, scored.robustness_reasons, evaluation
    )
    build_frame = partial(_build_query_frame, config, population)
    return Comparison(
        results=tuple(results),
        checks=(*harm_checks, *id_checks, *support_checks, *sensitivity.checks),
        task="ranking",
        clicks=tuple(sensitivity.clicks),
        to_label=tuple(sensitivity.unjudged),
        champion=inputs.names[0],
        queries=evaluation.row_count,
        unit=design.unit_name,
        weight=population.weight,
        mix=population.shares,
        method=config.method,
        coverage=tuple(scored.coverage),
        largest_losses=losses,
        largest_gains=gains,
        _per_query=partial(per_query.collect_per_query_frames, shards, build_frame),
    )


def _score_holdout(
    inputs: RankingInputs,
    metrics: Sequence[Metric],
    auxiliary_metrics: Sequence[Metric],
    population: Population,
    missing: Missing | None,
) -> _ScoredHoldout:
    """Score, validate and sort the queries. The unsorted shards are released on return."""
    fields = assign_fields_to_tables(inputs, population)
    scorer = Scorer(inputs, [*metrics, *auxiliary_metrics], fields, missing)
    shards = scorer.score_shards()
    validation = validate_scored_inputs(scorer, shards)
    coverage = validation.coverage
    query_count = coverage[0].answered + coverage[0].unanswered
    if missing == "drop":
        query_count = shards.aggregate(lambda s: len(_select_included_queries(missing, s)[0]))
    if not query_count:
        raise InputError(
            t"No query was answered by every model, so {Parameter('missing', 'drop')} leaves none."
        )
    robustness_reasons: RobustnessReasons = {}
    if not missing:
        counts = shards.aggregate(lambda s: common_support.count_shorter_lists(s.models, metrics))
        robustness_reasons = common_support.describe_robustness_checks(coverage, metrics, counts)
    design = build_sampling_design(
        population, shards.map(lambda shard: _select_included_queries(missing, shard)[1])
    )
    bias_checks = [check for metric in metrics for check in check_position_bias(inputs, metric)]
    return _ScoredHoldout(
        shards=shards.map(partial(_sort_shard_by_unit, design, len(metrics), missing)).persist(),
        design=design,
        query_count=query_count,
        coverage=coverage,
        validity_checks=[*validation.format_checks, *bias_checks, *validation.direction_checks],
        robustness_reasons=robustness_reasons,
        respellings=validation.respellings,
    )


def _build_slice_outcomes(
    design: SamplingDesign, robustness_reasons: RobustnessReasons, shard: SortedShard
) -> dict[Slice, SliceOutcomes]:
    attributes = shard.query_attributes
    restricted = common_support.restrict_to_common_support(
        robustness_reasons, shard.outcomes, shard.rows, shard.models
    )
    groupings = design.attributes.compute_groupings(attributes, shard.outcomes.unit)
    rows = design.find_slice_rows(attributes) | design.attributes.find_scanned_rows(attributes)
    return SliceOutcomes(shard.outcomes, restricted, groupings=groupings).with_slices(rows)


def _build_query_frame(
    config: InferenceConfig, population: Population, shard: SortedShard
) -> pl.DataFrame:
    attributes = population.restore_column_names(shard.query_attributes)
    return per_query.build_per_query_frame(config, attributes, shard.outcomes)


def _check_respellings(
    respellings: Sequence[Sequence[Respelling | None]], decisions: Sequence[PairedResult]
) -> list[Check]:
    """Check each of `decisions` against the champion's respellings and its challenger's."""
    return [
        check_respelling(respelling, result)
        for index, result in enumerate(decisions, 1)
        for by_model in respellings
        for respelling in (by_model[0], by_model[index])
        if respelling and respelling.check_name not in result.blocked_by
    ]


def _downgrade_invalid_failures(
    checks: Sequence[Check], decisions: Sequence[PairedResult]
) -> list[Check]:
    """Make failures inconclusive where the evidence is invalid, so that they reject no model."""
    invalid_models = {result.model for result in decisions if result.is_invalid}
    return [
        replace(check, status=Status.INCONCLUSIVE)
        if check.status == Status.FAIL and check.model in invalid_models
        else check
        for check in checks
    ]


def _select_included_queries(
    missing: Missing | None, shard: ScoredShard
) -> tuple[Ints, pl.DataFrame]:
    """Return the indexes and attributes of the queries that `missing` does not exclude."""
    if missing != "drop":
        return np.arange(shard.query_attributes.height), shard.query_attributes
    rows = np.flatnonzero(np.all([model.depth > 0 for model in shard.models], axis=0))
    return rows, shard.query_attributes[rows]


def _sort_shard_by_unit(
    design: SamplingDesign, metric_count: int, missing: Missing | None, shard: ScoredShard
) -> SortedShard:
    rows, attributes = _select_included_queries(missing, shard)
    keys, order = design.sort_by_unit(attributes, hashing.hash_ids(attributes[QUERY]))
    attributes, rows = attributes[order], rows[order]
    values = np.empty((len(shard.models), metric_count, len(rows)))
    for model, model_values in zip(shard.models, values, strict=True):
        # The default mode buffers `out`, which is a copy.
        model.values[:metric_count].take(rows, axis=1, out=model_values, mode="clip")
    models = [
        replace(model, values=model.values[metric_count:].copy(), outside_ids=None)
        for model in shard.models
    ]
    outcomes = Outcomes(keys, design.compute_weights(attributes), values)
    return SortedShard(attributes, outcomes, rows, models, shard.holdout)
