"""Each model's throughput and latency, from the costs or from a shadow result."""

import math
from dataclasses import dataclass

from unseat.economics.checks import THROUGHPUT_CHECK
from unseat.economics.config import Costs, ModelCosts
from unseat.economics.cost_model import LATENCY_LOSS_KEY, AddedLatency, ServingCapacity
from unseat.economics.result import Serving
from unseat.formatting import format_amount
from unseat.loadtest.checks import LOAD_CHECK
from unseat.loadtest.result import InstancePool
from unseat.results import Check, Estimate, Status, format_slice
from unseat.stats.bursts import subtract_estimates


@dataclass(frozen=True)
class ServingProfile:
    """One model's capacity, and its tail latency by slice. The key "" is the overall latency."""

    capacity: ServingCapacity
    tail_latencies: dict[str, Estimate]
    serving: Serving
    checks: list[Check]


def build_serving_profile(
    role: str, costs: Costs, pool: InstancePool | None, needs_latency: bool
) -> ServingProfile:
    """Build the profile of `role`, preferring measurements in `pool` to values in `costs`."""
    prices: ModelCosts = getattr(costs, role)
    rps, measured_fields, checks = _select_throughput(role, prices, pool)
    capacity = ServingCapacity(prices, rps)
    instances = int(capacity.count_instances(costs.peak_rps, rps.value)) if rps else 0

    configured_tails = {"": prices.tail_latency_ms} | {
        name: getattr(slice_costs, f"{role}_tail_latency_ms")
        for name, slice_costs in costs.slices.items()
    }
    tails = {
        name: Estimate.from_constant(latency_ms)
        for name, latency_ms in configured_tails.items()
        if latency_ms is not None
    }
    if pool and needs_latency:
        required_rps = costs.peak_rps / max(instances, 1)
        measured_tails, check = _select_tail_latencies(pool, required_rps, costs)
        tails |= measured_tails
        measured_fields.append("tail_latency_ms")
        checks.append(check)
    monthly_cost = (
        capacity.compute_hardware_cost(costs.peak_rps).value
        + prices.fixed_per_month
        + prices.price_per_1k_requests * costs.requests_per_month / 1_000
    )
    tail = tails[""].value if needs_latency and "" in tails else None
    serving = Serving(
        pool.model if pool else role,
        tail,
        rps.value if rps else None,
        instances,
        monthly_cost,
        tuple(measured_fields),
    )
    return ServingProfile(capacity, tails, serving, checks)


def _select_throughput(
    role: str, prices: ModelCosts, pool: InstancePool | None
) -> tuple[Estimate | None, list[str], list[Check]]:
    """Return one instance's throughput, its field name if it is measured, and any check."""
    has_instances = prices.price_per_instance_hour is not None
    if pool and len(pool.loads) > 1 and pool.held_rps and has_instances:
        high = max(pool.failed_rps or math.inf, pool.held_rps)
        return Estimate.from_bounds(pool.held_rps, pool.held_rps, high), ["rps_per_instance"], []
    if (rps := prices.rps_per_instance) is None:
        return None, [], []
    checks = []
    if pool and pool.failed_rps and rps >= pool.failed_rps:
        reason = (
            f"{role}.rps_per_instance is {format_amount(rps)}, and {pool.model} was over its "
            f"budget at {format_amount(pool.failed_rps)}."
        )
        checks.append(Check(THROUGHPUT_CHECK, Status.INCONCLUSIVE, reason))
    return Estimate.from_constant(rps), [], checks


def _select_tail_latencies(
    pool: InstancePool, required_rps: float, costs: Costs
) -> tuple[dict[str, Estimate], Check]:
    """Return the tail latencies at the lowest valid load >= `required_rps`, else the highest."""
    valid_loads = [load for load in pool.loads if load.punctual and not load.unsent]
    valid_loads = valid_loads or [pool.loads[0]]
    sufficient_loads = [
        load for load in valid_loads if load.rps_per_instance >= required_rps * (1 - 1e-9)
    ]
    load = sufficient_loads[0] if sufficient_loads else valid_loads[-1]
    reason = (
        f"The latency of {pool.model} was measured at {format_amount(load.rps_per_instance)} "
        f"requests a second per instance, and these costs put {format_amount(required_rps)} on "
        "each at the peak."
    )
    tail_metric = f"latency_p{costs.tail_percentile}_ms"
    tails = {
        format_slice(tail.slice): Estimate.from_bounds(tail.value, tail.low, tail.high)
        for tail in load.figures
        if tail.metric == tail_metric and not math.isnan(tail.value)
    }
    status = Status.PASS if sufficient_loads else Status.INCONCLUSIVE
    return tails, Check(LOAD_CHECK, status, reason)


def compute_added_latencies(
    costs: Costs, champion: ServingProfile, challenger: ServingProfile
) -> list[AddedLatency]:
    """Return the added latency of each slice, and of the rest of the traffic."""

    def compute_added_latency(name: str) -> Estimate:
        name = name if name in champion.tail_latencies and name in challenger.tail_latencies else ""
        return subtract_estimates(challenger.tail_latencies[name], champion.tail_latencies[name])

    delays = [
        AddedLatency(
            f"{LATENCY_LOSS_KEY} for {name}", slice_costs.share, compute_added_latency(name)
        )
        for name, slice_costs in costs.slices.items()
    ]
    if (remaining_share := 1 - sum(delay.share for delay in delays)) > 1e-9:
        delays.append(AddedLatency(LATENCY_LOSS_KEY, remaining_share, compute_added_latency("")))
    return delays
