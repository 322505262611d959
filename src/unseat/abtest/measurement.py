"""Each metric's per-user numerators and denominators, and each arm's totals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unseat.abtest.result import GroupMetrics
from unseat.abtest.users import Cohort, Users
from unseat.errors import InputError
from unseat.execution import Shards
from unseat.metrics.live import LiveMetric
from unseat.parameters import Parameter
from unseat.stats.measures import Measure, RequestValues, UserSample, UserSums
from unseat.stats.order import OrderStatistics
from unseat.stats.outcomes import Floats, sum_by_group


def compute_measure(metric: LiveMetric, users: Users, is_pre_period: bool = False) -> Measure:
    """Return `metric` for every user, in the test or, with `is_pre_period`, before it."""
    user_count = len(users.arm)
    if metric.kind in ("mean", "over", "quantile"):
        user_indices, values = users.requests[metric.numerator[0]]
        if metric.kind == "quantile":
            return RequestValues.from_values(values, user_indices, user_count)
        contributions = values > metric.parameter if metric.kind == "over" else values
        return UserSums(
            sum_by_group(user_indices, contributions, user_count),
            sum_by_group(user_indices, None, user_count),
        )
    if metric.kind == "returned":
        if users.returned is None:
            raise InputError(
                t"{metric.name} needs an event log with timestamps. "
                t"Name another metric with {Parameter('metrics')}."
            )
        return _build_known_sums(users.returned, None)
    numerator = users.sum_term(metric.numerator, is_pre_period)
    if metric.kind == "any":
        numerator = np.abs(np.sign(numerator))
    denominator = users.sum_term(metric.denominator, is_pre_period) if metric.denominator else None
    if denominator is not None and (denominator < 0).any():
        raise InputError(
            f"The denominator of {metric.name} is negative for some users. "
            "Use a count or an amount."
        )
    return _build_known_sums(numerator, denominator)


def _build_known_sums(numerator: Floats, denominator: Floats | None) -> UserSums:
    is_known = ~np.isnan(numerator) & (denominator is None or ~np.isnan(denominator))
    if is_known.all():
        return UserSums(numerator, np.ones(len(numerator)) if denominator is None else denominator)
    return UserSums(
        np.where(is_known, numerator, 0),
        np.where(is_known, 1.0 if denominator is None else denominator, 0),
    )


def is_ratio(metric: LiveMetric) -> bool:
    """Return whether the denominator of `metric` varies by user."""
    return metric.kind in ("ratio", "mean", "over", "quantile")


def is_sum(metric: LiveMetric) -> bool:
    """Return whether `metric` depends only on each user's sums of signals or columns."""
    return metric.kind in ("total", "ratio", "any") and metric.retention_day is None


def cap_samples(
    samples: Shards[UserSample], metrics: Mapping[str, Sequence[LiveMetric]], quantile: float
) -> Shards[UserSample]:
    """Cap each metric and covariate at `quantile` of all users' positive values."""
    ratios = {
        (name, index): is_ratio(metric)
        for name, metric_and_covariates in metrics.items()
        for index, metric in enumerate(metric_and_covariates)
        if metric.kind != "quantile"
    }

    def sort_positive_values(sample: Any) -> dict[tuple[str, int, int], Floats]:
        return {  # only positive values, or a rare event's cap would be 0
            (name, index, side): np.sort(values[(values > 0) & (sample.arm >= 0)])
            for (name, index), has_denominator in ratios.items()
            for side, values in enumerate(
                sample.measures[name][index].get_cappable_values(has_denominator)
            )
        }

    order_statistics = OrderStatistics(samples.map(sort_positive_values))
    caps = order_statistics.compute_quantiles(
        {key: [quantile] for key, count in order_statistics.counts.items() if count}
    )

    def cap_sample(sample: Any) -> Any:
        measures = {name: list(values) for name, values in sample.measures.items()}
        for (name, index), has_denominator in ratios.items():
            sides = range(2 if has_denominator else 1)
            side_caps = [caps.get((name, index, side), [None])[0] for side in sides]
            measures[name][index] = measures[name][index].apply_caps(side_caps)
        return replace(sample, measures=measures)

    return samples.map(cap_sample)


class ArmTotals(NamedTuple):
    """Totals, or None if unavailable. Index 0 is users in two arms, 1 in none, 2+ each arm."""

    users: NDArray[np.intp]
    views: Floats | None
    clicks: Floats | None
    completions: Floats | None
    returned: Floats | None


def compute_arm_totals(
    users: Users, arms: Sequence[str], standard: dict[str, LiveMetric]
) -> ArmTotals:
    """Sum the users of one shard by arm."""
    arm_indices = (users.get_arm_indices(arms) + 2).astype(np.intp)
    ctr, completion = standard["ctr"], standard["completion_rate"]
    terms = ctr.denominator, ctr.numerator, completion.numerator
    user_totals = (
        users.sum_term(term) if set(term) <= users.totals.keys() else None for term in terms
    )
    sums: list[Any] = [
        None if values is None else np.bincount(arm_indices, np.nan_to_num(values), len(arms) + 2)
        for values in (*user_totals, users.returned)
    ]
    return ArmTotals(np.bincount(arm_indices, minlength=len(arms) + 2), *sums)


def build_group_metrics(arms: Sequence[str], totals: ArmTotals) -> list[GroupMetrics]:
    """Return each arm's totals and its three rates."""
    user_counts, views, clicks, completions, returned = (
        [None] * len(arms) if values is None else values[2:].tolist() for values in totals
    )

    def compute_rate(numerator: float | None, denominator: float | None) -> float | None:
        return None if numerator is None or not denominator else numerator / denominator

    def round_total(total: float | None) -> int | None:
        return None if total is None else round(total)

    return [
        GroupMetrics(
            arm=arms[i],
            users=user_counts[i] or 0,
            views=round_total(views[i]),
            clicks=round_total(clicks[i]),
            completions=round_total(completions[i]),
            returned=round_total(returned[i]),
            ctr=compute_rate(clicks[i], views[i]),
            completion_rate=compute_rate(completions[i], views[i]),
            return_rate=compute_rate(returned[i], user_counts[i]),
        )
        for i in range(len(arms))
    ]


def compute_daily_gaps(
    metric: LiveMetric, cohort: Cohort, groups: list[GroupMetrics]
) -> list[dict[str, object]]:
    """Return each day's estimates, for a sum of events or a ratio. A mean is over all users."""
    inputs = {*metric.numerator, *metric.denominator}
    if metric.kind not in ("total", "ratio") or not inputs <= cohort.daily.keys():
        return []
    rows = [cohort.arms.index(group.arm) for group in groups]
    numerator = sum(cohort.daily[name][rows] for name in metric.numerator)
    denominator = (
        sum(cohort.daily[name][rows] for name in metric.denominator)
        if metric.denominator
        else np.array([[group.users] for group in groups])
    )
    with np.errstate(all="ignore"):
        estimates = np.where(denominator, np.divide(numerator, denominator), np.nan)
    champion, *challengers = estimates.tolist()
    return [
        {
            "model": group.arm,
            "metric": metric.name,
            "day": day,
            "champion": champion_value,
            "challenger": challenger_value,
            "gap": challenger_value - champion_value,
        }
        for group, values in zip(groups[1:], challengers, strict=True)
        for day, champion_value, challenger_value in zip(cohort.days, champion, values, strict=True)
    ]
