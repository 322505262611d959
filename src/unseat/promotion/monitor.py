"""`unseat.monitor`: comparing the champion with the retrained baseline, once per cycle."""

from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import Any

from unseat.abtest.analysis import split
from unseat.clock import now
from unseat.datasets.log import TIME
from unseat.economics.analysis import cost
from unseat.errors import InputError, NoDataError
from unseat.execution.embedded import EmbeddedEngine
from unseat.formatting import format_timestamp
from unseat.options import DEFAULT_WORKSPACE, StrPath
from unseat.promotion import training
from unseat.promotion.checks import DRIFT_CHECK, FRESH_DATA_CHECK, MARGIN_CHECK
from unseat.promotion.digests import compute_path_digest
from unseat.promotion.events import CycleMeasured, Demoted
from unseat.promotion.gate import register_baseline
from unseat.promotion.log_coverage import check_log_coverage
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.model_versions import (
    is_trained_by_replay,
    load_model_version,
    verify_model_files,
)
from unseat.promotion.option_names import translate_option_errors
from unseat.promotion.policy import Monitor, get_directions
from unseat.promotion.project import DEFAULT_POLICY_PATH, Project
from unseat.promotion.result import Cycle, MonitorReport
from unseat.promotion.runs import open_gate_run
from unseat.promotion.stages import cost as cost_stage
from unseat.promotion.stages.offline import (
    OVERRIDE_HINT,
    run_offline_comparison,
)
from unseat.promotion.stages.time_range import HELD_OUT_SHARE, get_window_columns, replay_live_log
from unseat.results import Check, ComparisonResult, Result, Status, Verdict, serialize
from unseat.results.catalogue import CATALOGUE, Effect
from unseat.tables.table import Table
from unseat.tables.times import parse_duration_option
from unseat.windows import commands as windows
from unseat.windows.drift import compute_window_unseen_share
from unseat.windows.state import WindowState

MAX_LOSING_CYCLES = 3  # consecutive; 1 would demote most good champions within a year
MAX_KNOWN_SHARE_DROP = 0.2  # the relative fall in the share of known queries that is drift
MIN_UNSEEN_INCREASE = 0.05  # a smaller absolute change is noise, even where few queries are known
MAX_MIX_SHIFT = 0.1


def monitor(
    *,
    policy: StrPath = DEFAULT_POLICY_PATH,
    workspace: StrPath = DEFAULT_WORKSPACE,
    database: StrPath | None = None,
    progress: bool = True,
) -> MonitorReport:
    """Measure the champion's net value over the baseline on new data, and demote it if it is lost.

    Args:
        policy: The path of the policy file.
        workspace: The workspace that holds the ledger.
        database: The URL on which `.sql` logs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to show progress.

    Returns:
        The champion's cycles so far, this run's checks, and whether it was `demoted`.

    Raises:
        InputError: If there is no champion, or the policy is invalid or lacks [monitor].
        UserCodeError: If a model can no longer be scored.

    Example:
        was_demoted = unseat.monitor().demoted
    """
    with open_gate_run(policy, workspace, progress, database) as run:
        project = run.project
        state, champion = project.state, project.state.champion
        baseline, monitor_config = register_baseline(project), project.policy.monitor
        assert monitor_config
        champion_event_id, is_overdue = state.require_champion_event().id, False
        results: tuple[Result, ...] = ()
        if baseline.tag == champion.tag or (
            baseline.source == champion.source and not champion.content
        ):
            reason = "The champion is the baseline, so there is nothing to watch."
            checks = [Check(FRESH_DATA_CHECK, Status.INCONCLUSIVE, reason)]
        else:
            start = _get_cycle_start(project, champion)
            try:
                with translate_option_errors("monitor"):
                    results, checks = _measure_cycle(
                        project, monitor_config, (baseline, champion), start
                    )
                is_overdue = checks[0].status == Status.INCONCLUSIVE
            except NoDataError as error:
                checks = [Check(FRESH_DATA_CHECK, Status.INCONCLUSIVE, error.cli_message)]
                is_overdue = now() - start >= _get_cycle_duration(monitor_config)
        events = list(state.find_events(CycleMeasured, champion_event_id=champion_event_id))[::-1]
        cycles = tuple(
            Cycle(e.at, e.end, e.net_per_1k, e.verdict, e.invalid_reason) for e in events
        )
        thresholds = {}
        if demotion_reason := _find_demotion_reason(cycles):
            thresholds = events[-1].thresholds
            demotion = Demoted(
                model=baseline.tag,
                champion=champion.tag,
                reason=demotion_reason,
                thresholds=thresholds,
            )
            project.record_event(demotion)
        checks += _check_drift(project, monitor_config)
    return MonitorReport(
        results=results,
        checks=(*checks, *run.failures),
        champion=champion.tag,
        baseline=baseline.tag,
        demoted=bool(demotion_reason),
        overdue=is_overdue,
        reason=demotion_reason,
        bar=thresholds,
        cycles=cycles,
        story=run.describe_decisions(),
    )


