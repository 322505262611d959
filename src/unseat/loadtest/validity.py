"""Validity checks on a load test, and the challenger's latency and error budget checks."""

import math
from collections.abc import Sequence
from typing import Any

from unseat.errors import quote_values
from unseat.formatting import format_amount
from unseat.loadtest import checks
from unseat.loadtest.config import SloConfig
from unseat.loadtest.measuring import ERROR_RATE, format_latency_metric, get_budget_status
from unseat.loadtest.result import InstancePool, LoadMetric, LoadResult
from unseat.loadtest.traffic import TIMEOUT_ERROR, Traffic
from unseat.results import Check, Result, Status, Verdict, format_slice
from unseat.stats.bursts import compute_rate_bounds, subtract_estimates

PASS, FAIL, INCONCLUSIVE = Status.PASS, Status.FAIL, Status.INCONCLUSIVE
BUDGET_STATUS_TEXT = {PASS: "within", FAIL: "over", INCONCLUSIVE: "not shown to be within"}
MAX_EMPTY_RATE_INCREASE = 0.01  # empty lists are fast to return, and so bias the latency
MAJOR_SLICE_SHARE = 0.1  # a slice with this share of the requests must have an upper bound


def check_generator(pools: Sequence[InstancePool], runs: Sequence[Traffic]) -> list[Check]:
    """Check that the load followed the schedule and runs did not overlap. Empty for a log."""
    loads = [pool.loads[0] for pool in pools]
    if loads[0].lag_p99_ms is None:
        return []
    max_lag = max(load.lag_p99_ms or 0 for load in loads)
    values = {
        "lag_p99_ms": max_lag,
        "unsent": sum(load.unsent for load in loads),
        "unfinished": runs[0].unfinished_count,
        "resource_limit": runs[0].resource_limit or runs[1].resource_limit,
    }
    for pool, load, traffic in zip(pools, loads, runs, strict=True):
        if load.unsent and traffic.resource_limit:
            reason = (
                f"{load.unsent:,} requests for {pool.model} were not sent, because the generator "
                f"reached a limit of its own ({traffic.resource_limit}). Raise that limit (for "
                "open files, ulimit -n), or lower --rate."
            )
        elif not load.punctual:
            reason = (
                f"The generator could not keep up: its p99 lag for {pool.model} was "
                f"{format_amount(load.lag_p99_ms or 0)} ms. Lower --rate, or run it on an idle "
                "machine."
            )
        elif load.unsent:
            reason = (
                f"{load.unsent:,} requests for {pool.model} were not sent, with --max-open others "
                "open. Raise that, or lower --rate or --timeout-ms."
            )
        elif traffic.unfinished_count and pool is pools[0]:
            reason = (
                f"{traffic.unfinished_count:,} calls to {pool.model} ran on into the other's turn."
            )
        else:
            continue
        return [Check(checks.GENERATOR_CHECK, INCONCLUSIVE, reason, values=values)]
    reason = f"The generator kept up, with a p99 lag of {format_amount(max_lag)} ms."
    return [Check(checks.GENERATOR_CHECK, PASS, reason, values=values)]


def check_load(pool: InstancePool, traffic: Traffic, peak_rps: float | None) -> Check:
    """Pass only if the measured rate per instance is at least `peak_rps`."""
    rps = pool.loads[0].rps_per_instance
    summary = f"{pool.model} took {format_amount(rps)} requests a second per instance"
    if peak_rps is None:
        status = INCONCLUSIVE
        reason = f"{summary}. State production's peak per instance with --peak-rps."
    elif (traffic.rate + traffic.rate_uncertainty) / pool.instances < peak_rps * (1 - 1e-9):
        status = INCONCLUSIVE
        reason = f"{summary}, below production's peak of {format_amount(peak_rps)}."
    else:
        status = PASS
        reason = f"{summary}, against production's peak of {format_amount(peak_rps)}."
    values = {"rps_per_instance": rps, "peak_rps": peak_rps}
    return Check(checks.LOAD_CHECK, status, reason, values=values)


