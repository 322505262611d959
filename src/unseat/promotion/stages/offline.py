"""The offline stage: comparing the challenger with the champion on frozen windows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any, cast

from unseat.backtest.checks import HINDSIGHT_CHECK, TRAINING_AUDIT_CHECK
from unseat.backtest.result import Replay
from unseat.comparison.result import Comparison
from unseat.errors import UserCodeError, quote_value
from unseat.inference.checks import COVERAGE_CHECK, DEPTH_CHECK, PROTECTED_CHECK, SLICE_HARM_CHECK
from unseat.inference.verdicts import decide_verdict
from unseat.promotion import training
from unseat.promotion.checks import (
    BLIND_SPOTS_CHECK,
    GAIN_CHECK,
    LABELS_NEEDED_CHECK,
    SEGMENT_HARM_CHECK,
)
from unseat.promotion.events import Demoted, Evidence, Rejected
from unseat.promotion.label_requests import list_requested_pairs, request_labels
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.model_versions import (
    is_live_model,
    is_trained_by_replay,
    load_model_version,
    try_compute_digest,
    verify_model_files,
)
from unseat.promotion.option_names import translate_option_errors, translate_options
from unseat.promotion.project import Project
from unseat.promotion.stage_context import Observation, StageContext, StageResult
from unseat.promotion.stages.base import Stage
from unseat.results import (
    Check,
    Effect,
    PairedComparison,
    Result,
    Status,
    Verdict,
    check_gain_margin,
    serialize,
)
from unseat.stats.inference_config import compute_bonferroni_level
from unseat.windows.checks import HELD_OUT_CHECK, WINDOW_LIFE_CHECK
from unseat.windows.state import Window
from unseat.windows.summary import check_window_life, summarize_window
lazy from unseat.backtest.analysis import replay
lazy from unseat.comparison.analysis import compare
lazy from unseat.comparison.ranking.unjudged import MAX_LISTED_ITEMS, list_all_unjudged_items

OVERRIDE_HINT = ", or put another in its place with unseat promote --reason"
COMPARE_KEYS = {"task", "weight", "threshold", "flag", "clip", "pooled", "self_matches", "scan"}
# The gate audits training data itself, so `training_audit` only says that the cutoff is unknown.
LOOK_AHEAD_CHECKS = (HINDSIGHT_CHECK, TRAINING_AUDIT_CHECK)
HINDSIGHT_VERSION = 2  # of the rule: in version 1, equal training cutoffs passed
MIN_ANSWER_RATE_RATIO = 0.1  # champion / challenger; below it, the champion is broken


class OfflineStage(Stage):
    """Scores both models, if the window expiry and training data checks pass."""

    name = "offline"
    heading = "Is the gain real?"
    summary_check = GAIN_CHECK
    record_types = (Comparison, Replay)

    def evaluate_challenger(
        self, context: StageContext, observation: Observation | None
    ) -> StageResult:
        project, windows = context.project, context.windows
        stage_result = StageResult(self.name, [_check_expiry(window) for window in windows])
        stage_result.checks += [
            training.check_training_leakage(project, context.champion, windows, is_champion=True),
            training.check_training_leakage(
                project, context.challenger, windows, is_champion=False
            ),
        ]
        if stage_result.status == Status.PASS:
            _compare_models(context, stage_result)
        return stage_result


def _check_expiry(window: Window) -> Check:
    """Check the window's life. An expired window can be recut, so it does not fail the stage."""
    check = check_window_life(summarize_window(window))
    return replace(check, status=Status.INCONCLUSIVE) if check.status == Status.FAIL else check


def get_offline_margin(context: StageContext) -> float:
    """Return `offline.margin`, or else the window's margin."""
    margin = context.project.policy.offline.margin
    return context.windows[0].definition.margin if margin is None else margin


