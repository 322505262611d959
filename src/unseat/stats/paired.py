"""The paired interval on a gap. docs/methods.md gives the reasons for each choice."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from unseat.results import Estimate
from unseat.stats.dirichlet import compute_dirichlet_distance
from unseat.stats.moments import InfluenceSums, Moments
from unseat.stats.outcomes import Floats, UnitSums
from unseat.stats.student import compute_t_quantile

type Method = Literal["dirichlet", "studentized", "percentile"]

MIN_RESAMPLES, MAX_RESAMPLES = 2_000, 10_000
DRAW_BUDGET = 500_000  # small samples get more resamples, up to this many draws in all
MIN_TAIL_RESAMPLES = 10  # a quantile with fewer resamples beyond it is extrapolated
SKEW_FACTOR, SKEW_MIN_UNITS = 2.5, 30  # phased in above this unit count
RESAMPLES_PER_BLOCK, DRAWS_PER_BLOCK = 100, 50_000  # sized to fit in the CPU cache


@dataclass(frozen=True)
class Intervals:
    """The `Estimate` of each series' gap as arrays, with its jackknife standard error."""

    gap: Floats
    low: Floats
    high: Floats
    standard_error: Floats
    degrees_of_freedom: float

    def get_estimate(self, series: int) -> Estimate:
        """Return the gap and the interval of one series."""
        return Estimate(float(self.gap[series]), float(self.low[series]), float(self.high[series]))


def estimate_paired_intervals(moments: Moments, level: float, method: Method) -> Intervals:
    """Estimate each series' weighted mean, with an interval that treats units as independent."""
    (unit_count, total_weight, total), influence_sums, rows = moments
    gap = total / total_weight
    if unit_count < 2:
        return Intervals(gap, gap, gap, np.zeros(len(gap)), 0)
    varies = influence_sums.deviating_count > 0
    groups = UnitSums.from_parts(influence_sums.groups)
    influence = groups.total * varies[:, None]
    linear_error = np.sqrt(influence_sums.delta_variance) * varies
    error, degrees_of_freedom = _estimate_standard_error(moments)

    tail = (1 - level) / 2
    pivots = _compute_pivots(influence, groups.weight, method)
    # A shared error rate can be smaller than the resamples resolve. The most extreme resolved
    # quantile is then scaled by the ratio of the two quantiles of Student's t.
    resolved_tail = max(tail, MIN_TAIL_RESAMPLES / pivots.shape[1])
    nominal_critical_value = compute_t_quantile(1 - tail, unit_count - 1)
    tail_scale = nominal_critical_value / compute_t_quantile(1 - resolved_tail, unit_count - 1)
    lower_pivot, upper_pivot = (
        _compute_tail_quantiles(pivots, resolved_tail) * tail_scale * linear_error
    )
    if method == "percentile":
        return Intervals(gap, gap + lower_pivot, gap + upper_pivot, error, degrees_of_freedom)
    critical_value = compute_t_quantile(1 - tail, degrees_of_freedom)
    skew_correction = _compute_skew_correction(influence, unit_count, nominal_critical_value)
    lower_width, upper_width = (
        error * (critical_value + np.maximum(sign * skew_correction, 0)) for sign in (-1, 1)
    )
    # A few high-weight rows may agree by chance, which underestimates the variance.
    min_width = nominal_critical_value * rows.standard_error * varies if rows else 0 * error
    low = gap - np.max([upper_pivot, lower_width, min_width], 0)
    high = gap + np.max([-lower_pivot, upper_width, min_width], 0)
    if method == "dirichlet":
        if rows is None:
            raise ValueError("The method 'dirichlet' requires moments.rows")
        t_low = gap - np.maximum(critical_value * error, min_width)
        low = np.minimum(compute_dirichlet_low(moments, level, rows.failure_loss), t_low)
    return Intervals(gap, low, high, error, degrees_of_freedom)


def estimate_t_intervals(moments: Moments, level: float) -> Intervals:
    """Estimate each series' weighted mean, with Student's t interval on the jackknife error."""
    gap = moments.totals.total / moments.totals.weight
    error, degrees_of_freedom = _estimate_standard_error(moments)
    half_width = error * compute_t_quantile((1 + level) / 2, degrees_of_freedom)
    return Intervals(gap, gap - half_width, gap + half_width, error, degrees_of_freedom)


