"""Running a challenger through the stages, and recording the events that they return."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from unseat.clock import now
from unseat.errors import UserCodeError
from unseat.promotion import events, hooks
from unseat.promotion.checks import QUEUE_CHECK
from unseat.promotion.decisions import build_decision_event, check_same_outputs, record_decision
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.model_versions import verify_model_files
from unseat.promotion.project import Project
from unseat.promotion.stage_context import Observation, StageContext, StageResult
from unseat.promotion.stages.base import Stage
from unseat.promotion.stages.registry import STAGES
from unseat.promotion.state import LiveChallenger
from unseat.results import Check, Status


def supervise_live_test(project: Project) -> events.DecisionEvent | Observation | None:
    """Stop the live test if it does harm, has lost or is invalid.

    This needs no valid policy. Return the decision that ended the test, or else its state.
    """
    state = project.state
    stop_stale_tests(project)
    if not ((live := state.live_challenger) and live.exposed):
        return None
    observation = _observe_exposure(project, live.exposed)
    stage_result, evidence = observation.stage_result, observation.evidence
    if stage_result.is_final and stage_result.outcome:
        STAGES[live.exposed.stage].explain_rejection(project, observation)
        decision = build_decision_event(project, live.model, stage_result.outcome, [stage_result])
        last_decision = state.find_last_event(events.DecisionEvent, model=live.model)
        stages = last_decision.stages if last_decision else ()
        earlier_stages = [stage for stage in stages if stage.name != stage_result.name]
        offline_evidence = state.find_last_event(events.Evidence, model=live.model, stage="offline")
        windows = offline_evidence.inputs["windows"] if offline_evidence else {}
        return record_decision(
            project, replace(decision, windows=windows, stages=(*earlier_stages, *decision.stages))
        )
    if evidence and now() - evidence.at > observation.exposure.log_timeout:
        reason = "Its test is over and won, and it does not serve unwatched meanwhile."
        _stop_live_challenger(project, live, reason)
        return None
    return observation


def advance_challenger(
    project: Project,
    challenger: ModelVersion,
    through: str | None,
    observation: Observation | None = None,
) -> events.DecisionEvent:
    """Run the stages for `challenger`, and return the decision, recorded unless it is a repeat.

    `observation` is the state of the live test, which may be another challenger's.
    """
    if observation and observation.exposure.event.model != challenger.tag:
        observation = None
    try:
        context = StageContext(project, challenger)
        return _StageRunner(context, through, observation).decide_outcome()
    except UserCodeError as error:
        project.state.add(events.ScoringFailed(model=challenger.tag, reason=str(error)))
        raise


def stop_stale_tests(project: Project) -> None:
    """Stop a live challenger whose champion has changed, and a test that no hook has ended."""
    state = project.state
    live, champion_event = state.live_challenger, state.champion_event
    if live and champion_event and champion_event.id > live.admitted.id:
        _stop_live_challenger(project, live, "The champion changed.")
    # The `promote` hook ends a winner's test, and never runs once another champion follows.
    for event in list(state.find_events(events.Promoted)):
        if (
            event.experiment
            and event.model not in (state.champion.tag, live and live.model)
            and not state.get_effective_time(event)
            and not state.find_last_event(events.Ended, experiment=event.experiment)
        ):
            reason = "It was replaced before its promote command succeeded."
            _stop_live_challenger(project, event, reason)


def _stop_live_challenger(
    project: Project, live: LiveChallenger | events.Promoted, reason: str
) -> None:
    champion = project.state.champion.tag
    project.record_event(
        events.Ended(model=live.model, champion=champion, experiment=live.experiment, reason=reason)
    )


def _observe_exposure(project: Project, exposed: events.Exposed) -> Observation:
    """Run the harm check of the stage that planned `exposed`, and record the event it returns."""
    observation = STAGES[exposed.stage].check_harm(project, exposed)
    if observation.new_event:
        event = project.state.add(observation.new_event)
        if isinstance(event, events.Evidence):
            observation.link_evidence(event)
    return observation


@dataclass
class _StageRunner:
    """One run of the stages for one challenger."""

    context: StageContext
    through: str | None
    observation: Observation | None

    def decide_outcome(self) -> events.DecisionEvent:
        context, project = self.context, self.context.project
        tag, live = context.challenger.tag, project.state.live_challenger
        if (
            live
            and live.model == tag
            and context.windows  # loading them verifies their files
            and live.admitted.context_hash != context.context_hash
        ):
            self.observation = None
            _stop_live_challenger(project, live, "The window changed.")
        verify_model_files(project, context.challenger, ", or withdraw it with unseat demote TAG")

        for stage_result in self._run_stages():
            if not stage_result.checks:  # it would pass on no evidence
                raise ValueError(f"The stage {stage_result.name!r} returned no checks")
            context.stage_results.append(stage_result)
            if stage_result.outcome or stage_result.name == self.through:
                break
        last_result = context.stage_results[-1]
        is_promoted = STAGES[last_result.name].can_promote and not self.through
        outcome = last_result.outcome or (events.Promoted if is_promoted else events.Cleared)
        decision = build_decision_event(project, tag, outcome, context.stage_results)
        reason = decision.reason or self._describe_pass(is_promoted)
        return record_decision(
            project, replace(decision, windows=context.cache_key["windows"], reason=reason)
        )

    def _run_stages(self) -> Iterator[StageResult]:
        """Yield each stage's result lazily, so a stage runs only if the previous one passed."""
        context = self.context
        stages = [
            stage
            for stage in STAGES.values()
            if stage.is_enabled(context.project.policy) or self._get_observation(stage)
        ]
        for stage in (stage for stage in stages if not stage.uses_traffic):
            stage_result = stage.evaluate_challenger(context, None)
            if stage_result.new_event:
                context.project.state.add(stage_result.new_event)
            if not stage_result.outcome:
                self._add_deferred_checks(stage_result)
            is_newly_scored = stage_result.comparison and not self.observation
            if is_newly_scored and (duplicate := check_same_outputs(context)):
                stage_result.checks.append(duplicate)
            yield stage_result
        self._supersede_older()
        live_stages = [stage for stage in stages if stage.uses_traffic]
        has_finished = any(self._find_finished_test(s) for s in STAGES.values() if s.can_promote)
        if live_stages and not has_finished and (queued := self._admit_challenger(live_stages[0])):
            yield StageResult(live_stages[0].name, [queued])
        yield from map(self._run_live_stage, live_stages)

    def _add_deferred_checks(self, stage_result: StageResult) -> None:
        """List a passed stage's deferred checks. They hold a run that stops at that stage."""
        for check in stage_result.deferred_checks:
            if stage_result.name == self.through:
                reason = f"{check.reason} Pass --through forward to run that stage."
                stage_result.checks.append(replace(check, reason=reason))
                stage_result.is_complete = False
            else:
                stage_result.checks.append(replace(check, status=Status.WARN))

    def _run_live_stage(self, stage: Stage) -> StageResult:
        project, observation = self.context.project, self._get_observation(stage)
        exposed = observation.exposure.event if observation else self._find_finished_test(stage)
        if observation or not exposed:
            match stage.plan_exposure(self.context, observation):
                case Check() as blocking_check:
                    return StageResult(stage.name, [blocking_check])
                case events.Exposed() as planned:
                    exposed = planned if planned.id else project.record_event(planned)
                    project.approved_step_ids.add(exposed.id)
                    observation = None
        if exposed and not (observation and observation.exposure.is_confirmed):
            hooks.run_pending_hooks(project)
            observation = _observe_exposure(project, exposed)
        stage_result = stage.evaluate_challenger(self.context, observation)
        stage_result.experiment = exposed.experiment if exposed else None
        return stage_result

    def _get_observation(self, stage: Stage) -> Observation | None:
        """Return the observation of the live test, if `stage` planned it."""
        is_own = self.observation and self.observation.exposure.event.stage == stage.name
        return self.observation if is_own else None

    def _find_finished_test(self, stage: Stage) -> events.Exposed | None:
        """Return a completed, valid test of `stage`, for which only the cost is recomputed."""
        state, context_hash = self.context.project.state, self.context.context_hash
        exposed = state.find_last_event(events.Exposed, stage=stage.name, context_hash=context_hash)
        if not exposed or state.find_last_event(events.Invalidated, experiment=exposed.experiment):
            return None
        return exposed if state.find_final_evidence(exposed) else None

    def _supersede_older(self) -> None:
        state, tag = self.context.project.state, self.context.challenger.tag
        waiting_tags, live = state.waiting_tags, state.live_challenger
        for older_tag in waiting_tags[waiting_tags.index(tag) + 1 :]:
            if not (live and live.model == older_tag):
                state.add(
                    events.Superseded(model=older_tag, reason=f"{tag} is newer, and has cleared.")
                )

    def _admit_challenger(self, first_stage: Stage) -> Check | None:
        """Make the challenger live, or return a `queue` check if another one is."""
        context, tag = self.context, self.context.challenger.tag
        if not (live := context.project.state.live_challenger):
            admitted = events.Admitted(
                model=tag,
                champion=context.champion.tag,
                context_hash=context.context_hash,
                hook=first_stage.admission_hook,
            )
            context.project.record_event(admitted)
        elif live.model != tag:
            reason = f"Waiting for {live.model}, which is live."
            return Check(QUEUE_CHECK, Status.INCONCLUSIVE, reason)
        return None

    def _describe_pass(self, is_promoted: bool) -> str:
        context = self.context
        if is_promoted:
            reason = "It passed every stage, and won its split test by enough to pay."
            tags = {"model": context.challenger.tag, "champion": context.champion.tag}
            if context.project.state.find_last_event(events.Rejected, **tags, for_cost=True):
                reason += " It had been rejected for cost, and the costs have changed since."
            return reason
        if self.through:
            return f"It passed every stage through {self.through}."
        return "It passed every stage, but the policy has no split test, and only that can promote."
