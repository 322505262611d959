"""Analyzing a split test's log as far as it has been written."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import polars as pl

from unseat.abtest.analysis import split
from unseat.abtest.result import ExperimentReport
from unseat.abtest.users import ARM, TIME, USER
from unseat.clock import now
from unseat.errors import InputError, NoDataError, quote_value
from unseat.formatting import format_timestamp
from unseat.promotion.checks import LOG_COVERAGE_CHECK
from unseat.promotion.exposure import Exposure, load_steps
from unseat.promotion.exposure_coverage import (
    ExposureGap,
    check_exposure_coverage,
    find_exposure_gaps,
)
from unseat.promotion.log_coverage import check_log_coverage, find_stalled_arm, read_experiment_rows
from unseat.promotion.option_names import translate_option_errors
from unseat.promotion.policy import Split, get_directions
from unseat.promotion.project import Project
from unseat.promotion.ramp import get_look_options
from unseat.results import Check, Status
from unseat.stats.unpaired import compute_sample_ratio_p
from unseat.tables import cells
from unseat.tables.table import Field, Table
from unseat.tables.times import parse_time_cells

LOAD_COLUMN = "rps_per_instance"
SAMPLE_RATIO_P = 1e-6  # small enough that hourly analyses do not reach it by chance


class LiveReport(NamedTuple):
    """One analysis of a test. It is final, and not sequential, once the log covers the horizon."""

    record: ExperimentReport
    log_end: datetime  # or the end of the exposures, if they are behind the log
    peak_load: float | None = None  # on an instance of the challenger, if the log has it
    stalled_arm: str | None = None  # has almost no rows in the last `split.patience`
    has_stale_exposures: bool = False


class _Snapshot(NamedTuple):
    table: Table
    exposures: Table | None
    exposure_gaps: list[ExposureGap]
    has_file_errors: bool
    exposures_end: datetime | None = None  # set if later events must not be analyzed


def get_tail_metric(split_config: Split) -> str:
    """Return the name of the metric that `latency_tolerance_ms` applies to."""
    return f"p{split_config.percentile}(latency_ms)"


def read_live_report(project: Project, exposure: Exposure, can_be_final: bool) -> LiveReport:
    """Analyze one step's part of the log, with the test's preregistered config."""
    split_config, config = exposure.split_config, exposure.config
    if now() < exposure.start:
        raise NoDataError(f"This step's events count from {format_timestamp(exposure.start)}.")
    with translate_option_errors("split"), ExitStack() as stack:
        logs = [
            stack.enter_context(project.open_log(path, split_config.columns))
            for path in filter(None, (split_config.log, split_config.exposures))
        ]
        table, exposures = logs[0].table, logs[1].table if split_config.exposures else None
        _validate_columns(table, exposures)
        has_file_errors = any(log.table.counts.file_errors for log in logs)
        gaps: list[ExposureGap] = []
        if exposures and can_be_final:
            began_at = load_steps(project.state, exposure.event.experiment)[0].began_at
            gaps = find_exposure_gaps(table, exposures, config.experiment_id, began_at, now())
        snapshot = _Snapshot(table, exposures, gaps, has_file_errors)
        report = _analyze_snapshot(project, exposure, snapshot, can_be_final)
        is_later_step = exposure.event.step_index > 0
        if exposures and is_later_step and has_severe_ratio_mismatch(exposure, report.record):
            # Past the last exposure, users whom this step moved still have their earlier arm.
            chunks = read_experiment_rows(exposures, config.experiment_id, {})
            exposures_end = max(chunks.aggregate(lambda rows: rows[TIME].top_k(1).to_list()))
            if exposures_end <= exposure.start:
                start = format_timestamp(exposure.start)
                raise NoDataError(f"{exposures.name} has no exposure after {start}.")
            if exposures_end < min(now(), exposure.end):
                snapshot = snapshot._replace(exposures_end=exposures_end)
                report = _analyze_snapshot(project, exposure, snapshot, can_be_final)
        checks = [check for log in logs for check in log.check_skipped_rows(exposure.start)]
    champion, challenger = str(exposure.event.champion), exposure.event.model
    return report._replace(record=_rename_arms(report.record, checks, champion, challenger))


def has_severe_ratio_mismatch(exposure: Exposure, record: ExperimentReport) -> bool:
    """Return whether the arms' user counts are so far from the fraction that harm could hide."""
    user_counts, fraction = [group.users for group in record.groups], exposure.event.fraction
    return compute_sample_ratio_p(user_counts, [1 - fraction, fraction]) < SAMPLE_RATIO_P


def _analyze_snapshot(
    project: Project, exposure: Exposure, snapshot: _Snapshot, can_be_final: bool
) -> LiveReport:
    table, exposures, gaps, has_file_errors, exposures_end = snapshot
    end, config = exposure.end, exposure.config
    events_end = table.get_max_time(TIME)
    stalled_at = next((gap.start for gap in gaps if not gap.end), None)
    log_end = min(filter(None, (events_end, stalled_at, exposures_end)))
    as_of, is_final = min(now(), log_end, end), False
    checks: list[Check] = []
    exposures_name = exposures.name if exposures else ""
    if exposure.is_last_step and now() >= end:
        checks.append(
            check_exposure_coverage(exposures_name, gaps, exposure.start, end)
            or check_log_coverage(table, exposure.start, end, config.experiment_id)
        )
        # An unreadable file can still be restored.
        is_final = can_be_final and as_of >= end and checks[0].passed and not has_file_errors
    is_current_ramp_step = can_be_final and not exposure.is_last_step
    if is_current_ramp_step and as_of >= exposure.began_at + exposure.ramp_interval:
        interval_start = max(as_of - exposure.ramp_interval, exposure.start)
        checks.append(
            check_exposure_coverage(exposures_name, gaps, interval_start, as_of)
            or _check_step_coverage(table, exposure, as_of)
        )
    cutoff = min(now(), end, exposures_end or end)
    record = _analyze_tables(project, exposure, (table, exposures), cutoff, is_final)
    stalled_arm = None
    if not is_final and (since := as_of - exposure.log_timeout) > exposure.start:
        stalled_arm = find_stalled_arm(table, since, as_of, config, exposure.control_arm)
    has_final_load = is_final and table.has_column(LOAD_COLUMN)
    peak_load = _measure_peak_load(table, exposures, exposure) if has_final_load else None
    record = replace(record, checks=(*record.checks, *checks))
    return LiveReport(record, log_end, peak_load, stalled_arm, log_end < events_end)


