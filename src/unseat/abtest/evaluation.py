"""Evaluation of an A/B test: from a `Cohort` to an `ExperimentReport`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from unseat.abtest import measurement, validity
from unseat.abtest.adjustments import Adjustment, apply_adjustments, relax_harm_bound
from unseat.abtest.arms import ArmComparison
from unseat.abtest.checks import (
    HEAVY_USERS_CHECK,
    NUMERATOR_CHECK,
    REPEATED_ROWS_CHECK,
    STRAY_ARMS_CHECK,
)
from unseat.abtest.design import ExperimentDesign
from unseat.abtest.estimation import MetricSpec
from unseat.abtest.measurement import ArmTotals, compute_daily_gaps
from unseat.abtest.outages import impute_outages
from unseat.abtest.result import ExperimentReport, GroupMetrics
from unseat.abtest.units import MIN_UNIT_COUNT, UnitCounts, group_by_unit
from unseat.abtest.users import Cohort, Users
from unseat.errors import NoDataError, quote_values
from unseat.inference.checks import UNIT_CHOICE_CHECK
from unseat.inference.harm import check_slice_harm
from unseat.inference.verdicts import apply_checks
from unseat.metrics.live import LiveMetric
from unseat.parameters import Parameter
from unseat.results import Check, MetricLift, Slice, Status
from unseat.stats.measures import NO_ARM, TWO_ARMS, UserSample
from unseat.stats.unpaired import compute_sample_ratio_p
from unseat.tables.slices import collect_slice_values, group_rows_by_slice, list_ordered_slices

MIN_TWO_ARM_USERS = 5  # fewer are stray rows


class _Shard(NamedTuple):
    sample: UserSample
    totals: ArmTotals
    slice_values: dict[str, set[str]]


class _Variant(NamedTuple):
    """Another interpretation of the input, under which a win must also hold."""

    check_name: str
    condition: str
    cohort: Cohort
    values: dict[str, Any]


def evaluate_experiment(cohort: Cohort, design: ExperimentDesign) -> ExperimentReport:
    """Compare every arm of `cohort` with the control, and run the checks."""
    arms = _select_arms(cohort, design)
    shares = design.compute_planned_shares(arms)
    clustered = {column: group_by_unit(cohort, column) for column in design.unit_columns}
    nested_unit_counts = {
        column: [int(counts.by_arm[cohort.arms.index(name)]) for name in arms]
        for column, (_, counts) in clustered.items()
        if counts.is_nested and (design.unit or counts.by_arm.sum() >= MIN_UNIT_COUNT)
    }
    if design.unit:
        cohort = clustered[design.unit][0]
    comparison, totals, slices = _build_comparison(cohort, arms, shares, design)
    groups = measurement.build_group_metrics(arms, totals)
    checks = _check_arms(cohort, groups, totals, shares, nested_unit_counts)

    results = comparison.compute_results(slices)
    robustness_checks = list(comparison.checks)
    for variant in _list_variants(cohort, clustered, nested_unit_counts, design):
        variant_comparison, _, _ = _build_comparison(variant.cohort, arms, shares, design)
        robustness_checks += _apply_variant(results, variant, variant_comparison, slices)
    robustness_checks += _apply_outages(results, cohort, design)
    overall = [result for result in results if not result.slice]
    robustness_checks += _check_signals(overall, comparison, cohort, groups, design)
    for spec in comparison.metric_specs:
        checks += filter(None, [validity.check_covariate_balance(spec, comparison)])
    if not design.arms.is_logged:
        checks += validity.check_derived_arms(design.experiment, overall)
    results = [apply_checks(result, [*checks, *robustness_checks]) for result in results]

    checks = [
        validity.name_heavy_users(check, comparison, cohort)
        if check.name == HEAVY_USERS_CHECK
        else check
        for check in validity.merge_checks(checks, robustness_checks, design.deciding_metrics)
    ]
    checks += validity.check_guardrails(results, design.guardrails)
    if slices:
        checks += [check_slice_harm(result, results) for result in results[: len(arms) - 1]]
    daily_gaps = (compute_daily_gaps(metric, cohort, groups) for metric in design.metrics.values())
    return ExperimentReport(
        results=tuple(results),
        checks=tuple(checks),
        champion=design.arms.control,
        groups=tuple(groups),
        sequential=comparison.planned_users is not None,
        adjusted=tuple(name for name in design.metrics if name in comparison.adjusted_metrics),
        cap=design.config.cap,
        by_day=() if cohort.is_idle else tuple(next(filter(None, daily_gaps), [])),
        unit=design.unit,
    )


def _select_arms(cohort: Cohort, design: ExperimentDesign) -> list[str]:
    """Return the arms to compare: the control first, and no stray arm."""
    arms = design.order_arms(cohort.arms)
    stray_arms = validity.find_stray_arms(cohort, {arms[0], *design.shares})
    return [arm for arm in arms if arm not in stray_arms]


def _check_arms(
    cohort: Cohort,
    groups: Sequence[GroupMetrics],
    totals: ArmTotals,
    shares: list[float],
    nested_unit_counts: Mapping[str, list[int]],
) -> list[Check]:
    """Check the arms' sizes and their users' assignment."""
    arms = [group.arm for group in groups]
    counts = {"users": [group.users for group in groups]}
    counts |= {f"the values of {name}": values for name, values in nested_unit_counts.items()}
    # Whole units are assigned, so their users' counts vary more than the test allows.
    unit_label = max(counts, key=lambda label: compute_sample_ratio_p(counts[label], shares))
    checks = [
        validity.check_sample_ratio(cohort.entries, arms, counts[unit_label], shares, unit_label)
    ]
    checks += validity.check_assignment(cohort, groups, totals.users[:2].tolist())
    if stray_arms := [arm for arm in cohort.arms if arm not in arms]:
        reason = f"Arms with almost no users count as no arm: {quote_values(stray_arms, 8)}."
        checks.append(Check(STRAY_ARMS_CHECK, Status.WARN, reason, values={"arms": stray_arms}))
    return checks


def _apply_variant(
    results: list[MetricLift], variant: _Variant, comparison: ArmComparison, slices: list[Slice]
) -> list[Check]:
    """Widen `results` in place to the variant's, and return the checks of the overall results."""
    name, condition, cohort, values = variant
    is_deduplicated_log = name == REPEATED_ROWS_CHECK and cohort.read_signals is not None
    overall_checks = []
    variant_results = comparison.compute_results(slices if is_deduplicated_log else [])
    for index, result in enumerate(variant_results):
        if results[index].is_invalid:
            continue
        adjustment = Adjustment(name, condition, result, values)
        results[index], checks = apply_adjustments(results[index], [adjustment])
        # Where lower is better the repeats may be the harm itself, as in a retry loop.
        if is_deduplicated_log and not result.lower_is_better:
            results[index], relaxed_checks = relax_harm_bound(results[index], adjustment)
            if not checks or any(check.is_violated for check in relaxed_checks):
                checks = relaxed_checks
        if not result.slice:
            overall_checks += checks
    if name == UNIT_CHOICE_CHECK:
        overall_checks += [check for check in comparison.checks if check.name == NUMERATOR_CHECK]
    return overall_checks


