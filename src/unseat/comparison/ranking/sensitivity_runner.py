"""Run the sensitivity analyses of a ranking comparison over all shards."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from unseat.comparison.checks import POSITION_BIAS_CHECK, TIES_CHECK, UNJUDGED_CHECK
from unseat.comparison.ranking import sensitivity
from unseat.comparison.ranking.click_log import ClickBiasAnalysis, ClickScenarios
from unseat.comparison.ranking.scoring import ModelScores
from unseat.comparison.ranking.sensitivity import Scenario, SensitivityAnalysis, TieScenarios
from unseat.comparison.ranking.unjudged import UnjudgedCounts, UnjudgedScenarios, check_unjudged
from unseat.comparison.result import ClickEvidence, UnjudgedItem
from unseat.datasets.holdout import Holdout
from unseat.execution import Shards
from unseat.inference.verdicts import decide_verdict
from unseat.metrics.names import Metric
from unseat.metrics.ranked import Ints
from unseat.results import Check, PairedResult
from unseat.stats.moments import Moments, compute_moments
from unseat.stats.outcomes import Outcomes, UnitSums
from unseat.stats.paired import Method, estimate_paired_intervals

type AnalysisKey = tuple[int, str]  # model index, check name


@dataclass(frozen=True)
class SortedShard:
    """A shard's queries, sorted by unit."""

    query_attributes: pl.DataFrame
    outcomes: Outcomes
    rows: Ints  # their indexes in `models` and `holdout`
    models: Sequence[ModelScores]  # `values` holds only the auxiliary click metrics
    holdout: Holdout | None


@dataclass(frozen=True)
class SensitivityReport:
    """The sensitivity checks and their supporting data."""

    decisions: list[PairedResult]  # by challenger, widened by the likely scenarios
    checks: list[Check] = field(default_factory=list)
    clicks: list[ClickEvidence] = field(default_factory=list)
    unjudged: list[UnjudgedItem] = field(default_factory=list)


def run_sensitivity_analyses(
    shards: Shards[SortedShard],
    results: Sequence[PairedResult],
    method: Method,
    metric: Metric,
    click_analysis: ClickBiasAnalysis | None,
) -> SensitivityReport:
    """Test each challenger's verdict for sensitivity to ties, unjudged items and position bias.

    Each analysis aggregates totals over all shards, and uses them to compute alternative metric
    values for the same queries.
    """
    builders = shards.map(
        lambda shard: (shard.outcomes, _create_scenario_builders(shard, metric, click_analysis))
    )
    all_totals = builders.aggregate(
        lambda entry: {key: builder.compute_totals() for key, builder in entry[1].items()}
    )
    totals_by_key = {
        key: totals
        for key, totals in all_totals.items()
        if (totals.unjudged_counts.any() if isinstance(totals, UnjudgedCounts) else totals)
    }

    def sum_by_unit(entry: tuple[Outcomes, dict[AnalysisKey, Any]]) -> dict[AnalysisKey, UnitSums]:
        baseline, shard_builders = entry
        unit_sums = {}
        for key, totals in totals_by_key.items():
            values = np.array(shard_builders[key].build_scenarios(totals)).swapaxes(0, 1)
            outcomes = replace(baseline, values=values).drop_zero_weights()
            unit_sums[key] = outcomes.sum_by_unit(outcomes.compute_gaps())
        return unit_sums

    report = SensitivityReport([r for r in results if not r.slice and r.metric == metric.name])
    moments = compute_moments(builders.map(sum_by_unit).persist()) if totals_by_key else {}
    for (index, name), totals in totals_by_key.items():
        result = results[index - 1]
        scenarios = _estimate_scenarios(moments[index, name], result, method)
        is_asymmetric = name != UNJUDGED_CHECK or totals.is_asymmetric
        analysis = SensitivityAnalysis(result, scenarios, is_asymmetric)
        likely = scenarios[:1]
        if click_analysis and name == POSITION_BIAS_CHECK:
            likely = click_analysis.select_likely(scenarios)
        material, decision = analysis.select_material(likely), report.decisions[index - 1]
        report.decisions[index - 1] = sensitivity.widen_interval(decision, material)
        if name == TIES_CHECK:
            report.checks.append(sensitivity.check_ties(analysis, totals))
        elif name == UNJUDGED_CHECK:
            check, pairs = check_unjudged(analysis, totals, metric)
            report.checks.append(check)
            report.unjudged.extend(pairs)
        elif click_analysis:
            checks, evidence = click_analysis.build_checks(analysis, *totals)
            report.checks.extend(checks)
            report.clicks.append(evidence)
    return report


def _estimate_scenarios(moments: Moments, result: PairedResult, method: Method) -> list[Scenario]:
    intervals = estimate_paired_intervals(moments, result.level, method)
    columns = (intervals.gap, intervals.low, intervals.high, intervals.standard_error)
    return [
        Scenario(decide_verdict(low, high, result.margin).verdict, gap, low, high, error)
        for gap, low, high, error in np.column_stack(columns).tolist()
    ]


def _create_scenario_builders(
    shard: SortedShard, metric: Metric, click_analysis: ClickBiasAnalysis | None
) -> dict[AnalysisKey, Any]:
    rows, weight, values = shard.rows, shard.outcomes.weight, shard.outcomes.values
    builders: dict[AnalysisKey, Any] = {}
    for index, challenger in enumerate(shard.models[1:], 1):
        pair = shard.models[0], challenger
        reordered_values = [
            None if m.reordered_values is None else m.reordered_values.take(rows, axis=1)
            for m in pair
        ]
        builders[index, TIES_CHECK] = TieScenarios(
            (values[0, 0], values[index, 0]), reordered_values
        )
        ranked_items = [model.ranked_items for model in pair if model.ranked_items is not None]
        if shard.holdout and ranked_items:
            depths = [model.depth for model in pair]
            builders[index, UNJUDGED_CHECK] = UnjudgedScenarios(
                shard.holdout, metric, ranked_items, depths, rows, weight
            )
        if click_analysis:
            champion_values, challenger_values = (model.values.take(rows, axis=1) for model in pair)
            builders[index, POSITION_BIAS_CHECK] = ClickScenarios(
                (champion_values, challenger_values), weight, click_analysis.configured_step
            )
    return builders
