"""Evaluation of an A/B test from a summary of each arm."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import override

import numpy as np

from unseat.abtest import checks, validity
from unseat.abtest.arms import ArmComparison
from unseat.abtest.design import ExperimentDesign
from unseat.abtest.measurement import ArmTotals, build_group_metrics
from unseat.abtest.result import ExperimentReport
from unseat.abtest.summary_table import ROUNDING_SHARE, ArmMoments, SummaryTable
from unseat.execution.embedded import EmbeddedEngine
from unseat.inference.checks import UNIT_CHOICE_CHECK
from unseat.inference.verdicts import apply_checks
from unseat.results import Check, Status
from unseat.stats.measures import SubgroupKey
from unseat.stats.summaries import Summary

ROW_CHECKS = (
    checks.USERS_IN_TWO_ARMS_CHECK,
    checks.ASSIGNMENT_CHECK,
    checks.USERS_WITHOUT_ARM_CHECK,
    checks.REPEATED_ROWS_CHECK,
    checks.MISSING_EVENTS_CHECK,
    checks.SIGNALS_CHECK,
    checks.HEAVY_USERS_CHECK,
)


@dataclass(frozen=True)
class _SummaryComparison(ArmComparison):
    """A comparison that has each arm's moments, and no samples."""

    moments: Mapping[tuple[str, int], ArmMoments] = field(kw_only=True)  # by metric and arm index

    @property
    @override
    def heavy_user_thresholds(self) -> Mapping[tuple[str, int], float]:
        return {}

    @override
    def compute_summaries(self, subgroups: Collection[SubgroupKey]) -> dict[SubgroupKey, Summary]:
        return {
            key: _summarize_moments(self.moments[key.metric, key.arms[0]], key) for key in subgroups
        }


def evaluate_summary(source: SummaryTable, design: ExperimentDesign) -> ExperimentReport:
    """Compare every arm of `source` with the control, and list the checks that cannot run."""
    arms = design.order_arms(design.arms.validate_names(source.user_counts))
    shares, config = design.compute_planned_shares(arms), design.config
    user_counts = [source.user_counts[arm] for arm in arms]
    specs = [design.build_metric_spec(metric, is_ratio=False) for metric in design.metrics.values()]
    moments_by_metric = {
        spec.name: source.read_moments(metric, 0 if spec.is_margin_relative else spec.margin)
        for spec, metric in zip(specs, design.metrics.values(), strict=True)
    }
    comparison = _SummaryComparison(
        arms,
        EmbeddedEngine().parallelize([]),
        specs,
        config.level,
        config.planned_users if config.sequential else None,
        moments={
            (name, arms.index(arm)): moments
            for name, arm_moments in moments_by_metric.items()
            for arm, moments in zip(source.user_counts, arm_moments, strict=True)
        },
    )
    sample_ratio = validity.check_sample_ratio({}, arms, user_counts, shares, "users")
    results = [apply_checks(result, [sample_ratio]) for result in comparison.compute_results([])]
    unit_reason = "Each counted unit is assumed independent, and to be what was randomized."
    row_reason = "Checks that need a row per user cannot run on a summary."
    totals = ArmTotals(np.array([0, 0, *user_counts]), None, None, None, None)
    return ExperimentReport(
        results=tuple(results),
        checks=(
            *validity.merge_checks([sample_ratio], comparison.checks, design.deciding_metrics),
            *validity.check_guardrails(results, design.guardrails),
            *(Check(name, Status.NOT_RUN, row_reason) for name in ROW_CHECKS),
            Check(UNIT_CHOICE_CHECK, Status.NOT_RUN, unit_reason),
        ),
        champion=design.arms.control,
        groups=tuple(build_group_metrics(arms, totals)),
        sequential=config.sequential,
        adjusted=(),
        cap=None,
        by_day=(),
    )


def _summarize_moments(moments: ArmMoments, subgroup: SubgroupKey) -> Summary:
    """Return the summary that the arm's rows would give, with any pseudo-observation added."""
    count, mean, variance = moments
    squared_deviations = variance * (count - 1)
    # Values from 0 to 1 have at most a proportion's variance.
    is_share = 0 <= squared_deviations <= (1 + 2 * ROUNDING_SHARE) * count * mean * (1 - mean)
    if subgroup.pseudo_observation:
        deviation = subgroup.pseudo_observation[0] - mean
        squared_deviations += deviation**2 * count / (count + 1)
        count, mean = count + 1, mean + deviation / (count + 1)
    return Summary(
        row_count=count,
        user_counts=np.array([count]),
        weight=count,
        is_share=is_share,
        values=np.array([mean]),
        delta_covariance=np.array([[squared_deviations / count**2]]),
        jackknife_covariance=np.array([[squared_deviations / count / max(count - 1, 1)]]),
    )
