"""The gap that `cost` prices: selected from a result, or given as numbers."""

import math
import re
from dataclasses import dataclass

from unseat.economics.config import CostConfig, Costs
from unseat.errors import InputError, quote_value, quote_values, suggest_close_match
from unseat.inference.verdicts import check_unit_count, restore_blockers
from unseat.loadtest.result import Shadow
from unseat.metrics.live import get_direction
from unseat.metrics.names import normalize_metric_name
from unseat.metrics.prediction import CLASSIFICATION, LOSSES, REGRESSION
from unseat.metrics.ranking import CATALOGUE
from unseat.metrics.suggestion import SUGGESTION_METRICS
from unseat.options import Range
from unseat.parameters import Parameter
from unseat.results import Check, Estimate, MetricLift, Record, Result, Status
lazy from unseat.backtest.result import Replay

# Metrics within [0, 1], for which a gap above 1 is an input error.
UNIT_INTERVAL_METRIC_PATTERN = r"(ndcg|map|mrr|precision|recall|success|auc|accuracy|f1)($|[(@])"
METRIC_PARAMETER = Parameter("metric", flag="-m")


@dataclass(frozen=True)
class Gap:
    """A metric gap to be priced, with metadata from its source result."""

    model: str
    metric: str
    estimate: Estimate
    lower_is_better: bool
    per_session: bool = False
    is_online: bool = False  # from an A/B test, so it already includes the effect of latency
    checks: tuple[Check, ...] = ()  # the source's checks that did not pass
    blockers: tuple[Check, ...] = ()  # the checks that blocked the source's verdict


def build_gap(config: CostConfig, costs: Costs, costs_name: str) -> Gap:
    """Build the gap from `config.estimate`. `costs_name` identifies `costs` in error messages."""
    rates, estimate = costs.conversions_per_1k_per_unit_gap, config.estimate
    if config.metric is None and len(rates) != 1:
        raise InputError(
            t"{costs_name} has conversions_per_1k_per_unit_gap for "
            t"{quote_values(map(normalize_metric_name, rates), 8) or 'no metric'}. "
            t"Give the gap's metric a rate, and name it with {METRIC_PARAMETER}."
        )
    metric = str(config.metric or next(iter(rates)))
    if re.match(UNIT_INTERVAL_METRIC_PATTERN, normalize_metric_name(metric)):
        Range(-1, 1).validate_value("gap", config.gap)
    if not estimate.low <= estimate.value <= estimate.high:
        raise InputError(
            t"{Parameter('gap')} is {estimate.value:g}, outside {Parameter('low', estimate.low)} "
            t"to {Parameter('high', estimate.high)}. Correct one of them."
        )
    return Gap(
        config.model or "the challenger",
        metric,
        estimate,
        _is_lower_better(metric) if config.lower is None else config.lower,
        per_session=costs.requests_per_session is not None,
    )


def extract_gap(config: CostConfig, record: Record, record_name: str) -> Gap:
    """Return the overall gap of `config.model` on `config.metric` in `record`."""
    result = _select_result(config, record, record_name)
    if not math.isfinite(result.gap):
        raise InputError(f"{record_name} has no gap on {result.metric} yet. Collect more data.")
    if config.lower not in (None, result.lower_is_better):
        lower = Parameter("lower", config.lower, "--lower" if config.lower else "--higher")
        raise InputError(
            t"{record_name} has the opposite direction for {result.metric}. Omit {lower}."
        )
    return Gap(
        result.model,
        result.metric,
        Estimate.from_bounds(result.gap, result.low, result.high),
        result.lower_is_better,
        per_session=isinstance(record, Replay),
        is_online=isinstance(result, MetricLift),
        checks=tuple(
            check
            for check in record.checks
            if check.status != Status.PASS and check.model in (None, result.model)
        ),
        blockers=(
            *restore_blockers(result.blocked_by, result.reason),
            check_unit_count(result.units),
        ),
    )


def _select_result(config: CostConfig, record: Record, record_name: str) -> Result:
    if isinstance(record, Shadow) or not record.results:
        is_shadow = isinstance(record, Shadow)
        fix = t"Pass it as {Parameter('shadow')}" if is_shadow else "Save one of those"
        raise InputError(
            t"{record_name} is not from compare, replay or split, and has no gap. {fix}."
        )
    overall = [result for result in record.results if not result.slice]
    metrics = dict.fromkeys(result.metric for result in overall)
    models = dict.fromkeys(result.model for result in overall)
    if config.model is None and len(models) > 1:
        raise InputError(
            t"{record_name} has the challengers {quote_values(models, 8)}. "
            t"Choose with {Parameter('model')}."
        )
    metric = config.metric or record.results[0].metric
    for result in overall:
        is_same_metric = normalize_metric_name(result.metric) == normalize_metric_name(metric)
        if is_same_metric and config.model in (None, result.model):
            return result
    hint = "" if metric in metrics else suggest_close_match(metric, metrics)
    raise InputError(
        t"{record_name} has {quote_values(metrics, 8)} for {quote_values(models, 8)}. "
        t"Choose from those with {METRIC_PARAMETER} and {Parameter('model')}.{hint}"
    )


def _is_lower_better(metric: str) -> bool:
    """Return the direction of a built-in metric or a listed live one. Raise for any other."""
    if direction := get_direction(metric):
        return direction == "lower"
    name = re.split(r"[(@]", normalize_metric_name(metric))[0]
    for catalogue in (CATALOGUE, SUGGESTION_METRICS, CLASSIFICATION, REGRESSION):
        if name in catalogue:
            return catalogue[name] in LOSSES
    raise InputError(
        t"The direction of {quote_value(metric)} is unknown. "
        t"Pass {Parameter('lower', True)} or {Parameter('lower', False, '--higher')}."
    )
