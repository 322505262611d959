"""The record of `shadow`."""

from dataclasses import dataclass
from typing import override

from unseat.results import format_slice
from unseat.results.checks import Status, get_worst_status
from unseat.results.core import ComparisonResult, Estimate
lazy from unseat.loadtest.report import build_shadow_page
lazy from unseat.render.page import Page


@dataclass(frozen=True)
class LoadMetric(Estimate):
    """One model's estimate of a metric, with its bounds, overall or on one slice."""

    metric: str
    slice: dict[str, str]
    requests: int
    level: float
    effective: int  # the effective sample size


@dataclass(frozen=True)
class LoadResult:
    """One model's results at one rate. `figures[0]` is the tail latency that has the budget."""

    rate: float
    rps_per_instance: float
    requests: int
    errors: dict[str, int]  # counts by error kind
    lag_p99_ms: float | None  # the generator's lag; None for a log
    punctual: bool
    unsent: int
    within_budget: Status | None
    figures: tuple[LoadMetric, ...]
    curve: dict[str, float]  # latency by percentile, for plotting

    def index_figures(self) -> dict[tuple[str, str], LoadMetric]:
        """Return `figures`, keyed by metric and formatted slice."""
        return {(figure.metric, format_slice(figure.slice)): figure for figure in self.figures}


@dataclass(frozen=True)
class InstancePool:
    """One model's results at each tested rate. `held_rps` and `failed_rps` are per instance."""

    model: str
    instances: int
    empty: float | None  # the share of responses that are empty lists
    held_rps: float | None  # the highest rate that passed the budgets
    failed_rps: float | None  # the lowest rate that failed them
    loads: tuple[LoadResult, ...]


@dataclass(frozen=True, repr=False)
class Shadow(ComparisonResult):
    """The result of `shadow`. Its `results` and `checks` are those of the first rate.

    Attributes:
        peak_rps: Production's peak requests per second on one instance of the challenger.
        budget_ms: The challenger's tail latency budget.
        pools: The champion's and the challenger's measurements at each rate.
        overlap: The mean overlap of the two models' top 10 items, if known.
        sequential: Whether the bounds stay valid over repeated reads of a growing log.

    Example:
        result = unseat.shadow(log="mirror.parquet", peak_rps=60, budget_ms=150)
        print(result.status, result.pools[1].held_rps)
    """

    peak_rps: float | None
    budget_ms: float | None
    pools: tuple[InstancePool, InstancePool]
    overlap: float | None
    sequential: bool = False

    @property
    def status(self) -> Status:
        """The worst status among `checks`."""
        return get_worst_status(self.checks)

    @override
    def build_page(self) -> Page:
        return build_shadow_page(self)