def _get_cycle_duration(monitor_config: Monitor) -> timedelta:
    return parse_duration_option("monitor.cycle", monitor_config.cycle)


def _get_cycle_start(project: Project, champion: ModelVersion) -> datetime:
    """Return the later of the last cycle's end (or the promotion) and the training cutoff."""
    champion_event = project.state.require_champion_event()
    last_cycle = project.state.find_last_event(CycleMeasured, champion_event_id=champion_event.id)
    start = last_cycle.end if last_cycle else champion_event.at
    return max(start, training.get_training_cutoff(project, champion) or start)


def _find_demotion_reason(cycles: tuple[Cycle, ...]) -> str | None:
    """Return the reason to demote the champion, or None. Invalid cycles are ignored."""
    valid_cycles = [cycle for cycle in cycles if not cycle.doubt]
    if valid_cycles and valid_cycles[-1].verdict == Verdict.WORSE:
        return "It is shown to earn less than the baseline."
    if len(valid_cycles) >= MAX_LOSING_CYCLES and all(
        cycle.net_per_1k.value <= 0 for cycle in valid_cycles[-MAX_LOSING_CYCLES:]
    ):
        return (
            "Its margin over the baseline has been zero or less "
            f"for {MAX_LOSING_CYCLES} cycles running."
        )
    return None


def _measure_cycle(
    project: Project,
    monitor_config: Monitor,
    versions: tuple[ModelVersion, ModelVersion],
    start: datetime,
) -> tuple[tuple[Result, ...], list[Check]]:
    """Measure one cycle on data that no earlier cycle used, and record it in the ledger."""
    state, (baseline, champion) = project.state, versions
    source = monitor_config.holdback or monitor_config.labels or monitor_config.log
    assert source
    champion_event_id = state.require_champion_event().id
    path, data_digest, log_checks = project.resolve_path(source), None, []
    record: ComparisonResult
    if source == monitor_config.labels:
        end, data_digest = now(), compute_path_digest(path)
        if state.find_last_event(CycleMeasured, data_digest=data_digest):
            raise NoDataError(f"{source} has been read before. Each cycle needs fresh labels.")
        if state.find_last_event(CycleMeasured, champion_event_id=champion_event_id):
            _require_cycle(monitor_config, source, start, end)
        queries = monitor_config.queries and project.resolve_path(monitor_config.queries)
        options = {"labels": path, "queries": queries}
        record = run_offline_comparison(project, versions, _load_models(project, versions), options)
    else:
        split_config = project.policy.split if monitor_config.holdback else None
        columns = split_config.columns if split_config else get_window_columns(project)
        with project.open_log(source, columns) as log:
            end = min(now(), log.table.get_max_time(TIME))
            _require_cycle(monitor_config, source, start, end)
            # Check only the last cycle, so that an old gap does not block every later one.
            coverage_start = max(start, end - _get_cycle_duration(monitor_config))
            if not (coverage := check_log_coverage(log.table, coverage_start, end)).passed:
                raise NoDataError(coverage.reason)
            if monitor_config.holdback:
                record = _analyze_holdback(project, monitor_config, log.table, (start, end))
            else:
                record = _replay_cycle(project, versions, log.table, (start, end))
            log_checks = log.check_skipped_rows(since=start)
    cost_record = cost(project.build_costs(baseline, champion), record)
    violated = next((check for check in log_checks if check.is_violated), None)
    if violated and cost_record.verdict != Verdict.WORSE:  # bad rows must not hide a loss
        raise NoDataError(violated.reason)
    # A cycle still counts against the champion if its checks only block a win.
    is_invalid = any(
        CATALOGUE[name].effect == Effect.BLOCKS_VERDICT for name in cost_record.blocked_by
    )
    invalid_reason = cost_record.reason if is_invalid else None
    cycle = CycleMeasured(
        model=champion.tag,
        baseline=baseline.tag,
        champion_event_id=champion_event_id,
        end=end,
        data_digest=data_digest or compute_path_digest(path),
        net_per_1k=cost_record.net_per_1k,
        verdict=cost_record.verdict,
        invalid_reason=invalid_reason,
        thresholds=cost_stage.get_thresholds(cost_record),
        result=serialize(record.results[0]),
    )
    state.add(cycle)
    status = Status.PASS if cost_record.net_per_1k.value > 0 else Status.FAIL
    reason = f"{cost_stage.format_net_value(cost_record)}. {cost_record.reason or ''}".strip()
    margin_check = Check(MARGIN_CHECK, Status.INCONCLUSIVE if invalid_reason else status, reason)
    return record.results, [margin_check, *log_checks]


