"""The ramp's rules: the confidence level of a look, and when a step is complete.

Steps are never pooled: the arms' shares differ between them, so a time trend would bias the gap.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from unseat.clock import now
from unseat.formatting import format_timestamp
from unseat.inference.checks import UNITS_CHECK
from unseat.promotion.exposure import MAX_WASHOUT, Exposure
from unseat.results import Result
from unseat.stats.inference_config import compute_bonferroni_level

LEVEL = 0.95
MAX_UNDETECTED_LOSS = 0.5  # a step must rule out a loss of this share of the control's value
MIN_PLANNED_USERS = 10


class LookOptions(NamedTuple):
    """The options of `split` that set the width of an interval."""

    sequential: bool
    level: float
    planned_users: int


def get_look_options(exposure: Exposure, is_final: bool) -> LookOptions:
    """Return the options of one look. The steps share one error rate over all interim looks."""
    planned_users, step_count = exposure.split_config.planned_users, len(exposure.fractions)
    if not exposure.is_last_step:
        duration_ratio = min(exposure.ramp_interval / exposure.horizon, 1)
        planned_users = max(round(planned_users * duration_ratio), MIN_PLANNED_USERS)
    level = LEVEL if is_final or step_count == 1 else compute_bonferroni_level(LEVEL, step_count)
    return LookOptions(not is_final, level, planned_users)


def excludes_large_loss(result: Result) -> bool:
    """Return whether the step has enough users to rule out `MAX_UNDETECTED_LOSS`."""
    max_loss = max(MAX_UNDETECTED_LOSS * abs(result.champion), -result.margin)
    return UNITS_CHECK not in result.blocked_by and result.gain_interval[0] >= -max_loss


def is_log_current(exposure: Exposure, log_end: datetime) -> bool:
    """Return whether a log that ends at `log_end` is recent enough to raise the fraction."""
    return now() - log_end <= min(exposure.ramp_interval, exposure.log_timeout)


def find_step_blocker(
    exposure: Exposure, result: Result, log_end: datetime, defects: Sequence[str]
) -> str | None:
    """Return why the next step cannot begin, or None. `defects` describe the unmet data checks."""
    interval_end = exposure.began_at + exposure.ramp_interval
    if min(now(), log_end) < interval_end:
        return f"The next step needs the log up to {format_timestamp(interval_end)}."
    if not is_log_current(exposure, log_end):
        return f"The next step needs a current log, and it ends at {format_timestamp(log_end)}."
    if defects:
        return f"The next step needs healthy traffic. {defects[0]}"
    if not excludes_large_loss(result):
        return (
            f"The next step needs enough users to rule out a loss of {MAX_UNDETECTED_LOSS:.0%} "
            f"on {result.metric}."
        )
    return None


def describe_step(exposure: Exposure) -> str:
    """Return a phrase such as `Step 1 of 3, at 5% of users`."""
    number, percent = exposure.event.step_index + 1, 100 * exposure.event.fraction
    return f"Step {number} of {len(exposure.fractions)}, at {percent:g}% of users"


def list_earlier_periods(steps: Sequence[Exposure]) -> Iterator[Exposure]:
    """Yield each step but the latest, with its end, oldest first.

    A step ends before the next one's hook starts. If that hook was slow to succeed, either fraction
    may have been serving meanwhile, so the step is yielded again with that time included.
    """
    for step, next_step in pairwise(steps):
        yield replace(step, ended_at=next_step.event.at)
        if not next_step.is_confirmed:
            yield replace(step, ended_at=now())
        elif next_step.began_at - next_step.event.at > MAX_WASHOUT:
            yield replace(step, ended_at=next_step.began_at)
