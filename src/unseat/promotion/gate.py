"""`unseat.gate`, `unseat.promote` and `unseat.demote`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any

from unseat.clock import now
from unseat.errors import InputError, UserCodeError, quote_value
from unseat.options import DEFAULT_WORKSPACE, OneOrMore, StrPath, validate_choice
from unseat.parameters import Parameter
from unseat.promotion import runner, training
from unseat.promotion.decisions import find_binding_decision
from unseat.promotion.events import (
    ChampionChange,
    DecisionEvent,
    Demoted,
    ForwardStarted,
    Held,
    Promoted,
    Rejected,
    Submitted,
)
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.model_versions import (
    ModelOptions,
    register_model,
    resolve_spec_paths,
    update_model_by_tag,
    update_model_metadata,
    verify_model_files,
)
from unseat.promotion.project import DEFAULT_POLICY_PATH, Project, open_project
from unseat.promotion.result import Decision, GateStatus
from unseat.promotion.runs import GateRun, apply_pending_actions, open_gate_run
from unseat.promotion.stages.registry import STAGES
from unseat.promotion.views import build_decision, build_gate_status
from unseat.redaction import find_unknown_parameters
from unseat.windows.config import validate_reason


def gate(
    challenger: Any = None,
    *,
    name: str | None = None,
    version: str | None = None,
    artifact: StrPath | None = None,
    config: Mapping[str, str] | None = None,
    serving: str | None = None,
    trained_through: str | date | None = None,
    training_data: StrPath | None = None,
    untrained: bool = False,
    header_env: Mapping[str, str] | None = None,
    keep_query: OneOrMore[str] = (),
    through: str | None = None,
    policy: StrPath = DEFAULT_POLICY_PATH,
    workspace: StrPath = DEFAULT_WORKSPACE,
    database: StrPath | None = None,
    progress: bool = True,
) -> Decision:
    """Run a challenger through the policy's stages. See docs/gate.md.

    Args:
        challenger: A file, URL, function or built-in model. None advances the waiting ones.
        name: The model's name. It begins the tag, which never changes once it is stored.
        version: The model's version. A URL or function needs this or `artifact`.
        artifact: The path of the model's weights, whose digest identifies it.
        config: The model's own settings. The ledger stores them, so secrets are rejected.
        serving: The `[serving.NAME]` table that prices the model, if there are several.
        trained_through: The time at which the model's training data ends.
        training_data: The path of the training data, which is audited against the windows.
        untrained: Whether the model was trained on none of your data.
        header_env: For a URL, the environment variable to read for each HTTP header.
        keep_query: The URL's query parameters that are not secret, and may be stored.
        through: The last stage to run: "offline", "forward", "cost", "shadow" or "split".
        policy: The path of the policy file.
        workspace: The workspace that holds the ledger.
        database: The URL on which `.sql` logs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to show progress.

    Returns:
        The decision. Deploy only if its `outcome` is "promoted".

    Raises:
        InputError: If the input, an option or the policy is invalid.
        UserCodeError: If a model can no longer be scored. That never counts as a win.

    Example:
        decision = unseat.gate("new.run", training_data="train.csv", through="offline")
    """
    details = ModelOptions.from_arguments(locals())
    with open_gate_run(policy, workspace, progress, database) as run:
        project = run.project
        if challenger is None and not details.is_empty:
            raise InputError("Those options describe a challenger. Name it, or omit them.")
        if through is not None:
            names = [stage.name for stage in STAGES.values() if stage.is_enabled(project.policy)]
            validate_choice("through", through, names)
        project.state.require_champion_event()
        if challenger is None:
            event = run.stop_decision or _advance_waiting_challengers(run, through)
        else:
            event = _submit_challenger(run, register_model(project, challenger, details), through)
    decision = build_decision(project.state, event, run.failures)
    return replace(decision, story=run.describe_decisions(skipped_id=event.id))


def _submit_challenger(
    run: GateRun, challenger: ModelVersion, through: str | None
) -> DecisionEvent:
    """Advance the live challenger if it is another, and then `challenger`."""
    project, state = run.project, run.project.state
    _audit_all_windows(project, challenger)
    if run.stop_decision and run.stop_decision.model == challenger.tag:
        return run.stop_decision
    if (live := state.live_challenger) and live.model != challenger.tag:
        live_model = state.get_model(live.model)
        with suppress(UserCodeError):  # already recorded, and caused by another model
            runner.advance_challenger(project, live_model, through, run.observation)
    tags = state.waiting_tags
    older_tags = tags[tags.index(challenger.tag) + 1 :] if challenger.tag in tags else tags
    _advance_forward_challengers(project, older_tags, through)
    if (champion_event := state.require_champion_event()).model == challenger.tag:
        if isinstance(champion_event, Promoted) and not champion_event.override:
            return champion_event
        raise InputError(f"{challenger.tag} is the champion. Give the gate a challenger.")
    if binding_decision := find_binding_decision(project, challenger):
        return binding_decision
    if challenger.tag not in state.waiting_tags:
        state.add(Submitted(model=challenger.tag))
    return runner.advance_challenger(project, challenger, through, run.observation)


def _advance_forward_challengers(project: Project, tags: list[str], through: str | None) -> None:
    """Advance those of `tags` that have begun a forward replay, so that none is starved."""
    state = project.state
    for tag in tags:
        live = state.live_challenger
        is_waiting = tag in state.waiting_tags and not (live and live.model == tag)
        if is_waiting and state.find_last_event(ForwardStarted, model=tag):
            with suppress(UserCodeError):  # already recorded, and caused by another model
                runner.advance_challenger(project, state.get_model(tag), through)


def _advance_waiting_challengers(run: GateRun, through: str | None) -> DecisionEvent:
    """Advance the live challenger, or else the newest that is not held at offline or forward."""
    project, state = run.project, run.project.state
    if live := state.live_challenger:
        live_model = state.get_model(live.model)
        return runner.advance_challenger(project, live_model, through, run.observation)
    holds = []
    for tag in state.waiting_tags:
        event = runner.advance_challenger(project, state.get_model(tag), through)
        if not (isinstance(event, Held) and event.stage in ("offline", "forward")):
            return event
        holds.append(event)
    idle = Held(at=now(), model="", champion=state.champion.tag, reason="No challenger is waiting.")
    return holds[0] if holds else idle


def promote(
    model: Any,
    *,
    reason: str,
    name: str | None = None,
    version: str | None = None,
    artifact: StrPath | None = None,
    config: Mapping[str, str] | None = None,
    serving: str | None = None,
    trained_through: str | date | None = None,
    training_data: StrPath | None = None,
    untrained: bool = False,
    header_env: Mapping[str, str] | None = None,
    keep_query: OneOrMore[str] = (),
    policy: StrPath = DEFAULT_POLICY_PATH,
    workspace: StrPath = DEFAULT_WORKSPACE,
) -> GateStatus:
    """Make a model the champion without running the stages, and record the override.

    Args:
        model: A file, URL, function or built-in model, or a tag in the ledger.
        reason: The justification, which the ledger stores.
        name: The model's name. It begins the tag, which never changes once it is stored.
        version: The model's version. A URL or function needs this or `artifact`.
        artifact: The path of the model's weights, whose digest identifies it.
        config: The model's own settings. The ledger stores them, so secrets are rejected.
        serving: The `[serving.NAME]` table that prices the model, if there are several.
        trained_through: The time at which the model's training data ends.
        training_data: The path of the training data, which is audited against the windows.
        untrained: Whether the model was trained on none of your data.
        header_env: For a URL, the environment variable to read for each HTTP header.
        keep_query: The URL's query parameters that are not secret, and may be stored.
        policy: The path of the policy file.
        workspace: The workspace that holds the ledger.

    Returns:
        The gate's status, with a check for each hook that failed.

    Raises:
        InputError: If an option or the policy is invalid, or the model's files have changed.

    Example:
        unseat.promote("bm25.run", reason="First champion", untrained=True)
    """
    validate_reason(reason)
    details = ModelOptions.from_arguments(locals())
    with open_project(policy, workspace, True) as project:
        project.require_policy()
        state = project.state
        if isinstance(model, str) and state.find_model(tag=model):
            model_version = update_model_by_tag(project, model, details)
        else:
            model_version = register_model(project, model, details)
        _require_model_files(project, model_version)
        _audit_all_windows(project, model_version)
        previous_tag = state.champion.tag if state.champion_event else None
        if previous_tag != model_version.tag:
            promotion = Promoted(
                model=model_version.tag,
                champion=previous_tag,
                experiment=state.get_experiment_id(model_version.tag),
                reason=reason,
                override=True,
            )
            project.record_event(promotion)
        return build_gate_status(state, apply_pending_actions(project))


def demote(
    model: str | None = None,
    *,
    reason: str,
    to: str | None = None,
    policy: StrPath = DEFAULT_POLICY_PATH,
    workspace: StrPath = DEFAULT_WORKSPACE,
) -> GateStatus:
    """Replace the champion with an earlier model, or withdraw a waiting challenger.

    Args:
        model: The tag or name of the champion (the default) or of a waiting challenger.
        reason: The justification, which the ledger stores.
        to: The replacement's tag or name, or "baseline". By default, the previous champion.
        policy: The path of the policy file.
        workspace: The workspace that holds the ledger.

    Returns:
        The gate's status, with a check for each hook that failed.

    Raises:
        InputError: If `model` is neither champion nor waiting, or no replacement is usable.

    Example:
        unseat.demote(reason="Latency regression", to="baseline")
    """
    validate_reason(reason)
    with open_project(policy, workspace, True) as project:
        state, champion = project.state, project.state.champion
        tag = champion.tag if model is None else state.resolve_model(model).tag
        if tag == champion.tag:
            if to == "baseline":
                replacement = register_baseline(project)
            else:
                replacement = state.resolve_model(to) if to else _find_previous_champion(project)
            if replacement.tag == tag:
                raise InputError(
                    t"{tag} is the champion already. Name another with {Parameter('to')}."
                )
            _require_model_files(project, replacement)
            if not project.commands:  # [commands] is unreadable, so raise the policy's errors
                project.require_policy()
            demotion = Demoted(model=replacement.tag, champion=tag, reason=reason, override=True)
            project.record_event(demotion)
        elif tag in state.waiting_tags:
            experiment = state.get_experiment_id(tag)
            withdrawal = Rejected(
                model=tag,
                champion=champion.tag,
                experiment=experiment,
                reason=reason,
                override=True,
            )
            project.record_event(withdrawal)
        else:
            raise InputError(
                f"{quote_value(tag)} is neither the champion nor waiting. See unseat status."
            )
        return build_gate_status(state, apply_pending_actions(project))


def register_baseline(project: Project) -> ModelVersion:
    """Register the current version of the policy's `monitor.baseline`."""
    if not (monitor_config := project.policy.monitor):
        raise InputError("The policy has no baseline. Add a [monitor] table that names one.")
    # `monitor` has no --keep-query: writing a value in the policy is the consent to store it.
    parameters = find_unknown_parameters(monitor_config.baseline)
    keep_query = tuple(name for name, _ in parameters)
    details = ModelOptions(
        version="baseline", serving=monitor_config.serving, keep_query=keep_query
    )
    baseline = register_model(
        project, resolve_spec_paths(project, monitor_config.baseline), details
    )
    if baseline.training_data or baseline.trained_through:
        return baseline
    return update_model_metadata(project, baseline, ModelOptions(untrained=True))


def _find_previous_champion(project: Project) -> ModelVersion:
    """Return the latest champion that was replaced without being demoted."""
    state = project.state
    excluded_tags = {state.champion.tag, *(event.champion for event in state.find_events(Demoted))}
    for event in state.find_events(ChampionChange):
        if event.model not in excluded_tags:
            return state.get_model(event.model)
    raise InputError(
        t"There is no earlier champion to restore. Pass {Parameter('to', 'MODEL')} or "
        t"{Parameter('to', 'baseline')}."
    )


def _require_model_files(project: Project, model_version: ModelVersion) -> None:
    """Raise `InputError` if the model's file or artifact is missing or has changed."""
    try:
        verify_model_files(project, model_version, ", or name another model")
    except UserCodeError as error:
        raise InputError(str(error)) from None


def _audit_all_windows(project: Project, model_version: ModelVersion) -> None:
    with suppress(InputError):  # the offline stage reports the error, if it runs
        for window in project.load_windows():
            training.audit_training_data(project, model_version, window)
