"""`unseat.plan`."""

import math

from unseat.abtest.config import PlanConfig
from unseat.abtest.result import Plan
from unseat.errors import InputError, parse_fraction_option
from unseat.parameters import Parameter
from unseat.stats.unpaired import compute_required_users

DEFAULT_POWER = 0.8


def plan(
    lift: float | str,
    *,
    baseline: float,
    spread: float | None = None,
    users_per_day: float | None = None,
    fraction: float = 0.5,
    power: float = DEFAULT_POWER,
    level: float = 0.95,
    sequential: bool = False,
) -> Plan:
    """Compute the sample size and duration that an A/B test needs to detect a relative lift.

    Args:
        lift: The relative lift, such as `"2%"` or 0.02.
        baseline: The metric's value in the control.
        spread: The metric's standard deviation per user. Optional for a share of users.
        users_per_day: The new users who enter the test each day.
        fraction: The treatment's share of users.
        power: The probability of detecting `lift`.
        level: The confidence level.
        sequential: Whether the test uses anytime-valid intervals.

    Returns:
        The plan. `users` counts both arms, and `days` is None without `users_per_day`.

    Raises:
        InputError: If a value is out of range, or `spread` is required and missing.

    Example:
        unseat.plan("2%", baseline=0.1, users_per_day=5_000).days
    """
    return run_plan(PlanConfig.from_arguments(locals()))


def run_plan(config: PlanConfig) -> Plan:
    """Compute the sample size and duration for `config`."""
    lift, _ = parse_fraction_option(Parameter("lift"), config.lift)
    if abs(gap := abs(config.baseline) * lift) < 1e-12:
        raise InputError(t"{Parameter('lift')} and {Parameter('baseline')} must both be nonzero.")
    spread = config.spread or _compute_proportion_spread(config.baseline, lift)
    settings = config.fraction, config.level, config.power, config.sequential
    user_count = compute_required_users(gap, spread, *settings)
    return Plan(
        results=(),
        checks=(),
        lift=lift,
        baseline=config.baseline,
        spread=spread,
        fraction=config.fraction,
        power=config.power,
        level=config.level,
        sequential=config.sequential,
        users=user_count,
        days=math.ceil(user_count / config.users_per_day) if config.users_per_day else None,
    )


def _compute_proportion_spread(baseline: float, lift: float) -> float:
    """Return the pooled standard deviation of a proportion before and after `lift`."""
    if not 0 < baseline < 1:
        raise InputError(
            t"A baseline of {baseline:g} is not a proportion of users. Pass {Parameter('spread')}."
        )
    rates = baseline, baseline + baseline * lift
    if not 0 < rates[1] < 1:
        raise InputError(
            t"A lift of {lift:+.0%} would change a proportion of {baseline:g} to {rates[1]:g}. "
            t"Write 2% or 0.02 for two percent. If the metric is not a proportion of users, "
            t"pass {Parameter('spread')}."
        )
    return math.sqrt(sum(rate * (1 - rate) for rate in rates) / 2)
