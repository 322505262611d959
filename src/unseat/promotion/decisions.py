"""Recording a challenger's outcome in the ledger, and finding earlier binding decisions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from unseat.clock import now
from unseat.errors import InputError
from unseat.inference.checks import SLICE_HARM_CHECK
from unseat.promotion import events, training
from unseat.promotion.checks import (
    HARM_CHECK,
    LABELS_NEEDED_CHECK,
    LIVE_NET_CHECK,
    NET_CHECK,
    SAME_OUTPUTS_CHECK,
    WIN_CHECK,
)
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.option_names import translate_options
from unseat.promotion.project import Project
from unseat.promotion.stage_context import StageContext, StageResult
from unseat.promotion.stages.cost import hash_costs
from unseat.promotion.stages.registry import STAGES
from unseat.promotion.state import GateState
from unseat.results import Check, Status, serialize

REPEAT_INTERVAL = timedelta(days=1)  # an hourly run records the same hold no more often
COST_CHECKS = {NET_CHECK, LIVE_NET_CHECK}
QUALITY_CHECKS = {HARM_CHECK, SLICE_HARM_CHECK, WIN_CHECK}  # no change of serving can fix these


def build_decision_event(
    project: Project,
    tag: str,
    outcome: type[events.DecisionEvent],
    stage_results: Sequence[StageResult],
) -> events.DecisionEvent:
    """Build the decision on the challenger `tag`. Its reason is empty if every check passed."""
    state, last_result = project.state, stage_results[-1]
    for stage_result in stage_results:
        stage_result.checks = [
            check
            if check.name == LABELS_NEEDED_CHECK  # its options are those of another command
            else replace(check, reason=translate_options(check.reason, stage_result.name))
            for check in stage_result.checks
        ]
    unmet_names = {check.name for check in last_result.checks if not check.passed}
    costs_hash = None
    with suppress(InputError):  # a rejection must not wait for the prices to be fixed
        costs_hash = hash_costs(StageContext(project, state.get_model(tag)))
    reason = ""
    for check in last_result.deciding_checks[:3]:
        if check.reason not in reason:  # `gain` quotes the reason of a check that blocks it
            reason = f"{reason} {check.reason}".lstrip()
    if outcome is events.Invalidated:
        reason += " The test is stopped. Once the cause is fixed, name the challenger again."
    return outcome(
        model=tag,
        champion=state.champion.tag,
        stage=last_result.name,
        reason=reason,
        thresholds=serialize(last_result.thresholds) if outcome is events.Rejected else {},
        for_cost=bool(unmet_names) and unmet_names <= COST_CHECKS,
        costs_hash=costs_hash,
        experiment=state.get_experiment_id(tag) or last_result.experiment,
        stages=tuple(
            events.StoredStage(
                result.name, result.status, serialize(result.checks), result.evidence
            )
            for result in stage_results
        ),
    )


def record_decision(project: Project, decision: events.DecisionEvent) -> events.DecisionEvent:
    """Record `decision`, unless it is not final and repeats the last."""
    previous = project.state.find_last_event(
        events.DecisionEvent, events.Ended, events.Exposed, events.Submitted, model=decision.model
    )
    if (
        isinstance(previous, events.Held | events.Cleared)
        and now() - previous.at < REPEAT_INTERVAL
        and _summarize_decision(previous) == _summarize_decision(decision)
    ):
        return replace(decision, id=previous.id, at=now())
    return project.record_event(decision)


def _summarize_decision(decision: events.DecisionEvent) -> object:
    stages = [
        (
            stage.name,
            [evidence for evidence in stage.evidence if isinstance(evidence, int)],
            [(check["name"], check["status"]) for check in stage.checks],
        )
        for stage in decision.stages
    ]
    return decision.kind, decision.champion, stages


def find_binding_decision(
    project: Project, challenger: ModelVersion
) -> events.DecisionEvent | None:
    """Return an earlier decision that resubmitting `challenger` does not reopen.

    No change of policy reopens a rejection, but new costs can. An invalid test may be run again, up
    to `split.max_tests` times.
    """
    state, context = project.state, StageContext(project, challenger)
    tags = {"model": challenger.tag, "champion": context.champion.tag}
    demotion = state.champion_event
    if isinstance(demotion, events.Demoted) and demotion.champion == challenger.tag:
        return events.Rejected(
            id=demotion.id,
            at=demotion.at,
            model=challenger.tag,
            champion=context.champion.tag,
            reason=f"It was demoted, and only unseat promote can undo that. {demotion.reason}",
            thresholds=demotion.thresholds,
        )
    for rejection in state.find_events(events.Rejected, **tags):
        if _is_binding(context, rejection):
            return rejection
    invalid_events = list(state.find_events(events.Invalidated, **tags))
    split_config = project.policy.split
    if (
        split_config
        and len(invalid_events) >= split_config.max_tests
        and challenger.tag not in state.waiting_tags
    ):
        reason = (
            f"{len(invalid_events)} of its tests were invalid, and split.max_tests is "
            f"{split_config.max_tests}. Raise that to allow another. "
            f"The last: {invalid_events[0].reason}"
        )
        return replace(invalid_events[0], reason=reason)
    return None


def _is_binding(context: StageContext, rejection: events.Rejected) -> bool:
    if not rejection.stage:  # it was withdrawn, and not measured
        return False
    if training.is_leak_refuted(context.project, context.challenger, context.windows, rejection):
        return False
    if rejection.stage == "forward":  # its evidence depends on no window
        return True
    is_recut = context.windows[0].definition.fingerprint not in rejection.windows.values()
    if is_recut and not STAGES[rejection.stage].uses_traffic:
        return False
    if _is_reopened_by_labels(context, rejection):
        return False
    return not rejection.for_cost or rejection.costs_hash == hash_costs(context)


def _is_reopened_by_labels(context: StageContext, rejection: events.Rejected) -> bool:
    """Return whether `rejection` rests on offline evidence that predates added labels.

    `[offline]` must be unchanged, or one added label would let a looser policy reopen it.
    """
    state, policy = context.project.state, context.project.policy.offline
    window_events = (event for window in context.windows for event in window.events)
    if (
        rejection.experiment
        or STAGES[str(rejection.stage)].uses_traffic
        or not any(event.kind == "labels" and event.id > rejection.id for event in window_events)
    ):
        return False
    submitted = state.find_last_event(events.Submitted, model=rejection.model)
    if submitted and submitted.id > rejection.id:  # already reopened
        return True
    return any(
        type(policy).model_validate(evidence.inputs["policy"]).model_dump() == policy.model_dump()
        for evidence in state.find_events(events.Evidence, stage="offline")
        if evidence.id in rejection.stages[0].evidence
    )


def check_same_outputs(context: StageContext) -> Check | None:
    """Fail a challenger whose per-query scores equal those of a live-rejected or demoted model."""
    state, tag = context.project.state, context.challenger.tag
    rejections = state.find_events(
        events.Rejected, champion=context.champion.tag, stage="split", for_cost=False
    )
    rejected_tags = [
        rejection.model
        for rejection in rejections
        if context.challenger.content or QUALITY_CHECKS & _get_unmet_names(rejection)
    ]
    demotion = state.champion_event
    if isinstance(demotion, events.Demoted) and demotion.champion and not demotion.override:
        rejected_tags.append(demotion.champion)
    challenger_digests = _get_output_digests(state, tag)
    for rejected_tag in rejected_tags:
        if rejected_tag != tag and challenger_digests & _get_output_digests(state, rejected_tag):
            reason = (
                f"{tag} has the same score on every query of the window as {rejected_tag}, which "
                "lost live, so it is taken for the same model. unseat promote overrides this."
            )
            values = {"same_as": rejected_tag}
            return Check(SAME_OUTPUTS_CHECK, Status.FAIL, reason, tag, values=values)
    return None


def _get_unmet_names(decision: events.DecisionEvent) -> set[str]:
    checks = decision.stages[-1].checks
    return {check["name"] for check in checks if check["status"] not in (Status.PASS, Status.WARN)}


def _get_output_digests(state: GateState, tag: str) -> set[str]:
    evidence = state.find_events(events.Evidence, model=tag, stage="offline")
    return {
        digest
        for event in evidence
        for digest in (event.inputs.get("outputs"), *event.inputs.get("earlier_outputs", ()))
        if digest
    }
