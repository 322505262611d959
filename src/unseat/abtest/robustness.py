"""Intervals of one result under other assumptions about heavy, unseen and unassigned users."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from unseat.abtest import checks
from unseat.abtest.adjustments import (
    Adjustment,
    add_unassigned_users,
    depends_on_heavy_users,
    shift_arm,
)
from unseat.abtest.estimation import ArmEstimates, ArmPair, MetricSpec, SummaryRequests
from unseat.execution import Shards
from unseat.formatting import format_number
from unseat.inference.verdicts import exceeds_margin
from unseat.results import Check, MetricLift, Status, Verdict
from unseat.stats.measures import DENOMINATOR, NUMERATOR, UserSample
from unseat.stats.order import OrderStatistics
from unseat.stats.outcomes import Floats
from unseat.stats.unpaired import Difference

HEAVY_QUANTILE = 0.99
OUTLIER_QUANTILE, OUTLIER_FACTOR = 0.9, 10  # a lower threshold, for when over 1% are bots
HEAVY_CONDITIONS = {
    DENOMINATOR: "Without the users who have the largest denominators",
    NUMERATOR: "Without the users who add most to it",
}

type Thresholds = Mapping[tuple[str, int], float]  # by metric, and NUMERATOR or DENOMINATOR


def compute_heavy_user_thresholds(
    samples: Shards[UserSample], specs: Sequence[MetricSpec]
) -> Thresholds:
    """Return each threshold for heavy users that any user is above."""
    sides = [(spec.name, DENOMINATOR) for spec in specs if spec.is_ratio]
    sides += [(spec.name, NUMERATOR) for spec in specs if not spec.quantile]

    def sort_magnitudes(sample: UserSample, name: str, side: int) -> Floats:
        values = np.abs(sample.measures[name][0][side])
        return np.sort(values[(values > 0) & (sample.arm >= 0)])

    order_statistics = OrderStatistics(
        samples.map(lambda sample: {key: sort_magnitudes(sample, *key) for key in sides})
    )
    ranks = {
        key: [OUTLIER_QUANTILE * (count - 1), HEAVY_QUANTILE * (count - 1), count - 1]
        for key, count in order_statistics.counts.items()
        if count
    }
    thresholds = {}
    for key, (outlier_base, heavy_value, maximum) in order_statistics.select_ranks(ranks).items():
        if maximum > (threshold := min(heavy_value, OUTLIER_FACTOR * outlier_base)):
            thresholds[key] = threshold
    return thresholds


def trim_heavy_users(
    pair: ArmPair, arms: ArmEstimates, estimate: Difference, thresholds: Thresholds
) -> SummaryRequests[list[Adjustment]]:
    """Return the interval without the heavy users of a side, if the gain depends on them."""
    spec = pair.spec
    for side, condition in HEAVY_CONDITIONS.items():
        if not (threshold := thresholds.get((spec.name, side))):
            continue
        trimmed_pair = pair.replace_subgroup(upper_limit=(side, threshold))
        trimmed_arms = yield from trimmed_pair.estimate_arms()
        trimmed = pair.estimate_difference(*trimmed_arms)
        kept_weight = sum(summary.weight for summary in trimmed_pair.get_summaries())
        weight = sum(summary.weight for summary in pair.get_summaries())
        # Trimming shrinks a skewed total, and the gap of a uniform lift with it.
        scale = 1.0
        if not spec.is_ratio and trimmed_arms[0].value:
            scale = min(max(arms[0].value / trimmed_arms[0].value, 1), 2)
        rescaled = replace(trimmed, value=trimmed.value * scale)
        if depends_on_heavy_users(estimate, rescaled, kept_weight / weight, spec.sign):
            values = {"side": side, "threshold": threshold}
            return [Adjustment(checks.HEAVY_USERS_CHECK, condition, trimmed, values)]
    return []


def add_worst_user(pair: ArmPair, arms: ArmEstimates) -> SummaryRequests[list[Adjustment]]:
    """Return the interval with one more challenger user at the worst value of a share."""
    _, summary = pair.get_summaries()
    if not summary.is_share:
        return []
    weight = summary.weight / arms[1].user_count
    worst_total = weight if pair.spec.lower_is_better else 0.0
    extended = pair.list_arm_subgroups()[1]._replace(pseudo_observation=(worst_total, weight))
    yield [extended]
    challenger = shift_arm(arms[1], summary, pair.summaries[extended])
    condition = "A sample can miss a rare loss. With one more user at the worst value"
    interval = pair.estimate_difference(arms[0], challenger)
    return [Adjustment(checks.RARE_LOSS_CHECK, condition, interval, {})]


def include_margin_error(pair: ArmPair, arms: ArmEstimates, result: MetricLift) -> list[Adjustment]:
    """Return the interval with the sampling error of a relative margin, if that undoes a win.

    The hypothesis compares the challenger with `factor` times the champion, so the champion's
    variance counts `factor` squared times. Where that is under 1, the gap's interval suffices.
    """
    spec, (champion, challenger) = pair.spec, arms
    if not spec.is_margin_relative or result.verdict != Verdict.BETTER:
        return []
    factor = 1 + spec.sign * spec.margin * math.copysign(1, champion.value)
    shared_variance = spec.margin**2 * champion.shared_variance
    scaled = replace(
        champion,
        delta_variance=factor**2 * champion.delta_variance + shared_variance,
        jackknife_variance=factor**2 * champion.jackknife_variance + shared_variance,
    )
    interval = pair.estimate_difference(scaled, challenger)
    if exceeds_margin(min(spec.sign * interval.low, spec.sign * interval.high), result.margin):
        return []
    # The lift's interval already includes the champion's error.
    interval = replace(interval, lift_low=result.lift_low, lift_high=result.lift_high)
    condition = "The margin is a share of the control's estimate. With that estimate's error"
    return [Adjustment(checks.RELATIVE_MARGIN_CHECK, condition, interval, {})]


def restore_unassigned_users(
    pair: ArmPair,
    arms: ArmEstimates,
    unassigned_groups: Sequence[int],
    arm_names: Sequence[str],
    shares: Sequence[float],
) -> SummaryRequests[list[Adjustment]]:
    """Add the users without an arm to each arm in turn, and return the worse interval."""
    spec, arm_indices = pair.spec, pair.subgroup.arms
    combined = [pair.subgroup._replace(arms=(arm, *unassigned_groups)) for arm in arm_indices]
    yield combined
    summaries = pair.get_summaries()
    is_total = not (spec.is_ratio or spec.quantile)
    is_zero_worse = is_total and not spec.lower_is_better and arms[1].value > 0
    adjustments = []
    for index, other in ((0, 1), (1, 0)):
        if not math.isfinite(pair.summaries[combined[index]].values[0]):
            continue
        extended = list(arms)
        extended[index] = add_unassigned_users(
            arms[index],
            summaries[index],
            pair.summaries[combined[index]],
            summaries[other].row_count,
            shares[arm_indices[index]] / shares[arm_indices[other]],
            imputes_zero=is_zero_worse and index == 1,
        )
        name = arm_names[arm_indices[index]]
        condition = f"If {name} lost as many of the users in no arm or in two as its size allows"
        interval = pair.estimate_difference(*extended)
        adjustments.append(
            Adjustment(checks.USERS_WITHOUT_ARM_CHECK, condition, interval, {"arm": name})
        )
    sign = spec.sign
    adjustments.sort(key=lambda item: min(sign * item.interval.low, sign * item.interval.high))
    return adjustments[:1]


def check_numerator(pair: ArmPair, result: MetricLift) -> SummaryRequests[list[Check]]:
    """Block a win if the numerator per unit is shown to fall by more than the margin allows."""
    before, after = (
        summary.values[0] * summary.weight / summary.row_count for summary in pair.get_summaries()
    )
    tolerance = min(result.margin, 0) / abs(result.champion) if result.champion else 0
    if not after - before < tolerance * abs(before):
        return []
    numerators = pair.replace_subgroup(numerator_only=True)
    yield numerators.list_arm_subgroups()
    champion, challenger = (summary.estimate_arm() for summary in numerators.get_summaries())
    change = pair.estimate_difference(champion, challenger)
    if not change.high < tolerance * abs(before):
        return []
    reason = (
        f"The numerator of {result.metric} per user fell "
        f"from {format_number(champion.value)} to {format_number(challenger.value)} "
        f"(a gap of {format_number(change.low)} to {format_number(change.high)}), "
        "so the ratio rests on a smaller denominator. Decide on the total with -m."
    )
    values = {"gap": change.value, "low": change.low, "high": change.high}
    return [
        Check(
            checks.NUMERATOR_CHECK, Status.INCONCLUSIVE, reason, result.model, result.metric, values
        )
    ]
