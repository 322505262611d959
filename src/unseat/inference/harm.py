"""Scanning slices for harm."""

from collections.abc import Sequence

from unseat.formatting import format_number
from unseat.inference.checks import SLICE_HARM_CHECK, UNITS_CHECK
from unseat.results import Check, Result, Status, Verdict, format_slice
from unseat.stats.power import MIN_UNIT_COUNT


def check_slice_harm(overall: Result, results: Sequence[Result]) -> Check:
    """Fail if any slice of the `overall` result is `worse`. Never pass slices without a verdict."""
    model, metric = overall.model, overall.metric
    slices = [r for r in results if r.slice and (r.model, r.metric) == (model, metric)]
    evaluated = [result for result in slices if UNITS_CHECK not in result.blocked_by]
    harmed = sorted(
        (result for result in evaluated if result.verdict == Verdict.WORSE),
        key=lambda result: result.gain_interval[1],
    )
    if harmed:
        labels = [f"{format_slice(r.slice)} ({format_number(r.gap)})" for r in harmed[:3]]
        overflow_text = f" and {len(harmed) - 3} more" if len(harmed) > 3 else ""
        status = Status.FAIL
        reason = f"{model} is worse on {metric} for {', '.join(labels)}{overflow_text}."
    elif suspect := next((r for r in evaluated if r.has_negative_gain_interval), None):
        status = Status.INCONCLUSIVE
        reason = f"{model} may be worse for {format_slice(suspect.slice)}. {suspect.reason}"
    elif not evaluated:
        status = Status.INCONCLUSIVE
        reason = f"No slice has the {MIN_UNIT_COUNT} units that it would take to show harm."
    elif overall.is_invalid and all(result.is_invalid for result in evaluated):
        status = Status.INCONCLUSIVE
        reason = f"The slices of {model} cannot be evaluated until the evidence is valid."
    else:
        skipped_count = len(slices) - len(evaluated)
        note = f"; {skipped_count:,} had too few units to judge" if skipped_count else ""
        status = Status.PASS
        reason = f"No harm from {model} is shown on any slice ({len(slices):,} in all{note})."
    values = {"slices": len(slices), "harmed": [format_slice(result.slice) for result in harmed]}
    return Check(SLICE_HARM_CHECK, status, reason, model, values=values)