def _compare_models(context: StageContext, stage_result: StageResult) -> None:
    policy, window = context.project.policy.offline, context.windows[0]
    margin = get_offline_margin(context)
    protected_slices = {name: loss for name, loss in policy.protected.items() if "=" in name}
    stage_result.comparison = record = _score_window(
        context,
        stage_result,
        window,
        margin=margin,
        slices=policy.slices,
        protected=protected_slices,
    )
    result = _decide_without_look_ahead(record)
    look_ahead_checks = [c for c in record.checks if c.name in LOOK_AHEAD_CHECKS and not c.passed]
    stage_result.checks += [
        check_gain_margin(GAIN_CHECK, result),
        *(check for check in list_record_checks(record) if check not in look_ahead_checks),
        *_list_replay_warnings(record),
    ]
    segment_results = _score_segments(context, stage_result)
    stage_result.checks = downgrade_evidence_defects(stage_result.checks)
    stage_result.checks[:0] = request_labels(context, window, record)
    stage_result.is_complete = is_conclusive(record, result) and not (
        any(segment_result.is_invalid for segment_result in segment_results)
        or any(check.name == LABELS_NEEDED_CHECK for check in stage_result.checks)
    )
    if look_ahead_checks and context.project.policy.forward:
        reason = "A gain on the window could be look-ahead bias, so the forward stage decides."
        stage_result.deferred_checks = [Check(HINDSIGHT_CHECK, Status.INCONCLUSIVE, reason)]
    elif look_ahead_checks:
        if stage_result.status == Status.PASS:
            stage_result.is_complete = False  # look-ahead bias alone never rejects
        advice = "Add [forward] to the policy, to settle it on sessions that no model has seen."
        check = look_ahead_checks[-1]
        cause = translate_options(check.reason, "offline")  # without the advice for `replay`
        stage_result.checks.append(replace(check, reason=f"{cause} {advice}"))
        margin += policy.hindsight_margin or 0
    stage_result.thresholds = {"metric": result.metric, "gain_to_show": margin}


def _decide_without_look_ahead(record: PairedComparison) -> Result:
    """Return the decision metric's result, with the verdict that the other checks allow."""
    result = record.results[0]
    other_names = set(result.blocked_by).difference(LOOK_AHEAD_CHECKS)
    if len(other_names) == len(result.blocked_by):
        return result
    if other_names:
        return replace(result, blocked_by=tuple(n for n in result.blocked_by if n in other_names))
    return replace(result, **decide_verdict(*result.gain_interval, result.margin)._asdict())


def list_record_checks(record: PairedComparison) -> list[Check]:
    """Return the checks of `record` that are about its models and data, and not its window."""
    return [check for check in record.checks if check.name != WINDOW_LIFE_CHECK]


def downgrade_evidence_defects(checks: Sequence[Check]) -> list[Check]:
    """Make each defect of the evidence inconclusive: it is no measurement, so it cannot reject."""
    return [
        replace(check, status=Status.INCONCLUSIVE)
        if check.is_violated and check.effect != Effect.ADVISORY
        else check
        for check in checks
    ]


def is_conclusive(record: PairedComparison, result: Result) -> bool:
    """Return whether `result` is a complete measurement, so that missing the margin rejects."""
    is_unscanned = any(
        c.name == SLICE_HARM_CHECK and c.status == Status.INCONCLUSIVE for c in record.checks
    )
    is_withheld = result.blocked_by and result.verdict == Verdict.INCONCLUSIVE
    return not (is_withheld or (is_unscanned and result.verdict == Verdict.BETTER))


def _score_segments(context: StageContext, stage_result: StageResult) -> Sequence[Result]:
    """Add the checks of each segment's window, and return the overall result of each."""
    segments, results = context.windows[1:], []
    for window in segments:
        tolerance = context.project.policy.offline.protected.get(window.name)
        level = compute_bonferroni_level(0.95, len(segments))
        record = _score_window(context, stage_result, window, margin=-(tolerance or 0), level=level)
        results.append(_decide_without_look_ahead(record))
        stage_result.checks.append(check := _check_segment(window.name, results[-1], tolerance))
        if not check.passed:
            stage_result.checks[:0] = request_labels(context, window, record)
        stage_result.checks += (
            c for c in record.checks if c.is_violated and c.effect == Effect.BLOCKS_VERDICT
        )
    return results


