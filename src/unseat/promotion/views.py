"""The ledger as records: `unseat.status`, `unseat.history` and `unseat.report`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from typing import Any

from unseat.abtest.assignment import ExperimentConfig
from unseat.errors import InputError
from unseat.options import DEFAULT_WORKSPACE, StrPath
from unseat.promotion import events
from unseat.promotion.checks import COMMAND_CHECK
from unseat.promotion.exposure import load_steps
from unseat.promotion.hooks import check_unhooked_change, find_pending_hooks
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.option_names import translate_options
from unseat.promotion.result import (
    Decision,
    GateStatus,
    History,
    RampStep,
    StageReport,
    Trial,
    WaitingChallenger,
)
from unseat.promotion.state import GateState
from unseat.redaction import MASK, is_secret, redact, redact_urls
from unseat.results import Check, Status, deserialize
from unseat.workspace.ledger import Event, Ledger
lazy from unseat.models.registry import resolve_model_source
lazy from unseat.promotion.stages.registry import STAGES


def status(*, workspace: StrPath = DEFAULT_WORKSPACE) -> GateStatus:
    """Return the champion, the live challenger and the waiting challengers.

    Args:
        workspace: The workspace that holds the ledger.

    Returns:
        The gate's status, with a check for each pending hook.

    Raises:
        InputError: If the ledger cannot be read.

    Example:
        champion = unseat.status().champion
    """
    state = GateState(Ledger(workspace))
    checks = []
    for event in find_pending_hooks(state):
        reason = f"The {event.hook} command for {event.model} has yet to succeed."
        checks.append(Check(COMMAND_CHECK, Status.INCONCLUSIVE, reason))
    return build_gate_status(state, [*checks, *check_unhooked_change(state)])


def history(*, workspace: StrPath = DEFAULT_WORKSPACE) -> History:
    """Return the ledger's events, and each challenger's offline gap and live lift.

    Args:
        workspace: The workspace that holds the ledger.

    Returns:
        The `events`, oldest first, and the `trials`: one per challenger, champion and window.

    Raises:
        InputError: If the ledger cannot be read.

    Example:
        events = unseat.history().to_frame()
    """
    state = GateState(Ledger(workspace))
    bodies = [
        {**_redact_event_body(event), "id": event.id, "at": event.at, "kind": event.kind}
        for event in state.ledger_events
    ]
    return History((), (), tuple(bodies), tuple(_list_trials(state)))


def report(model: str | None = None, *, workspace: StrPath = DEFAULT_WORKSPACE) -> Decision:
    """Return the gate's latest decision, with its evidence.

    Args:
        model: A tag or name, to get the latest decision on that model.
        workspace: The workspace that holds the ledger.

    Returns:
        The decision. Its `to_html()` is the full report.

    Raises:
        InputError: If `model` is unknown, or there is no such decision.

    Example:
        html = unseat.report().to_html()
    """
    state = GateState(Ledger(workspace))
    event_keys = {} if model is None else {"model": state.resolve_model(model).tag}
    if not (event := state.find_last_event(events.DecisionEvent, **event_keys)):
        raise InputError(
            f"The workspace {state.ledger} holds no such decision. Run unseat gate first."
        )
    return build_decision(state, event, [])


def build_gate_status(state: GateState, checks: Sequence[Check]) -> GateStatus:
    """Build the gate's current status from `state`, with `checks` attached."""
    live = state.live_challenger
    experiment, experiment_id = None, live.experiment if live else None
    steps = load_steps(state, experiment_id) if experiment_id else []
    if step := next((step for step in reversed(steps) if step.is_confirmed), None):
        experiment = ExperimentConfig(
            step.event.experiment,
            step.event.fraction,
            treatment_profile=step.event.model,
            control_profile=state.champion.tag,
            started_at=step.began_at,
        )
    champion_event = state.champion_event
    return GateStatus(
        results=(),
        checks=tuple(checks),
        champion=_redact_model(state.champion) if champion_event else None,
        since=champion_event.at if champion_event else None,
        challenger=_redact_model(state.get_model(live.model)) if live else None,
        experiment=experiment,
        waiting=tuple(_describe_waiting(state, tag) for tag in state.waiting_tags),
        invalid=tuple(_list_invalid_tests(state)),
        steps=_list_ramp_steps(state, experiment_id, None),
    )


def _list_ramp_steps(
    state: GateState, experiment_id: str | None, decision: events.OutcomeEvent | None
) -> tuple[RampStep, ...]:
    """Return the steps of a test with a ramp, as of `decision` or else now."""
    steps = load_steps(state, experiment_id) if experiment_id else []
    steps = [step for step in steps if not decision or step.event.id < decision.id]
    if not (steps and steps[0].split_config.ramp):
        return ()
    starts = [
        step.began_at
        for step in steps
        if step.is_confirmed and (not decision or step.began_at <= decision.at)
    ]
    is_stopped = isinstance(decision, events.Rejected | events.Invalidated)
    latest_state = "stopped" if is_stopped else "running"
    if isinstance(decision, events.Promoted):
        latest_state = "stopped" if decision.override else "passed"
    states = ["passed"] * (len(starts) - 1) + [latest_state] if starts else []
    if len(steps) > len(starts) and not is_stopped:
        states.append("pending")
    return tuple(
        RampStep(fraction, step_state or "planned", started_at)
        for fraction, step_state, started_at in zip_longest(steps[0].fractions, states, starts)
    )


