"""Running the policy's hooks in ledger order, each until it has succeeded once."""

from collections.abc import Iterator

from unseat.errors import InputError
from unseat.promotion import events, hook_attempts
from unseat.promotion.checks import COMMAND_CHECK, SERVING_CHECK
from unseat.promotion.hook_arguments import expand_arguments
from unseat.promotion.project import Project
from unseat.promotion.state import GateState
from unseat.results import Check, Status

TRAFFIC_START_EVENTS = (events.Admitted, events.Exposed)  # their hooks send traffic to a challenger


def find_pending_hooks(state: GateState) -> Iterator[events.Transition]:
    """Yield the events whose hooks have not succeeded, except those that later events supersede."""
    live = state.live_challenger
    succeeded_ids = {
        event.event_id for event in state.find_events(events.HookFinished, succeeded=True)
    }
    for event in state.events:
        if not (isinstance(event, events.Transition) and event.hook) or event.id in succeeded_ids:
            continue
        if isinstance(event, TRAFFIC_START_EVENTS) and not (live and event.id >= live.admitted.id):
            continue
        if not isinstance(event, events.ChampionChange) or event == state.champion_event:
            yield event


def run_pending_hooks(project: Project) -> list[Check]:
    """Run the pending hooks, and return a check for each failure.

    Hooks that start traffic are skipped after any failure, and while the policy is invalid. One
    that raises a ramp's fraction is also skipped until this run has approved it.
    """
    failures: list[Check] = []
    for event in list(find_pending_hooks(project.state)):
        if isinstance(event, TRAFFIC_START_EVENTS) and (failures or not project.find_policy()):
            continue
        is_ramp_step = isinstance(event, events.Exposed) and event.step_index
        if is_ramp_step and event.id not in project.approved_step_ids:
            continue
        try:
            error = _run_event_hooks(project, event)
        except hook_attempts.SurvivorError as survivor_error:
            return [*failures, Check(COMMAND_CHECK, Status.FAIL, str(survivor_error))]
        if error:
            reason = f"The {event.hook} command for {event.model} {error}. The next run retries it."
            failures.append(Check(COMMAND_CHECK, Status.FAIL, reason))
    return failures


def _run_event_hooks(project: Project, event: events.Transition) -> str | None:
    """Try each hook of `event` until one succeeds, and return how the last failed, or None."""
    state, values = project.state, _build_placeholder_values(project.state, event)
    hook_attempts.finish_last_attempt(state)
    error: str | None = "is not in the policy, or cannot be read there. Restore it"
    if not (hooks := _find_hooks(project, event)):
        hook_attempts.record_result(state, event, error)
    variables = {f"UNSEAT_{name.upper()}": values[name] for name in values if "." not in name}
    for templates, timeout in hooks:
        try:
            arguments = expand_arguments(templates, values)
        except InputError as argument_error:
            error = f"was not run. {str(argument_error).removesuffix('.')}"
            hook_attempts.record_result(state, event, error)
            continue
        error = hook_attempts.run_attempt(
            state, event, arguments, timeout, project.policy_directory, variables
        )
        if not error:
            break
    return error


def _find_hooks(project: Project, event: events.Transition) -> list[tuple[list[str], str]]:
    """Return the commands to try, with their timeouts: the one recorded at exposure comes first."""
    name, hooks = str(event.hook), []
    if name == "reject":
        exposed = project.state.find_last_event(events.Exposed, experiment=event.experiment)
        recorded = exposed.reject_hook if exposed else None
        if recorded and None not in recorded["arguments"]:
            hooks.append((recorded["arguments"], recorded["timeout"]))
    if (commands := project.commands) and (arguments := commands.get_hook(name)):
        is_recorded = any(arguments == recorded_arguments for recorded_arguments, _ in hooks)
        if not is_recorded:
            hooks.append((arguments, commands.timeout))
    return hooks


def check_unhooked_change(state: GateState) -> list[Check]:
    """Warn of a model that a hook deployed, and that no hook has removed since."""
    checks, champion_event = [], state.champion_event
    deploy_event = next(
        (event for event in state.find_events(events.ChampionChange) if event.hook), None
    )
    if (
        deploy_event
        and champion_event
        and not champion_event.hook
        and deploy_event.model != champion_event.model
    ):
        reason = (
            f"{deploy_event.model} may still be serving: the policy had no "
            f"{champion_event.default_hook} command when {champion_event.model} became the "
            "champion. Deploy it by hand, and add that command."
        )
        checks.append(Check(SERVING_CHECK, Status.WARN, reason))
    if (exposed := state.find_last_event(events.Exposed)) and exposed.hook:
        ended = state.find_last_event(
            events.Rejected, events.Invalidated, events.Ended, experiment=exposed.experiment
        )
        if ended and not ended.hook:
            reason = (
                f"{exposed.model} may still have traffic: the policy had no reject command "
                "when its test ended. Stop it by hand, and add that command."
            )
            checks.append(Check(SERVING_CHECK, Status.WARN, reason))
    return checks


def _build_placeholder_values(state: GateState, event: events.Transition) -> dict[str, str]:
    model_version = state.get_model(event.model)
    values = {
        "model": model_version.tag,
        "source": model_version.source,
        "version": model_version.version,
        "artifact": model_version.artifact,
        "event": event.id,
        "champion": event.champion,
        "experiment": event.experiment,
        "fraction": event.fraction if isinstance(event, events.Exposed) else None,
        **{f"config.{name}": value for name, value in model_version.config.items()},
    }
    return {name: "" if value is None else str(value) for name, value in values.items()}
