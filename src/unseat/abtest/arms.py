"""The comparison of each arm with the control, for every metric and slice."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from unseat.abtest import robustness
from unseat.abtest.adjustments import apply_adjustments
from unseat.abtest.checks import METRIC_DIRECTION_CHECK
from unseat.abtest.estimation import ArmEstimates, ArmPair, MetricSpec, SummaryRequests
from unseat.execution import Shards
from unseat.inference.checks import ZERO_METRIC_CHECK
from unseat.inference.verdicts import apply_checks, check_unit_count, decide_verdict
from unseat.results import Check, MetricLift, Slice, Status, Verdict
from unseat.stats import power
from unseat.stats.inference_config import OVERALL_SLICE, compute_bonferroni_level, slice_to_dict
from unseat.stats.measures import SubgroupKey, UserSample
from unseat.stats.summaries import Summary, summarize_subgroups
from unseat.stats.unpaired import Difference


@dataclass(frozen=True)
class ArmComparison:
    """Compares each arm with the control, which is the first of `arm_names`."""

    arm_names: Sequence[str]
    samples: Shards[UserSample]
    metric_specs: Sequence[MetricSpec]
    level: float
    planned_users: int | None  # tunes anytime-valid intervals; None for fixed-horizon ones
    shares: Sequence[float] = ()  # the arms' planned shares
    unassigned_groups: tuple[int, ...] = ()  # NO_ARM and TWO_ARMS, if an arm may have lost those
    summaries: dict[SubgroupKey, Summary] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)  # of the results over all users
    adjusted_metrics: set[str] = field(default_factory=set)  # by CUPED, in an overall result

    @cached_property
    def heavy_user_thresholds(self) -> Mapping[tuple[str, int], float]:
        """The threshold for heavy users, by metric and side, if any user is above it."""
        return robustness.compute_heavy_user_thresholds(self.samples, self.metric_specs)

    def get_overall_summary(self, metric: str, arm_name: str) -> Summary:
        """Return the summary of all of an arm's users. Call `compute_results` first."""
        return self.summaries[SubgroupKey(metric, OVERALL_SLICE, (self.arm_names.index(arm_name),))]

    def compute_results(self, slices: Sequence[Slice]) -> list[MetricLift]:
        """Return the overall results and then each slice's, ordered by metric and then arm."""
        arms = range(len(self.arm_names))
        level = compute_bonferroni_level(self.level, len(arms) - 1)
        slice_level = compute_bonferroni_level(level, max(self._count_tested_slices(slices), 1))
        levels = {OVERALL_SLICE: level} | dict.fromkeys(slices, slice_level)
        generators = [
            self._compute_result(spec, slice_key, arm, levels[slice_key])
            for slice_key, spec, arm in product(levels, self.metric_specs, arms[1:])
        ]
        results: dict[int, MetricLift] = {}
        while len(results) < len(generators):
            subgroups: list[SubgroupKey] = []
            for index, generator in enumerate(generators):
                try:
                    subgroups += next(generator)
                except StopIteration as done:
                    results.setdefault(index, done.value)
            if subgroups:
                self.summaries.update(self.compute_summaries(dict.fromkeys(subgroups)))
        return [results[index] for index in range(len(generators))]

    def compute_summaries(self, subgroups: Collection[SubgroupKey]) -> dict[SubgroupKey, Summary]:
        """Summarize each of `subgroups` from the samples."""
        quantiles = {spec.name: spec.quantile for spec in self.metric_specs if spec.quantile}
        return summarize_subgroups(self.samples, subgroups, quantiles)

    def _count_tested_slices(self, slices: Sequence[Slice]) -> int:
        """Count the slices in which the control and another arm have enough users for a verdict."""
        if not slices:
            return 0
        arms = range(len(self.arm_names))

        def count_members(sample: UserSample) -> NDArray[np.intp]:
            return np.array([[len(sample.get_members(key, arm)) for arm in arms] for key in slices])

        sizes = self.samples.aggregate(count_members)
        return int(
            (np.minimum(sizes[:, 0], sizes[:, 1:].max(axis=1)) >= power.MIN_UNIT_COUNT).sum()
        )

    def _compute_result(
        self, spec: MetricSpec, slice_key: Slice, arm: int, level: float
    ) -> SummaryRequests[MetricLift]:
        subgroup = SubgroupKey(spec.name, slice_key, (0, arm))
        pair = ArmPair(spec, subgroup, self.summaries, level, self.planned_users)
        arms = yield from pair.estimate_arms()
        if slice_key == OVERALL_SLICE and arms[0].shared_variance > 0:
            self.adjusted_metrics.add(spec.name)
        estimate = pair.estimate_difference(*arms)
        result = self._build_result(pair, arms, estimate)
        # `cost` can price any overall interval, while a slice's lower bound decides only its win.
        if result.is_invalid or (slice_key != OVERALL_SLICE and result.verdict != Verdict.BETTER):
            return result
        thresholds = self.heavy_user_thresholds
        adjustments = yield from robustness.trim_heavy_users(pair, arms, estimate, thresholds)
        if result.margin < 0:
            adjustments += yield from robustness.add_worst_user(pair, arms)
        adjustments += robustness.include_margin_error(pair, arms, result)
        if self.unassigned_groups and slice_key == OVERALL_SLICE:
            adjustments += yield from robustness.restore_unassigned_users(
                pair, arms, self.unassigned_groups, self.arm_names, self.shares
            )
        result, checks = apply_adjustments(result, adjustments)
        if spec.checks_numerator and result.verdict in (Verdict.BETTER, Verdict.INCONCLUSIVE):
            checks += yield from robustness.check_numerator(pair, result)
        if slice_key == OVERALL_SLICE:
            self.checks.extend(checks)
        return apply_checks(result, checks)

    def _build_result(self, pair: ArmPair, arms: ArmEstimates, estimate: Difference) -> MetricLift:
        """Return the result of the unadjusted interval."""
        spec, subgroup, level = pair.spec, pair.subgroup, pair.level
        champion, challenger = arms
        margin = spec.margin
        if spec.is_margin_relative:
            margin = margin * abs(champion.value) if abs(champion.value) > 0 else 0.0
        low, high = sorted((spec.sign * estimate.low, spec.sign * estimate.high))
        min_user_count = min(champion.user_count, challenger.user_count)
        unit_count = champion.user_count + challenger.user_count
        noun = f"users in each arm with enough to measure {spec.name}"
        checks = [check_unit_count(min_user_count, noun)]
        if spec.direction is None:
            message = f"The direction of {spec.name} is unknown. Pass --higher or --lower."
            checks.append(Check(METRIC_DIRECTION_CHECK, Status.INCONCLUSIVE, message))
        verdict = decide_verdict(low, high, margin, checks).verdict
        if verdict == Verdict.INCONCLUSIVE and not (champion.value or challenger.value):
            message = f"{spec.name} is 0 in both arms: it never happened, or could not have yet."
            checks.append(Check(ZERO_METRIC_CHECK, Status.INCONCLUSIVE, message))
        smallest_gap = units_needed = None
        if not self.planned_users:
            smallest_gap = power.compute_minimum_detectable_effect(
                estimate.standard_error, min_user_count, estimate.degrees_of_freedom, level, margin
            )
            if min_user_count >= 2:
                units_needed = power.compute_required_units(
                    spec.sign * estimate.value - margin, estimate.standard_error, unit_count, level
                )
        return MetricLift(
            model=self.arm_names[subgroup.arms[1]],
            metric=spec.name,
            slice=slice_to_dict(subgroup.slice),
            units=unit_count,
            champion=champion.value,
            challenger=challenger.value,
            gap=estimate.value,
            low=estimate.low,
            high=estimate.high,
            **decide_verdict(low, high, margin, checks)._asdict(),
            level=level,
            margin=margin,
            smallest_gap=smallest_gap,
            units_needed=units_needed,
            lift=estimate.lift,
            lift_low=estimate.lift_low,
            lift_high=estimate.lift_high,
            lower_is_better=spec.lower_is_better,
            spread=math.sqrt(champion.delta_variance * pair.get_summaries()[0].row_count),
        )
