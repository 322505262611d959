"""Summaries of windows: configuration, age, usage and drift."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from unseat.clock import now
from unseat.context import RunContext
from unseat.datasets.log import ShardedLog, detect_log_schema, read_log
from unseat.errors import quote_value
from unseat.formatting import format_timestamp
from unseat.results import Check, Status
from unseat.stats.reuse import compute_false_pass_probability
from unseat.tables.sources import TableSource
from unseat.windows.checks import WINDOW_LIFE_CHECK, WINDOW_RANGE_CHECK
from unseat.windows.drift import compute_drift
from unseat.windows.inputs import open_input_tables
from unseat.windows.result import Windows, WindowSummary
from unseat.windows.state import Window, WindowState

EXPIRY_WARNING_PERIOD = timedelta(weeks=4)


def summarize_window(window: Window, drift: dict[str, Any] | None = None) -> WindowSummary:
    """Summarize `window`. If `drift` is None, use the latest recorded drift."""
    definition, sessions = window.definition, window.sessions if window.log else None
    recorded_drifts = [event.drift for event in reversed(window.drifts)]
    # Retrained models reuse a name, so the score is part of the key. A rerun counts once.
    challenger_count = len({(e.model, e.metric, e.challenger) for _, e in window.evaluations})
    return WindowSummary(
        name=window.name,
        kind=definition.contents.kind,
        log=window.log,
        state=_get_lifecycle_state(window),
        fingerprint=window.fingerprint,
        size=definition.contents.size,
        abandoned=sessions.abandoned_count if sessions else 0,
        start=sessions.start if sessions else None,
        end=sessions.end if sessions else None,
        where=window.where,
        sample=sessions.sample if sessions else None,
        reserve=sessions.reserved_share if sessions else None,
        reason=definition.reason,
        margin=definition.margin,
        cut_at=window.cut.at,
        age_days=(now() - window.cut.at).days,
        expires=window.expires,
        override=bool(definition.recut and definition.recut.override),
        follows_rejection=bool(definition.recut and definition.recut.follows_rejection),
        challengers=challenger_count,
        false_pass_chance=compute_false_pass_probability(challenger_count),
        drift=drift or max(recorded_drifts, key=lambda d: d["through"], default=None),
        session_gap_seconds=sessions.session_gap_seconds if sessions else None,
        sample_by=sessions.sample_by if sessions else None,
    )


def _get_lifecycle_state(window: Window) -> str:
    if window.is_retired:
        return "retired"
    remaining_life = window.expires - now()
    if remaining_life <= timedelta():
        return "expired"
    return "expiring" if remaining_life <= EXPIRY_WARNING_PERIOD else "live"


def check_window_life(window: WindowSummary) -> Check:
    """Fail if `window` has expired, and warn within `EXPIRY_WARNING_PERIOD` of its expiry."""
    name, end = quote_value(window.name), format_timestamp(window.expires.date())
    if window.state == "expired":
        reason = f"The window {name} expired on {end}. Recut it."
        return Check(WINDOW_LIFE_CHECK, Status.FAIL, reason)
    if window.state == "expiring":
        reason = f"The window {name} expires on {end}, within four weeks. Plan its recut."
        return Check(WINDOW_LIFE_CHECK, Status.WARN, reason)
    return Check(WINDOW_LIFE_CHECK, Status.PASS, f"The window {name} is good until {end}.")


def summarize_windows(
    state: WindowState, name: str | None = None, log: ShardedLog | None = None
) -> Windows:
    """Summarize all windows, or those called `name`. With `log`, recompute their drift."""
    windows = [window for window in state.windows if name in (None, window.name)]
    summaries = []
    checks: list[Check] = []
    for window in windows:
        window.verify_files()
        drift = compute_drift(window, log) if log and not window.is_retired else None
        summaries.append(summarize_window(window, drift))
        if not window.is_retired:
            checks += [check_window_life(summaries[-1]), *_check_window_range(window)]
    reserve = tuple({"from": since, "share": share} for since, share in state.reserve.periods)
    # Only the live cut's evaluations: scores on different windows are not comparable.
    evaluations = windows[-1].evaluations if name else []
    judgements = tuple({"at": at, **evaluation.to_body()} for at, evaluation in evaluations)
    additions = tuple(
        {"at": at, "added": event.added, "reason": event.reason, "fingerprint": event.fingerprint}
        for at, event in (windows[-1].label_additions if name else [])
    )
    return Windows((), tuple(checks), name, tuple(summaries), reserve, judgements, additions)


def summarize_with_log(
    state: WindowState,
    name: str | None,
    log: TableSource | None,
    columns: Mapping[str, str] | None,
    context: RunContext,
) -> Windows:
    """Call `summarize_windows`, after reading `log` if there is one."""
    if log is None:
        return summarize_windows(state, name)
    with context.open_engine([log]) as engine:
        (table,) = open_input_tables({"log": log}, columns, engine).values()
        return summarize_windows(state, name, read_log(table, detect_log_schema(table)))


def _check_window_range(window: Window) -> Iterator[Check]:
    if window.log and window.end - (log_end := window.sessions.log_end) > timedelta(days=1):
        reason = (
            f"The log of {quote_value(window.name)} ended on {format_timestamp(log_end)}, "
            "well before its range does."
        )
        yield Check(WINDOW_RANGE_CHECK, Status.WARN, reason)