def _apply_outages(
    results: list[MetricLift], cohort: Cohort, design: ExperimentDesign
) -> list[Check]:
    """Widen the overall `results` in place for the days that are missing, and return the checks."""
    checks = []
    for index, result in enumerate(results):
        metric, control = design.metrics[result.metric], design.arms.control
        if not result.slice and (outages := impute_outages(result, metric, cohort, control)):
            results[index], outage_checks = apply_adjustments(result, outages)
            checks += outage_checks
    return checks


def _check_signals(
    results: Sequence[MetricLift],
    comparison: ArmComparison,
    cohort: Cohort,
    groups: Sequence[GroupMetrics],
    design: ExperimentDesign,
) -> Iterator[Check]:
    click_signals = set(design.standard_metrics["ctr"].numerator)
    arms_without_clicks = [group.arm for group in groups if group.views and group.clicks == 0]
    for result in results:
        metric = design.metrics[result.metric]
        silent_arms = arms_without_clicks if click_signals >= set(metric.numerator) > set() else []
        if check := validity.check_signals(result, metric, comparison, cohort, silent_arms):
            yield check


def _build_comparison(
    cohort: Cohort, arms: list[str], shares: list[float], design: ExperimentDesign
) -> tuple[ArmComparison, ArmTotals, list[Slice]]:
    """Measure `cohort`, and return its comparison, the arms' totals and the slices."""
    measured = {
        name: _list_metric_and_covariates(metric, design) for name, metric in design.metrics.items()
    }
    shards = cohort.shards.map(
        lambda shard_users: _Shard(
            _build_sample(shard_users, arms, measured, design),
            measurement.compute_arm_totals(shard_users, arms, design.standard_metrics),
            collect_slice_values(shard_users.slices, design.config.slices),
        )
    ).persist()
    decision_metric = design.decision_metric
    nonempty_shard_count, cluster_shard_count, totals, values = shards.aggregate(
        lambda shard: (
            int(shard.sample.measures[decision_metric.name][0].weight.any()),
            int(shard.sample.clusters is not None),
            shard.totals,
            shard.slice_values,
        )
    )
    if decision_metric.built_in and not nonempty_shard_count and not cohort.is_idle:
        raise NoDataError(
            t"{design.arms.source_name} has no 'view' signal, the denominator of "
            t"{decision_metric.name}. Define the metric with the log's signals, as in "
            t"{Parameter('metrics', 'ctr=tap/impression')}."
        )
    samples = shards.map(lambda shard: shard.sample)
    if design.config.cap:
        samples = measurement.cap_samples(samples, measured, design.config.cap)
    # Without user ids, a mean over the rows of a unit is a ratio: the arm can change their number.
    groups_rows = cluster_shard_count > 0 and not design.has_user_ids
    specs = [
        _build_metric_spec(metrics, design, groups_rows=groups_rows)
        for metrics in measured.values()
    ]
    # A model that fails may log no arm, or the fallback's arm beside its own.
    unassigned = [NO_ARM] if totals.users[1] else []
    if MIN_TWO_ARM_USERS <= totals.users[0] <= validity.MAX_MISASSIGNED_SHARE * totals.users.sum():
        unassigned.append(TWO_ARMS)
    planned_users = design.config.planned_users if design.config.sequential else None
    comparison = ArmComparison(
        arms, samples, specs, design.config.level, planned_users, shares, tuple(unassigned)
    )
    return comparison, totals, list_ordered_slices(values)


