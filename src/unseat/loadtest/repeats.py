"""Detection of a cache, in a run that sent the rows of its request file more than once."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from unseat.loadtest.checks import CHAMPION_REPEATS_CHECK, REPEATS_CHECK
from unseat.loadtest.config import SloConfig
from unseat.loadtest.measuring import measure_load
from unseat.loadtest.traffic import LoadTestData, Traffic
from unseat.results import Check, Status
from unseat.stats.bursts import compute_quantile_bounds, compute_rate_bounds
from unseat.stats.power import MIN_UNIT_COUNT

DETECTION_LEVEL = 0.99
# A first request counts as slower if it exceeds a repeat's latency by both TOLERANCE_SHARE of it
# and min(TOLERANCE_MS, TOLERANCE_SHARE * budget_ms). Opening a connection takes less.
TOLERANCE_SHARE, TOLERANCE_MS = 0.1, 10.0


def exclude_cached_repeats(
    runs: Mapping[str, Sequence[Traffic]], row_count: int, slo: SloConfig
) -> LoadTestData:
    """Measure a model that is faster on repeated rows by its first requests alone."""
    (champion, champion_runs), (challenger, challenger_runs) = runs.items()
    measured_runs, checks = dict(runs), []
    if _is_faster_on_repeats(champion_runs, slo):
        measured_runs[champion] = _drop_repeats(champion_runs)
        if _count_first_requests(champion_runs[0]) < MIN_UNIT_COUNT:
            checks.append(
                _build_check(CHAMPION_REPEATS_CHECK, champion, champion_runs, row_count, False)
            )
    if _is_faster_on_repeats(challenger_runs, slo):
        first_run, *_ = measured_runs[challenger] = _drop_repeats(challenger_runs)
        load = measure_load(first_run, 1, slo)
        passes_alone = (
            _count_first_requests(first_run) >= MIN_UNIT_COUNT
            and math.isfinite(load.figures[0].high)
            and load.within_budget in (None, Status.PASS)
        )
        checks.append(
            _build_check(REPEATS_CHECK, challenger, challenger_runs, row_count, passes_alone)
        )
    elif (request_count := _count_requests(challenger_runs)) > row_count:
        reason = (
            f"{request_count:,} requests were sent from {row_count:,} rows. {challenger} is not "
            "shown to be faster on the repeats."
        )
        values = {"rows": row_count, "requests": request_count, "cached": False}
        checks.append(Check(REPEATS_CHECK, Status.WARN, reason, values=values))
    return LoadTestData(measured_runs, checks)


def _is_faster_on_repeats(runs: Sequence[Traffic], slo: SloConfig) -> bool:
    """Test whether first requests exceed the repeats' median, p90 or tail too often."""
    first_passes = [run.first_pass for run in runs if run.first_pass]
    first_times = np.concatenate([first_pass.first_times for first_pass in first_passes])
    # Later steps have a higher load, which could mask a cache.
    repeat_times = next(filter(len, (first_pass.repeat_times for first_pass in first_passes)), None)
    if repeat_times is None or not len(first_times):
        return False
    tolerance_ms = min(TOLERANCE_MS, TOLERANCE_SHARE * (slo.budget_ms or math.inf))
    for quantile in (0.5, 0.9, 0.99):
        bound = compute_quantile_bounds(repeat_times, quantile, 0.95, math.inf).high
        is_slower = first_times > bound + max(tolerance_ms, TOLERANCE_SHARE * bound)
        if compute_rate_bounds(is_slower, DETECTION_LEVEL).low > 1 - quantile:
            return True
        if quantile > 0.5 and is_slower.all():  # for a file with too few rows to test
            return True
    return False


def _count_first_requests(traffic: Traffic) -> int:
    return traffic.first_pass.measured_count if traffic.first_pass else len(traffic.latency)


def _count_requests(runs: Sequence[Traffic]) -> int:
    return sum(run.first_pass.sent_count for run in runs if run.first_pass)


def _drop_repeats(runs: Sequence[Traffic]) -> list[Traffic]:
    """Keep only first requests, in steps with enough. If step 0 has too few, return it alone."""
    counts = [_count_first_requests(run) for run in runs]
    if counts[0] < MIN_UNIT_COUNT:
        return [runs[0]]
    pairs = zip(runs, counts, strict=True)
    return [run.take_first(count) for run, count in pairs if count >= MIN_UNIT_COUNT]


def _build_check(
    name: str, model: str, runs: Sequence[Traffic], row_count: int, is_valid: bool
) -> Check:
    request_count, first_count = _count_requests(runs), sum(map(_count_first_requests, runs))
    reason = (
        f"{request_count:,} requests were sent from {row_count:,} rows, and {model} is faster on "
        f"the repeats, as with a cache. Only {first_count:,} first requests, after the warm-up, "
        "count as evidence."
    )
    if not is_valid:
        reason += f" Give --requests at least {request_count:,} rows."
    values = {
        "rows": row_count,
        "requests": request_count,
        "cached": True,
        "first_requests": first_count,
    }
    return Check(name, Status.WARN if is_valid else Status.INCONCLUSIVE, reason, values=values)
