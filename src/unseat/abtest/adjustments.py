"""Robustness adjustments of an A/B result: each can only widen its interval."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from unseat.formatting import format_number
from unseat.inference.verdicts import decide_verdict, restore_blockers
from unseat.results import Check, MetricLift, Status, Verdict
from unseat.stats.summaries import Summary
from unseat.stats.unpaired import ArmEstimate, Difference

HEAVY_USER_Z = 1.96
SHORTFALL_Z = 3.0  # standard deviations by which an arm's size may vary by chance
WORST_CASE_SHORTFALL_Z = 1.96  # above it, the challenger's missing users are imputed as 0


class Adjustment(NamedTuple):
    """An interval that a win must also clear, under the assumption that `condition` states."""

    check_name: str
    condition: str  # a phrase that begins the check's message
    interval: Difference | MetricLift
    values: dict[str, Any]


def apply_adjustments(
    result: MetricLift, adjustments: Sequence[Adjustment]
) -> tuple[MetricLift, list[Check]]:
    """Move the pessimistic bounds of `result`, and return a check per adjustment that moved one.

    The check is `inconclusive` if its adjustment alone undoes a win, and otherwise `warn`.
    """
    sign, bound_name = (-1, "high") if result.lower_is_better else (1, "low")
    adjusted, checks = result, []
    for name, condition, interval, values in adjustments:
        gain, lift = (sign * getattr(interval, key) for key in (bound_name, f"lift_{bound_name}"))
        gain = -math.inf if math.isnan(gain) else gain
        if not gain < result.gain_interval[0] - 1e-9 * (result.high - result.low):
            continue
        bounds: dict[str, Any] = {
            bound_name: sign * min(gain, adjusted.gain_interval[0]),
            f"lift_{bound_name}": sign * min(sign * getattr(adjusted, f"lift_{bound_name}"), lift),
        }
        adjusted = replace(adjusted, **bounds)
        verdict = decide_verdict(gain, math.inf, result.margin).verdict
        undoes_win = result.verdict == Verdict.BETTER and verdict != Verdict.BETTER
        bound, unadjusted_bound = sign * gain, getattr(result, bound_name)
        reason = (
            f"{condition}, the {'upper' if result.lower_is_better else 'lower'} bound of "
            f"{result.metric} is {format_number(bound)}, not {format_number(unadjusted_bound)}."
        )
        status = Status.INCONCLUSIVE if undoes_win else Status.WARN
        values = {**values, bound_name: bound, f"unadjusted_{bound_name}": unadjusted_bound}
        checks.append(Check(name, status, reason, result.model, result.metric, values))
    blockers = [*restore_blockers(result.blocked_by, result.reason), *checks]
    decision = decide_verdict(*adjusted.gain_interval, result.margin, blockers)
    return replace(adjusted, **decision._asdict()), checks


def relax_harm_bound(result: MetricLift, adjustment: Adjustment) -> tuple[MetricLift, list[Check]]:
    """Raise the upper bounds of a higher-is-better `result` to those of `adjustment`.

    The check is `inconclusive` if that undoes a loss, and otherwise `warn`.
    """
    name, condition, interval, values = adjustment
    if not interval.high > result.high + 1e-9 * (result.high - result.low):
        return result, []
    verdict = decide_verdict(result.low, interval.high, result.margin).verdict
    was_loss = result.verdict in (Verdict.WORSE, Verdict.BELOW_MARGIN)
    undoes_loss = was_loss and verdict != result.verdict
    reason = (
        f"{condition}, the upper bound of {result.metric} is {format_number(interval.high)}, not "
        f"{format_number(result.high)}."
    )
    status = Status.INCONCLUSIVE if undoes_loss else Status.WARN
    values = {**values, "high": interval.high, "unadjusted_high": result.high}
    check = Check(name, status, reason, result.model, result.metric, values)
    blockers = [*restore_blockers(result.blocked_by, result.reason), check]
    decision = decide_verdict(result.low, interval.high, result.margin, blockers)
    lift_high = max(result.lift_high, interval.lift_high)
    return replace(result, high=interval.high, lift_high=lift_high, **decision._asdict()), [check]


def depends_on_heavy_users(
    untrimmed: Difference, trimmed: Difference, kept_share: float, sign: int
) -> bool:
    """Return whether trimming removes over half of the gain, and more than chance explains.

    An even lift shrinks a little under trimming, and its interval may then include 0, so the
    trimmed verdict alone would withhold too many true wins. `kept_share` is the share of the
    denominator that remains, which scales the trimmed variance to the two gaps' covariance.
    """
    removed_gain = sign * (untrimmed.value - trimmed.value)
    variance = max(
        untrimmed.standard_error**2 - (2 * kept_share - 1) * trimmed.standard_error**2, 0
    )
    return removed_gain > max(abs(untrimmed.value) / 2, HEAVY_USER_Z * math.sqrt(variance))


def shift_arm(arm: ArmEstimate, before: Summary, after: Summary, share: float = 1.0) -> ArmEstimate:
    """Apply `share` of the change from `before` to `after` to `arm`, which CUPED may have moved."""
    old, new = before.estimate_arm(), after.estimate_arm()
    delta = arm.delta_variance + share * (new.delta_variance - old.delta_variance)
    jackknife = arm.jackknife_variance + share * (new.jackknife_variance - old.jackknife_variance)
    value = arm.value + share * (new.value - old.value)
    return replace(
        arm, value=value, delta_variance=max(delta, 0), jackknife_variance=max(jackknife, 0)
    )


def add_unassigned_users(
    arm: ArmEstimate,
    assigned: Summary,
    combined: Summary,
    other_count: int,
    planned_ratio: float,
    *,
    imputes_zero: bool,
) -> ArmEstimate:
    """Return `arm` with as many of the unassigned users as its shortfall allows.

    Args:
        arm: The arm's estimate.
        assigned: The arm's users.
        combined: The arm's users and all users without an arm.
        other_count: The number of users in the other arm.
        planned_ratio: This arm's planned size over the other arm's.
        imputes_zero: Whether a significant shortfall counts as users with the value 0.
    """
    unassigned_count = combined.row_count - assigned.row_count
    unassigned_weight = combined.weight - assigned.weight
    if unassigned_count <= 0 or unassigned_weight <= 0 or not assigned.weight:
        return arm
    shortfall = other_count * planned_ratio - assigned.row_count
    deviation = math.sqrt(other_count * planned_ratio * (1 + planned_ratio))
    if unassigned_count <= shortfall + SHORTFALL_Z * deviation:
        return shift_arm(arm, assigned, combined)
    # Among many visitors, the mean of the unassigned users does not estimate the lost users' mean.
    if imputes_zero and shortfall > WORST_CASE_SHORTFALL_Z * deviation:
        return replace(arm, value=arm.value * assigned.row_count / (assigned.row_count + shortfall))

    def get_share(user_count: float) -> float:
        fraction = max(user_count, 0) / unassigned_count
        return fraction * combined.weight / (assigned.weight + fraction * unassigned_weight)

    # Most of them were never in the test. The shortfall estimates how many were, with an error.
    share = get_share(shortfall)
    change = float(combined.values[0] - assigned.values[0])
    variance = (change * (get_share(shortfall + 2 * deviation) - share) / 2) ** 2
    # Visitors who never reach a test are common. They cost power only if the arm is shown to be
    # short, or if a shortfall within chance could move the gap by more than its standard error.
    if shortfall < SHORTFALL_Z * deviation and variance < (1 + planned_ratio) * arm.delta_variance:
        return arm
    return replace(
        arm,
        value=arm.value + share * change,
        delta_variance=arm.delta_variance + variance,
        jackknife_variance=arm.jackknife_variance + variance,
    )
