"""The cost model: the value of a gap, minus latency and serving costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unseat.economics.config import HOURS_PER_MONTH, ModelCosts
from unseat.results import Estimate
from unseat.stats.outcomes import Floats

VALUE_KEY = "value_per_conversion"
LATENCY_LOSS_KEY = "conversions_per_1k_lost_per_ms"
GAIN_KEY = "conversions_per_1k_per_unit_gap"
ZERO_ESTIMATE = Estimate.from_constant(0.0)


@dataclass(frozen=True)
class ServingCapacity:
    """One model's prices and, if it runs on instances, the throughput of one instance."""

    prices: ModelCosts
    rps: Estimate | None

    def count_instances(self, peak: float | Floats, rps: float) -> Floats:
        """Return `ceil(peak / rps)`, at least 1, with a tolerance for floating-point error."""
        return np.maximum(np.ceil(peak / rps * (1 - 1e-12)), 1)

    def compute_hardware_cost(self, peak: float) -> Estimate:
        """Return the monthly cost of the instances that `peak` requires."""
        if self.rps is None:
            return ZERO_ESTIMATE
        instance_counts = (
            self.count_instances(peak, rps) for rps in (self.rps.value, self.rps.high, self.rps.low)
        )
        return Estimate(*map(float, instance_counts)) * self.monthly_price

    @property
    def monthly_price(self) -> float:
        return HOURS_PER_MONTH * (self.prices.price_per_instance_hour or 0)


@dataclass(frozen=True)
class AddedLatency:
    """The latency that the challenger adds for a share of the traffic."""

    rate_name: str  # the name of the exchange rate that prices it
    share: float
    added_ms: Estimate


@dataclass(frozen=True)
class CostModel:
    """The inputs of the net value. Each interval occurs once in it, so its bounds are exact."""

    improvement: Estimate  # the gap per request, signed so that positive is better
    rates: Mapping[str, Estimate]
    delays: Sequence[AddedLatency]
    champion: ServingCapacity
    challenger: ServingCapacity
    requests_per_month: float
    peak_rps: float

    @property
    def monthly_requests_in_thousands(self) -> float:
        return self.requests_per_month / 1_000

    @property
    def gained_conversions(self) -> Estimate:
        """Conversions gained per 1,000 requests."""
        return self.improvement * self.rates[GAIN_KEY]

    @property
    def lost_conversions(self) -> Estimate:
        """Conversions lost to added latency per 1,000 requests."""
        losses = (
            self.rates[delay.rate_name] * delay.added_ms * delay.share for delay in self.delays
        )
        return sum(losses, ZERO_ESTIMATE)

    @property
    def serving_costs(self) -> dict[str, Estimate]:
        """The challenger's serving costs minus the champion's, per 1,000 requests."""
        champion, challenger = self.champion.prices, self.challenger.prices
        request_cost = challenger.price_per_1k_requests - champion.price_per_1k_requests
        fixed_cost = challenger.fixed_per_month - champion.fixed_per_month
        hardware_cost = self.challenger.compute_hardware_cost(self.peak_rps)
        hardware_cost -= self.champion.compute_hardware_cost(self.peak_rps)
        return {
            "hardware": hardware_cost * (1 / self.monthly_requests_in_thousands),
            "calls": Estimate.from_constant(request_cost),
            "upkeep": Estimate.from_constant(fixed_cost / self.monthly_requests_in_thousands),
        }

    @property
    def line_items(self) -> dict[str, Estimate]:
        """The gain, then each cost that is subtracted from it, per 1,000 requests."""
        value = self.rates[VALUE_KEY]
        return {
            "gain": self.gained_conversions * value,
            "latency": self.lost_conversions * value,
            **self.serving_costs,
        }

    @property
    def net(self) -> Estimate:
        revenue = (self.gained_conversions - self.lost_conversions) * self.rates[VALUE_KEY]
        return revenue - sum(self.serving_costs.values(), ZERO_ESTIMATE)
