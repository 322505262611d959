"""An event log's totals by arm and day. Days are counted from 1970."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from itertools import combinations

import numpy as np

from unseat.abtest.scan import EventKind
from unseat.errors import InputError
from unseat.parameters import Parameter
from unseat.stats.outcomes import Floats
from unseat.stats.unpaired import MAX_DAY_DISTANCE, compute_day_distance

MAX_TEST_DAYS = 3_660

type DailyCounts = Mapping[tuple[EventKind, int], int]
type DailyAmounts = dict[tuple[str, str, int], float]  # by column, arm and day


def find_day_range(event_counts: DailyCounts, source_name: str) -> range:
    """Return the days from the test's first event to its last."""
    days = [day for kind, day in event_counts if kind.period]
    first_day, last_day = min(days, default=0), max(days, default=0)
    if last_day - first_day > MAX_TEST_DAYS:
        raise InputError(
            t"{source_name} runs from {format_day(first_day)} to {format_day(last_day)}. "
            t"Select the test's period with {Parameter('start')} and {Parameter('as_of')}."
        )
    return range(first_day, last_day + 1)


def count_events(
    event_counts: DailyCounts, arms: list[str], days: range, signal: str | None
) -> Floats:
    """Count the events of `signal`, or all if it is None, by arm and day."""
    counts = np.zeros((len(arms), len(days)))
    for (kind, day), count in event_counts.items():
        if signal in (None, kind.signal) and kind.period and kind.arm:
            counts[arms.index(kind.arm), day - days.start] += count
    return counts


def tabulate_amounts(
    amounts: DailyAmounts, columns: Iterable[str], arms: list[str], days: range
) -> dict[str, Floats]:
    """Return the totals of each of `columns`, by arm and day."""
    totals = {column: np.zeros((len(arms), len(days))) for column in columns}
    for (column, arm, day), amount in amounts.items():
        totals[column][arms.index(arm), day - days.start] = amount
    return totals


def has_shifted_traffic(event_counts: DailyCounts) -> bool:
    """Return whether the arms' events are distributed differently over the days.

    An arm that makes users less active also delays their first events, but then not the others.
    """
    by_arm: dict[str, Counter[int]] = defaultdict(Counter)
    for (kind, day), count in event_counts.items():
        if kind.arm and kind.period:
            by_arm[kind.arm][day] += count
    pairs = combinations(by_arm.values(), 2)
    return any(compute_day_distance(*pair) > MAX_DAY_DISTANCE for pair in pairs)


def format_day(day: int) -> str:
    """Format `day` as an ISO date."""
    return f"{date(1970, 1, 1) + timedelta(days=day):%Y-%m-%d}"
