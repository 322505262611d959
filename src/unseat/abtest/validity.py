"""Validity and guardrail checks of an A/B test."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest.arms import ArmComparison
from unseat.abtest.assignment import ExperimentConfig
from unseat.abtest.checks import (
    ASSIGNMENT_CHECK,
    COVARIATE_BALANCE_CHECK,
    DERIVED_ARMS_CHECK,
    GUARDRAIL_CHECK,
    RARE_LOSS_CHECK,
    REPEATED_ROWS_CHECK,
    SAMPLE_RATIO_CHECK,
    SIGNALS_CHECK,
    USERS_IN_TWO_ARMS_CHECK,
    USERS_WITHOUT_ARM_CHECK,
)
from unseat.abtest.estimation import MetricSpec
from unseat.abtest.measurement import is_sum
from unseat.abtest.result import GroupMetrics
from unseat.abtest.users import Cohort, Users
from unseat.errors import quote_value, quote_values
from unseat.formatting import format_number
from unseat.inference.verdicts import decide_verdict, restore_blockers
from unseat.metrics.live import LiveMetric
from unseat.results import Check, MetricLift, Status
from unseat.stats import unpaired
from unseat.stats.cuped import RELATIVE_ROUNDING_ERROR
from unseat.stats.inference_config import compute_bonferroni_level
from unseat.stats.measures import UserSample
from unseat.stats.power import MIN_UNIT_COUNT

SAMPLE_RATIO_P = 0.001
MAX_MISASSIGNED_SHARE = 0.01  # of users in the wrong arm or in two; above it there is no verdict
MAX_NAMED_USERS = 5
GUARDRAIL_CONCLUSIONS = {
    Status.PASS: "so any loss is within",
    Status.FAIL: "a loss past",
    Status.INCONCLUSIVE: "and a loss is not shown to be within",
}


def find_stray_arms(cohort: Cohort, planned_arms: Collection[str]) -> list[str]:
    """Return the unplanned arms with too few users for a verdict, if two far larger ones exist."""
    arms = cohort.arms
    if len(arms) <= 2:
        return []

    def count_users(users: Users) -> NDArray[np.intp]:
        indices = users.get_arm_indices(arms)
        return np.bincount(indices[indices >= 0], minlength=len(arms))

    counts = cohort.shards.aggregate(count_users)
    limit = min(MIN_UNIT_COUNT, MAX_MISASSIGNED_SHARE * sorted(counts)[-2])
    counts_by_arm = zip(arms, counts, strict=True)
    return [arm for arm, count in counts_by_arm if count < limit and arm not in planned_arms]


def check_sample_ratio(
    entry_counts: Mapping[tuple[str, int], int],
    arms: Sequence[str],
    counts: list[int],
    shares: list[float],
    unit_label: str,
) -> Check:
    """Check the arms' unit `counts` against `shares`, and `entry_counts` by arm and day."""
    p_value = unpaired.compute_sample_ratio_p(counts, shares)
    observed, planned = (
        "/".join(f"{100 * part / max(sum(parts), 1e-9):.1f}" for part in parts)
        for parts in (counts, shares)
    )
    reason = (
        f"The arms hold {observed}% of {unit_label}, against {planned}% planned "
        f"(p = {p_value:.2g})."
    )
    values: dict[str, Any] = {"p_value": p_value}
    if p_value < SAMPLE_RATIO_P:
        fix = " Check --fraction or --share, and then how users are assigned and logged."
        return Check(SAMPLE_RATIO_CHECK, Status.FAIL, reason + fix, values=values)
    control, *others = (
        {day: count for (name, day), count in entry_counts.items() if name == arm} for arm in arms
    )
    for arm, entries, count in zip(arms[1:], others, counts[1:], strict=True):
        distance = unpaired.compute_day_distance(control, entries)
        sizes = min(sum(control.values()), counts[0]), min(sum(entries.values()), count)
        daily_p = unpaired.compute_distance_p(distance, sizes)
        if distance > unpaired.MAX_DAY_DISTANCE and daily_p < SAMPLE_RATIO_P / len(others):
            reason += (
                f" But there is a sample ratio mismatch by day: the users of {arm} entered on "
                f"other days than those of {arms[0]} (p = {daily_p:.2g}). If the fraction changed, "
                "pass --from with the time of the last change."
            )
            values |= {"daily_p_value": daily_p, "daily_distance": distance}
            return Check(SAMPLE_RATIO_CHECK, Status.FAIL, reason, values=values)
    return Check(SAMPLE_RATIO_CHECK, Status.PASS, reason, values=values)


