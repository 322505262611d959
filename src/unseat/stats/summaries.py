"""Sufficient statistics of an unpaired interval by subgroup, merged across shards."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unseat.execution import Shards, merge_results
from unseat.stats.influence import InfluenceProducts, Ratio
from unseat.stats.measures import SubgroupKey, UserSample, UserSums
from unseat.stats.order import OrderStatistics
from unseat.stats.outcomes import Floats
from unseat.stats.unpaired import ArmEstimate

MIN_TAIL_REQUESTS = 3  # with fewer requests expected beyond a quantile, it has no upper bound


@dataclass(frozen=True)
class Summary:
    """The estimates of a metric and of any covariates, and their covariances by two methods."""

    row_count: int
    user_counts: NDArray[np.int64]  # by measure, those with a positive weight
    weight: float
    is_share: bool  # every user's numerator is from 0 to their denominator
    values: Floats
    delta_covariance: Floats
    jackknife_covariance: Floats

    def estimate_arm(self, measure_index: int = 0) -> ArmEstimate:
        """Return the estimate at `measure_index`, which is 0 for the metric."""
        return self.estimate_combination([measure_index], np.ones(1))

    def estimate_combination(self, indices: Sequence[int], coefficients: Floats) -> ArmEstimate:
        """Return a linear combination of the measures at `indices`, with the first one's users."""
        user_count = int(self.user_counts[indices[0]])
        value = float(coefficients @ self.values[list(indices)])
        if user_count < 2:
            return ArmEstimate(user_count, value, 0, 0)
        linear, jackknife = (
            max(float(coefficients @ matrix[np.ix_(indices, indices)] @ coefficients), 0)
            for matrix in (self.delta_covariance, self.jackknife_covariance)
        )
        return ArmEstimate(user_count, value, linear * user_count / (user_count - 1), jackknife)


class _Totals(NamedTuple):
    row_count: int
    user_counts: NDArray[np.int64]
    non_share_count: int  # shards with a numerator below 0 or above its denominator
    sums: Floats  # a numerator and a denominator for each measure


def summarize_subgroups(
    samples: Shards[UserSample], subgroups: Collection[SubgroupKey], quantiles: Mapping[str, float]
) -> dict[SubgroupKey, Summary]:
    """Summarize each of `subgroups`. `quantiles` maps quantile metrics to their probabilities.

    A user's influence on the share of requests below a quantile is converted to influence on the
    quantile by the slope of the quantile function over that share's interval (Woodruff).
    """
    quantile_subgroups = [subgroup for subgroup in subgroups if subgroup.metric in quantiles]
    if not quantile_subgroups:
        return _compute_summaries(samples, subgroups, {})
    values = OrderStatistics(
        samples.map(
            lambda sample: {
                subgroup: np.sort(sample.get_request_values(subgroup))
                for subgroup in quantile_subgroups
            }
        )
    )
    shares = {
        subgroup: share
        for subgroup, count in values.counts.items()
        if count * min(share := quantiles[subgroup.metric], 1 - share)
        >= MIN_TAIL_REQUESTS - 0.015  # 299 for p99
    }
    points = values.compute_quantiles({subgroup: [share, 1] for subgroup, share in shares.items()})
    thresholds = {
        subgroup: min(math.nextafter(point, math.inf), maximum)
        for subgroup, (point, maximum) in points.items()
    }
    summaries, spans = _compute_summaries(samples, subgroups, thresholds), {}
    for subgroup, share in shares.items():
        half_width = max(
            2 * math.sqrt(summaries[subgroup].delta_covariance[0, 0]), 1 / values.counts[subgroup]
        )
        spans[subgroup] = max(share - half_width, 0), min(share + half_width, 1)
    for subgroup, (low, high) in values.compute_quantiles(spans).items():
        share_summary = summaries[subgroup]
        scale = np.ones(len(share_summary.values))
        scale[0] = (low - high) / (spans[subgroup][1] - spans[subgroup][0])
        summaries[subgroup] = replace(
            share_summary,
            is_share=False,
            values=np.append(points[subgroup][0], share_summary.values[1:]),
            delta_covariance=share_summary.delta_covariance * np.outer(scale, scale),
            jackknife_covariance=share_summary.jackknife_covariance * np.outer(scale, scale),
        )
    return summaries


def _compute_summaries(
    samples: Shards[UserSample],
    subgroups: Collection[SubgroupKey],
    thresholds: Mapping[SubgroupKey, float],
) -> dict[SubgroupKey, Summary]:
    totals = samples.aggregate(
        lambda sample: {
            subgroup: _compute_totals(sample.compute_outcomes(subgroup, thresholds.get(subgroup)))
            for subgroup in subgroups
        }
    )
    pseudo_observations = {
        subgroup: [
            UserSums(*np.vstack(subgroup.pseudo_observation) * (n == 0))
            for n in range(len(totals[subgroup].sums))
        ]
        for subgroup in subgroups
        if subgroup.pseudo_observation
    }
    totals = merge_results(
        totals, {subgroup: _compute_totals(user) for subgroup, user in pseudo_observations.items()}
    )
    influence_sums = samples.aggregate(
        lambda sample: {
            subgroup: _compute_influence_sums(
                sample.compute_outcomes(subgroup, thresholds.get(subgroup)), totals[subgroup]
            )
            for subgroup in subgroups
        }
    )
    influence_sums = merge_results(
        influence_sums,
        {
            subgroup: _compute_influence_sums(user, totals[subgroup])
            for subgroup, user in pseudo_observations.items()
        },
    )
    summaries = {}
    for subgroup, (row_count, user_counts, non_share_count, sums) in totals.items():
        products = influence_sums[subgroup]
        summaries[subgroup] = Summary(
            row_count=row_count,
            user_counts=user_counts,
            weight=float(sums[0, 1]),
            is_share=not non_share_count,
            values=np.array([total / (weight or np.nan) for total, weight in sums.tolist()]),
            delta_covariance=products.delta_covariance,
            jackknife_covariance=products.compute_jackknife_covariance(row_count),
        )
    return summaries


def _compute_totals(outcomes: list[UserSums]) -> _Totals:
    total, weight = outcomes[0]
    return _Totals(
        len(total),
        np.array([np.count_nonzero(sums.weight > 0) for sums in outcomes]),
        int(total.min(initial=0) < 0 or (total > weight).any()),
        np.array([[sums.total.sum(), sums.weight.sum()] for sums in outcomes]),
    )


def _compute_influence_sums(outcomes: list[UserSums], totals: _Totals) -> InfluenceProducts:
    ratios = [
        Ratio(*sums, total, weight) if weight else Ratio(sums.weight, sums.weight, 0, 1)
        for sums, (total, weight) in zip(outcomes, totals.sums.tolist(), strict=True)
    ]
    return InfluenceProducts.from_ratios(ratios)
