"""Checks of each replayed model for leakage and look-ahead bias."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from unseat.backtest.checks import (
    CHAMPION_CUT_CHECK,
    HINDSIGHT_CHECK,
    NO_FUTURE_EVIDENCE_CHECK,
    NO_FUTURE_ITEMS_CHECK,
    TRAINING_AUDIT_CHECK,
)
from unseat.backtest.model_requests import ResponseCounts
from unseat.backtest.models import ReplayModel
from unseat.backtest.result import Suggester
from unseat.backtest.time_range import get_period_noun, is_time_range
from unseat.formatting import format_number, format_timestamp
from unseat.inference.verdicts import exceeds_margin
from unseat.results import Check, Result, Status
from unseat.windows.checks import HELD_OUT_CHECK
from unseat.windows.state import Window
from unseat.windows.training_data import TrainingEvidence, classify_training

PASS, INCONCLUSIVE = Status.PASS, Status.INCONCLUSIVE


def summarize_model(
    model: ReplayModel,
    counts: ResponseCounts,
    keystroke_count: int,
    window: Window,
    contradiction: Check | None,
) -> Suggester:
    """Return the model's counts and its held-out, future-item and future-evidence checks."""
    filtered_share = counts.filtered_count / max(counts.suggestion_count, 1)
    filtered_reason = (
        f"{filtered_share:.1%} of its suggestions ({counts.filtered_count:,}) were struck as not "
        "yet logged."
    )
    claims = (
        Check(HELD_OUT_CHECK, *_assess_held_out(model, window, contradiction), model.name),
        Check(NO_FUTURE_ITEMS_CHECK, PASS, filtered_reason, model.name),
        Check(NO_FUTURE_EVIDENCE_CHECK, *_assess_future_evidence(model, window), model.name),
    )
    return Suggester(
        model=model.name,
        kind=model.model.kind,
        trained_through=model.trained_through,
        requests=counts.request_count,
        answered=counts.answered_count / keystroke_count,
        suggestions=counts.suggestion_count,
        struck=counts.filtered_count,
        struck_share=filtered_share,
        claims=claims,
    )


def _assess_held_out(
    model: ReplayModel, window: Window, contradiction: Check | None
) -> tuple[Status, str]:
    audit, cutoff = model.audit, model.trained_through
    evidence = classify_training(window, audit, cutoff, has_training=not model.is_trainable)
    if evidence == TrainingEvidence.NO_TRAINING:
        scope = "the time range" if is_time_range(window) else "any window"
        return PASS, f"It was fed no session of {scope}."
    if contradiction and evidence != TrainingEvidence.LEAK:
        return INCONCLUSIVE, contradiction.reason
    if evidence == TrainingEvidence.EARLY_CUTOFF:
        return (
            PASS,
            f"{_describe_cutoff(cutoff)} no later than the {get_period_noun(window)}'s start.",
        )
    if audit:
        return audit.status, f"Its training data was audited. {audit.reason}"
    reason = "It may have trained on these sessions. Pass --training-data to audit that."
    return INCONCLUSIVE, reason


def _assess_future_evidence(model: ReplayModel, window: Window) -> tuple[Status, str]:
    if model.is_trainable:
        return PASS, "Proven, if it draws on nothing else: it was fed only what came before."
    cutoff = model.trained_through
    cutoff_text, noun = _describe_cutoff(cutoff), get_period_noun(window)
    if cutoff and cutoff <= window.start:
        return INCONCLUSIVE, f"{cutoff_text} no later than the {noun}'s start; that is not proven."
    reason = (
        f"{cutoff_text}{f' after the {noun} began' if cutoff else ''}. Striking limits hindsight "
        "and does not remove it: a later cut favours a model that remembers this period, and can "
        "reverse a gap."
    )
    return INCONCLUSIVE, reason


def _describe_cutoff(cutoff: datetime | None) -> str:
    if cutoff is None:
        return "No training cut is stated"
    return f"Its training cut, {format_timestamp(cutoff)}, is"


def check_training_leaks(models: Sequence[Suggester], window: Window) -> Iterator[Check]:
    """Yield a failed check for each comparison in which either model trained on the window."""
    for challenger in models[1:]:
        for model in (models[0], challenger):
            if (claim := model.claims[0]).status == Status.FAIL:
                reason = f"{model.model} trained on this {get_period_noun(window)}. {claim.reason}"
                yield Check(claim.name, Status.FAIL, reason, challenger.model)


