"""Build the `Cost` record from a gap and the cost configuration."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from string.templatelib import Template

from unseat.abtest.checks import DERIVED_ARMS_CHECK
from unseat.economics import break_even
from unseat.economics.checks import CHAMPION_LOAD_CHECK, EXCHANGE_RATES_CHECK
from unseat.economics.config import HOURS_PER_MONTH, Costs
from unseat.economics.cost_model import GAIN_KEY, LATENCY_LOSS_KEY, VALUE_KEY, CostModel
from unseat.economics.gap import Gap
from unseat.economics.result import Cost, Sensitivity
from unseat.economics.serving import ServingProfile, build_serving_profile, compute_added_latencies
from unseat.errors import InputError, join_messages, quote_value, quote_values
from unseat.formatting import format_amount
from unseat.inference.verdicts import decide_verdict
from unseat.loadtest import checks as load_checks
from unseat.loadtest.result import Shadow
from unseat.parameters import Parameter
from unseat.results import Check, Estimate, Status, Verdict

ROLES = ("champion", "challenger")
# The checks of a shadow result that affect the net. `load` is rechecked at `costs.peak_rps`.
SHADOW_CHECKS = (
    load_checks.GENERATOR_CHECK,
    load_checks.MIRRORED_CHECK,
    load_checks.CHAMPION_ERRORS_CHECK,
    load_checks.ERRORS_CHECK,
    load_checks.EMPTY_RESULTS_CHECK,
    load_checks.REPEATS_CHECK,
    load_checks.CHAMPION_REPEATS_CHECK,
)


def compute_net_value(
    costs: Costs, costs_name: str, gap: Gap, rate: Estimate, shadow: Shadow | None, margin: float
) -> Cost:
    """Price `gap` at the exchange `rate`. `costs_name` identifies `costs` in error messages."""
    pools = shadow.pools if shadow else (None, None)
    champion, challenger = (
        build_serving_profile(role, costs, pool, not gap.is_online)
        for role, pool in zip(ROLES, pools, strict=True)
    )
    profiles = champion, challenger
    if errors := [t"{costs_name}: {e}" for e in _find_config_errors(costs, gap, rate, profiles)]:
        raise InputError(join_messages("\n", errors))
    requests_per_session = (costs.requests_per_session if gap.per_session else None) or 1.0
    scale = (-1 if gap.lower_is_better else 1) / requests_per_session
    cost_model = _build_cost_model(costs, gap.estimate * scale, rate, profiles, gap.is_online)
    net, verdict = cost_model.net, break_even.decide_net_verdict(cost_model.net, margin)
    nominal_net = break_even.fix_exchange_rates(cost_model).net
    nominal_verdict = break_even.decide_net_verdict(nominal_net, margin)
    sensitivities = tuple(break_even.compute_sensitivities(cost_model, margin))
    shadow_checks = [
        check
        for check in (shadow.checks if shadow else ())
        if check.name in (*SHADOW_CHECKS, load_checks.REQUESTS_CHECK) or check.status == Status.FAIL
    ]
    validity = [check for check in gap.checks if check.applies_to(gap.model, gap.metric)]
    validity += [*gap.blockers, *challenger.checks]
    if gap.estimate.low <= 0 <= gap.estimate.high:  # wrongly derived arms also give a null result
        derived = (check for check in gap.checks if check.name == DERIVED_ARMS_CHECK)
        validity += (replace(check, status=Status.INCONCLUSIVE) for check in derived)
    validity += _select_shadow_checks(shadow_checks)
    # Too low a load underestimates latency, so the champion's checks matter only if it wins.
    if verdict in (Verdict.WORSE, Verdict.BELOW_MARGIN):
        validity += [replace(check, name=CHAMPION_LOAD_CHECK) for check in champion.checks]
    prices = costs.challenger
    instance_hours = challenger.serving.instances * HOURS_PER_MONTH
    monthly_net = net * cost_model.monthly_requests_in_thousands
    value_per_unit_gap = cost_model.rates[GAIN_KEY].value * costs.value_per_conversion.value * scale
    latency_headroom = break_even.compute_latency_headroom(cost_model)
    hourly_headroom = monthly_net.value / instance_hours if instance_hours else None
    return Cost(
        results=(),
        checks=(
            *gap.checks,
            *shadow_checks,
            *champion.checks,
            *challenger.checks,
            *_check_exchange_rates(cost_model, sensitivities, verdict, nominal_verdict),
        ),
        model=gap.model,
        metric=gap.metric,
        lower_is_better=gap.lower_is_better,
        gap=gap.estimate,
        **decide_verdict(net.low, net.high, margin, validity)._asdict(),
        margin=margin,
        net_per_1k=net,
        net_per_month=monthly_net,
        conversions_per_1k=cost_model.gained_conversions,
        lines_per_1k=cost_model.line_items,
        requests_per_month=costs.requests_per_month,
        requests_per_session=requests_per_session,
        serving=(champion.serving, challenger.serving),
        break_even_gap=gap.estimate.value - net.value / value_per_unit_gap,
        highest_latency_ms=_add_headroom(challenger.serving.tail_latency_ms, latency_headroom),
        highest_price_per_instance_hour=_add_headroom(
            prices.price_per_instance_hour, hourly_headroom
        ),
        highest_price_per_1k_requests=_add_headroom(prices.price_per_1k_requests, net.value),
        break_even_requests_per_month=break_even.find_break_even_traffic(cost_model),
        verdict_at_stated_rates=nominal_verdict,
        sensitivities=sensitivities,
    )


def _build_cost_model(
    costs: Costs,
    improvement: Estimate,
    rate: Estimate,
    profiles: tuple[ServingProfile, ServingProfile],
    is_online: bool,
) -> CostModel:
    champion, challenger = profiles
    delays = [] if is_online else compute_added_latencies(costs, champion, challenger)
    losses = [slice_costs.conversions_per_1k_lost_per_ms for slice_costs in costs.slices.values()]
    delay_losses = zip(delays, [*losses, costs.conversions_per_1k_lost_per_ms], strict=False)
    rates = {GAIN_KEY: rate * math.copysign(1, rate.value), VALUE_KEY: costs.value_per_conversion}
    rates |= {delay.rate_name: loss for delay, loss in delay_losses if loss}
    return CostModel(
        improvement=improvement,
        rates=rates,
        delays=delays,
        champion=champion.capacity,
        challenger=challenger.capacity,
        requests_per_month=costs.requests_per_month,
        peak_rps=costs.peak_rps,
    )


def _select_shadow_checks(checks: Sequence[Check]) -> list[Check]:
    """Return those of SHADOW_CHECKS. One that did not run may hide failures, so it is violated."""
    return [
        replace(check, status=Status.INCONCLUSIVE) if check.status == Status.NOT_RUN else check
        for check in checks
        if check.name in SHADOW_CHECKS
    ]


def _add_headroom(current: float | None, headroom: float | None) -> float | None:
    if current is None or headroom is None or current + headroom < 0:
        return None
    return current + headroom


def _find_config_errors(
    costs: Costs, gap: Gap, rate: Estimate, profiles: Sequence[ServingProfile]
) -> Iterator[str | Template]:
    """Yield an error message for each setting that `gap` requires and is missing or invalid."""
    if not (rate.value and (rate.low >= 0 or (rate.high <= 0 and gap.lower_is_better))):
        yield (
            t"{GAIN_KEY} for {quote_value(gap.metric)} must be above 0: it is the gain from one "
            t"unit of improvement. If lower values are better, pass {Parameter('lower', True)}."
        )
    if gap.per_session and costs.requests_per_session is None:
        yield "requests_per_session is missing, and a replay's gap is per session. Add it."
    slices_cover_all = sum(slice_costs.share for slice_costs in costs.slices.values()) > 1 - 1e-9
    if not gap.is_online and costs.conversions_per_1k_lost_per_ms is None and not slices_cover_all:
        yield f"{LATENCY_LOSS_KEY} is missing. Add it, with 0 if latency has no cost."
    yield from dict.fromkeys(
        error for profile in profiles for error in _find_slice_errors(costs, profile)
    )
    shadow = Parameter("shadow")
    for role, profile in zip(ROLES, profiles, strict=True):
        if profile.capacity.rps is None and profile.capacity.monthly_price:
            yield t"{role}.rps_per_instance is missing. Add it, or a {shadow} with steps."
        if not gap.is_online and "" not in profile.tail_latencies:
            yield t"{role}.tail_latency_ms is missing. Add it, or pass {shadow}."


def _find_slice_errors(costs: Costs, profile: ServingProfile) -> Iterator[str]:
    """Yield an error message for each configured slice that may misspell a measured one."""
    for name in costs.slices:
        prefix = f"{name.partition('=')[0]}="
        measured = [key for key in profile.tail_latencies if key.startswith(prefix)]
        if set(measured) - set(costs.slices) and name not in measured:
            yield (
                f"slices has {quote_value(name)}, but the shadow result has "
                f"{quote_values(measured, 8)}. Use the same spelling."
            )


def _check_exchange_rates(
    cost_model: CostModel,
    sensitivities: Sequence[Sensitivity],
    verdict: Verdict,
    nominal_verdict: Verdict,
) -> list[Check]:
    """Check whether the verdict depends on the exchange rates within their ranges."""
    if all(rate.low == rate.high for rate in cost_model.rates.values()):
        return []
    verdict_changes = [
        f"{sensitivity.changes_to} if {sensitivity.rate} is "
        f"{'above' if sensitivity.changes_at > sensitivity.stated.value else 'below'} "
        f"{format_amount(sensitivity.changes_at)}"
        for sensitivity in sensitivities
        if sensitivity.within_range and sensitivity.changes_at
    ]
    if not verdict_changes and verdict == nominal_verdict:
        reason = "No one exchange rate changes the verdict within its range."
        return [Check(EXCHANGE_RATES_CHECK, Status.PASS, reason)]
    changes = "; ".join(verdict_changes) or "not if several move together within their ranges"
    reason = f"At the stated exchange rates the verdict is {nominal_verdict}, but {changes}."
    return [Check(EXCHANGE_RATES_CHECK, Status.INCONCLUSIVE, reason)]
