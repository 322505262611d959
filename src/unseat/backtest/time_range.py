"""The part of a requested time range that a log covers, in a replay without a window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from unseat.backtest.checks import LOG_HISTORY_CHECK, TIME_RANGE_CHECK
from unseat.errors import quote_value
from unseat.formatting import format_timestamp
from unseat.results import Check, Status
lazy from unseat.windows.cutting import UNRECORDED_CUT_ID
lazy from unseat.windows.state import Window

# The period without sessions at either end of a range warns if it exceeds either limit.
MAX_EMPTY_SHARE, MAX_EMPTY_DURATION = 0.05, timedelta(days=1)
# The log must begin before a range by this share of its duration, or by the maximum.
MIN_HISTORY_SHARE, MAX_REQUIRED_HISTORY = 0.5, timedelta(days=3)


@dataclass(frozen=True)
class TimeRange:
    """The requested range, and the sessions that were replayed in it."""

    log: str  # searches or interactions
    start: datetime
    end: datetime  # exclusive
    first_session: datetime
    last_session: datetime
    abandoned: int
    fingerprint: str


def is_time_range(window: Window) -> bool:
    """Return whether `window` is the temporary copy of a time range, which no ledger records."""
    return window.cut.id == UNRECORDED_CUT_ID


def get_period_noun(window: Window) -> str:
    """Return the noun for `window` in messages."""
    return "time range" if is_time_range(window) else "window"


def describe_period(window: Window) -> str:
    """Return the noun phrase that identifies `window` in messages."""
    return "the time range" if is_time_range(window) else f"the window {quote_value(window.name)}"


def check_log_history(log_start: datetime, start: datetime, end: datetime) -> Iterator[Check]:
    """Yield a violated check if a log that begins at `log_start` has too little before `start`."""
    required_start = start - min(MIN_HISTORY_SHARE * (end - start), MAX_REQUIRED_HISTORY)
    if log_start > required_start:
        reason = (
            f"The log begins at {format_timestamp(log_start)}, so it has too little history to "
            f"train or check a model for the range from {format_timestamp(start)}. Supply the "
            f"earlier rows, from {format_timestamp(required_start)} or before."
        )
        yield Check(LOG_HISTORY_CHECK, Status.INCONCLUSIVE, reason)


def check_time_range(time_range: TimeRange, day_bounds: Sequence[datetime]) -> Check:
    """Warn if the range has a long period without sessions, at either end or within it.

    `day_bounds` includes the first and last session start of each day.
    """
    start, end = time_range.start, time_range.end
    first, last = time_range.first_session, time_range.last_session
    empty_duration = max(first - start, end - last)
    is_covered = empty_duration <= min(MAX_EMPTY_SHARE * (end - start), MAX_EMPTY_DURATION)
    qualifier = "" if is_covered else "only "
    reason = (
        f"The range is {format_timestamp(start)} to {format_timestamp(end)}, and its sessions run "
        f"{qualifier}from {format_timestamp(first)} to {format_timestamp(last)}."
    )
    gap_start, gap_end = max(pairwise(sorted([first, *day_bounds])), key=lambda p: p[1] - p[0])
    if gap_end - gap_start > MAX_EMPTY_DURATION:
        is_covered = False
        reason += f" It has none from {format_timestamp(gap_start)} to {format_timestamp(gap_end)}."
    values = {"covered_share": (last - first) / (end - start)}
    status = Status.PASS if is_covered else Status.WARN
    return Check(TIME_RANGE_CHECK, status, reason, values=values)
