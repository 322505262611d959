"""The gate's full report: its decision, and then each stage's evidence with its plots."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from unseat.abtest.result import ExperimentReport
from unseat.economics.result import Cost
from unseat.formatting import format_timestamp
from unseat.inference.report import STYLE_BY_OUTCOME
from unseat.loadtest.result import Shadow
from unseat.promotion.checks import VALIDITY_CHECK
from unseat.promotion.report import build_decision_page, build_trial_tables
from unseat.promotion.stages.registry import STAGES
from unseat.render.chart import Chart
from unseat.render.page import Block, Page, Section, Table, Text
from unseat.results import Record, Status

if TYPE_CHECKING:
    from unseat.promotion.result import Decision

STATUS_LABELS = {Status.PASS: "yes", Status.FAIL: "no", Status.INCONCLUSIVE: "not yet known"}


def build_full_report_page(decision: Decision) -> list[Block | Section | Chart]:
    """Build the full report: decision, cost, each stage's evidence, checklist and history."""
    summary_page = build_decision_page(replace(decision, report=None))
    checklist = [
        block for block in summary_page if isinstance(block, Table) and block.title == "Checklist"
    ]
    page: list[Block | Section | Chart] = [
        block for block in summary_page if block not in checklist
    ]
    cost_records = [
        item for stage in decision.stages for item in stage.evidence if isinstance(item, Cost)
    ]
    if decision.stages:
        page.insert(2, _build_summary_table(decision))
    if cost_records:  # the decision used the last one
        page.append(Section("Is it worth its cost?"))
        page += _remove_check_tables(cost_records[-1].build_page())
    for stage in decision.stages:
        stage_evidence = [item for item in stage.evidence if not isinstance(item, Cost)]
        if stage_evidence:
            page.append(Section(STAGES[stage.name].heading))
        for evidence in stage_evidence:
            blocks = _remove_check_tables(evidence.build_page())
            if isinstance(evidence, ExperimentReport) and decision.outcome == "invalid":
                blocks[0] = Text("Invalid: these estimates decide nothing.", "unsure", True)
            elif isinstance(evidence, ExperimentReport) and evidence.sequential:
                message = "Interim: only harm is decided before the horizon."
                blocks[0] = Text(message, "unsure", True)
            page += [*blocks[:2], *_build_charts(evidence), *blocks[2:]]
    page += [Section("Every check"), *checklist] if checklist else []
    page += [Section("History"), *build_trial_tables(decision.history)] if decision.history else []
    return [*page, Text(f"Decided on {format_timestamp(decision.at)} UTC.")]


def _build_summary_table(decision: Decision) -> Table:
    rows = []
    for stage in decision.stages:
        unmet = [check for check in stage.checks if not check.passed]
        candidates = (
            unmet
            or [check for check in stage.checks if check.name == STAGES[stage.name].summary_check]
            or stage.checks
        )
        summary_check = min(candidates, key=lambda check: check.status != Status.FAIL)
        answer = Text(STATUS_LABELS[stage.status], STYLE_BY_OUTCOME[stage.status])
        if summary_check.name == VALIDITY_CHECK:
            answer = Text("not measured", "unsure")
        rows.append([Text(STAGES[stage.name].heading), answer, Text(summary_check.reason)])
    return Table("At a glance", ["question", "answer", "reason"], "<<<", rows)


def _remove_check_tables(page: Page) -> list[Block]:
    return [
        block
        for block in page
        if not (isinstance(block, Table) and block.title in ("Checks", "Claims"))
    ]


def _build_charts(record: Record) -> Iterator[Chart]:
    if isinstance(record, Shadow):
        curves = {pool.model: pool.loads[0].curve for pool in record.pools}
        budget = None if record.budget_ms is None else ("budget", record.budget_ms)
        yield Chart("Latency in ms, by percentile", curves, budget)
    elif isinstance(record, ExperimentReport) and len(record.by_day) > 1:
        arms = {
            arm: {day["day"][5:]: day[arm] for day in record.by_day}
            for arm in ("champion", "challenger")
        }
        yield Chart(f"{record.by_day[0]['metric']} by day", arms)