def check_request_count(pool: InstancePool, slo: SloConfig) -> Check:
    """Check that the sample is large enough to give the tail latency an upper bound."""
    load, percentile_name = pool.loads[0], f"p{slo.percentile}"
    tail = load.figures[0]
    values = {"requests": tail.requests, "effective": tail.effective}
    summary = (
        f"The {tail.requests:,} requests to {pool.model} are worth {tail.effective:,} "
        "independent ones"
    )
    if math.isfinite(tail.high):
        reason = f"{summary}, and {percentile_name} is bounded."
        return Check(checks.REQUESTS_CHECK, PASS, reason, values=values)
    timeout_count = load.errors.get(TIMEOUT_ERROR, 0)
    cause = f", and {timeout_count:,} timed out" if timeout_count else ""
    reason = f"{summary}{cause}, so {percentile_name} has no upper bound. Measure for longer."
    return Check(checks.REQUESTS_CHECK, INCONCLUSIVE, reason, values=values)


def check_latency_budget(pool: InstancePool, slo: SloConfig) -> list[Check]:
    """Check the tail latency against `slo.budget_ms`, overall and on every slice."""
    if (budget := slo.budget_ms) is None:
        return []
    metric = format_latency_metric(slo.percentile)
    overall, *slices = (estimate for estimate in pool.loads[0].figures if estimate.metric == metric)
    subject = f"p{slo.percentile} of {pool.model}"
    status = get_budget_status(overall, budget)
    reason = (
        f"The {subject} is {_format_latency_interval(overall)}, "
        f"{BUDGET_STATUS_TEXT[status]} the budget of {format_amount(budget)} ms."
    )
    check = Check(checks.LATENCY_BUDGET_CHECK, status, reason, values=_get_values(overall, budget))
    if not slices:
        return [check]
    return [check, _check_slice_budget(subject, slices, overall.requests, budget)]


def _check_slice_budget(
    subject: str, slices: Sequence[LoadMetric], request_count: int, budget: float
) -> Check:
    budget_text = f"the budget of {format_amount(budget)} ms"
    # A minor slice without an upper bound counts only if its estimate is over the budget.
    required = [
        estimate
        for estimate in slices
        if math.isfinite(estimate.high)
        or estimate.value > budget
        or estimate.requests >= MAJOR_SLICE_SHARE * request_count
    ]
    unbounded_count = len(slices) - len(required)
    values: dict[str, Any] = {"slices": len(slices), "unbounded_slices": unbounded_count}
    for status in (FAIL, INCONCLUSIVE):
        matches = [figure for figure in required if get_budget_status(figure, budget) == status]
        if matches:
            slice_names = quote_values((format_slice(estimate.slice) for estimate in matches), 3)
            reason = (
                f"For {slice_names}, the {subject} is {BUDGET_STATUS_TEXT[status]} {budget_text}: "
                f"{_format_latency_interval(matches[0])}."
            )
            values |= _get_values(matches[0], budget) | {"slice": matches[0].slice}
            return Check(checks.SLICE_BUDGET_CHECK, status, reason, values=values)
    reason = f"The {subject} is within {budget_text} on {len(required):,} of {len(slices):,} slices"
    if unbounded_count:
        reason += "; the others have estimates within it, on too few requests for a bound"
    status = PASS if required else INCONCLUSIVE
    return Check(checks.SLICE_BUDGET_CHECK, status, f"{reason}.", values=values)


