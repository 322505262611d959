"""The forward stage: one replay of sessions that began after both models were fingerprinted."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from unseat.backtest.result import Replay
from unseat.backtest.time_range import check_log_history
from unseat.clock import now
from unseat.datasets.log import TIME
from unseat.errors import InputError, NoDataError
from unseat.formatting import format_timestamp
from unseat.promotion.checks import (
    FINGERPRINT_CHECK,
    FORWARD_RANGE_CHECK,
    GAIN_CHECK,
    TRAFFIC_CHECK,
)
from unseat.promotion.events import Evidence, ForwardStarted
from unseat.promotion.log_coverage import check_log_coverage, read_first_time
from unseat.promotion.model_versions import is_live_model, is_trained_by_replay, verify_model_files
from unseat.promotion.option_names import translate_option_errors
from unseat.promotion.policy import Forward
from unseat.promotion.stage_context import Observation, StageContext, StageResult
from unseat.promotion.stages import offline
from unseat.promotion.stages.base import Stage
from unseat.promotion.stages.time_range import HELD_OUT_SHARE, get_window_columns, replay_live_log
from unseat.promotion.training import get_training_cutoff
from unseat.redaction import redact
from unseat.results import Check, Status, check_gain_margin, deserialize, serialize
from unseat.tables.table import Table
from unseat.tables.times import parse_duration_option
from unseat.windows.state import CATALOGUE


class ForwardStage(Stage):
    """Preregisters a future time range and a margin, and replays the range once it is logged."""

    name = "forward"
    heading = "Does it hold on unseen sessions?"
    summary_check = GAIN_CHECK
    record_types = (Replay,)

    def evaluate_challenger(
        self, context: StageContext, observation: Observation | None
    ) -> StageResult:
        config, stage_result = context.project.policy.forward, StageResult(self.name)
        assert config
        started = _find_started_event(context)
        has_deferred_checks = any(result.deferred_checks for result in context.stage_results)
        if not started and context.was_admitted and not has_deferred_checks:
            reason = "Its live test began before the policy had [forward], so no range is replayed."
            stage_result.checks.append(Check(FORWARD_RANGE_CHECK, Status.WARN, reason))
        elif not started:
            stage_result.checks += _check_fingerprints(context)
            if not stage_result.checks:
                stage_result.new_event = started = _plan_range(context, config)
                stage_result.checks.append(_check_range(started, is_read=False))
        elif not _find_evidence(context, started):
            stage_result.checks += _replay_range(context, config, started)
        if started and (evidence := _find_evidence(context, started)):
            stage_result = _evaluate_evidence(started, evidence)
        return stage_result


def _list_cutoffs(context: StageContext) -> list[datetime]:
    versions = (context.champion, context.challenger)
    return [cutoff for v in versions if (cutoff := get_training_cutoff(context.project, v))]


def _list_file_tags(context: StageContext) -> list[str]:
    """Return the tags of the models that are files of lists, and so cannot learn undetected."""
    versions = (context.champion, context.challenger)
    return [v.tag for v in versions if v.content and not is_live_model(context.project, v)]


def _find_started_event(context: StageContext) -> ForwardStarted | None:
    """Return the range of this pair of models, unless a restated training cutoff is within it.

    Neither the policy nor the window is in the key, so changing them gives no second reading.
    """
    state = context.project.state
    started = state.find_last_event(
        ForwardStarted,
        model=context.challenger.tag,
        champion_event_id=state.require_champion_event().id,
    )
    return started if started and all(c <= started.start for c in _list_cutoffs(context)) else None


def _find_evidence(context: StageContext, started: ForwardStarted) -> Evidence | None:
    events = context.project.state.find_events(Evidence, model=started.model, stage="forward")
    return next((event for event in events if event.inputs["started"] == started.id), None)


def _check_fingerprints(context: StageContext) -> Iterator[Check]:
    """Yield a check for each model whose weights could change during the range, undetected."""
    project = context.project
    for version in (context.champion, context.challenger):
        is_champion = version is context.champion
        if (
            is_live_model(project, version)
            and not version.artifact_digest
            and not (is_champion and version.untrained)
            and not is_trained_by_replay(project, version)
        ):
            reason = (
                f"{version.tag} is a function or a service with no artifact, so it could be "
                "retrained on the forward sessions undetected. Give its source to unseat "
                f"{'promote' if is_champion else 'gate'} again with --artifact PATH."
            )
            yield Check(FINGERPRINT_CHECK, Status.INCONCLUSIVE, reason, values={"tag": version.tag})


def _plan_range(context: StageContext, config: Forward) -> ForwardStarted:
    # Both models are in the ledger by now, and no session of the range exists yet.
    start = max([now(), *_list_cutoffs(context)])
    default_margin = max(offline.get_offline_margin(context), 0.0)
    return ForwardStarted(
        model=context.challenger.tag,
        champion=context.champion.tag,
        champion_event_id=context.project.state.require_champion_event().id,
        start=start,
        end=start + parse_duration_option("forward.duration", config.duration),
        metric=context.project.policy.offline.metric,
        margin=default_margin if config.margin is None else config.margin,
    )


def _check_range(started: ForwardStarted, is_read: bool) -> Check:
    start, end = format_timestamp(started.start), format_timestamp(started.end)
    values = serialize({"start": started.start, "end": started.end, "margin": started.margin})
    if is_read:
        reason = f"The sessions from {start} to {end} began after both models were fingerprinted."
        return Check(FORWARD_RANGE_CHECK, Status.PASS, reason, values=values)
    reason = f"The sessions from {start} are replayed once, when forward.log reaches {end} UTC."
    return Check(FORWARD_RANGE_CHECK, Status.INCONCLUSIVE, reason, values=values)


def _replay_range(context: StageContext, config: Forward, started: ForwardStarted) -> list[Check]:
    """Replay the range and store the evidence, or else return the checks that prevent that."""
    project, pending_check = context.project, _check_range(started, is_read=False)
    if now() < started.end:
        return [pending_check]
    try:
        with (
            translate_option_errors("forward"),
            project.open_log(config.log, config.columns or get_window_columns(project)) as log,
        ):
            if (log_end := log.table.get_max_time(TIME)) < started.end:
                raise NoDataError(f"{log.table.name} ends at {format_timestamp(log_end)}.")
            coverage = check_log_coverage(log.table, started.start, started.end, is_replayed=True)
            checks = [coverage, *log.check_skipped_rows(since=started.start)]
            # A file's content is verified, so only other models depend on the log's history.
            if set(_list_file_tags(context)) != {started.champion, started.model}:
                checks += check_log_history(read_first_time(log.table), started.start, started.end)
            if not all(check.passed for check in checks):
                return [pending_check, *checks]
            record = _score_models(context, config, started, log.table)
            # The replay reads more columns, and so can skip more rows.
            checks = [coverage, *log.check_skipped_rows(since=started.start)]
    except InputError as error:
        return [pending_check, Check(TRAFFIC_CHECK, Status.INCONCLUSIVE, redact(error.cli_message))]
    if not all(check.passed for check in checks):
        return [pending_check, *checks]
    inputs = {"started": started.id, "queries": project.read_queries(config.log)}
    context.store_evidence(StageResult("forward"), record, inputs, log_checks=serialize(checks))
    return []


def _score_models(
    context: StageContext, config: Forward, started: ForwardStarted, log: Table
) -> Replay:
    project, versions = context.project, (context.champion, context.challenger)
    verify_model_files(project, context.champion, offline.OVERRIDE_HINT)
    cutoffs = {v.tag: started.start for v in versions if not is_trained_by_replay(project, v)}
    window, catalogue = context.windows[0], None
    if not config.catalogue and CATALOGUE in window.files:
        catalogue = window.read_table(CATALOGUE)
    cut_options = {
        "name": "forward",
        "where": window.where,
        "catalogue": project.resolve_path(config.catalogue) if config.catalogue else catalogue,
        "sample": None if len(cutoffs) == len(versions) else HELD_OUT_SHARE,
    }
    replay_options = {
        "metrics": started.metric,
        "margin": started.margin,
        "slices": project.policy.offline.slices,
        "trained_through": cutoffs,
        "verified_cutoffs": _list_file_tags(context),
    }
    time_range = started.start, started.end
    return replay_live_log(project, versions, log, time_range, cut_options, replay_options)


def _evaluate_evidence(started: ForwardStarted, evidence: Evidence) -> StageResult:
    record = deserialize(Replay, evidence.record)
    result = record.results[0]
    checks = [
        _check_range(started, is_read=True),
        *(deserialize(Check, check) for check in evidence.inputs["log_checks"]),
        check_gain_margin(GAIN_CHECK, result),
        *offline.list_record_checks(record),
    ]
    stage_result = StageResult(
        "forward",
        offline.downgrade_evidence_defects(checks),
        [evidence.id],
        thresholds={"metric": result.metric, "gain_to_show": started.margin},
        is_complete=offline.is_conclusive(record, result),
        comparison=record,
    )
    if stage_result.status == Status.INCONCLUSIVE:
        reason = "The range is not replayed again. Fix the cause, and submit a new model."
        stage_result.checks.append(replace(checks[0], status=Status.INCONCLUSIVE, reason=reason))
        del stage_result.checks[0]
    return stage_result
