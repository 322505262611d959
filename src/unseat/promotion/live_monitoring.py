"""Monitoring the live A/B test for harm, invalidity and its horizon.

Every run does this first. It needs only the ledger and the log, so that a broken policy, window,
model file or registry cannot leave a harmful challenger serving.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from unseat.abtest import validity as split_checks
from unseat.abtest.checks import ASSIGNMENT_CHECK, GUARDRAIL_CHECK, USERS_IN_TWO_ARMS_CHECK
from unseat.abtest.result import ExperimentReport
from unseat.clock import now
from unseat.errors import InputError, NoDataError
from unseat.formatting import format_number, format_timestamp
from unseat.inference.checks import SLICE_HARM_CHECK, UNITS_CHECK
from unseat.promotion import events, ramp
from unseat.promotion.checks import (
    EXPOSED_CHECK,
    HARM_CHECK,
    HORIZON_CHECK,
    LOG_COVERAGE_CHECK,
    RAMP_CHECK,
    TAIL_LATENCY_CHECK,
    TRAFFIC_CHECK,
    WIN_CHECK,
)
from unseat.promotion.exposure import Exposure, load_exposure, load_steps
from unseat.promotion.live_report import (
    LiveReport,
    get_tail_metric,
    has_severe_ratio_mismatch,
    read_live_report,
)
from unseat.promotion.model_versions import try_compute_digest
from unseat.promotion.policy import Split, get_directions
from unseat.promotion.project import Project
from unseat.promotion.stage_context import Observation, StageResult
from unseat.promotion.state import GateState
from unseat.results import Check, Result, Status, check_gain_margin, deserialize, format_slice
from unseat.results.catalogue import CATALOGUE
from unseat.tables.checks import LOG_ROWS_CHECK

HARM_CHECKS = (HARM_CHECK, GUARDRAIL_CHECK, SLICE_HARM_CHECK, TAIL_LATENCY_CHECK)
LOG_CHECKS = (LOG_COVERAGE_CHECK, LOG_ROWS_CHECK, RAMP_CHECK, TRAFFIC_CHECK)
ASSIGNMENT_CHECKS = (ASSIGNMENT_CHECK, USERS_IN_TWO_ARMS_CHECK)
MISASSIGNED_USERS, MISASSIGNED_SHARE = 20, 0.05  # past both, a test is invalid before its horizon


def observe_test(project: Project, exposed: events.Exposed) -> Observation:
    """Analyze the latest step of a test, and its earlier steps, whose rows may arrive late."""
    state, policy = project.state, project.find_policy()
    steps = load_steps(state, exposed.experiment, policy.split if policy else None)
    exposure = steps[-1]
    observation, report = _observe_step(project, exposure)
    if observation.stage_result.outcome is events.Rejected:
        return observation
    for period in ramp.list_earlier_periods(steps):
        earlier, earlier_report = _observe_step(project, period)
        if earlier.stage_result.outcome is events.Rejected or (
            earlier.record and _find_possible_harm(earlier.record)
        ):
            return earlier
        if not exposure.is_confirmed:  # the last period is the one that is serving
            observation.error = earlier.error
            report = earlier_report and earlier_report._replace(stalled_arm=None)

    if not exposure.is_confirmed:
        reason = "Waiting for the expose command, and any that is due before it, to succeed."
        check = Check(EXPOSED_CHECK, Status.INCONCLUSIVE, reason)
        error = observation.error if exposed.step_index else None
        observation = Observation(exposure, StageResult(exposed.stage, [check]), error=error)
        if not exposed.step_index:
            return observation
    elif observation.stage_result.is_complete or observation.stage_result.is_final:
        return observation
    if report and not observation.error:
        _check_ramp_step(observation, report)
    _apply_timeouts(state, observation, report)
    return observation


def _check_ramp_step(observation: Observation, report: LiveReport) -> None:
    """Set `observation.can_advance`, and add the cause of a delay to the check `ramp`."""
    exposure, checks = observation.exposure, observation.stage_result.checks
    if not exposure.is_confirmed:
        observation.can_advance = ramp.is_log_current(exposure, report.log_end)
    elif not exposure.is_last_step:
        record = report.record
        defects = _list_data_defects(_list_checks(exposure, record), record)
        blocker = _find_log_problem(observation, report)[0] or ramp.find_step_blocker(
            exposure, record.results[0], report.log_end, defects
        )
        observation.can_advance = not blocker
        checks[0] = replace(checks[0], reason=f"{checks[0].reason} {blocker or 'It is complete.'}")
        if blocker and report.has_stale_exposures:
            reason = f"{checks[0].reason} {exposure.split_config.exposures} is behind the log."
            checks[0] = replace(checks[0], reason=reason)


def _observe_step(project: Project, exposure: Exposure) -> tuple[Observation, LiveReport | None]:
    """Analyze one step's log, or load its final evidence, which is computed only once."""
    state, exposed = project.state, exposure.event
    observation = Observation(exposure, StageResult(exposed.stage))
    if evidence := state.find_final_evidence(exposed):
        observation.link_evidence(evidence)
        _add_final_checks(observation, evidence)
        return observation, None

    report, can_be_final = None, exposure.is_confirmed and not exposure.ended_at
    try:
        report = read_live_report(project, exposure, can_be_final)
    except Exception as error:  # the timeout and the harm checks must run after any error
        observation.error = error
    if report and not report.record.sequential:
        log_digest = try_compute_digest(project, exposure.split_config.log)
        queries = project.read_queries(exposure.split_config.log, exposure.split_config.exposures)
        observation.new_event = evidence = events.Evidence(
            model=exposed.model,
            stage=exposed.stage,
            record_type=ExperimentReport.__name__,
            inputs={
                "test": exposed.id,
                "log": log_digest,
                "peak_load": report.peak_load,
                "queries": queries,
            },
            record=report.record.to_dict(),
        )
        _add_final_checks(observation, evidence)
        return observation, report

    if report:
        _add_interim_checks(observation, report.record)
    for split_config, is_substitute in _list_fallback_configs(state, observation):
        if observation.stage_result.is_final:
            break
        if not (fallback := _try_read_report(project, exposure, split_config)):
            continue
        if is_substitute:
            report = fallback
            _add_interim_checks(observation, report.record)
        elif _shows_harm(_list_checks(exposure, fallback.record)):
            observation = Observation(exposure, StageResult(exposed.stage))
            _add_interim_checks(observation, fallback.record)
    return observation, report


