"""The record of `cost`. Amounts are in the user's currency, by default per 1,000 requests."""

from dataclasses import dataclass
from typing import override

lazy import polars as pl

from unseat.results.core import Estimate, Record, Verdict
lazy from unseat.economics.report import build_cost_page
lazy from unseat.render.page import Page


@dataclass(frozen=True)
class Serving:
    """One model's latency, throughput, instance count and monthly cost."""

    model: str
    tail_latency_ms: float | None
    rps_per_instance: float | None
    instances: int
    per_month: float
    measured: tuple[str, ...]  # the names of the fields taken from a shadow result


@dataclass(frozen=True)
class Sensitivity:
    """The effect of varying one exchange rate, with the others at their configured values."""

    rate: str
    stated: Estimate
    break_even: float | None
    changes_at: float | None  # the nearest value at which the verdict changes
    changes_to: Verdict | None
    within_range: bool


@dataclass(frozen=True, repr=False)
class Cost(Record):
    """The result of `cost`: the net value of replacing the champion. docs/cost.md has the fields.

    Example:
        result = unseat.cost("costs.toml", "compare.json")
        print(result.verdict, result.net_per_1k, result.break_even_gap)
    """

    model: str
    metric: str
    lower_is_better: bool
    gap: Estimate
    verdict: Verdict
    blocked_by: tuple[str, ...]  # the checks that blocked the verdict
    reason: str | None  # why the verdict is weaker than the net alone would make it
    margin: float
    net_per_1k: Estimate
    net_per_month: Estimate
    conversions_per_1k: Estimate
    lines_per_1k: dict[str, Estimate]  # the gain, then each cost subtracted from it
    requests_per_month: float
    requests_per_session: float  # by which the gap was divided
    serving: tuple[Serving, Serving]
    break_even_gap: float
    highest_latency_ms: float | None
    highest_price_per_instance_hour: float | None
    highest_price_per_1k_requests: float | None
    break_even_requests_per_month: float | None
    verdict_at_stated_rates: Verdict
    sensitivities: tuple[Sensitivity, ...]

    def to_frame(self) -> pl.DataFrame:
        """Return one row per entry of `lines_per_1k`, then one for the net value."""
        lines = {**self.lines_per_1k, "net": self.net_per_1k}
        return pl.DataFrame([{"line": name, **vars(estimate)} for name, estimate in lines.items()])

    @override
    def build_page(self) -> Page:
        return build_cost_page(self)
