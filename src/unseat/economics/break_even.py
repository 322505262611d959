"""Sensitivity analysis and break-even values of the net value."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from unseat.economics.cost_model import VALUE_KEY, CostModel
from unseat.economics.result import Sensitivity
from unseat.inference.verdicts import decide_verdict
from unseat.results import Estimate, Verdict
from unseat.stats.outcomes import Floats

TRAFFIC_SPAN, TRAFFIC_STEPS = 1_000, 20_000  # the search's maximum scale factor, and its grid size


def decide_net_verdict(net: Estimate, margin: float) -> Verdict:
    """Return the verdict of the interval `net` against `margin`."""
    return decide_verdict(net.low, net.high, margin).verdict


def fix_exchange_rates(cost_model: CostModel, **overrides: float) -> CostModel:
    """Fix each exchange rate at its configured point value, or at its value in `overrides`."""
    rates = {
        name: Estimate.from_constant(overrides.get(name, rate.value))
        for name, rate in cost_model.rates.items()
    }
    return replace(cost_model, rates=rates)


def compute_sensitivities(cost_model: CostModel, margin: float) -> Iterator[Sensitivity]:
    """Vary one exchange rate at a time. The net value and its bounds are linear in each rate."""
    for name, configured in cost_model.rates.items():

        def compute_net(value: float, name: str = name) -> Estimate:
            return fix_exchange_rates(cost_model, **{name: value}).net

        net_at_zero, net_at_one = compute_net(0), compute_net(1)
        current_verdict = decide_net_verdict(compute_net(configured.value), margin)
        thresholds = [("low", margin), ("high", margin), ("high", 0.0)]
        roots = (
            _solve_linear(getattr(net_at_zero, bound), getattr(net_at_one, bound), threshold)
            for bound, threshold in thresholds
        )
        changes = [
            (root, new_verdict)
            for root in sorted(filter(None, roots), key=lambda root: abs(root - configured.value))
            for factor in (1 - 1e-6, 1 + 1e-6)
            if (new_verdict := decide_net_verdict(compute_net(root * factor), margin))
            != current_verdict
        ]
        in_range = [change for change in changes if configured.low < change[0] < configured.high]
        changes_at, changes_to = next(iter(in_range or changes), (None, None))
        break_even = _solve_linear(net_at_zero.value, net_at_one.value, 0)
        yield Sensitivity(name, configured, break_even, changes_at, changes_to, bool(in_range))


def _solve_linear(at_zero: float, at_one: float, target: float) -> float | None:
    """Return the x at which a linear function equals `target`, or None unless 0 < x < inf."""
    root = (target - at_zero) / (at_one - at_zero) if at_one != at_zero else math.nan
    return root if 0 < root < math.inf else None


def compute_latency_headroom(cost_model: CostModel) -> float | None:
    """Return the additional latency per request, in ms, at which the net value is 0."""
    loss_per_ms = sum(
        cost_model.rates[delay.rate_name].value * delay.share for delay in cost_model.delays
    )
    if not loss_per_ms:
        return None
    return cost_model.net.value / (loss_per_ms * cost_model.rates[VALUE_KEY].value)


def find_break_even_traffic(cost_model: CostModel) -> float | None:
    """Return the nearest monthly traffic at which the net changes sign, scaling the peak too."""
    serving = cost_model.serving_costs
    capacity_cost = serving["hardware"].value + serving["upkeep"].value
    thousands = cost_model.monthly_requests_in_thousands

    def is_profitable(scale: Floats) -> Any:
        monthly_cost = np.full(len(scale), serving["upkeep"].value * thousands)
        peak_rps = cost_model.peak_rps * scale
        for sign, capacity in ((-1, cost_model.champion), (1, cost_model.challenger)):
            if capacity.rps:
                instances = capacity.count_instances(peak_rps, capacity.rps.value)
                monthly_cost += sign * capacity.monthly_price * instances
        return cost_model.net.value + capacity_cost > monthly_cost / (thousands * scale)

    # Integer instance counts make the net non-monotonic: find the first sign change each way.
    break_even_scales = []
    for end in (1 / TRAFFIC_SPAN, TRAFFIC_SPAN):
        start: float = 1
        for _ in range(2):
            scales = np.geomspace(start, end, TRAFFIC_STEPS)
            if not len(sign_changes := np.flatnonzero(np.diff(is_profitable(scales)))):
                break
            start, end = scales[sign_changes[0] : sign_changes[0] + 2]
        else:
            break_even_scales.append(float(end))
    nearest = min(break_even_scales, key=lambda scale: abs(math.log(scale)), default=None)
    return nearest and nearest * cost_model.requests_per_month
