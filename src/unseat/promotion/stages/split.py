"""The A/B test stage: planning a test, and checking a win against the current policy."""

import math
from contextlib import suppress
from dataclasses import replace

from unseat.abtest.result import ExperimentReport
from unseat.errors import UnseatError, quote_values
from unseat.formatting import format_amount
from unseat.promotion.checks import EXPOSED_CHECK, POOL_LOAD_CHECK, TERMS_CHECK, WIN_CHECK
from unseat.promotion.events import Exposed, Rejected
from unseat.promotion.exposure import UNREGISTERED_KEYS, list_changed_keys
from unseat.promotion.policy import Split
from unseat.promotion.project import Project
from unseat.promotion.stage_context import Observation, StageContext, StageResult
from unseat.promotion.stages import cost as cost_stage
from unseat.promotion.stages.base import Stage
from unseat.redaction import omit_secret_arguments
from unseat.results import Check, Status
lazy from unseat.promotion.live_monitoring import observe_test

LOAD_TOLERANCE = 0.05  # the share by which a logged load may be under production's


class SplitStage(Stage):
    """Runs a preregistered A/B test to its horizon."""

    name = "split"
    heading = "Does it hold live?"
    summary_check = WIN_CHECK
    record_types = (ExperimentReport,)
    uses_traffic = True
    can_promote = True

    def plan_exposure(
        self, context: StageContext, observation: Observation | None
    ) -> Exposed | Check | None:
        return _plan_next_step(context, observation) if observation else plan_split_test(context)

    def check_harm(self, project: Project, exposed: Exposed) -> Observation:
        return observe_test(project, exposed)

    def explain_rejection(self, project: Project, observation: Observation) -> None:
        """Add the net value and thresholds to a rejected test, if the policy's costs are usable."""
        stage_result, record = observation.stage_result, observation.record
        if stage_result.outcome is Rejected and record and not math.isnan(record.results[0].gap):
            with suppress(UnseatError):
                challenger = project.state.get_model(observation.exposure.event.model)
                net_check = _check_net(StageContext(project, challenger), observation)
                if not record.sequential:
                    stage_result.checks.append(net_check)

    def evaluate_challenger(
        self, context: StageContext, observation: Observation | None
    ) -> StageResult:
        """Add the checks that need the policy: pool load, net value and unchanged config."""
        assert observation
        stage_result, split_config = observation.stage_result, observation.exposure.split_config
        if observation.error and not stage_result.is_final:
            raise observation.error
        if stage_result.outcome is None:
            _add_win_checks(context, observation)
        else:
            self.explain_rejection(context.project, observation)
        if not stage_result.is_final and (
            changed_keys := list_changed_keys(split_config, context.project.policy.split)
        ):
            reason = (
                f"The policy's {quote_values(changed_keys, 4)} changed after the test began, and "
                "the test goes by its own terms. Restore that for it to promote."
            )
            stage_result.checks.append(Check(TERMS_CHECK, Status.INCONCLUSIVE, reason))
            stage_result.is_complete = False
        return stage_result


def plan_split_test(context: StageContext) -> Exposed | Check:
    """Return the event that preregisters a test, or the check that prevents one."""
    project, tag = context.project, context.challenger.tag
    policy = project.policy.split
    assert policy
    if (load_check := check_pool_load(context, policy, None)) and not load_check.passed:
        return load_check
    test_number = 1 + len(list(project.state.find_events(Exposed, model=tag, step_index=0)))
    return _build_exposed_event(context, f"{tag}-{test_number}", 0)


def _plan_next_step(context: StageContext, observation: Observation) -> Exposed | Check | None:
    """Return the ramp's next step, or its pending one, if the log and the policy allow it."""
    exposure, policy = observation.exposure, context.project.policy
    if not observation.can_advance or list_changed_keys(exposure.split_config, policy.split):
        return None
    exposed = exposure.event
    if not exposure.is_confirmed:
        return exposed
    if exposed.hook and not policy.commands.expose:
        reason = "The ramp's next step needs commands.expose, which began the test. Restore it."
        return Check(EXPOSED_CHECK, Status.INCONCLUSIVE, reason)
    event = _build_exposed_event(context, exposed.experiment, exposed.step_index + 1)
    return replace(event, reject_hook=event.reject_hook or exposed.reject_hook)


def _build_exposed_event(context: StageContext, experiment_id: str, step_index: int) -> Exposed:
    policy, commands = context.project.policy.split, context.project.policy.commands
    assert policy
    reject_hook = None
    if commands.reject:
        arguments = omit_secret_arguments(commands.reject)
        reject_hook = {"arguments": arguments, "timeout": commands.timeout}
    return Exposed(
        model=context.challenger.tag,
        champion=context.champion.tag,
        stage=SplitStage.name,
        hook="expose",
        experiment=experiment_id,
        step_index=step_index,
        fraction=[*policy.ramp, policy.fraction][step_index],
        context_hash=context.context_hash,
        registered_config=policy.model_dump(exclude=UNREGISTERED_KEYS),
        log_config=policy.model_dump(include=UNREGISTERED_KEYS),
        reject_hook=reject_hook,
    )


def _add_win_checks(context: StageContext, observation: Observation) -> None:
    """Check that a won test ran at production's load, and that the win pays."""
    assert observation.evidence
    stage_result, inputs = observation.stage_result, observation.evidence.inputs
    config = observation.exposure.split_config
    # The reports of 0.1.0 have no `peak_load`, and hold this check themselves.
    if "peak_load" in inputs and (
        load_check := check_pool_load(context, config, inputs["peak_load"])
    ):
        stage_result.checks.append(load_check)
        if not load_check.passed:
            stage_result.invalidate(load_check.reason)
            return
    stage_result.checks.append(_check_net(context, observation))


def _check_net(context: StageContext, observation: Observation) -> Check:
    assert observation.record
    margin = observation.exposure.split_config.money_margin
    cost = cost_stage.compute_stage_cost(
        context, observation.stage_result, observation.record, margin
    )
    return cost_stage.check_live_net(cost)


def check_pool_load(
    context: StageContext, split_config: Split, measured: float | None
) -> Check | None:
    """Check that the load per instance, `measured` or else planned, reaches production's."""
    policy = context.project.policy
    required_load = policy.costs and context.project.compute_production_load(context.challenger)
    if not (policy.costs and required_load):
        return None
    if split_config.instances is None:
        reason = "State split.instances: how many serve the challenger's share."
        return Check(POOL_LOAD_CHECK, Status.INCONCLUSIVE, reason)
    planned_load = split_config.fraction * policy.costs.peak_rps / split_config.instances
    load = planned_load if measured is None else measured
    reason = (
        f"At the peak the test's pool {'takes' if measured is None else 'took'} "
        f"{format_amount(load)} requests a second per instance, against production's "
        f"{format_amount(required_load)}"
    )
    values = {"rps_per_instance": load, "required": required_load}
    if load >= required_load * (1 - (1e-9 if measured is None else LOAD_TOLERANCE)):
        return Check(POOL_LOAD_CHECK, Status.PASS, f"{reason}.", values=values)
    reason += ", so it cannot vouch for latency or cost. Use fewer instances, or a larger fraction."
    return Check(POOL_LOAD_CHECK, Status.INCONCLUSIVE, reason, values=values)
