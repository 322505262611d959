"""Latency and error estimates of one model at one rate, and their budget status."""

import math
from dataclasses import replace

import numpy as np

from unseat.loadtest.config import PERCENTILES, SloConfig
from unseat.loadtest.result import LoadMetric, LoadResult
from unseat.loadtest.traffic import Traffic
from unseat.results import Status
from unseat.stats.bursts import EMPTY_BOUNDS, compute_quantile_bounds, compute_rate_bounds
from unseat.stats.inference_config import compute_bonferroni_level

CURVE_PERCENTILES = (10, 25, 50, 75, 90, 95, 99)
ERROR_RATE = "error_rate"
LAG_MS, LAG_SHARE = 10.0, 0.1  # max p99 lag: the greater of LAG_MS and this share of p99 latency


def format_latency_metric(percentile: int) -> str:
    """Return the metric name of a latency percentile."""
    return f"latency_p{percentile}_ms"


def _estimate_metrics(traffic: Traffic, slo: SloConfig) -> list[LoadMetric]:
    """Estimate the metrics overall and per slice. The slices share one significance level."""
    failed = traffic.error.is_not_null().to_numpy()
    ceilings = np.where(traffic.is_timeout, 0.0, math.inf)
    percentiles = dict.fromkeys([slo.percentile, *PERCENTILES])
    figures = []
    for slice_key, row_indices in traffic.slice_indices:
        test_count = len(traffic.slice_indices) - 1 if slice_key else 1
        level = compute_bonferroni_level(slo.level, test_count)
        latency, ceiling = traffic.latency[row_indices], ceilings[row_indices]
        estimates = {
            format_latency_metric(p): compute_quantile_bounds(
                latency, p / 100, level, ceiling, sequential=slo.sequential
            )
            for p in percentiles
        }
        p99 = estimates[format_latency_metric(99)]
        is_failed = failed[row_indices]
        error_rate = compute_rate_bounds(is_failed, level, sequential=slo.sequential, tail=p99)
        if not traffic.reports_errors:  # timeouts give only a lower bound on the error rate
            error_rate = replace(error_rate, high=math.inf) if failed.any() else EMPTY_BOUNDS
        estimates[ERROR_RATE] = error_rate
        figures += [
            LoadMetric(
                **vars(bounds),
                metric=name,
                slice=dict(slice_key),
                requests=len(row_indices),
                level=level,
            )
            for name, bounds in estimates.items()
        ]
    return figures


def measure_load(traffic: Traffic, instances: int, slo: SloConfig) -> LoadResult:
    """Estimate the metrics of `traffic`, and test them against the budgets."""
    figures = _estimate_metrics(traffic, slo)
    overall = {estimate.metric: estimate for estimate in figures if not estimate.slice}
    lag = None if traffic.lag is None else float(np.quantile(traffic.lag, 0.99))
    p99 = overall[format_latency_metric(99)].value
    is_punctual = lag is None or lag <= max(LAG_MS, LAG_SHARE * p99)
    budget_status = None
    if slo.budget_ms is not None:
        statuses = {
            get_budget_status(figures[0], slo.budget_ms),
            get_budget_status(overall[ERROR_RATE], slo.max_error_rate),
        }
        budget_status = Status.INCONCLUSIVE
        if is_punctual and Status.FAIL in statuses:
            budget_status = Status.FAIL
        elif is_punctual and statuses == {Status.PASS} and not traffic.unsent_count:
            budget_status = Status.PASS
    error_counts = traffic.error.drop_nulls().value_counts().rows()
    return LoadResult(
        rate=traffic.rate,
        rps_per_instance=traffic.rate / instances,
        requests=len(traffic.latency),
        errors=dict(sorted(error_counts, key=lambda pair: (-pair[1], pair[0]))),
        lag_p99_ms=lag,
        punctual=is_punctual,
        unsent=traffic.unsent_count,
        within_budget=budget_status,
        figures=tuple(figures),
        curve={
            f"p{p}": float(np.percentile(traffic.latency, p, method="inverted_cdf"))
            for p in CURVE_PERCENTILES
            if len(traffic.latency)
        },
    )


def get_budget_status(figure: LoadMetric, budget: float) -> Status:
    """Pass if `figure.high <= budget`, fail if `figure.low > budget`, else be inconclusive."""
    if figure.low > budget:
        return Status.FAIL
    return Status.PASS if figure.high <= budget else Status.INCONCLUSIVE