def _list_replay_warnings(record: PairedComparison) -> list[Check]:
    """Return a replay's unproven claims and blind spots as warnings.

    The `hindsight` check and the A/B test decide on them.
    """
    if not isinstance(record, Replay):
        return []
    claims = (claim for model in record.models for claim in model.claims)
    warnings = [
        replace(claim, status=Status.WARN, reason=f"{claim.model}: {claim.reason}")
        for claim in claims
        # The gate's own `training_data` check has already settled `held_out`.
        if claim.status != Status.PASS and claim.name != HELD_OUT_CHECK
    ]
    return [*warnings, Check(BLIND_SPOTS_CHECK, Status.WARN, " ".join(record.blind_spots))]


def _check_segment(name: str, result: Result, tolerance: float | None) -> Check:
    check = check_gain_margin(PROTECTED_CHECK if tolerance else SEGMENT_HARM_CHECK, result)
    reason = f"On the window {quote_value(name)}, {check.reason}"
    if tolerance or result.is_invalid:
        return replace(check, reason=reason)
    if result.verdict == Verdict.WORSE:
        return replace(check, status=Status.FAIL, reason=reason)
    return replace(
        check, status=Status.PASS, reason=f"No harm is shown on the window {quote_value(name)}."
    )


def _score_window(
    context: StageContext, stage_result: StageResult, window: Window, **options: Any
) -> PairedComparison:
    project, policy = context.project, context.project.policy.offline
    versions = (context.champion, context.challenger)
    files = (policy.data, policy.position_bias)
    inputs = {
        "policy": policy,
        "scored_on": window.name,
        # Not in `cache_key`: added labels invalidate this evidence, and not a live test.
        "added_labels": _get_labels_version(window),
        "files": [try_compute_digest(project, path) for path in files if isinstance(path, str)],
        "cuts": [training.get_training_cutoff(project, version) for version in versions],
        "untrained": [version.untrained for version in versions],
    }
    if policy.task == "replay" and not context.was_admitted:  # a live test keeps its evidence
        inputs["hindsight_version"] = HINDSIGHT_VERSION

    record_type: type[PairedComparison] = Replay if policy.task == "replay" else Comparison
    cached_record = context.load_evidence(stage_result, record_type, inputs)
    if cached_record and not _may_champion_recover(context, cached_record):
        return cached_record
    with translate_option_errors("offline"), list_all_unjudged_items():
        record = _score_models(context, window, options)
    if cached_record:
        if serialize(record.results) == serialize(cached_record.results):
            return cached_record
        stage_result.evidence.pop()  # the link to `cached_record`
    if isinstance(record, Comparison) and not list_requested_pairs(record):
        record = replace(record, to_label=record.to_label[:MAX_LISTED_ITEMS])
    hashes: dict[str, Any] = {"outputs": None}
    if window is context.windows[0]:
        hashes["outputs"] = _hash_scores(record, window)
        if earlier_hashes := _hash_earlier_scores(context, window):
            hashes["earlier_outputs"] = earlier_hashes
    context.store_evidence(stage_result, record, inputs, **hashes)
    return record


def _may_champion_recover(context: StageContext, record: PairedComparison) -> bool:
    """Return whether a live champion's empty or short lists, possibly transient, block a win."""
    is_blocked = any(
        c.name in (COVERAGE_CHECK, DEPTH_CHECK) and not c.passed for c in record.checks
    )
    return is_blocked and is_live_model(context.project, context.champion)


def _get_labels_version(window: Window) -> str | None:
    return window.fingerprint if window.label_additions else None


def _hash_earlier_scores(context: StageContext, window: Window) -> list[str]:
    """Hash the challenger's scores on each earlier version of the labels that a live loser had.

    Added labels change every model's scores, and `same_outputs` must still recognize a copy.
    """
    project, state = context.project, context.project.state
    rejections = state.find_events(Rejected, champion=context.champion.tag, stage="split")
    tags = {rejection.model for rejection in rejections}
    if isinstance(demotion := state.champion_event, Demoted) and demotion.champion:
        tags.add(demotion.champion)
    labels_versions = {
        event.inputs.get("added_labels")
        for event in state.find_events(Evidence, stage="offline")
        if event.model in tags and event.inputs.get("outputs")
    }
    models, hashes = (context.champion, context.challenger), []
    for version in window.list_versions()[:-1]:
        if _get_labels_version(version) in labels_versions:
            tables = {name: version.read_table(name) for name in version.files}
            loaded_models = [load_model_version(project, model)[0] for model in models]
            record = run_offline_comparison(project, models, loaded_models, tables)
            hashes.append(_hash_scores(record, window))
    return hashes


