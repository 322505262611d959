"""The pages for `split` and `plan`."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from unseat.abtest.checks import METRIC_DIRECTION_CHECK
from unseat.formatting import format_number
from unseat.inference.report import (
    build_check_table,
    build_result_summary,
    build_result_tables,
    format_signed_percent,
)
from unseat.render.page import Bar, Cell, Page, Table, Text, compute_axis_limit
from unseat.results import MetricLift, Status

if TYPE_CHECKING:
    from unseat.abtest.result import ExperimentReport, Plan

MAX_DISPLAYED_DAYS = 35


def build_split_page(record: ExperimentReport) -> Page:
    """Build the page: each arm's verdict first, then the results, totals and checks."""
    page: list[Text | Table] = []
    unit_label = f"values of {record.unit}" if record.unit else "users"
    completed_checks = tuple(check for check in record.checks if check.status != Status.NOT_RUN)
    completed = replace(record, checks=completed_checks)
    for result in record.decisions:
        page += build_result_summary(
            completed, result, f"{result.units:,} {unit_label}", _format_lift(result), unit_label
        )
    if skipped := [check for check in record.checks if check.status == Status.NOT_RUN]:
        reasons = " ".join(dict.fromkeys(check.reason for check in skipped))
        page.append(Text(f"Not run: {', '.join(check.name for check in skipped)}. {reasons}"))
    page += build_result_tables(record.results, record.champion)
    page.append(_build_arms_table(record))
    for result in record.decisions:
        days = [day for day in record.by_day if day["model"] == result.model][-MAX_DISPLAYED_DAYS:]
        if len(days) > 1:
            page.append(_build_daily_table(days))
    page += [build_check_table(record.checks), Text(_describe_method(record))]
    return [*page, *(build_plan_page(record.plan)[1:] if record.plan else ())]


def build_plan_page(record: Plan) -> Page:
    """Build the page with the required sample size and duration."""
    days = f" and {record.days:,} days" if record.days else ""
    text = (
        f"To show a lift of {format_signed_percent(record.lift)} on "
        f"{format_number(record.baseline)} with {record.power:.0%} power takes "
        f"{record.users:,} users{days}, {record.fraction:.0%} of them in treatment."
    )
    if record.days:
        text += " That takes new users to arrive at a steady rate. Run whole weeks."
    return [Text(f"Plan for {record.users:,} users{days}.", headline=True), Text(text)]


def _format_lift(result: MetricLift) -> str:
    text = "Lower is better. " if result.lower_is_better else ""
    if math.isfinite(result.lift_low):
        lift, low, high = map(
            format_signed_percent, (result.lift, result.lift_low, result.lift_high)
        )
        text += f"That is a lift of {lift} ({low} to {high})."
    if result.margin and abs(result.champion) > 0:
        share = format_signed_percent(result.margin / abs(result.champion))
        text = f"{text.strip()} The margin is {share} of the control."
    return text.strip()


def _build_arms_table(record: ExperimentReport) -> Table:
    keys = ("users", "views", "clicks", "completions", "returned")
    totals = [key for key in keys if getattr(record.groups[0], key) is not None]
    rows = [
        [Text(group.arm), *(Text(f"{getattr(group, key):,}") for key in totals)]
        for group in record.groups
    ]
    return Table("Arms", ["arm", *totals], "<" + ">" * len(totals), rows)


def _build_daily_table(days: list[dict[str, Any]]) -> Table:
    days = [day for day in days if math.isfinite(day["gap"])] or days[:1]
    axis_limit = compute_axis_limit(day["gap"] for day in days)
    rows: list[list[Cell]] = []
    for day in days:
        gap = day["gap"] if math.isfinite(day["gap"]) else 0
        figures = (Text(format_number(day[key])) for key in ("champion", "challenger", "gap"))
        rows.append(
            [Text(day["day"]), *figures, Bar(gap, gap, gap, 0, "plain").scale_to_axis(axis_limit)]
        )
    title = f"{days[0]['metric']} of {days[0]['model']}, by day"
    return Table(title, ["day", "champion", "challenger", "gap", ""], "<>>><", rows)


def _describe_method(record: ExperimentReport) -> str:
    unit = record.unit or "user"
    sentences = [
        f"Intervals: by {unit}, and valid however often you look."
        if record.sequential
        else f"Intervals: by {unit}, for one look at a planned time. To watch, pass --sequential."
    ]
    if record.adjusted:
        sentences.append(f"Adjusted by CUPED: {', '.join(record.adjusted)}.")
    if record.cap:
        sentences.append(f"Users are capped at the {record.cap:g} quantile.")
    lower = _join_metrics(result for result in record.results if result.lower_is_better)
    unknown = _join_metrics(
        result for result in record.results if METRIC_DIRECTION_CHECK in result.blocked_by
    )
    if unknown:
        sentences.append(f"No verdict on {unknown} without --higher or --lower.")
    if lower:
        sentences.append(f"Lower is better for {lower}, and otherwise higher.")
    else:
        sentences.append("Otherwise higher is better." if unknown else "Higher is better.")
    return " ".join(sentences)


def _join_metrics(results: Iterable[MetricLift]) -> str:
    return ", ".join(dict.fromkeys(result.metric for result in results))