def check_errors(
    pool: InstancePool, traffic: Traffic, results: Sequence[Result], slo: SloConfig
) -> Check:
    """Check the error rate against its budget and, if none is configured, the champion's rate."""
    load, budget = pool.loads[0], slo.max_error_rate
    rate = _get_error_rate(load)
    status = get_budget_status(rate, budget)
    if not traffic.reports_errors and status != FAIL:
        reason = (
            "The log has no column error or status. Add one, or name yours with --column "
            "status=NAME."
        )
        return Check(checks.ERRORS_CHECK, Status.NOT_RUN, reason, values={"budget": budget})
    causes, values = _format_error_causes(load), _get_values(rate, budget)
    summary = (
        f"{pool.model} failed {rate.value:.2%} of requests ({rate.low:.2%} to "
        f"{min(rate.high, 1):.2%}{f'; {causes}' if causes else ''})"
    )
    error_results = (result for result in results if result.metric == ERROR_RATE)
    regressions = [result for result in error_results if result.verdict == Verdict.WORSE]
    if status != FAIL and regressions and slo.error_budget is None:
        slice_suffix = f" for {format_slice(regressions[0].slice)}" if regressions[0].slice else ""
        values |= {"champion": regressions[0].champion, "slice": regressions[0].slice}
        reason = f"{summary}, and more than the champion{slice_suffix}."
        return Check(checks.ERRORS_CHECK, FAIL, reason, values=values)
    reason = f"{summary}, {BUDGET_STATUS_TEXT[status]} the budget of {budget:.2%}."
    return Check(checks.ERRORS_CHECK, status, reason, values=values)


def check_champion_errors(pool: InstancePool, slo: SloConfig) -> list[Check]:
    """Flag a champion over the error budget, whose latency is then not a valid baseline."""
    if get_budget_status(rate := _get_error_rate(pool.loads[0]), slo.max_error_rate) != FAIL:
        return []
    reason = (
        f"{pool.model} failed {rate.value:.1%} of requests itself "
        f"({_format_error_causes(pool.loads[0])}). "
        "Fix it, or state an --error-budget that allows for that."
    )
    values = _get_values(rate, slo.max_error_rate)
    return [Check(checks.CHAMPION_ERRORS_CHECK, INCONCLUSIVE, reason, values=values)]


def _get_values(figure: LoadMetric, budget: float) -> dict[str, Any]:
    """Return `figure` and `budget` as `Check.values`. A non-finite number becomes None."""
    numbers = {"value": figure.value, "low": figure.low, "high": figure.high, "budget": budget}
    return {key: value if math.isfinite(value) else None for key, value in numbers.items()}


def _format_error_causes(load: LoadResult) -> str:
    causes = ", ".join(f"{count:,} {kind}" for kind, count in list(load.errors.items())[:3])
    return causes.replace("in the reply", "in the reply: end the URL like #hits[].id")


def _get_error_rate(load: LoadResult) -> LoadMetric:
    """Return the overall error rate."""
    return next(estimate for estimate in load.figures if estimate.metric == ERROR_RATE)


def check_empty_results(
    pools: Sequence[InstancePool], runs: Sequence[Traffic], slo: SloConfig
) -> list[Check]:
    """Check that the challenger does not return empty lists much more often than the champion."""
    lists = [run.lists for run in runs if run.lists is not None and run.lists.height]
    if len(lists) < 2:
        return []
    empty_masks = ((frame["items"].list.len() == 0).to_numpy() for frame in lists)
    champion, challenger = (
        compute_rate_bounds(mask, slo.level, sequential=slo.sequential) for mask in empty_masks
    )
    gap = subtract_estimates(challenger, champion)
    if gap.low > MAX_EMPTY_RATE_INCREASE:
        status = FAIL
    else:
        status = INCONCLUSIVE if gap.value > MAX_EMPTY_RATE_INCREASE else PASS
    reason = (
        f"{challenger.value:.1%} of the lists of {pools[1].model} were empty, and "
        f"{champion.value:.1%} of those of {pools[0].model}."
    )
    values = {"champion": champion.value, "challenger": challenger.value}
    return [Check(checks.EMPTY_RESULTS_CHECK, status, reason, values=values)]


def _format_latency_interval(figure: LoadMetric) -> str:
    upper = f"to {format_amount(figure.high)}" if math.isfinite(figure.high) else "or more"
    return f"{format_amount(figure.value)} ms ({format_amount(figure.low)} {upper})"