def check_assignment(
    cohort: Cohort, groups: Sequence[GroupMetrics], unassigned_counts: Sequence[int]
) -> list[Check]:
    """Return the assignment checks. `unassigned_counts` are the users in two arms and in none."""
    two_arm_count, no_arm_count = unassigned_counts
    user_count = sum(group.users for group in groups) + two_arm_count + no_arm_count
    checks = []
    violations = {
        USERS_IN_TWO_ARMS_CHECK: (two_arm_count, "in more than one arm, and left out"),
        ASSIGNMENT_CHECK: (
            cohort.misassigned_count,
            "logged in an arm that --experiment, --fraction and --hash do not give them",
        ),
    }
    for name, (count, description) in violations.items():
        if count is not None:
            reason = f"Users {description}: {count:,} of {user_count:,}."
            status = Status.WARN if count else Status.PASS
            if count > MAX_MISASSIGNED_SHARE * user_count:
                status = Status.FAIL
                if name == ASSIGNMENT_CHECK:
                    reason += " If another system assigned the arms, pass --assignment logged."
            checks.append(Check(name, status, reason, values={"users": count}))
    if count := no_arm_count:
        reason = f"Users with no arm are left out: {count:,}."
        checks.append(Check(USERS_WITHOUT_ARM_CHECK, Status.WARN, reason, values={"users": count}))
    if count := cohort.repeat_count:
        reason = f"Rows that repeat an earlier one count once: {count:,}."
        checks.append(Check(REPEATED_ROWS_CHECK, Status.WARN, reason, values={"rows": count}))
    return checks


def check_derived_arms(config: ExperimentConfig, results: Sequence[MetricLift]) -> list[Check]:
    """Block non-inferiority on derived arms, unless the decision metric differs between them.

    A wrong experiment id shuffles the users, and so makes any two models look equal. `results`
    are those over all users, with the decision metric's first.
    """
    reason = (
        f"Arms were derived from the experiment {quote_value(config.experiment_id)}, fraction "
        f"{config.treatment_fraction:g} and hash {config.hash}. No check can tell if "
        "those are wrong."
    )
    has_gap = results[0].low > 0 or results[0].high < 0
    fix = " Wrong arms look equal, so they cannot show non-inferiority. Log each user's arm."
    blockers = [
        Check(DERIVED_ARMS_CHECK, Status.INCONCLUSIVE, reason + fix, result.model, result.metric)
        for result in results
        if result.margin < 0 and not has_gap
    ]
    return blockers or [Check(DERIVED_ARMS_CHECK, Status.WARN, reason)]


def check_signals(
    result: MetricLift,
    metric: LiveMetric,
    comparison: ArmComparison,
    cohort: Cohort,
    silent_arms: Collection[str],
) -> Check | None:
    """Block a win where one arm seems to log the metric's signal under another name.

    `silent_arms` have views and no clicks, and are given only for a metric of clicks.
    """
    arms = comparison.arm_names[0], result.model
    arms_without_signal = [arm for arm in arms if arm in silent_arms]
    has_gain = result.gain_interval[0] > 0
    if not arms_without_signal and is_sum(metric) and cohort.read_signals and has_gain:
        arm = arms[1] if result.lower_is_better else arms[0]
        if comparison.get_overall_summary(metric.name, arm).values[0] == 0:
            # A challenger may really end all errors, unless it logs a signal of its own instead.
            pairs = cohort.read_signals() if result.lower_is_better else set()
            exclusive_signals = [
                signal for name, signal in pairs if name == arm and (arms[0], signal) not in pairs
            ]
            arms_without_signal = [arm] if exclusive_signals or not result.lower_is_better else []
    if not arms_without_signal:
        return None
    reason = (
        f"There is no {' or '.join(metric.numerator)} in {quote_values(arms_without_signal)}. "
        "Check the signals' names, and add up two names for one event as in -m ctr=tap+click/view."
    )
    values = {"arms": arms_without_signal}
    return Check(SIGNALS_CHECK, Status.INCONCLUSIVE, reason, result.model, metric.name, values)


