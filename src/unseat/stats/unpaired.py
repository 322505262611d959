"""Intervals between two arms of different users. docs/methods.md gives the reasons."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import NormalDist

lazy from scipy import special

from unseat.results import Estimate
from unseat.stats.student import compute_t_quantile

MAX_DAY_DISTANCE = 0.05  # under this, two arms' distributions over the days count as equal


@dataclass(frozen=True)
class ArmEstimate:
    """One arm's estimate, with its variance by the delta method and by the jackknife."""

    user_count: int
    value: float
    delta_variance: float
    jackknife_variance: float
    # CUPED adds the same estimated term to both arms. It cancels in the gap, but not in the lift.
    shared_variance: float = 0.0
    shared_covariance: float = 0.0  # of that term with the rest of this arm's estimate
    degrees_of_freedom_factor: float = 1.0  # the share that remains after fitting covariates


@dataclass(frozen=True)
class Difference(Estimate):
    """The gap (`value`: challenger minus champion) and the relative lift, with their intervals."""

    lift: float
    lift_low: float
    lift_high: float
    standard_error: float
    degrees_of_freedom: float


def estimate_difference(
    champion: ArmEstimate, challenger: ArmEstimate, level: float, planned: int | None = None
) -> Difference:
    """Return Student's t intervals, or confidence sequences tuned to `planned` users."""
    arms, gap = (champion, challenger), challenger.value - champion.value
    lift = gap / abs(champion.value) if champion.value else gap and gap * math.inf
    if min(arm.user_count for arm in arms) < 2:
        return Difference(gap, math.nan, math.nan, lift, math.nan, math.nan, 0, 0)
    unpooled = [max(arm.delta_variance, arm.jackknife_variance) for arm in arms]
    # A small arm often misses the rare large value, and then understates its own variance.
    pooled_user_variance = sum(
        arm.delta_variance * arm.user_count * (arm.user_count - 1) for arm in arms
    ) / (champion.user_count + challenger.user_count - 2)
    pooled = [pooled_user_variance / arm.user_count for arm in arms]
    error = math.sqrt(max(sum(unpooled), sum(pooled)))
    degrees_of_freedom = min(
        _compute_welch_degrees_of_freedom(arms, unpooled),
        _compute_welch_degrees_of_freedom(arms, [arm.delta_variance for arm in arms]),
    )
    degrees_of_freedom *= champion.degrees_of_freedom_factor
    critical_value = compute_t_quantile((1 + level) / 2, degrees_of_freedom)
    if planned:
        critical_value *= compute_sequential_width_factor(
            level, (champion.user_count + challenger.user_count) / planned
        )
    half_width = critical_value * error
    low, high = gap - half_width, gap + half_width
    lift_bounds = (math.nan, math.nan)
    if champion.value * challenger.value > 0:
        lift_bounds = _bound_lift_by_log_ratio(arms, (unpooled, pooled), critical_value)
    elif champion.value:
        variance = max(unpooled[0], pooled[0]) + champion.shared_variance
        baseline_width = critical_value * math.sqrt(variance)
        lift_bounds = _bound_lift_by_division((low, high), abs(champion.value), baseline_width)
    return Difference(gap, low, high, lift, *lift_bounds, error, degrees_of_freedom)


def _bound_lift_by_log_ratio(
    arms: tuple[ArmEstimate, ArmEstimate],
    variance_pairs: Sequence[Sequence[float]],
    critical_value: float,
) -> tuple[float, float]:
    """Bound the lift between arms of equal sign. The logarithm of a ratio is nearer to normal."""
    champion, challenger = arms
    log_variance = max(
        sum(variance / arm.value**2 for variance, arm in zip(variances, arms, strict=True))
        for variances in variance_pairs
    )
    log_variance += _compute_shared_log_variance(champion, challenger)
    factor = math.exp(min(critical_value * math.sqrt(log_variance), 700))
    ratio, sign = challenger.value / champion.value, math.copysign(1, champion.value)
    low, high = sorted(sign * (bound - 1) for bound in (ratio / factor, ratio * factor))
    return low, high