def _describe_waiting(state: GateState, tag: str) -> WaitingChallenger:
    event = state.find_last_event(
        events.Held, events.Cleared, events.ScoringFailed, events.Ended, events.Submitted, model=tag
    )
    live = state.live_challenger
    return WaitingChallenger(
        model=tag,
        live=bool(live and live.model == tag),
        stage=event.stage if isinstance(event, events.DecisionEvent) else None,
        reason=redact(event.reason)
        if isinstance(event, events.DecisionEvent | events.ScoringFailed | events.Ended)
        else "Not yet scored.",
    )


def _list_invalid_tests(state: GateState) -> Iterator[WaitingChallenger]:
    """Yield the challengers of this champion whose last test was invalid, until they resubmit."""
    for event in state.find_events(events.Invalidated):
        is_latest = (
            state.find_last_event(events.Invalidated, events.Submitted, model=event.model) == event
        )
        if is_latest and state.champion_event and event.id > state.champion_event.id:
            yield WaitingChallenger(event.model, False, event.stage, redact(event.reason))


def build_decision(
    state: GateState, event: events.OutcomeEvent, failures: Sequence[Check]
) -> Decision:
    """Return a decision with all its evidence."""
    stages = tuple(_load_stage(state, stage) for stage in event.stages)
    return Decision(
        results=tuple(r for stage in stages for record in stage.evidence for r in record.results),
        checks=(*(check for stage in stages for check in stage.checks), *failures),
        outcome=event.kind,
        model=event.model or None,
        champion=event.champion,
        at=event.at,
        stage=event.stage,
        reason=redact(event.reason),
        override=event.override,
        bar=event.thresholds,
        experiment=event.experiment,
        stages=stages,
        history=tuple(_list_trials(state)),
        steps=_list_ramp_steps(state, event.experiment, event),
    )


def _load_stage(state: GateState, stage: events.StoredStage) -> StageReport:
    record_types = {t.__name__: t for known in STAGES.values() for t in known.record_types}
    evidence = tuple(
        deserialize(record_types[type_name], _translate_reasons(record, stage.name))
        for type_name, record in _load_stage_evidence(state, stage)
    )
    checks = tuple(deserialize(Check, check) for check in stage.checks)
    return StageReport(stage.name, stage.status, checks, evidence)


def _translate_reasons(record: dict[str, Any], table: str) -> dict[str, Any]:
    """Return a serialized record whose results and checks name policy keys, not options."""
    return record | {
        key: [
            item | {"reason": item.get("reason") and translate_options(item["reason"], table)}
            for item in record[key]
        ]
        for key in ("results", "checks")
    }


def _load_stage_evidence(
    state: GateState, stage: events.StoredStage
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the type name and the serialized form of each of the stage's records."""
    for item in stage.evidence:
        if isinstance(item, int):
            event = next(state.find_events(events.Evidence, id=item))
            yield event.record_type, event.record
        else:
            yield item["kind"], item["record"]


def _list_trials(state: GateState) -> Iterator[Trial]:
    """Yield each challenger's last decision on each window, oldest first."""
    latest_decisions = {
        (event.model, event.champion, *next(iter(event.windows.items()))): event
        for event in state.events
        if isinstance(event, events.DecisionEvent) and event.windows
    }
    for (model, champion, window, window_fingerprint), event in latest_decisions.items():
        result_by_stage = {
            stage.name: next(iter(record["results"]), None)
            for stage in event.stages
            for _, record in islice(_load_stage_evidence(state, stage), 1)
        }
        outcome = event.kind
        if isinstance(event, events.Held | events.Cleared):
            later = state.find_last_event(
                events.Superseded,
                events.Rejected,
                events.Invalidated,
                events.Promoted,
                events.Submitted,
                model=model,
            )
            if later and later.id > event.id and not isinstance(later, events.Submitted):
                outcome = later.kind
        trial = {
            "at": event.at.isoformat(),
            "window": window,
            "fingerprint": window_fingerprint,
            "model": model,
            "champion": champion,
            "outcome": outcome,
            "stage": event.stage,
            "offline": result_by_stage.get("offline"),
            "forward": result_by_stage.get("forward"),
            "live": None if outcome == events.Invalidated.kind else result_by_stage.get("split"),
        }
        yield deserialize(Trial, trial)


def _redact_model(model_version: ModelVersion) -> ModelVersion:
    return replace(model_version, config=_redact_config(model_version.config))


def _redact_config(config: dict[str, str]) -> dict[str, str]:
    return {name: MASK if is_secret(name, value) else value for name, value in config.items()}


def _redact_event_body(event: Event) -> dict[str, Any]:
    """Return an event's body without the secrets that release 0.1.0 may have stored in it."""
    body = events.redact_messages(event.body)
    if event.kind == events.ModelRegistered.kind:
        body["fingerprint"] = body.pop("id")
        body["config"] = _redact_config(body["config"])
        if resolve_model_source(body["source"]).has_private_spec:
            body["source"] = body["name"]
    elif event.kind == events.Exposed.kind:
        body.pop("reject_hook", None)
        body["log"] = body["log"] | {
            key: redact_urls(path) for key in ("log", "exposures") if (path := body["log"].get(key))
        }
    elif event.kind == events.Evidence.kind:
        body["record_kind"] = body.pop("kind")
    return body