def _validate_columns(table: Table, exposures: Table | None) -> None:
    if table.has_column("users") and not table.has_column(TIME):
        raise InputError(
            f"{table.name} has a column 'users' and no 'timestamp', so it is a summary, on which "
            "the gate's checks cannot run. Set split.log to a log with a row per event."
        )
    if not (table.has_column(ARM) or (exposures and exposures.has_column(ARM))):
        raise InputError(
            f"{table.name} has no column 'arm', so nothing shows that the challenger was "
            "served. Log control or treatment with each event, or set split.exposures."
        )


def _analyze_tables(
    project: Project,
    exposure: Exposure,
    tables: tuple[Table, Table | None],
    as_of: datetime,
    is_final: bool,
) -> ExperimentReport:
    split_config = exposure.split_config
    guardrails = dict(split_config.guardrails)
    if split_config.latency_tolerance_ms:
        guardrails[get_tail_metric(split_config)] = split_config.latency_tolerance_ms
    directions = get_directions(split_config)
    record = split(
        tables[0],
        exposures=tables[1],
        experiment=exposure.config,
        control=exposure.control_arm,
        as_of=as_of,
        metrics=split_config.metric,
        guardrails=guardrails,
        lower=[name for name in directions if directions[name] == "lower"],
        higher=[name for name in directions if directions[name] == "higher"],
        progress=project.progress,
        **get_look_options(exposure, is_final)._asdict(),
        **split_config.model_dump(include={"assignment", "margin", "slices", "columns", "unit"}),
    )
    if split_config.assignment == "logged" and record.treatment.arm != exposure.challenger_arm:
        raise InputError(
            f"{tables[0].name} has the arm {quote_value(record.treatment.arm)}, and the test's "
            f"split.challenger_arm is {quote_value(exposure.challenger_arm)}. Log that name, or "
            "withdraw the challenger, correct the key and name it again."
        )
    return record


def _check_step_coverage(table: Table, exposure: Exposure, as_of: datetime) -> Check:
    """Check that the log covers the latest `ramp_interval`, or else the whole step.

    The first lets a step recover from a gap, and the second tells quiet nights from gaps.
    """
    config, interval = exposure.config, exposure.ramp_interval
    if arm := find_stalled_arm(table, as_of - interval / 4, as_of, config, exposure.control_arm):
        reason = f"{table.name} has almost no recent rows of {arm}."
        return Check(LOG_COVERAGE_CHECK, Status.INCONCLUSIVE, reason)
    start = max(as_of - interval, exposure.start)
    if (check := check_log_coverage(table, start, as_of, config.experiment_id)).passed:
        return check
    return check_log_coverage(table, exposure.start, as_of, config.experiment_id)


def _measure_peak_load(table: Table, exposures: Table | None, exposure: Exposure) -> float:
    arm_fields = {ARM: Field(ARM, cells.cast_to_text), TIME: Field(TIME, parse_time_cells)}
    is_in_period = pl.col(TIME).is_between(exposure.start, exposure.end)
    is_treatment = pl.col(ARM) != exposure.control_arm
    fields = {LOAD_COLUMN: Field(LOAD_COLUMN, cells.parse_sparse_numbers), **arm_fields}
    if exposures and exposures.has_column(ARM):
        user_field = {USER: Field(USER, cells.parse_ids)}
        chunks = read_experiment_rows(exposures, exposure.config.experiment_id, user_field)
        rows = pl.concat(chunks).filter(pl.col(TIME) <= exposure.end)
        last_arms = rows.group_by(USER).agg(pl.col(ARM).get(pl.col(TIME).arg_max()))
        fields |= user_field
        del fields[ARM]
        is_treatment = pl.col(USER).is_in(last_arms.filter(is_treatment)[USER].implode())
    loads = pl.concat(
        chunk.filter(is_treatment, is_in_period)[LOAD_COLUMN] for chunk in table.read_chunks(fields)
    )
    return loads.quantile(0.99) or 0


def _rename_arms(
    record: ExperimentReport, log_checks: list[Check], champion: str, challenger: str
) -> ExperimentReport:
    """Rename the arms to their models' tags, and append `log_checks`."""
    arm = record.treatment.arm
    checks = (
        replace(check, model=challenger, reason=check.reason.replace(arm, challenger, 1))
        if check.model
        else check
        for check in record.checks
    )
    return replace(
        record,
        champion=champion,
        results=tuple(replace(result, model=challenger) for result in record.results),
        checks=(*checks, *log_checks),
        groups=(replace(record.control, arm=champion), replace(record.treatment, arm=challenger)),
        by_day=tuple(day | {"model": challenger} for day in record.by_day),
    )