def _estimate_standard_error(moments: Moments) -> tuple[Floats, float]:
    """Return each series' jackknife standard error, and its degrees of freedom."""
    sums = moments.influence_sums
    variance = sums.products.compute_jackknife_covariance(moments.totals.unit_count)[:, 0, 0]
    error = np.sqrt(np.maximum(variance, 0)) * (sums.deviating_count > 0)
    return error, _compute_degrees_of_freedom(sums)


def compute_dirichlet_low(moments: Moments, level: float, loss: Floats) -> Floats:
    """Return each series' lower bound, with a pseudo-unit whose gap is `-loss`."""
    (unit_count, weight, total), influence_sums, _ = moments
    gap, groups = total / weight, UnitSums.from_parts(influence_sums.groups)
    # Hashed groups keep the units' skew. Rescaling gives them the units' exact variance too.
    group_squares = np.maximum((groups.total**2).sum(axis=1), 1e-300)
    varies = influence_sums.deviating_count > 0
    scale = np.sqrt(influence_sums.delta_variance / group_squares) * varies
    return gap - compute_dirichlet_distance(
        groups.total * scale[:, None], groups.weight, unit_count, -loss - gap, (1 - level) / 2
    )


def _compute_skew_correction(influence: Floats, unit_count: int, critical_value: float) -> Floats:
    """Return the scaled Cornish-Fisher shift of a bound, in standard errors.

    It is scaled up because a sample that misses the far tail also underestimates the skewness.
    """
    squares = influence * influence
    skew = (squares * influence).sum(axis=1) / np.maximum(squares.sum(axis=1) ** 1.5, 1e-300)
    phase_in = max(1 - SKEW_MIN_UNITS / unit_count, 0)
    correction: Floats = skew * (2 * critical_value**2 + 1) / 6 * SKEW_FACTOR * phase_in
    return correction.clip(-1, 1)  # the expansion is invalid beyond this range


def _compute_degrees_of_freedom(influence_sums: InfluenceSums) -> float:
    """Return the degrees of freedom: units - 1, or fewer if the weights are concentrated.

    A unit contributes share^2 to the variance. The effective unit count is the reciprocal of the
    mean share, weighted by that contribution.
    """
    return max(round(influence_sums.share_squares / influence_sums.share_cubes - 1, 6), 1.0)


def _compute_pivots(residual: Floats, share: Floats, method: Method) -> Floats:
    """Return series x resamples: each resample's shift of the gap, in standard errors."""
    moments = np.vstack([residual, residual**2, residual * share, share, share**2]).T
    counts = _draw_resample_counts(len(share))
    step = max(DRAWS_PER_BLOCK // len(share), RESAMPLES_PER_BLOCK)
    sums = np.vstack([counts[i : i + step] @ moments for i in range(0, len(counts), step)]).T.copy()
    first, second, cross = sums[:-2].reshape(3, len(residual), -1)
    weight, weight_squared = sums[-2:]

    shift = first / weight
    error = np.sqrt((residual**2).sum(axis=1, keepdims=True))
    if method != "percentile":
        residual_squares = second - shift * (2 * cross - shift * weight_squared)
        error = np.where(
            residual_squares > 1e-9 * second, np.sqrt(np.abs(residual_squares)) / weight, error
        )
    pivots: Floats = shift / np.where(error > 0, error, np.inf)
    return pivots


@lru_cache(maxsize=64)
def _draw_resample_counts(unit_count: int) -> NDArray[np.uint8]:
    """Return resamples x units: the number of times that each unit is drawn."""
    target_count = min(max(DRAW_BUDGET // unit_count, MIN_RESAMPLES), MAX_RESAMPLES)
    block_size = RESAMPLES_PER_BLOCK * unit_count
    # NumPy keeps the raw stream stable across releases, unlike Generator's methods.
    bit_generator = np.random.PCG64(0)
    counts = np.empty((target_count // RESAMPLES_PER_BLOCK, block_size), np.uint8)
    offsets = np.repeat(np.arange(RESAMPLES_PER_BLOCK) * unit_count, unit_count)
    for block in counts:
        draws = bit_generator.random_raw(block_size // 2).view(np.uint32).astype(np.int64)
        draws *= unit_count
        draws >>= 32
        draws += offsets
        block[:] = np.bincount(draws, minlength=len(block))
    return counts.reshape(-1, unit_count)


def _compute_tail_quantiles(pivots: Floats, tail: float) -> Floats:
    """Return the `tail` and 1 - `tail` quantiles of each series' pivots."""
    tail_count = max(int(tail * (pivots.shape[1] + 1) + 1e-9), 1)
    return np.sort(pivots)[:, [tail_count - 1, -tail_count]].T
