"""Build the `Shadow` record from both models' traffic."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

import polars as pl

from unseat.inference.verdicts import apply_checks, check_unit_count, decide_verdict
from unseat.loadtest import checks, validity
from unseat.loadtest.config import SloConfig
from unseat.loadtest.measuring import ERROR_RATE, measure_load
from unseat.loadtest.result import InstancePool, Shadow
from unseat.loadtest.traffic import LoadTestData, Traffic
from unseat.results import Check, Result, Status
from unseat.stats.bursts import subtract_estimates

SEVERITY = (Status.PASS, Status.NOT_RUN, Status.INCONCLUSIVE, Status.FAIL)
BUDGET_CHECKS = (checks.LATENCY_BUDGET_CHECK, checks.SLICE_BUDGET_CHECK, checks.ERRORS_CHECK)


def build_report(
    data: LoadTestData, instances: Sequence[int], peak_rps: float | None, slo: SloConfig
) -> Shadow:
    """Evaluate the challenger at the first rate."""
    first_runs = [runs[0] for runs in data.runs.values()]
    champion, challenger = pools = _build_pools(data.runs, instances, slo)
    results = list(_compare_pools(champion, challenger))
    measurements = _check_measurements(pools, first_runs, results, slo)
    if data.whole_log:
        measurements = _add_whole_log(measurements, data.whole_log, instances, slo)

    validity_checks = [*data.checks, *validity.check_generator(pools, first_runs)]
    load_check = validity.check_load(challenger, first_runs[1], peak_rps)
    # The budgets apply only to the challenger, so a cache in the champion does not affect them.
    own_checks = [check for check in validity_checks if check.name != checks.CHAMPION_REPEATS_CHECK]
    is_punctual = challenger.loads[0].punctual
    for index, check in enumerate(measurements):
        if check.name in BUDGET_CHECKS:
            # `cost` checks the load again at its own peak, and needs the errors as measured.
            needs_load = peak_rps is not None or check.name != checks.ERRORS_CHECK
            preconditions = [*own_checks, load_check] if needs_load else own_checks
            measurements[index] = _apply_preconditions(check, preconditions, is_punctual)
    all_checks = (
        *measurements,
        load_check,
        *validity.check_champion_errors(champion, slo),
        validity.check_request_count(challenger, slo),
        *validity_checks,
    )
    if any(check.is_violated and check.name != checks.GENERATOR_CHECK for check in own_checks):
        challenger = _invalidate_passes(challenger)
    # A check that is blocked by another check is not itself a blocker.
    blockers = [check for check in all_checks if "blocked_by" not in check.values]
    error_rate_blockers = [
        check for check in blockers if check.name != checks.CHAMPION_ERRORS_CHECK
    ]
    return Shadow(
        results=tuple(
            apply_checks(result, error_rate_blockers if result.metric == ERROR_RATE else blockers)
            for result in results
        ),
        checks=all_checks,
        champion=champion.model,
        peak_rps=peak_rps,
        budget_ms=slo.budget_ms,
        pools=(champion, challenger),
        overlap=_compute_list_overlap(*first_runs),
        sequential=slo.sequential,
    )


def _check_measurements(
    pools: Sequence[InstancePool],
    runs: Sequence[Traffic],
    results: Sequence[Result],
    slo: SloConfig,
) -> list[Check]:
    """Return the checks that the challenger can fail."""
    return [
        *validity.check_latency_budget(pools[1], slo),
        validity.check_errors(pools[1], runs[1], results, slo),
        *validity.check_empty_results(pools, runs, slo),
    ]


def _add_whole_log(
    peak_checks: Sequence[Check],
    whole_log: Mapping[str, Traffic],
    instances: Sequence[int],
    slo: SloConfig,
) -> list[Check]:
    """Return each check from the busiest period or from the whole log, whichever is worse."""
    pools = _build_pools({model: [run] for model, run in whole_log.items()}, instances, slo)
    results = list(_compare_pools(*pools))
    by_name = {
        check.name: replace(check, values=check.values | {"period": "busiest"})
        for check in peak_checks
    }
    for check in _check_measurements(pools, list(whole_log.values()), results, slo):
        peak_check = by_name.get(check.name)
        if not peak_check or SEVERITY.index(check.status) > SEVERITY.index(peak_check.status):
            reason = f"{check.reason} That is over the whole log."
            values = check.values | {"period": "whole_log"}
            by_name[check.name] = replace(check, reason=reason, values=values)
    return list(by_name.values())


def _apply_preconditions(check: Check, preconditions: Sequence[Check], is_punctual: bool) -> Check:
    """On a violated precondition, make a pass inconclusive; any status, if the generator lagged."""
    cause = next((precondition for precondition in preconditions if precondition.is_violated), None)
    if not cause or (check.status != Status.PASS and is_punctual):
        return check
    reason = f"{check.reason} That cannot stand until the check on {cause.name} passes."
    values = check.values | {"blocked_by": cause.name}
    return replace(check, status=Status.INCONCLUSIVE, reason=reason, values=values)


def _invalidate_passes(pool: InstancePool) -> InstancePool:
    """Return `pool` with its passing loads made inconclusive, and no `held_rps`."""
    loads = tuple(
        replace(load, within_budget=Status.INCONCLUSIVE)
        if load.within_budget == Status.PASS
        else load
        for load in pool.loads
    )
    return replace(pool, held_rps=None, loads=loads)


def _build_pools(
    runs: Mapping[str, Sequence[Traffic]], instances: Sequence[int], slo: SloConfig
) -> list[InstancePool]:
    pairs = zip(runs, instances, strict=True)
    return [_build_pool(model, runs[model], instance_count, slo) for model, instance_count in pairs]


def _build_pool(name: str, runs: Sequence[Traffic], instances: int, slo: SloConfig) -> InstancePool:
    loads = [measure_load(traffic, instances, slo) for traffic in runs]
    passed_rates = [load.rps_per_instance for load in loads if load.within_budget == Status.PASS]
    failed_rates = [load.rps_per_instance for load in loads if load.within_budget == Status.FAIL]
    lists: Any = runs[0].lists
    return InstancePool(
        model=name,
        instances=instances,
        empty=None if lists is None else (lists["items"].list.len() == 0).mean(),
        held_rps=max(passed_rates, default=None),
        failed_rps=min(failed_rates, default=None),
        loads=tuple(loads),
    )


def _compare_pools(champion: InstancePool, challenger: InstancePool) -> Iterator[Result]:
    """Compare each metric that both models have at the first rate."""
    baselines = champion.loads[0].index_figures()
    for key, estimate in challenger.loads[0].index_figures().items():
        if baseline := baselines.get(key):
            gap, low, high = astuple(subtract_estimates(estimate, baseline))
            units = min(baseline.effective, estimate.effective)
            yield Result(
                model=challenger.model,
                metric=estimate.metric,
                slice=estimate.slice,
                units=estimate.requests,
                champion=baseline.value,
                challenger=estimate.value,
                gap=gap,
                low=low,
                high=high,
                **decide_verdict(-high, -low, 0, [check_unit_count(units)])._asdict(),
                level=estimate.level,
                margin=0.0,
                lower_is_better=True,
                smallest_gap=None,
                units_needed=None,
            )


def _compute_list_overlap(champion: Traffic, challenger: Traffic) -> float | None:
    """Return the mean of intersection size / longer list's size, skipping pairs of empty lists."""
    if champion.lists is None or challenger.lists is None or "request" not in champion.lists:
        return None
    champion_items = pl.col("items").list.unique()
    challenger_items = pl.col("items_right").list.unique()
    max_length = pl.max_horizontal(champion_items.list.len(), challenger_items.list.len())
    paired = champion.lists.join(challenger.lists, "request").filter(max_length > 0)
    overlap = champion_items.list.set_intersection(challenger_items).list.len() / max_length
    return paired.select(overlap.mean()).item()  # type: ignore[no-any-return]
