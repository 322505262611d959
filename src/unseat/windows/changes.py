"""Ledger writes for windows: reserve, drift and evaluation events."""

from collections.abc import Iterable, Mapping
from typing import Any

from unseat.datasets.log import ShardedLog
from unseat.errors import InputError
from unseat.formatting import format_timestamp
from unseat.parameters import Parameter
from unseat.results import PairedComparison, Verdict
from unseat.windows.drift import compute_drift
from unseat.windows.events import DriftEvent, EvaluationEvent, ReserveEvent
from unseat.windows.state import Window, WindowState
from unseat.workspace.ledger import Append, Ledger


def record_reserve(ledger: Ledger, reserve: ReserveEvent) -> None:
    """Append `reserve`, unless it starts before the last period."""
    with ledger.begin_append() as (events, append):
        periods = WindowState.from_ledger(ledger, events).reserve.periods
        if periods and reserve.start < periods[-1][0]:
            raise InputError(
                t"The reserve was last set from {format_timestamp(periods[-1][0])}, and earlier "
                t"periods cannot change. Pass that time or a later one as {Parameter('start')}."
            )
        append("reserve", reserve.to_body())


def compute_drifts(windows: Iterable[Window], log: ShardedLog | None) -> dict[int, dict[str, Any]]:
    """Return the drift of the last week of `log` from each window, keyed by cut event id."""
    return {w.cut.id: drift for w in windows if log and (drift := compute_drift(w, log))}


def record_drifts(ledger: Ledger, drifts: Mapping[int, dict[str, Any]]) -> None:
    """Append a drift event for each cut event id in `drifts`."""
    with ledger.begin_append() as (_, append):
        append_drifts(append, drifts)


def append_drifts(append: Append, drifts: Mapping[int, dict[str, Any]]) -> None:
    """Append the events of `record_drifts` within an open transaction."""
    for cut_id, drift in drifts.items():
        append("drift", DriftEvent(cut_id=cut_id, drift=drift).to_body())


def record_evaluations(ledger: Ledger, window: Window, record: PairedComparison) -> None:
    """Append a `judged` event with each challenger's result on the decision metric."""
    with ledger.begin_append() as (_, append):
        for result in record.decisions:
            checks = (check for check in record.checks if check.model in (None, result.model))
            evaluation = EvaluationEvent(
                cut_id=window.cut.id,
                model=result.model,
                metric=result.metric,
                champion=result.champion,
                challenger=result.challenger,
                gap=result.gap,
                low=result.low,
                high=result.high,
                margin=result.margin,
                verdict=result.verdict,
                champion_name=record.champion,
                passed=result.verdict == Verdict.BETTER and all(check.passed for check in checks),
            )
            append("judged", evaluation.to_body())