def _bound_lift_by_division(
    gap_bounds: tuple[float, float], baseline: float, half_width: float
) -> tuple[float, float]:
    """Divide `gap_bounds` by the interval `baseline` +/- `half_width`, unless it contains 0."""
    if not baseline - half_width > 0:
        return -math.inf, math.inf
    quotients = [gap / (baseline + sign * half_width) for gap in gap_bounds for sign in (-1, 1)]
    return min(quotients), max(quotients)


def compute_sequential_width_factor(level: float, progress: float) -> float:
    """Return the width of a normal-mixture confidence sequence over that of a fixed interval.

    `progress` is the user count over the planned count. The sequence is tuned for a value of 1.
    """
    log_term = -2 * math.log(1 - level)
    information = progress * (log_term + math.log(1 + log_term))
    critical_value = math.sqrt((1 + 1 / information) * (log_term + math.log(1 + information)))
    return critical_value / NormalDist().inv_cdf((1 + level) / 2)


def compute_sample_ratio_p(counts: list[int], shares: list[float]) -> float:
    """Return the chi-squared p-value of the arms' sizes against their planned shares."""
    if not sum(counts):
        return 0.0
    expected = [share * sum(counts) for share in shares]
    statistic = sum(
        (count - expected_count) ** 2 / expected_count
        for count, expected_count in zip(counts, expected, strict=True)
    )
    if len(counts) == 2:
        return math.erfc(math.sqrt(statistic / 2))
    return float(special.chdtrc(len(counts) - 1, statistic))


def compute_day_distance(first: Mapping[int, int], second: Mapping[int, int]) -> float:
    """Return the Kolmogorov-Smirnov distance between two arms' counts by day."""
    first_total, second_total = sum(first.values()), sum(second.values())
    if not (first_total and second_total):
        return 0.0
    steps = (
        first.get(day, 0) / first_total - second.get(day, 0) / second_total
        for day in sorted({*first, *second})
    )
    return max(map(abs, accumulate(steps)))


def compute_distance_p(distance: float, sizes: Sequence[int]) -> float:
    """Return the leading term of the two-sample Kolmogorov-Smirnov p-value."""
    return min(2 * math.exp(-2 * distance**2 * math.prod(sizes) / max(sum(sizes), 1)), 1)


def compute_required_users(
    gap: float,
    standard_deviation: float,
    fraction: float,
    level: float,
    power: float,
    sequential: bool,
) -> int:
    """Return the total user count of both arms that detects a true `gap` with `power`."""
    width_factor = compute_sequential_width_factor(level, 1) if sequential else 1
    critical_value = NormalDist().inv_cdf((1 + level) / 2) * width_factor
    multiplier = critical_value + NormalDist().inv_cdf(power)
    return math.ceil((multiplier * standard_deviation / gap) ** 2 / (fraction * (1 - fraction)))


def _compute_shared_log_variance(champion: ArmEstimate, challenger: ArmEstimate) -> float:
    """Return what CUPED's shared term adds to the variance of the log ratio (delta method)."""
    gradient = 1 / challenger.value - 1 / champion.value
    covariance = (
        challenger.shared_covariance / challenger.value
        - champion.shared_covariance / champion.value
    )
    return max(gradient * (gradient * champion.shared_variance + 2 * covariance), 0)


def _compute_welch_degrees_of_freedom(
    arms: tuple[ArmEstimate, ArmEstimate], variances: list[float]
) -> float:
    if not sum(variances):
        return sum(arm.user_count for arm in arms) - 2
    shares = (variance / sum(variances) for variance in variances)
    return 1 / sum(share**2 / (arm.user_count - 1) for share, arm in zip(shares, arms, strict=True))
