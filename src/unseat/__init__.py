"""Decide whether a challenger model should replace the champion."""

# Each name is imported when first used, so that assignment loads no Polars.
lazy from unseat.abtest.analysis import split
lazy from unseat.abtest.assignment import (
    ExperimentConfig,
    ExperimentGroup,
    assign_group,
    assign_groups,
    bucket_of,
)
lazy from unseat.abtest.planning import plan
lazy from unseat.abtest.result import ExperimentReport, GroupMetrics, Plan
lazy from unseat.backtest.analysis import replay
lazy from unseat.backtest.result import Replay
lazy from unseat.comparison.analysis import compare
lazy from unseat.comparison.result import Comparison
lazy from unseat.conversion.result import Conversion
lazy from unseat.conversion.ubi import convert_ubi
lazy from unseat.economics.analysis import cost
lazy from unseat.economics.result import Cost
lazy from unseat.errors import InputError, UnseatError, UserCodeError
lazy from unseat.feed.feed import Feed
lazy from unseat.feed.profiles import ProfileRegistry, RankingProfile
lazy from unseat.loadtest.analysis import shadow
lazy from unseat.loadtest.result import Shadow
lazy from unseat.metrics.ranked import Ranked
lazy from unseat.models.functions import batched
lazy from unseat.promotion.gate import demote, gate, promote
lazy from unseat.promotion.monitor import monitor
lazy from unseat.promotion.result import Decision
lazy from unseat.promotion.scaffold import init
lazy from unseat.promotion.views import history, report, status
lazy from unseat.results import Check, MetricLift, Result, Status, Verdict
lazy from unseat.windows import commands as window

__all__ = [
    "Check",
    "Comparison",
    "Conversion",
    "Cost",
    "Decision",
    "ExperimentConfig",
    "ExperimentGroup",
    "ExperimentReport",
    "Feed",
    "GroupMetrics",
    "InputError",
    "MetricLift",
    "Plan",
    "ProfileRegistry",
    "Ranked",
    "RankingProfile",
    "Replay",
    "Result",
    "Shadow",
    "Status",
    "UnseatError",
    "UserCodeError",
    "Verdict",
    "assign_group",
    "assign_groups",
    "batched",
    "bucket_of",
    "compare",
    "convert_ubi",
    "cost",
    "demote",
    "gate",
    "history",
    "init",
    "monitor",
    "plan",
    "promote",
    "replay",
    "report",
    "shadow",
    "split",
    "status",
    "window",
]
