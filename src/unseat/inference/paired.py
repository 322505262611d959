"""From paired outcomes to results and checks, with one error rate over challengers and slices."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

from unseat.execution import Shards
from unseat.inference.checks import PROTECTED_CHECK, SLICE_HARM_CHECK
from unseat.inference.harm import check_slice_harm
from unseat.inference.slice_results import SliceEvaluator
from unseat.inference.slice_statistics import SliceStatistics, aggregate_slices
from unseat.results import (
    Check,
    PairedResult,
    Slice,
    Status,
    Verdict,
    check_gain_margin,
    format_slice,
)
from unseat.stats.inference_config import (
    OVERALL_SLICE,
    REPORTED,
    InferenceConfig,
    RobustnessReasons,
    SliceOutcomes,
    compute_bonferroni_level,
    slice_to_dict,
)
from unseat.stats.power import MIN_UNIT_COUNT


@dataclass(frozen=True)
class InferenceResult:
    """The results, and the input checks followed by the statistical checks."""

    results: list[PairedResult]
    checks: list[Check]
    row_count: int  # with a weight that is not 0


def evaluate_hypothesis(
    config: InferenceConfig,
    shards: Shards[Mapping[Slice, SliceOutcomes]],
    slices: Sequence[Slice],
    checks: Sequence[Check] = (),
    robustness_reasons: RobustnessReasons | None = None,
    support: Mapping[Slice, Sequence[int | None]] | None = None,
    scanned: Sequence[Slice] = (),
) -> InferenceResult:
    """Evaluate the overall outcomes, then each slice. Results are ordered by metric, then model.

    `checks` are the input checks, whose declared effects apply to the matching results. `support`
    gives, by slice and metric, the unit count of the rarest class. A `scanned` slice has a result
    only if it shows harm on the decision metric.
    """
    keys = [OVERALL_SLICE, *slices, *scanned]
    overall, *by_slice = aggregate_slices(
        config, shards, keys, robustness_reasons or {}, support or {}
    )
    level = compute_bonferroni_level(config.level, len(config.challengers))
    evaluated = list(SliceEvaluator(replace(config, level=level), overall).build_results(checks))
    results = [result for result, _ in evaluated]

    requested = [statistics for statistics in by_slice if statistics.slice not in scanned]
    slice_level = _compute_slice_level(level, requested)
    for statistics in requested:
        loss = config.protected.get(format_slice(slice_to_dict(statistics.slice)))
        slice_config = replace(config, level=slice_level, margin=-loss if loss else config.margin)
        results += [r for r, _ in SliceEvaluator(slice_config, statistics).build_results(checks)]

    scan_config = replace(config, level=_compute_slice_level(level, by_slice))
    scannable = [s for s in by_slice if s.slice in scanned and s.unit_count >= MIN_UNIT_COUNT]
    for statistics in scannable:
        results += _scan_for_harm(scan_config, statistics, checks)

    decisions = evaluated[: len(config.challengers)]
    all_checks = [*checks, overall.check_units(0), *(check for _, check in decisions if check)]
    for decision, _ in decisions:
        harm = check_slice_harm(decision, results)
        if slices or harm.status == Status.FAIL:
            all_checks.append(harm)
        elif scannable and not decision.is_invalid:
            all_checks.append(_build_passed_scan_check(decision.model, scannable))
    all_checks += _check_protected_slices(config, results)
    return InferenceResult(results, all_checks, overall.row_totals.row_count)


def _compute_slice_level(level: float, slices: Sequence[SliceStatistics]) -> float:
    interval_count = sum(statistics.unit_count >= MIN_UNIT_COUNT for statistics in slices)
    return compute_bonferroni_level(level, max(interval_count, 1))


def _scan_for_harm(
    config: InferenceConfig, statistics: SliceStatistics, checks: Sequence[Check]
) -> Iterator[PairedResult]:
    """Yield the decision results whose loss exceeds any negative margin, under every unit."""
    metric_count, threshold = len(config.metrics), min(config.margin, 0)
    totals = statistics.moments[REPORTED].totals
    if (totals.total[::metric_count] >= threshold * totals.weight).all():
        return
    evaluator = SliceEvaluator(config, statistics)
    decisions = islice(evaluator.build_results(checks), len(config.challengers))
    for index, (result, _) in enumerate(decisions):
        highs = [interval.gains.high[index * metric_count] for interval in evaluator.clustered]
        if result.verdict == Verdict.WORSE and max([result.gain_interval[1], *highs]) < threshold:
            yield result


def _build_passed_scan_check(model: str, scanned: Sequence[SliceStatistics]) -> Check:
    columns = dict.fromkeys(statistics.slice[0] for statistics in scanned)
    reason = f"No harm from {model} is shown in a scan of {', '.join(columns)}."
    values = {"slices": len(scanned), "harmed": []}
    return Check(SLICE_HARM_CHECK, Status.PASS, reason, model, values=values)


def _check_protected_slices(
    config: InferenceConfig, results: Sequence[PairedResult]
) -> Iterator[Check]:
    """Yield the non-inferiority check of each protected slice and challenger."""
    for name, model in product(config.protected, config.challengers):
        matches = (r for r in results if (r.model, format_slice(r.slice)) == (model, name))
        if result := next(matches, None):
            yield check_gain_margin(PROTECTED_CHECK, result)
        else:
            reason = f"The holdout has no slice {name}."
            yield Check(PROTECTED_CHECK, Status.INCONCLUSIVE, reason, model)