def _require_cycle(monitor_config: Monitor, source: str, start: datetime, end: datetime) -> None:
    # Allow 10% for jitter: a weekly job can start less than 7 days after the last.
    if end - start < 0.9 * _get_cycle_duration(monitor_config):
        raise NoDataError(
            f"{source} does not yet hold a cycle of {monitor_config.cycle} "
            f"from {format_timestamp(start)}."
        )


def _load_models(project: Project, versions: tuple[ModelVersion, ModelVersion]) -> list[Any]:
    verify_model_files(project, versions[1], OVERRIDE_HINT)
    return [load_model_version(project, model_version)[0] for model_version in versions]


def _analyze_holdback(
    project: Project, monitor_config: Monitor, log: Table, time_range: tuple[datetime, datetime]
) -> ComparisonResult:
    split_config = project.policy.split
    assert split_config
    name, direction = next(iter(get_directions(split_config).items()))
    return split(
        log,
        control="baseline",
        metrics=split_config.metric,
        lower=[name] if direction == "lower" else [],
        higher=[name] if direction == "higher" else [],
        fraction=1 - monitor_config.holdback_share,
        start=time_range[0] + timedelta(microseconds=1),
        as_of=time_range[1],
        columns=split_config.columns,
        unit=split_config.unit,
        progress=project.progress,
    )


def _replay_cycle(
    project: Project,
    versions: tuple[ModelVersion, ModelVersion],
    log: Table,
    time_range: tuple[datetime, datetime],
) -> ComparisonResult:
    """Replay the sessions since the last cycle, which came after the champion was trained."""
    if project.policy.offline.task != "replay":
        raise InputError(
            "monitor.log is replayed, and the task is not replay. Give holdback or labels."
        )
    verify_model_files(project, versions[1], OVERRIDE_HINT)
    cut_options = {"name": "cycle", "sample": HELD_OUT_SHARE}
    champion = versions[1]
    cutoffs = {} if is_trained_by_replay(project, champion) else {champion.tag: time_range[0]}
    replay_options = {"trained_through": cutoffs}
    return replay_live_log(project, versions, log, time_range, cut_options, replay_options)


def _check_drift(project: Project, monitor_config: Monitor) -> list[Check]:
    """Compare the last week's traffic with the window's."""
    window_name, ledger = project.policy.offline.window, project.state.ledger
    try:
        with ExitStack() as stack:
            table = None
            if monitor_config.log:
                columns = get_window_columns(project)
                table = stack.enter_context(project.open_log(monitor_config.log, columns)).table
            listing = windows.show(
                window_name,
                log=table,
                workspace=ledger.workspace,
                progress=project.progress,
            )
    except NoDataError:
        return []
    if not (drift := listing.windows[-1].drift):
        return []
    if "window_unseen_queries" in drift:
        window_share = drift["window_unseen_queries"]
    else:  # a stored measurement may lack it
        window_share = compute_window_unseen_share(
            WindowState.from_ledger(ledger).get_live_window(window_name), EmbeddedEngine()
        )
    unseen_share = drift["unseen_queries"]
    column, shift = max(drift["slice_mix"].items(), key=lambda item: item[1], default=("", 0))
    reason = f"{unseen_share:.0%} of the last week's choices were unknown to the window"
    if window_share is not None:
        reason += f", against {window_share:.0%} in its own last week"
    reason += f", and the mix of {column} has moved by {shift:.0%}." if column else "."
    values = {"unseen_share": unseen_share, "window_unseen_share": window_share, "mix_shift": shift}
    expected_share = window_share or 0
    max_increase = max(MAX_KNOWN_SHARE_DROP * (1 - expected_share), MIN_UNSEEN_INCREASE)
    if unseen_share - expected_share > max_increase or shift > MAX_MIX_SHIFT:
        reason = f"Traffic has drifted: {reason} Plan a recut."
        return [Check(DRIFT_CHECK, Status.INCONCLUSIVE, reason, values=values)]
    return [Check(DRIFT_CHECK, Status.PASS, reason, values=values)]