def _list_fallback_configs(state: GateState, observation: Observation) -> list[tuple[Split, bool]]:
    """Return the configs to read after the test's own, in order, and whether each is a substitute.

    A substitute's report serves as the interim report. Any other is used only if it shows harm.
    """
    current, error = observation.exposure.split_config, observation.error
    registered = load_exposure(state, observation.exposure.event).split_config
    sources = [
        current,
        current.model_copy(update=registered.model_dump(include={"log", "exposures", "columns"})),
    ]
    substitutes, reduced = [], []
    if isinstance(error, NoDataError) and current.guardrails:  # a signal may have no event yet
        substitutes = [current.model_copy(update={"guardrails": {}})]
    if error:  # one missing column, or one unknown direction, must not hide the rest
        directions = get_directions(current)
        single_guardrails = [
            {metric: tolerance}
            for metric, tolerance in current.guardrails.items()
            if directions.get(metric.partition("=")[0].strip())
        ]
        minimal_update: dict[str, Any] = {"slices": [], "latency_tolerance_ms": None}
        reduced = [
            source.model_copy(update=minimal_update | {"guardrails": guardrails})
            for source in sources
            for guardrails in [{}, *single_guardrails]
        ]
    configs = [*substitutes, *sources, *reduced]
    return [
        (config, config in substitutes)
        for index, config in enumerate(configs)
        if config not in (current, *configs[:index])
    ]


