"""Bounds on latency quantiles and error rates, where slow or failed requests come in bursts.

Both invert one test, on the share of requests that are marked (failed, or over a latency). Its
variance is measured across blocks of consecutive requests, and its upper bound adds one
pseudo-burst where Clopper and Pearson's adds one request. Without bursts it is their test.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import special

from unseat.results import Estimate
from unseat.stats.outcomes import Floats

BLOCK_COUNT = 20
MIN_TAIL_COUNT = 40  # bursts are measured on at least this many slow requests, up to a decile
DECILE = 0.1
# A run that missed the longest bursts underestimates the variance inflation, so its excess over 1
# is multiplied: the more so, the fewer the marks. These factors and the next are set by simulation.
MEDIAN_FACTOR, P95_FACTOR, P99_FACTOR, ERROR_FACTOR = 1.25, 1.75, 2.5, 4.0
# The slowest decile shows long bursts more precisely than a thinner tail does, so a pseudo-burst is
# at least this share of its inflation.
DECILE_FACTOR = 0.45
# A sequential test also reads the shortest logs, whose few errors cannot show their burst size. So
# its pseudo-burst is at least the inflation of the slowest requests, and at least this size.
MIN_SEQUENTIAL_BURST = 2.5
# The maximum bounds a quantile if the quantile exceeds every request with at most this probability.
MAXIMUM_ALPHA = 0.05
RATE_GRID_SIZE, MIN_RATE = 1 << 20, 1e-12  # sequential bounds on a rate are searched on a log scale


@dataclass(frozen=True)
class Bounds(Estimate):
    """An estimate with its effective sample size, in independent requests."""

    effective: int


EMPTY_BOUNDS = Bounds(math.nan, 0, math.inf, 0)


@dataclass(frozen=True)
class ShareTest:
    """One-sided tests on the true share of marked requests.

    With `sequential`, a p-value is the reciprocal of a likelihood ratio, averaged uniformly over
    the shares on the side of the alternative. By Ville's inequality it holds at every sample size
    at once.
    """

    request_count: int
    inflation: float  # of the variance of the count of marks
    burst_size: float  # of the pseudo-burst
    sequential: bool

    def get_upper_shape(self, mark_count: int) -> tuple[float, float]:
        """Return the beta distribution of the upper bound: the marks plus one pseudo-burst."""
        total = mark_count + self.burst_size
        scale = (mark_count * self.inflation + self.burst_size**2) / total
        return total / scale, (self.request_count - mark_count) / scale

    def get_lower_shape(self, mark_count: int) -> tuple[float, float]:
        """Return the beta distribution of the lower bound."""
        return mark_count / self.inflation, (self.request_count - mark_count) / self.inflation + 1

    def compute_p_below(self, mark_count: int, share: float) -> float:
        """Return the p-value for the alternative that the true share is below `share`."""
        marked, unmarked = self.get_upper_shape(mark_count)
        return self._compute_p_above(unmarked, marked, 1 - share)

    def compute_p_above(self, mark_count: int, share: float) -> float:
        """Return the p-value for the alternative that the true share is above `share`."""
        return self._compute_p_above(*self.get_lower_shape(mark_count), share)

    def _compute_p_above(self, a: float, b: float, share: float) -> float:
        if a <= 0:
            return 1.0
        if not self.sequential:
            return float(special.betainc(a, b, share))
        if share >= a / (a + b - 1):
            return 1.0
        log_density = a * math.log(share) + (b - 1) * math.log1p(-share) - special.betaln(a + 1, b)
        return (1 - share) * math.exp(log_density) / float(special.betainc(b, a + 1, 1 - share))


def subtract_estimates(first: Estimate, second: Estimate) -> Estimate:
    """Subtract independent estimates, combining their bounds in quadrature (Newcombe)."""
    gap = first.value - second.value
    lower_distance = math.hypot(first.value - first.low, second.high - second.value)
    upper_distance = math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(gap, gap - lower_distance, gap + upper_distance)


class Clustering(NamedTuple):
    """How marks cluster in time. Both values are 1 for independent requests."""

    inflation: float  # the variance of their count across blocks, over the binomial variance
    burst_size: float  # the mean number of marks in a burst


def estimate_clustering(marks: NDArray[np.bool_]) -> Clustering:
    """Measure the clustering of `marks`, which are in time order, across BLOCK_COUNT blocks."""
    count, mark_count = len(marks), int(np.count_nonzero(marks))
    if count < 2 * BLOCK_COUNT or not 0 < mark_count < count:
        return Clustering(1.0, 1.0)
    edges, share = np.arange(BLOCK_COUNT + 1) * count // BLOCK_COUNT, mark_count / count
    sizes, counts = edges[1:] - edges[:-1], np.add.reduceat(marks, edges[:-1], dtype=np.int64)
    variance = float(((counts - share * sizes) ** 2 / sizes).sum()) / (BLOCK_COUNT - 1)
    inflation = max(variance / (share * (1 - share)), 1.0)
    # If bursts arrive as a Poisson process, the share of blocks without a mark gives their number.
    empty_count = max(BLOCK_COUNT - int(np.count_nonzero(counts)), 0.5)
    burst_count = BLOCK_COUNT * math.log(BLOCK_COUNT / empty_count)
    return Clustering(inflation, min(max(mark_count / burst_count, 1.0), inflation))


def _scale_inflation(inflation: float, factor: float, request_count: int) -> float:
    """Multiply the excess over 1 by `factor`, up to where a block counts as one request."""
    return min(1 + factor * (inflation - 1), max(inflation, request_count / BLOCK_COUNT))


def compute_quantile_bounds(
    values: Floats, share: float, level: float, ceiling: float | Floats, *, sequential: bool = False
) -> Bounds:
    """Bound a quantile of `values`, which are in time order, by order statistics.

    A value at or above its `ceiling` is censored: it counts as infinite in the upper bound.
    """
    if not (count := len(values)):
        return EMPTY_BOUNDS
    ordered = np.sort(values)

    def get_quantile(probability: float) -> float:
        return float(ordered[max(math.ceil(probability * count - 1e-9) - 1, 0)])

    def measure_tail(tail_share: float) -> Clustering:
        # If the whole tail timed out, no value is above the threshold, so ties are marked too.
        threshold = get_quantile(1 - tail_share)
        return max(map(estimate_clustering, (values > threshold, values >= threshold)))

    tail_share, alpha = 1 - share, (1 - level) / 2
    inflation, burst_size = measure_tail(max(tail_share, min(MIN_TAIL_COUNT / count, DECILE)))
    if share > 1 - DECILE:
        burst_size = max(burst_size, DECILE_FACTOR * measure_tail(DECILE).inflation)
        inflation = max(inflation, burst_size)
    factor = MEDIAN_FACTOR if share <= 0.5 else P95_FACTOR if share <= 0.95 else P99_FACTOR
    test = ShareTest(count, _scale_inflation(inflation, factor, count), burst_size, sequential)

    expected = math.ceil(count * tail_share)
    # The fewest values over a threshold at which it is no longer an upper bound, and the fewest
    # at which it is a lower bound.
    p_below = partial(test.compute_p_below, share=tail_share)
    p_above = partial(test.compute_p_above, share=tail_share)
    upper_rank = bisect_left(range(expected), True, key=lambda n: p_below(n) > alpha)
    lower_rank = bisect_left(range(count + 1), True, lo=expected, key=lambda n: p_above(n) <= alpha)
    if not (upper_rank or sequential) and level <= 1 - MAXIMUM_ALPHA:
        upper_rank = int(p_below(0) <= MAXIMUM_ALPHA)
    low = float(ordered[count - lower_rank]) if lower_rank <= count else 0.0
    censored = values[values >= ceiling]
    high = math.inf
    if upper_rank > len(censored):
        uncensored = np.sort(values[values < ceiling]) if len(censored) else ordered
        high = float(uncensored[count - upper_rank])
    return Bounds(get_quantile(share), low, high, max(int(count / inflation), 1))


def compute_rate_bounds(
    marks: NDArray[np.bool_], level: float, *, sequential: bool = False, tail: Bounds | None = None
) -> Bounds:
    """Bound the share of `marks`, which are in time order. `tail` is the same requests' p99."""
    if not (count := len(marks)):
        return EMPTY_BOUNDS
    mark_count, alpha = int(np.count_nonzero(marks)), (1 - level) / 2
    inflation = _scale_inflation(estimate_clustering(marks).inflation, ERROR_FACTOR, count)
    burst_size = inflation
    if sequential:
        burst_size = max(inflation, MIN_SEQUENTIAL_BURST, count / tail.effective if tail else 1)
    test = ShareTest(count, inflation, burst_size, sequential)
    low, high = 0.0, 1.0
    if sequential:
        grid = range(RATE_GRID_SIZE)

        def get_rate(index: int) -> float:
            return float(MIN_RATE ** (1 - index / RATE_GRID_SIZE))

        index = bisect_left(
            grid, True, key=lambda i: test.compute_p_above(mark_count, get_rate(i)) > alpha
        )
        low = get_rate(index - 1) if index else 0.0
        index = bisect_left(
            grid, True, key=lambda i: test.compute_p_below(mark_count, get_rate(i)) <= alpha
        )
        high = get_rate(index)
    else:
        if mark_count:
            low = float(special.betaincinv(*test.get_lower_shape(mark_count), alpha))
        if mark_count < count:
            high = float(special.betaincinv(*test.get_upper_shape(mark_count), 1 - alpha))
    return Bounds(mark_count / count, low, high, max(int(count / inflation), 1))
