"""`unseat.cost`."""

from collections.abc import Mapping
from typing import Any

from unseat.economics.config import GAP_SOURCE_MESSAGE, CostConfig, Costs
from unseat.economics.gap import METRIC_PARAMETER, Gap, build_gap, extract_gap
from unseat.economics.loading import ResultSource, load_record
from unseat.economics.net_value import compute_net_value
from unseat.economics.result import Cost
from unseat.errors import InputError, quote_value, quote_values
from unseat.loadtest.result import Shadow
from unseat.metrics.names import normalize_metric_name
from unseat.options import StrPath
from unseat.results import Estimate, Record
from unseat.settings import read_settings


def cost(
    costs: StrPath | Mapping[str, Any] | Costs,
    result: ResultSource | None = None,
    *,
    gap: float | None = None,
    low: float | None = None,
    high: float | None = None,
    metric: str | None = None,
    model: str | None = None,
    lower: bool | None = None,
    shadow: ResultSource | None = None,
    margin: float = 0.0,
) -> Cost:
    """Estimate the net value of a gap after latency and serving costs. See docs/cost.md.

    Pass either `result`, or all of `gap`, `low` and `high`.

    Args:
        costs: Traffic, exchange rates and serving prices, as a TOML file or a dict.
        result: A result of `compare`, `replay` or `split`: the record, its dict or its JSON file.
        gap: The metric difference, challenger minus champion.
        low: The lower bound of the confidence interval of `gap`.
        high: Its upper bound.
        metric: The metric to price; by default the first in `result`, or the only one in `costs`.
        model: The challenger to price, if `result` has several.
        lower: Whether lower is better. Required unless `result` says or the metric is built in.
        shadow: A `shadow` result, in the same forms as `result`, for latency and throughput.
        margin: The net value per 1,000 requests that must be shown.

    Returns:
        The verdict, the net value and its line items, break-even values and sensitivities.

    Raises:
        InputError: For invalid input or options. The message names the location, cause and fix.

    Example:
        result = unseat.cost("costs.toml", gap=0.006, low=0.001, high=0.011)
        print(result.verdict, result.net_per_month)
    """
    config = CostConfig.from_arguments(locals())
    settings, costs_name = read_settings(Costs, costs, "the costs")
    if result is None:
        metric_gap = build_gap(config, settings, costs_name)
    elif (gap, low, high) == (None, None, None):
        metric_gap = extract_gap(config, *load_record(result, "the result"))
    else:
        raise InputError(GAP_SOURCE_MESSAGE)
    rate = _get_exchange_rate(settings, costs_name, metric_gap.metric)
    shadow_record = None
    if shadow is not None:
        shadow_record = _validate_shadow(*load_record(shadow, "the shadow result"), metric_gap)
    return compute_net_value(
        settings, costs_name, metric_gap, rate, shadow_record, float(config.margin)
    )


def _get_exchange_rate(costs: Costs, costs_name: str, metric: str) -> Estimate:
    configured_rates = costs.conversions_per_1k_per_unit_gap
    rates = {normalize_metric_name(name): rate for name, rate in configured_rates.items()}
    if len(rates) < len(configured_rates):
        raise InputError(f"{costs_name} gives one metric two exchange rates. Keep one.")
    if (rate := rates.get(normalize_metric_name(metric))) is None:
        raise InputError(
            t"{costs_name} has no conversions_per_1k_per_unit_gap for {quote_value(metric)}; "
            t"it has {quote_values(rates, 8) or 'none'}. "
            t"Add one, or choose another metric with {METRIC_PARAMETER}."
        )
    return rate


def _validate_shadow(record: Record, record_name: str, gap: Gap) -> Shadow:
    """Return `record` if it is a shadow result whose two models are not swapped."""
    if not isinstance(record, Shadow):
        raise InputError(f"{record_name} is not from unseat shadow. Save one with its --json.")
    champion, challenger = (pool.model for pool in record.pools)
    if champion in ("challenger", gap.model) or challenger == "champion":
        raise InputError(
            f"{record_name} has {quote_value(champion)} as the champion and "
            f"{quote_value(challenger)} as the challenger. Run it again with the champion first."
        )
    return record