def _try_read_report(project: Project, exposure: Exposure, config: Split) -> LiveReport | None:
    with suppress(Exception):
        return read_live_report(project, replace(exposure, split_config=config), can_be_final=False)
    return None


def _shows_harm(checks: list[Check]) -> bool:
    return any(check.name in HARM_CHECKS and check.status == Status.FAIL for check in checks)


def _add_interim_checks(observation: Observation, record: ExperimentReport) -> None:
    """Add the checks before the horizon, when only harm and broken assignment are final."""
    exposure, stage_result = observation.exposure, observation.stage_result
    observation.record, checks = record, _list_checks(exposure, record)
    stage_result.attach_interim_evidence(record)
    if exposure.is_last_step:
        reason = (
            f"The test has {record.results[0].units:,} users, and is read when its log covers the "
            f"time to {format_timestamp(exposure.end)}."
        )
        stage_result.checks.append(Check(HORIZON_CHECK, Status.INCONCLUSIVE, reason))
    else:
        event, user_count = exposure.event, record.treatment.users
        reason = f"{ramp.describe_step(exposure)}: the challenger has {user_count:,} users."
        values = {"step": event.step_index + 1, "fraction": event.fraction, "users": user_count}
        stage_result.checks.append(Check(RAMP_CHECK, Status.INCONCLUSIVE, reason, values=values))
    stage_result.checks += (
        replace(c, status=Status.INCONCLUSIVE) if c.is_violated and c.name not in HARM_CHECKS else c
        for c in checks
    )
    if stage_result.status != Status.FAIL and (cause := _find_early_invalidity(exposure, record)):
        stage_result.invalidate(cause)


def _add_final_checks(observation: Observation, evidence: events.Evidence) -> None:
    exposure, stage_result = observation.exposure, observation.stage_result
    observation.record = record = deserialize(ExperimentReport, evidence.record)
    checks = _list_checks(exposure, record)
    stage_result.checks += [check_gain_margin(WIN_CHECK, record.results[0]), *checks]
    stage_result.is_complete = True
    if not _shows_harm(checks) and (causes := _list_data_defects(checks, record)):
        stage_result.invalidate(causes[0])


def _list_data_defects(checks: list[Check], record: ExperimentReport) -> list[str]:
    causes = [c.reason for c in checks if not c.passed and not CATALOGUE[c.name].measures_model]
    return causes + [r.reason or "" for r in record.results if r.is_invalid and not r.slice]


def _list_checks(exposure: Exposure, record: ExperimentReport) -> list[Check]:
    checks = [*record.checks, *_check_slice_tail_latency(exposure, record)]
    if is_harmful(result := record.results[0]) and not result.is_invalid:
        reason = f"It does harm: {_describe_loss(result)}"
        checks.append(Check(HARM_CHECK, Status.FAIL, reason, result.model))
    return checks


def is_harmful(result: Result) -> bool:
    """Return whether the whole interval is a loss, and beyond any that the margin tolerates."""
    return UNITS_CHECK not in result.blocked_by and result.gain_interval[1] < min(result.margin, 0)


def _describe_loss(result: Result) -> str:
    scope = f" for {format_slice(result.slice)}" if result.slice else ""
    interval = f"{format_number(result.low)} to {format_number(result.high)}"
    return f"{result.metric} moved by {format_number(result.gap)}{scope} ({interval})."


def _check_slice_tail_latency(exposure: Exposure, record: ExperimentReport) -> Iterator[Check]:
    """Check each slice's tail latency against the tolerance, unless it has too few requests."""
    metric = get_tail_metric(exposure.split_config)
    for result in record.results:
        if result.slice and result.metric == metric and UNITS_CHECK not in result.blocked_by:
            check = split_checks.check_guardrail_tolerance(result)
            reason = f"For {format_slice(result.slice)}: {check.reason}"
            yield replace(check, name=TAIL_LATENCY_CHECK, reason=reason)


