"""The records of `split` and `plan`."""

from dataclasses import dataclass
from typing import Any, override

from unseat.results.core import ComparisonResult, Record
from unseat.results.metric_results import MetricLift
lazy from unseat.abtest.report import build_plan_page, build_split_page
lazy from unseat.render.page import Page


@dataclass(frozen=True)
class GroupMetrics:
    """One arm's totals and rates. A value that the input does not provide is None."""

    arm: str
    users: int
    views: int | None
    clicks: int | None
    completions: int | None
    returned: int | None
    ctr: float | None
    completion_rate: float | None
    return_rate: float | None


@dataclass(frozen=True, repr=False)
class Plan(Record):
    """The result of `plan`: the user count, over both arms, and the days to detect `lift`."""

    lift: float
    baseline: float
    spread: float
    fraction: float
    power: float
    level: float
    sequential: bool
    users: int
    days: int | None

    @override
    def build_page(self) -> Page:
        return build_plan_page(self)


@dataclass(frozen=True, repr=False)
class ExperimentReport(ComparisonResult):
    """The result of `split`. The champion is the control arm, which is `groups[0]`."""

    results: tuple[MetricLift, ...]
    groups: tuple[GroupMetrics, ...]
    sequential: bool
    adjusted: tuple[str, ...]  # the metrics to which CUPED was applied
    cap: float | None
    by_day: tuple[dict[str, Any], ...]
    plan: Plan | None = None
    unit: str | None = None  # the column whose values the results count, if not the user

    @property
    def control(self) -> GroupMetrics:
        """The control arm."""
        return self.groups[0]

    @property
    def treatment(self) -> GroupMetrics:
        """The first arm other than the control."""
        return self.groups[1]

    @property
    def lifts(self) -> dict[str, MetricLift]:
        """The `treatment` arm's result by metric, over all users."""
        return {
            result.metric: result
            for result in self.results
            if result.model == self.treatment.arm and not result.slice
        }

    @override
    def build_page(self) -> Page:
        return build_split_page(self)