def check_champion_cutoff(models: Sequence[ReplayModel], window: Window) -> Iterator[Check]:
    """Withhold each verdict if the champion's training, unaudited, runs into the time range."""
    champion = models[0]
    cutoff, audit = champion.trained_through, champion.audit
    if cutoff and cutoff > window.start and (not audit or audit.status == INCONCLUSIVE):
        reason = (
            f"The training cut of {champion.name}, {format_timestamp(cutoff)}, is after the time "
            "range's start, so it may have trained on these sessions. Replay from that cut, or "
            "pass its --training-data."
        )
        for challenger in models[1:]:
            yield Check(CHAMPION_CUT_CHECK, INCONCLUSIVE, reason, challenger.name)


def check_audits(
    models: Sequence[ReplayModel], summaries: Sequence[Suggester], hindsight_margin: float | None
) -> Iterator[Check]:
    """Block the win of a challenger whose training is unspecified, or audited inconclusively."""
    for model, summary in zip(models[1:], summaries[1:], strict=True):
        is_specified = model.is_trainable or model.audit or model.trained_through
        if model.audit and model.audit.status == summary.claims[0].status == INCONCLUSIVE:
            reason = f"The training data of {model.name} was audited. {model.audit.reason}"
            yield Check(TRAINING_AUDIT_CHECK, INCONCLUSIVE, reason, model.name)
        elif hindsight_margin is None and not is_specified:
            reason = (
                f"The training of {model.name} is not stated, and a model that was "
                "trained on these sessions can win without being better. Pass --training-data or "
                "--trained-through, or accept the risk with --hindsight-margin."
            )
            yield Check(TRAINING_AUDIT_CHECK, INCONCLUSIVE, reason, model.name)


def check_look_ahead_bias(
    champion: ReplayModel,
    challenger: ReplayModel,
    result: Result,
    window: Window,
    extra_margin: float | None,
) -> Check:
    """Require a stated `extra_margin` of a challenger that may know the replayed period.

    An equal cutoff of the champion proves nothing: only the challenger may be tuned to the period.
    """
    name, cutoff, noun = challenger.name, challenger.trained_through, get_period_noun(window)
    if challenger.is_trainable:
        reason = f"{name} was fed only what came before each session."
        return Check(HINDSIGHT_CHECK, PASS, reason, name)
    if cutoff and cutoff <= window.start:
        reason = f"The training cut of {name} is no later than the {noun}'s start."
        return Check(HINDSIGHT_CHECK, PASS, reason, name)

    reason = f"{name} has no stated training cut"
    if cutoff:
        reason = f"{name} was trained on data from after the {noun}'s start"
    if extra_margin is None:
        status = INCONCLUSIVE
        reason += ", so a gain could be look-ahead bias, and no --hindsight-margin is stated."
    else:
        threshold = result.margin + extra_margin
        status = PASS if exceeds_margin(result.low, threshold) else INCONCLUSIVE
        reason += (
            f", so a win must clear {format_number(threshold)}, with the hindsight margin; its "
            f"interval begins at {format_number(result.low)}."
        )
    if status != PASS:
        reason += f" {_describe_forward_replay(champion, challenger)}"
    values = {
        "low": result.low,
        "margin": result.margin,
        "hindsight_margin": extra_margin,
        "clears_margin": exceeds_margin(result.low, result.margin),
    }
    return Check(HINDSIGHT_CHECK, status, reason, name, values=values)


def _describe_forward_replay(champion: ReplayModel, challenger: ReplayModel) -> str:
    start_text = cutoff_text = "CUT"
    if cutoff := challenger.trained_through:
        start = max(cutoff, champion.trained_through or cutoff)
        start_text, cutoff_text = _format_time_option(start), _format_time_option(cutoff)
    return (
        "A forward replay, on sessions after both training cuts, settles it: unseat replay "
        f"CHAMPION CHALLENGER --log LOG --from {start_text} --to TIME "
        f"--trained-through CHALLENGER={cutoff_text}"
    )


def _format_time_option(time: datetime) -> str:
    """Format `time` as one shell word, without truncating it to before a training cutoff."""
    return time.isoformat().replace("+00:00", "Z").removesuffix("T00:00:00Z")
