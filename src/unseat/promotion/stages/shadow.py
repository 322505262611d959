"""The shadow stage: the challenger's latency and errors under production load."""

from dataclasses import replace
from typing import Any

from unseat.errors import NoDataError
from unseat.loadtest.checks import LATENCY_BUDGET_CHECK
from unseat.loadtest.result import Shadow
from unseat.promotion.checks import TRAFFIC_CHECK
from unseat.promotion.events import Admitted, Rejected
from unseat.promotion.model_versions import try_compute_digest
from unseat.promotion.option_names import translate_option_errors
from unseat.promotion.policy import ShadowOptions
from unseat.promotion.stage_context import Observation, StageContext, StageResult
from unseat.promotion.stages import cost as cost_stage
from unseat.promotion.stages.base import Stage
from unseat.results import Check, Status
lazy from unseat.loadtest.analysis import shadow


class ShadowStage(Stage):
    """Analyzes both models' mirrored traffic, and recomputes the net value with its latency."""

    name = "shadow"
    heading = "Does it stand production's load?"
    summary_check = LATENCY_BUDGET_CHECK
    record_types = (Shadow,)
    uses_traffic = True
    admission_hook = "shadow"

    def evaluate_challenger(
        self, context: StageContext, observation: Observation | None
    ) -> StageResult:
        project, policy = context.project, context.project.policy.shadow
        assert policy
        stage_result = StageResult(self.name)
        peak_rps = project.compute_production_load(context.challenger)
        if peak_rps is None and project.policy.costs:  # priced per request, so one endpoint
            peak_rps = project.policy.costs.peak_rps
        options = policy.model_dump(exclude={"log"}, exclude_none=True)
        options |= {"peak_rps": peak_rps, "percentile": project.policy.tail_percentile}
        inputs = {"policy": ShadowOptions.model_validate(options)}
        cached_record = context.load_evidence(stage_result, Shadow, inputs)
        try:
            record = cached_record or _analyze_log(context, policy.log, options)
        except NoDataError:
            reason = (
                f"Waiting for traffic in {policy.log}, from the models {context.champion.tag} "
                f"and {context.challenger.tag}."
            )
            return StageResult(self.name, [Check(TRAFFIC_CHECK, Status.INCONCLUSIVE, reason)])
        stage_result.checks += record.checks
        stage_result.thresholds = {"budget_ms": policy.budget_ms}
        if record.status == Status.PASS and project.policy.costs:
            cost_stage.add_net_check(context, stage_result, record)
        if not cached_record:
            if stage_result.status == Status.INCONCLUSIVE:
                stage_result.attach_interim_evidence(record)
            else:
                log_digest = try_compute_digest(project, policy.log)
                queries = project.read_queries(policy.log)
                context.store_evidence(
                    stage_result, record, inputs, log=log_digest, queries=queries
                )
            stage_result.evidence.insert(0, stage_result.evidence.pop())  # its own record is first
        return stage_result


def _analyze_log(context: StageContext, log_path: str, options: dict[str, Any]) -> Shadow:
    project, tag = context.project, context.challenger.tag
    admitted = project.state.find_last_event(Admitted, model=tag)
    # A gap in the log would hold the stage forever, so a withdrawal resets the start time.
    withdrawn = project.state.find_last_event(Rejected, model=tag, override=True)
    with (
        translate_option_errors("shadow"),
        project.open_log(log_path, options["columns"]) as log,
    ):
        record = shadow(
            context.champion.tag,
            tag,
            log=log.table,
            start=withdrawn.at if withdrawn else None,
            sequential=True,
            progress=project.progress,
            **options,
        )
        log_checks = log.check_skipped_rows(since=admitted.at if admitted else None)
    return replace(record, checks=(*record.checks, *log_checks))
