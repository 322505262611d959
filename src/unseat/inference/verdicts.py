"""The only rule that turns an interval and its checks into a verdict."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from unseat.inference.checks import UNITS_CHECK
from unseat.results import Check, ComparisonResult, Effect, Result, Status, Verdict
from unseat.stats.outcomes import ROUNDING_TOLERANCE
from unseat.stats.power import MIN_UNIT_COUNT


class VerdictDecision(NamedTuple):
    """A verdict, the names of the checks that withheld it, and the first one's message."""

    verdict: Verdict
    blocked_by: tuple[str, ...]
    reason: str | None


def exceeds_margin(low: float, margin: float) -> bool:
    """Return whether a gain's lower bound shows a win. A negative `margin` is non-inferiority."""
    return low > margin + ROUNDING_TOLERANCE


def decide_verdict(
    low: float, high: float, margin: float, checks: Iterable[Check] = ()
) -> VerdictDecision:
    """Decide the verdict of an interval on a gain, under the checks that apply to it.

    A check that blocks a win never hides `worse` or `below_margin`.
    """
    if exceeds_margin(low, margin):
        verdict = Verdict.BETTER
    elif high < -ROUNDING_TOLERANCE:
        verdict = Verdict.WORSE
    elif high < margin - ROUNDING_TOLERANCE:
        verdict = Verdict.BELOW_MARGIN
    else:
        verdict = Verdict.INCONCLUSIVE
    violated = [check for check in checks if check.is_violated]
    blockers = [check for check in violated if check.effect == Effect.BLOCKS_VERDICT]
    if verdict in (Verdict.BETTER, Verdict.INCONCLUSIVE):
        blockers += [check for check in violated if check.effect == Effect.BLOCKS_WIN]
    if not blockers:
        return VerdictDecision(verdict, (), None)
    names = tuple(dict.fromkeys(check.name for check in blockers))
    return VerdictDecision(Verdict.INCONCLUSIVE, names, blockers[0].reason)


def apply_checks[R: Result](result: R, checks: Iterable[Check]) -> R:
    """Decide `result` again under more checks. Those of other models or metrics are ignored."""
    applicable = [check for check in checks if check.applies_to(result.model, result.metric)]
    applicable += restore_blockers(result.blocked_by, result.reason)
    decision = decide_verdict(*result.gain_interval, result.margin, applicable)
    return replace(result, **decision._asdict()) if decision.blocked_by else result


def enforce_checks[C: ComparisonResult](record: C) -> C:
    """Withhold each decision's win under all of `record.checks`, wherever they were added."""
    wins = [result for result in record.decisions if result.verdict == Verdict.BETTER]
    results = (apply_checks(r, record.checks) if r in wins else r for r in record.results)
    return replace(record, results=tuple(results))


def restore_blockers(blocked_by: Iterable[str], reason: str | None) -> list[Check]:
    """Return a violated check for each name in a result's `blocked_by`."""
    return [Check(name, Status.INCONCLUSIVE, reason or "") for name in blocked_by]


def check_unit_count(unit_count: int, noun: str = "independent units") -> Check:
    """Check that there are enough units for any verdict."""
    status = Status.PASS if unit_count >= MIN_UNIT_COUNT else Status.INCONCLUSIVE
    reason = f"A verdict needs {MIN_UNIT_COUNT} {noun}, and this rests on {unit_count:,}."
    return Check(UNITS_CHECK, status, reason, values={"units": unit_count})