def check_covariate_balance(spec: MetricSpec, comparison: ArmComparison) -> Check | None:
    """Fail if a covariate differs between arms, which means that the treatment affected it."""
    if not spec.covariates:
        return None
    control, *others = comparison.arm_names
    level = compute_bonferroni_level(1 - SAMPLE_RATIO_P, len(others) * len(spec.covariates))
    for (index, covariate), arm in product(enumerate(spec.covariates, 1), others):
        champion, challenger = (
            comparison.get_overall_summary(spec.name, name).estimate_arm(index)
            for name in (control, arm)
        )
        interval = unpaired.estimate_difference(champion, challenger, level)
        rounding_error = RELATIVE_ROUNDING_ERROR * abs(champion.value)
        if interval.low > rounding_error or interval.high < -rounding_error:
            reason = (
                f"The covariate {quote_value(covariate)} of {spec.name} differs by "
                f"{format_number(interval.value)} in {arm} (p < {SAMPLE_RATIO_P}), so the test "
                "has affected it. Use one from before the test."
            )
            values = {"covariate": covariate, "arm": arm, "gap": interval.value}
            return Check(COVARIATE_BALANCE_CHECK, Status.FAIL, reason, values=values)
    return None


def name_heavy_users(check: Check, comparison: ArmComparison, cohort: Cohort) -> Check:
    """Add the number of heavy users, and the heaviest ones' ids, to a `heavy_users` check."""
    metric, side, threshold = str(check.metric), check.values["side"], check.values["threshold"]

    def find_heaviest(sample: UserSample) -> tuple[int, list[tuple[Any, ...]]]:
        weight = abs(sample.measures[metric][0][side])
        heavy = pl.DataFrame({"negated_weight": -weight, "id": sample.ids})
        heavy = heavy.filter((weight > threshold) & (sample.arm >= 0))
        return heavy.height, heavy.bottom_k(MAX_NAMED_USERS + 1, by=heavy.columns).rows()

    count, heaviest_users = comparison.samples.aggregate(find_heaviest)
    names = cohort.format_ids([user for _, user in sorted(heaviest_users)[: MAX_NAMED_USERS + 1]])
    reason = (
        f"{check.reason} They are {count:,} users, led by {quote_values(names, MAX_NAMED_USERS)}."
    )
    return replace(check, reason=reason, values={**check.values, "users": count})


def merge_checks(
    general: list[Check], robustness: list[Check], deciding_metrics: Collection[str]
) -> list[Check]:
    """Return the checks to list. One of `robustness` replaces a general warning of its name.

    A secondary metric's checks stay in its `blocked_by`, since they must not block a promotion.
    `rare_loss` moves every bound under a negative margin, so it is listed only where it blocks.
    """
    reported = [
        check
        for check in robustness
        if check.metric in deciding_metrics and (check.is_violated or check.name != RARE_LOSS_CHECK)
    ]
    warnings = {check.name: check for check in general if check.status == Status.WARN}
    for index, check in enumerate(reported):
        if warning := warnings.get(check.name):
            reason = f"{warning.reason} {check.reason}"
            reported[index] = replace(check, reason=reason, values=warning.values | check.values)
    replaced = warnings.keys() & {check.name for check in reported}
    return [check for check in general if check.name not in replaced] + reported


def check_guardrails(results: Sequence[MetricLift], guardrails: Collection[str]) -> list[Check]:
    """Return a check for each overall result of one of `guardrails`."""
    return [
        check_guardrail_tolerance(result)
        for result in results
        if result.metric in guardrails and not result.slice
    ]


def check_guardrail_tolerance(result: MetricLift) -> Check:
    """Pass a guardrail only if its interval excludes a loss larger than the tolerance."""
    low, high = (bound - result.margin for bound in result.gain_interval)
    # Relative to the margin, `worse` means a loss beyond the tolerance and not just any loss.
    decision = decide_verdict(low, high, 0, restore_blockers(result.blocked_by, result.reason))
    status = decision.verdict.status
    direction = "lower" if result.lower_is_better else "higher"
    reason = (
        f"In {result.model}, {result.metric} ({direction} is better) moved by "
        f"{format_number(result.gap)} "
        f"({format_number(result.low)} to {format_number(result.high)}), "
        f"{GUARDRAIL_CONCLUSIONS[status]} its tolerance of {format_number(-result.margin)}."
    )
    values = {key: getattr(result, key) for key in ("metric", "gap", "low", "high", "margin")}
    return Check(GUARDRAIL_CHECK, status, reason, result.model, values=values)
