"""The checks of `shadow`. A false win is a pass for a model that is exactly at its budget."""

import math
from functools import partial
from statistics import NormalDist

import numpy as np
from scipy.signal import lfilter
from scipy.special import bdtr

from calibration import Case, Trial
from unseat.stats.bursts import compute_quantile_bounds, compute_rate_bounds


def draw_autocorrelated(rng, requests, burst):
    """Return standard normal draws with an autocorrelation time of `burst` requests."""
    autocorrelation = 1 - 1 / burst
    draws = rng.normal(size=requests)
    draws[1:] *= math.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], draws)


def passes_binomial_test(exceedances, share):
    """Return whether a binomial test shows that the rate of `exceedances` is below `share`."""
    return bdtr(int(exceedances.sum()), len(exceedances), share) <= 0.025


def simulate_tail_latency(share, requests, burst, rng, gain):
    latency = np.exp(draw_autocorrelated(rng, requests, burst) - gain)
    bounds = compute_quantile_bounds(latency, share, 0.95, math.inf)
    budget = math.exp(NormalDist().inv_cdf(share))
    return Trial(
        math.log(bounds.value),
        bounds.high <= budget,
        passes_binomial_test(latency > budget, 1 - share),
    )


def simulate_errors(requests, burst, rng, gain):
    draws = draw_autocorrelated(rng, requests, burst) - gain
    failed = draws > NormalDist().inv_cdf(0.99)
    return Trial(
        np.quantile(draws, 0.99),
        compute_rate_bounds(failed, 0.95).high <= 0.01,
        passes_binomial_test(failed, 0.01),
    )


def simulate_short_run(rng, gain):
    """The power in this row is for a p99 at a tenth of the budget, whatever `gain` is."""
    return simulate_tail_latency(0.99, 3_600, 20, rng, math.log(10) if gain else 0)


def simulate_repeated_reads(kind, burst, rng, gain, *, expected_status="pass"):
    """Read a log after each of 48 hours of 500 requests, until it has `expected_status`."""
    draws, threshold = draw_autocorrelated(rng, 48 * 500, burst) - gain, NormalDist().inv_cdf(0.99)
    budget = threshold if kind == "latency" else 0.01
    latency = draw_autocorrelated(rng, len(draws), burst) if kind == "errors" else draws

    def has_status(request_count, sequential):
        if kind == "latency":
            bounds = compute_quantile_bounds(
                draws[:request_count], 0.99, 0.95, math.inf, sequential=sequential
            )
        else:
            p99 = compute_quantile_bounds(latency[:request_count], 0.99, 0.95, math.inf)
            failed = draws[:request_count] > threshold
            bounds = compute_rate_bounds(failed, 0.95, sequential=sequential, tail=p99)
        return bounds.high <= budget if expected_status == "pass" else bounds.low > budget

    request_counts = range(500, len(draws) + 1, 500)
    return Trial(
        np.quantile(draws, 0.99),
        any(has_status(count, sequential=True) for count in request_counts),
        any(has_status(count, sequential=False) for count in request_counts),
    )


def simulate_false_failure(kind, burst, rng, gain):
    return simulate_repeated_reads(kind, burst, rng, -gain, expected_status="fail")


BINOMIAL, FIXED = "binomial test", "without `--sequential`"
CASES = [
    Case(
        "p99, 5,000 independent requests", BINOMIAL, partial(simulate_tail_latency, 0.99, 5_000, 1)
    ),
    Case("p99, 5,000 in bursts of 20", BINOMIAL, partial(simulate_tail_latency, 0.99, 5_000, 20)),
    Case(
        "p99, 3,600 in bursts of 20; power at a tenth of the budget", BINOMIAL, simulate_short_run
    ),
    Case("p99, 3,600 in bursts of 100", BINOMIAL, partial(simulate_tail_latency, 0.99, 3_600, 100)),
    Case(
        "p99, 30,000 in bursts of 100", BINOMIAL, partial(simulate_tail_latency, 0.99, 30_000, 100)
    ),
    Case("p95, 5,000 in bursts of 20", BINOMIAL, partial(simulate_tail_latency, 0.95, 5_000, 20)),
    Case("p50, 5,000 in bursts of 20", BINOMIAL, partial(simulate_tail_latency, 0.5, 5_000, 20)),
    Case("1% errors, 5,000 independent", BINOMIAL, partial(simulate_errors, 5_000, 1)),
    Case("1% errors, 5,000 in bursts of 20", BINOMIAL, partial(simulate_errors, 5_000, 20)),
    *(
        Case(f"{title}, read hourly 48 times", FIXED, partial(simulate, kind, burst), 1_000)
        for title, simulate, kind, burst in [
            ("p99, independent", simulate_repeated_reads, "latency", 1),
            ("p99, in bursts of 20", simulate_repeated_reads, "latency", 20),
            ("1% errors, independent", simulate_repeated_reads, "errors", 1),
            ("1% errors and latency, in bursts of 20", simulate_repeated_reads, "errors", 20),
            ("a failure of p99, independent", simulate_false_failure, "latency", 1),
            ("a failure of p99, in bursts of 20", simulate_false_failure, "latency", 20),
        ]
    ),
]
