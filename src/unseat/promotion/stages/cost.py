"""The cost checks: before any serving, after the shadow stage, and on the live lift."""

import math
from typing import Any

from unseat.economics.result import Cost
from unseat.formatting import format_amount
from unseat.loadtest.result import Shadow
from unseat.promotion.checks import LIVE_NET_CHECK, NET_CHECK
from unseat.promotion.option_names import translate_option_errors
from unseat.promotion.policy import Policy
from unseat.promotion.stage_context import Observation, StageContext, StageResult
from unseat.promotion.stages.base import Stage
from unseat.promotion.state import compute_json_hash
from unseat.results import Check, ComparisonResult, Status, Verdict
lazy from unseat.economics.analysis import cost

THRESHOLD_FIELDS = (
    "metric",
    "break_even_gap",
    "highest_latency_ms",
    "highest_price_per_instance_hour",
    "highest_price_per_1k_requests",
)


class CostStage(Stage):
    """Prices the offline gain, before the challenger is served."""

    name = "cost"
    heading = "Could it pay?"
    summary_check = NET_CHECK
    record_types = (Cost,)

    def is_enabled(self, policy: Policy) -> bool:
        return policy.costs is not None

    def evaluate_challenger(
        self, context: StageContext, observation: Observation | None
    ) -> StageResult:
        stage_result = StageResult(self.name)
        add_net_check(context, stage_result)
        return stage_result


def hash_costs(context: StageContext) -> str | None:
    """Return the hash of the costs, or None. A rejection for cost is binding until it changes."""
    if not context.project.policy.costs:
        return None
    costs = context.project.build_costs(context.champion, context.challenger)
    return compute_json_hash(costs.model_dump(warnings=False))


def compute_stage_cost(
    context: StageContext,
    stage_result: StageResult,
    comparison: ComparisonResult,
    margin: float,
    shadow: Shadow | None = None,
) -> Cost:
    """Compute the net value of `comparison` at current costs, and add its break-even thresholds."""
    costs = context.project.build_costs(context.champion, context.challenger)
    inputs = {
        "costs": hash_costs(context),
        "margin": margin,
        "priced": compute_json_hash([comparison.results, shadow]),
    }
    if not (record := context.load_evidence(stage_result, Cost, inputs)):
        with translate_option_errors("costs"):
            record = cost(costs, comparison, shadow=shadow, margin=margin)
        context.store_evidence(stage_result, record, inputs)
    stage_result.thresholds |= get_thresholds(record)
    return record


def get_thresholds(record: Cost) -> dict[str, Any]:
    """Return the break-even thresholds that the next challenger must meet."""
    return {name: getattr(record, name) for name in THRESHOLD_FIELDS}


def add_net_check(
    context: StageContext, stage_result: StageResult, shadow: Shadow | None = None
) -> None:
    """Add the `net` check, which fails only if the upper bound is at most min(money_margin, 0).

    A small, uncertain gain passes, so that the A/B test measures it.
    """
    split_config = context.project.policy.split
    min_net = min(split_config.money_margin, 0) if split_config else 0
    record = compute_stage_cost(context, stage_result, context.comparison, min_net, shadow)
    net, status, clause = record.net_per_1k, Status.PASS, "so it may pay."
    if not math.isfinite(net.high - net.low):
        status, clause = Status.INCONCLUSIVE, "which is unbounded. Mirror more requests."
    elif net.high <= min_net and record.blocked_by:
        clause = f"but that is in doubt, so it is left to the split test. {record.reason}"
    elif net.high <= min_net:
        status, clause = Status.FAIL, "so even its upper bound is no gain."
    stage_result.checks.append(
        Check(NET_CHECK, status, f"{format_net_value(record)}, {clause}", values=vars(net))
    )


def check_live_net(record: Cost) -> Check:
    """Return the `live_net` check, which passes only if the lower bound exceeds the margin."""
    status = record.verdict.status
    prefix = "It costs more than it earns. " if record.verdict == Verdict.WORSE else ""
    verb = "clears" if status == Status.PASS else "is not shown to clear"
    return Check(
        LIVE_NET_CHECK,
        status,
        f"{prefix}{format_net_value(record)}, and {verb} {format_amount(record.margin)}.",
    )


def format_net_value(record: Cost) -> str:
    """Format the net value per 1,000 requests, with its interval."""
    net = record.net_per_1k
    interval = f"{format_amount(net.low)} to {format_amount(net.high)}"
    return f"The net is {format_amount(net.value)} per 1,000 requests ({interval})"