def _list_variants(
    cohort: Cohort,
    clustered: Mapping[str, tuple[Cohort, UnitCounts]],
    nested: Collection[str],
    design: ExperimentDesign,
) -> Iterator[_Variant]:
    """Yield each variant that must confirm a win."""
    if alternative := cohort.alternative:
        condition = (
            "Without the exact repeats, which are far more common in one arm"
            if cohort.read_signals
            else "If each repeated row is an event, such as an order (--events)"
        )
        if design.unit:
            alternative, _ = group_by_unit(alternative, design.unit)
        yield _Variant(REPEATED_ROWS_CHECK, condition, alternative, {})
    for column in () if design.unit else nested:
        condition = f"Each {column} is in one arm. With it as the unit (--unit {column})"
        yield _Variant(UNIT_CHOICE_CHECK, condition, clustered[column][0], {"column": column})


def _list_metric_and_covariates(metric: LiveMetric, design: ExperimentDesign) -> list[LiveMetric]:
    """Return a metric and its covariates, which may be itself in the pre-period."""
    if metric.name in design.covariates:
        return [metric, *design.covariates[metric.name]]
    return [metric, metric] if design.config.pre_period and measurement.is_sum(metric) else [metric]


def _build_sample(
    users: Users,
    arms: list[str],
    measured: Mapping[str, list[LiveMetric]],
    design: ExperimentDesign,
) -> UserSample:
    measures = {
        name: [
            measurement.compute_measure(metric, users, design.config.pre_period and index > 0)
            for index, metric in enumerate(metrics)
        ]
        for name, metrics in measured.items()
    }
    slices = group_rows_by_slice(users.slices, design.config.slices)
    return UserSample(users.get_arm_indices(arms), measures, slices, users.ids, users.clusters)


def _build_metric_spec(
    measured: list[LiveMetric], design: ExperimentDesign, *, groups_rows: bool
) -> MetricSpec:
    metric, *covariates = measured
    has_denominator = metric.kind in ("ratio", "mean") or (groups_rows and metric.kind == "total")
    return replace(
        design.build_metric_spec(metric, is_ratio=measurement.is_ratio(metric)),
        covariates=tuple(covariate.name for covariate in covariates),
        checks_numerator=metric.direction == "higher" and has_denominator,
    )
