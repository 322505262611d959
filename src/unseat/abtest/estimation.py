"""Estimates of one metric in two arms, from summaries that are computed in batches."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from unseat.stats.cuped import adjust_arms
from unseat.stats.measures import SubgroupKey
from unseat.stats.summaries import Summary
from unseat.stats.unpaired import ArmEstimate, Difference, estimate_difference

type ArmEstimates = tuple[ArmEstimate, ArmEstimate]  # the champion's and the challenger's
# Yields the subgroups whose summaries it needs, so that one pass computes them for all results.
type SummaryRequests[Out] = Generator[list[SubgroupKey], None, Out]


@dataclass(frozen=True)
class MetricSpec:
    """A metric, with its direction, margin and adjustments."""

    name: str
    is_ratio: bool
    quantile: float | None = None
    direction: Literal["higher", "lower"] | None = "higher"
    margin: float = 0.0
    is_margin_relative: bool = False  # the margin is a share of the champion's value
    covariates: tuple[str, ...] = ()  # the names of those by which CUPED adjusts it
    checks_numerator: bool = False  # a win also needs a numerator per unit that does not fall

    @property
    def lower_is_better(self) -> bool:
        return self.direction == "lower"

    @property
    def sign(self) -> int:
        """The factor that turns a gap into a gain."""
        return -1 if self.lower_is_better else 1


@dataclass(frozen=True)
class ArmPair:
    """The control and one other arm, within a subgroup of users."""

    spec: MetricSpec
    subgroup: SubgroupKey
    summaries: Mapping[SubgroupKey, Summary]  # has a subgroup once a generator has yielded it
    level: float
    planned_users: int | None

    def replace_subgroup(self, **changes: Any) -> ArmPair:
        """Return the pair with `changes` to the fields of its subgroup."""
        return replace(self, subgroup=self.subgroup._replace(**changes))

    def list_arm_subgroups(self) -> list[SubgroupKey]:
        """Return the subgroup of each arm."""
        return [self.subgroup._replace(arms=(arm,)) for arm in self.subgroup.arms]

    def get_summaries(self) -> list[Summary]:
        """Return the summary of each arm."""
        return [self.summaries[subgroup] for subgroup in self.list_arm_subgroups()]

    def estimate_arms(self) -> SummaryRequests[ArmEstimates]:
        """Estimate both arms, with CUPED if the metric has covariates."""
        subgroups = self.list_arm_subgroups()
        yield [*subgroups, self.subgroup] if self.spec.covariates else subgroups
        champion, challenger = self.get_summaries()
        if not self.spec.covariates:
            return champion.estimate_arm(), challenger.estimate_arm()
        return adjust_arms(champion, challenger, self.summaries[self.subgroup])

    def estimate_difference(self, champion: ArmEstimate, challenger: ArmEstimate) -> Difference:
        """Return the interval of the gap, at this pair's level."""
        return estimate_difference(champion, challenger, self.level, self.planned_users)