def _score_models(
    context: StageContext, window: Window, options: dict[str, Any]
) -> PairedComparison:
    project, champion, challenger = context.project, context.champion, context.challenger
    verify_model_files(project, champion, OVERRIDE_HINT)
    verify_model_files(project, challenger, "")
    champion_model, champion_key = load_model_version(project, champion)
    challenger_model, challenger_key = load_model_version(project, challenger)
    if champion_key == challenger_key:
        raise UserCodeError(
            f"{champion.tag} can no longer be scored: {challenger.tag} answers in its place. "
            f"Serve the two separately, or have the model take its version{OVERRIDE_HINT}."
        )
    if project.policy.offline.task == "replay":
        options |= _build_look_ahead_options(context, window)
    options |= {"window": window.name, "workspace": project.state.ledger.workspace}
    return run_offline_comparison(
        project, (champion, challenger), (champion_model, challenger_model), options
    )


def _build_look_ahead_options(context: StageContext, window: Window) -> dict[str, Any]:
    """Return the training cutoffs and the look-ahead margin for a replay of `window`."""
    project = context.project
    cutoffs = {
        version.tag: window.start
        if version.untrained
        else training.get_training_cutoff(project, version)
        for version in (context.champion, context.challenger)
        if not is_trained_by_replay(project, version)
    }
    known_cutoffs = {model: cutoff for model, cutoff in cutoffs.items() if cutoff}
    return {
        "trained_through": known_cutoffs,
        "hindsight_margin": project.policy.offline.hindsight_margin,
    }


def _hash_scores(record: PairedComparison, window: Window) -> str:
    """Hash the challenger's score on each query or session, whatever file or name it came from."""
    rows = (
        record.per_session() if isinstance(record, Replay) else cast(Comparison, record).per_query()
    )
    scores = rows.sort(rows.columns[0], "challenger")["challenger"].round(9).to_numpy()
    context = f"{window.definition.fingerprint} {record.results[0].metric}".encode()
    return sha256(context + (scores + 0.0).astype("<f8").tobytes()).hexdigest()[:16]


def build_comparison_options(project: Project, versions: Sequence[ModelVersion]) -> dict[str, Any]:
    """Return the keywords of `replay` or `compare` that [offline] and `versions` set."""
    policy = project.policy.offline
    options: dict[str, Any] = {
        "names": [version.tag for version in versions],
        "metrics": policy.metric,
        "unit": policy.unit,
        "missing": policy.missing,
        "header_env": {**versions[0].header_env, **versions[1].header_env},
        "progress": project.progress,
    }
    if policy.task == "replay":
        return options | policy.model_dump(include={"context", "signals", "refresh", "scan"})
    bias = policy.position_bias
    options["position_bias"] = project.resolve_path(bias) if isinstance(bias, str) else bias
    options["data"] = policy.data and project.resolve_path(policy.data)
    return options | policy.model_dump(include=COMPARE_KEYS, exclude_none=True)


def run_offline_comparison(
    project: Project,
    versions: Sequence[ModelVersion],
    models: Sequence[Any],
    options: Mapping[str, Any],
) -> PairedComparison:
    """Run `replay` or `compare` on `models`, with the options of [offline] and `options`."""
    options = {**build_comparison_options(project, versions), **options}
    if project.policy.offline.task != "replay":
        return compare(models[0], models[1], **options)
    record = replay(models[0], models[1], **options)
    require_champion_answers(record)
    return record


def require_champion_answers(record: Replay) -> None:
    """Raise `UserCodeError` if the champion answered so few requests that it must be broken."""
    champion, challenger = record.models
    if champion.answered < MIN_ANSWER_RATE_RATIO * challenger.answered:
        raise UserCodeError(
            f"{champion.model} can no longer be scored: it answered {champion.answered:.1%} of "
            f"requests. Fix it{OVERRIDE_HINT}."
        )
