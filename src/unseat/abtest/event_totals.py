"""Reduction of one shard of an event log to per-user totals."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest import cleaning
from unseat.abtest.activity import (
    check_constant_slices,
    compute_retention,
    find_exposure_values,
    find_first_values,
    start_at_exposure,
)
from unseat.abtest.arm_resolution import MAX_ARMS, UserArms
from unseat.abtest.counting import ShardingRequiredError
from unseat.abtest.daily import DailyAmounts, DailyCounts
from unseat.abtest.exposure_checks import ExposureSummary, summarize_exposures
from unseat.abtest.exposure_index import ExposureIndex, ExposureRules, build_exposure_index
from unseat.abtest.sampling import RepeatCounts, Signal
from unseat.abtest.scan import (
    ACTIVITY,
    EXPOSED,
    IS_BEFORE,
    KEY,
    LAGS,
    VALUE,
    Period,
    Scanner,
    ScanResult,
)
from unseat.abtest.users import ARM, ENROLLED, SIGNAL, TIME, USER, Users
from unseat.stats.measures import NO_ARM
from unseat.stats.outcomes import Floats, sum_by_group
from unseat.tables.distinct import factorize_rows, lookup_codes
from unseat.tables.queries import normalize_query_text
from unseat.tables.times import MICROSECONDS_PER_DAY


class EventSummary(NamedTuple):
    """Shard-level counts, which are merged over all shards."""

    arms: set[str]
    periods: set[Period]
    signals: set[str]
    misassigned_count: int | None
    events: DailyCounts
    amounts: DailyAmounts
    repeats: dict[tuple[Signal, str], RepeatCounts]  # in a sample of the users
    entries: dict[tuple[str, int], int]  # the same sample, by arm and first day
    exposures: ExposureSummary | None
    signal_arms: set[tuple[Signal, bool]]  # each signal in the test, and whether a row has an arm
    resent_count: int = 0

    @property
    def has_exposure_rows(self) -> bool:
        """Whether some signal never has an arm, so that the rows with one are exposures."""
        return any((signal, True) not in self.signal_arms for signal, _ in self.signal_arms)

    @property
    def is_idle(self) -> bool:
        """Whether there is no activity since the test began."""
        return self.periods <= {Period.BEFORE, Period.NEVER}

    @property
    def is_feed(self) -> bool:
        """Whether a feed wrote the log: first events are not entries, and no row is a duplicate."""
        return ENROLLED in self.signals


class EventShard(NamedTuple):
    """The reduction of one shard."""

    users: Users
    summary: EventSummary


class _ColumnValues(NamedTuple):
    """The non-null cells of a numeric column in one period."""

    user_indices: NDArray[np.intp]
    times: NDArray[np.int64]
    values: Floats

    def select_rows(self, mask: NDArray[np.bool_]) -> _ColumnValues:
        return _ColumnValues(self.user_indices[mask], self.times[mask], self.values[mask])


@dataclass(frozen=True)
class EventReducer:
    """Reduces rows that include all the events of their users."""

    scanner: Scanner
    signals: Mapping[str, str]  # the normalized signal, by the name that a metric uses
    retention_days: Mapping[str, int]
    ids_are_unique: bool  # whether users do not share event ids

    def with_exposures(self, exposures: ExposureIndex | None) -> EventReducer:
        """Return a reducer for the users of `exposures`."""
        return replace(self, scanner=replace(self.scanner, exposures=exposures))

    def clean_and_reduce(
        self, events: pl.DataFrame, repeated_signals: Collection[Signal] = ()
    ) -> EventShard:
        """Drop duplicate rows from `events`, find any exposures in them, and reduce them."""
        row_count = events.height
        if self.scanner.event_id_column:
            events = cleaning.drop_resent_events(events, ids_are_unique=self.ids_are_unique)
        resent_count = row_count - events.height
        if repeated_signals:
            events = cleaning.drop_exact_repeats(events, repeated_signals, self.scanner.signals)
        reducer, signal_arms = self, None
        if ARM in events and TIME in events and (events[ARM].fill_null("") == "").any():
            reducer = self.with_exposures(self._index_logged_exposures(events))
            signal_arms = self._list_signal_arms(events)
        elif self.scanner.reads_earlier_arms:
            reducer = self.with_exposures(self._index_logged_exposures(events))
        users, summary = reducer.reduce_chunks([events], is_bounded=False)
        signal_arms = summary.signal_arms if signal_arms is None else signal_arms
        return EventShard(
            users, summary._replace(resent_count=resent_count, signal_arms=signal_arms)
        )

    def _index_logged_exposures(self, events: pl.DataFrame) -> ExposureIndex:
        options = self.scanner.options
        rows = events.select(USER, ARM, TIME).filter(pl.col(ARM) != "")
        if options.start and not self.scanner.reads_earlier_arms:
            rows = rows.filter(pl.col(TIME) >= options.start)
        rules = ExposureRules(arms=options.arms, start=options.start, is_in_log=True)
        return build_exposure_index(rows, rules)

    def _list_signal_arms(self, events: pl.DataFrame) -> set[tuple[Signal, bool]]:
        start = self.scanner.options.start
        pairs = (events.filter(pl.col(TIME) >= start) if start else events).select(
            SIGNAL if SIGNAL in events else pl.lit(""), pl.col(ARM).fill_null("") != ""
        )
        signals = ((normalize_query_text(name or ""), arm) for name, arm in pairs.unique().rows())
        return {(name if name in self.scanner.signals else None, arm) for name, arm in signals}

    def reduce_chunks(self, chunks: Iterable[pl.DataFrame], *, is_bounded: bool) -> EventShard:
        """Reduce `chunks`. With `is_bounded`, this may raise ShardingRequiredError."""
        scanner, pre_period = self.scanner, self.scanner.options.pre_period
        scan = scanner.aggregate_chunks(chunks, is_bounded)
        arms, is_active = self._resolve_users(scan, is_bounded=is_bounded)
        is_in_test = is_active.any(axis=0)
        # Users in two arms are known only after the scan, so a second pass omits their events.
        unassigned_keys = scan.keys[(arms.indices < 0) & is_in_test]
        daily_counts = scan.daily
        if scanner.exposures:  # the events of those users have no arm
            daily_counts = {key: count for key, count in daily_counts.items() if key[0].arm}
        elif len(unassigned_keys) and scanner.as_of:
            daily_counts = scanner.aggregate_chunks(chunks, False, unassigned_keys).daily

        keys = pl.Series(scan.keys).cast(pl.Int64)
        totals = self._count_signals(scan, in_pre_period=False)
        pre_period_totals = self._count_signals(scan, in_pre_period=True) if pre_period else {}
        # Users with only pre-period events are excluded.
        included = np.flatnonzero(is_in_test) if pre_period else slice(None)
        new_indices = np.cumsum(is_in_test) - 1 if scanner.columns else np.zeros(0, np.intp)
        requests, amounts = {}, {}
        for column in scanner.columns:
            before, during = _split_by_period(scan.retained_rows[column], keys)
            totals[column] = sum_by_group(during.user_indices, during.values, len(keys))
            pre_period_totals[column] = sum_by_group(before.user_indices, before.values, len(keys))
            requests[column] = new_indices[during.user_indices], during.values
            amounts.update(_sum_by_arm_and_day(column, during, arms))
        slices = pl.DataFrame()
        if (activity := scan.retained_rows.get(ACTIVITY)) is not None:
            slices = find_first_values(activity, keys)
            if not scanner.as_of:
                check_constant_slices(activity, scanner.options.slices, scanner.table)
            if scanner.exposures and self.retention_days:
                activity = start_at_exposure(activity, scanner.exposures)
            for name, day in self.retention_days.items():
                totals[name] = compute_retention(activity, keys, day, scanner.as_of)
        if scanner.exposures and any(
            n.startswith("slice ") for n in scanner.exposures.rows.columns
        ):
            slices = pl.DataFrame([*slices, *find_exposure_values(scanner.exposures, keys)])

        has_returned = is_active[Period.EARLIER] & is_active[Period.RECENT]
        users = Users(
            keys[included],
            arms.names,
            arms.indices[included],
            {name: total[included] for name, total in totals.items()},
            requests,
            slices[included] if slices.width else slices,
            returned=has_returned[included].astype(np.float64) if scanner.as_of else None,
            before={name: total[included] for name, total in pre_period_totals.items()},
        )
        summary = EventSummary(
            arms=set(arms.names),
            periods={kind.period for kind in scan.counts},
            signals=scan.signals,
            misassigned_count=arms.misassigned_count,
            events=dict(daily_counts),
            amounts=amounts,
            repeats=scan.sampler.count_repeats(),
            entries=scan.sampler.count_entries(),
            exposures=self._summarize_exposures(scan, arms),
            signal_arms={(kind.signal, bool(kind.arm)) for kind in scan.counts if kind.period},
        )
        return EventShard(users, summary)

    def _summarize_exposures(self, scan: ScanResult, arms: UserArms) -> ExposureSummary | None:
        if self.scanner.exposures is None:
            return None
        has_events = np.zeros(len(scan.keys), bool)
        for kind, (user_indices, _) in scan.counts.items():
            if kind.period and kind.signal != EXPOSED:
                has_events[user_indices] = True
        lags = scan.retained_rows[LAGS]
        return summarize_exposures(self.scanner.exposures, lags, arms, has_events)

    def _resolve_users(
        self, scan: ScanResult, *, is_bounded: bool
    ) -> tuple[UserArms, NDArray[np.bool_]]:
        """Return the users' arms, and their activity in the test by period."""
        is_active = np.zeros((len(Period), len(scan.keys)), bool)
        users_by_label = []
        for kind, (user_indices, _) in scan.counts.items():
            if kind.period != Period.BEFORE:
                is_active[kind.period][user_indices] = True
                users_by_label.append((kind.label, user_indices))
        arms = self.scanner.options.arms.resolve_users(users_by_label, len(scan.keys))
        if is_bounded and self.scanner.as_of and not self.scanner.exposures:
            for label, user_indices in users_by_label:
                if not label.arm and (arms.indices[user_indices] != NO_ARM).any():
                    raise ShardingRequiredError  # an exposure time depends on all the user's rows
        return arms, is_active

    def _count_signals(self, scan: ScanResult, *, in_pre_period: bool) -> dict[str, Floats]:
        totals = {name: np.zeros(len(scan.keys)) for name in self.signals}
        for name, signal in self.signals.items():
            for kind, (user_indices, counts) in scan.counts.items():
                if kind.signal == signal and (kind.period == Period.BEFORE) == in_pre_period:
                    totals[name] += np.bincount(user_indices, counts, len(scan.keys))
        return totals


def _split_by_period(rows: pl.DataFrame, keys: pl.Series) -> tuple[_ColumnValues, _ColumnValues]:
    """Return the values of `rows` in the pre-period, and in the test."""
    rows = rows.sort(VALUE)  # so that sums do not depend on the file's order
    user_indices = lookup_codes(rows[KEY], keys)
    values = _ColumnValues(user_indices, rows[TIME].to_numpy(), rows[VALUE].to_numpy())
    is_before = rows[IS_BEFORE].to_numpy()
    return values.select_rows(is_before), values.select_rows(~is_before)


def _sum_by_arm_and_day(column: str, values: _ColumnValues, arms: UserArms) -> DailyAmounts:
    arm_indices = arms.indices[values.user_indices]
    is_assigned = arm_indices >= 0
    groups = values.times[is_assigned] // MICROSECONDS_PER_DAY * MAX_ARMS + arm_indices[is_assigned]
    codes, first_indices = factorize_rows(pl.Series(groups))
    sums = np.bincount(codes, values.values[is_assigned])
    return {
        (column, arms.names[group % MAX_ARMS], group // MAX_ARMS): amount
        for group, amount in zip(groups[first_indices].tolist(), sums.tolist(), strict=True)
    }