def _find_early_invalidity(exposure: Exposure, record: ExperimentReport) -> str | None:
    user_counts = [group.users for group in record.groups]
    if has_severe_ratio_mismatch(exposure, record):
        return (
            f"The arms hold {user_counts[0]:,} and {user_counts[1]:,} users, so far from the "
            "plan that harm could not be seen."
        )
    limit = max(MISASSIGNED_USERS, MISASSIGNED_SHARE * sum(user_counts))
    for check in record.checks:
        if check.name in ASSIGNMENT_CHECKS and check.values["users"] > limit:
            return check.reason
    return _find_possible_harm(record)


def _find_possible_harm(record: ExperimentReport) -> str | None:
    """Describe harm in invalid evidence, which rejects no model, but must stop its test."""
    decision_metric = record.results[0].metric
    for result in record.results:
        is_monitored = not result.slice or result.metric == decision_metric
        if is_monitored and result.is_invalid and is_harmful(result):
            return f"It may do harm: {_describe_loss(result)} {result.reason or ''}".strip()
    return None


def _find_log_problem(
    observation: Observation, report: LiveReport | None
) -> tuple[str | None, datetime | None]:
    """Return why the log is unusable, if it is, and its last timestamp if it is stale."""
    exposure, split_config = observation.exposure, observation.exposure.split_config
    if not report:
        error = observation.error
        return error.cli_message if isinstance(error, InputError) else str(error), None
    if min(now(), exposure.end) - report.log_end > exposure.log_timeout:
        last_time = format_timestamp(report.log_end)
        problem = f"{split_config.log} has no row after {last_time}."
        if report.has_stale_exposures:
            problem = f"{split_config.exposures} lacks the log's new users after {last_time}."
        return problem, report.log_end
    if arm := report.stalled_arm:
        problem = (
            f"{split_config.log} has almost no rows of {arm} in its last {split_config.patience}."
        )
        return problem, None
    return None, None


def _apply_timeouts(state: GateState, observation: Observation, report: LiveReport | None) -> None:
    """Invalidate a test whose log is unusable, or short of the horizon, for `log_timeout`."""
    exposure, stage_result = observation.exposure, observation.stage_result
    split_config, error = exposure.split_config, observation.error
    problem, log_end = _find_log_problem(observation, report)
    if isinstance(error, NoDataError):
        reason = f"Waiting for traffic of the experiment {exposure.event.experiment}: {error}"
        stage_result.checks.append(Check(TRAFFIC_CHECK, Status.INCONCLUSIVE, reason))
        observation.error = None
    if problem and (report or observation.error):
        stage_result.checks.append(Check(TRAFFIC_CHECK, Status.INCONCLUSIVE, problem))

    exposed, has_rows = exposure.event, bool(report or observation.error)
    last_event = state.find_last_event(events.LogEvent, exposed_id=exposed.id)
    outage = last_event if isinstance(last_event, events.LogUnavailable) else None
    # The timeout restarts when the log advances, which includes getting its first rows.
    has_advanced = outage and (outage.log_end != log_end or (has_rows and not outage.has_rows))
    if problem and (not outage or has_advanced):
        outage = None
        observation.new_event = events.LogUnavailable(
            model=exposed.model,
            exposed_id=exposed.id,
            reason=problem,
            log_end=log_end,
            has_rows=has_rows,
        )
    elif outage and not problem:
        observation.new_event = events.LogRecovered(model=exposed.model, exposed_id=exposed.id)
    if problem and outage and now() - outage.at >= exposure.log_timeout:
        reason = (
            f"Its log was unusable for {split_config.patience}, so harm could not be seen. "
            f"{problem}"
        )
        stage_result.invalidate(reason)
    elif now() > exposure.deadline + exposure.log_timeout and not observation.can_advance:
        reason = (
            f"Its {'log' if exposure.is_last_step else 'ramp step'} was still incomplete "
            f"{split_config.patience} after {format_timestamp(exposure.deadline)}."
        )
        causes = [c.reason for c in stage_result.checks if c.name in LOG_CHECKS and not c.passed]
        stage_result.invalidate(" ".join([reason, *causes[:1]]))
