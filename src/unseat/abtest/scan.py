"""One pass over an event log, which keeps only what the metrics need."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest import counting
from unseat.abtest.arm_resolution import ArmLabel, CellParser
from unseat.abtest.cleaning import EVENT_ID, hash_event_ids
from unseat.abtest.counting import Keys
from unseat.abtest.exposure_index import ExposureIndex, Mask, Matches
from unseat.abtest.sampling import CodedColumn, Signal, SignalSample, UserSampler
from unseat.abtest.source import ReadOptions
from unseat.abtest.users import ARM, ENROLLED, SIGNAL, TIME, USER, choose_id_parser, parse_amounts
from unseat.errors import InputError, quote_value
from unseat.execution import embedded
from unseat.execution.partitions import estimate_frame_bytes
from unseat.execution.threads import map_in_threads
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.queries import normalize_query_text
from unseat.tables.table import Chunks, Field, Table
from unseat.tables.times import MICROSECONDS_PER_DAY, parse_time_cells

KEY, VALUE, IS_BEFORE = "key", "value", "is before"
ACTIVITY, LAGS = "\0activity", "\0lags"
EXPOSED = "\0exposed"  # the signal of an exposure that is not a row of the log


class Period(IntEnum):
    """When an event happened, relative to the test's start and the return window."""

    BEFORE = 0  # before the test began, or before the user's exposure
    EARLIER = 1  # in the test, before the return window
    RECENT = 2  # in the return window
    NEVER = 3  # an enrolment, which is not activity


class EventKind(NamedTuple):
    """The grouping key by which events are counted."""

    label: ArmLabel
    signal: str | None  # None for one that no metric reads
    period: Period

    @property
    def arm(self) -> str | None:
        """The logged or derived arm."""
        return self.label.arm


IGNORED_KIND = EventKind(ArmLabel(None), None, Period.NEVER)


class _RowStatus(NamedTuple):
    """Masks of the rows in the pre-period and of the ignored rows. None selects no row."""

    is_before: Mask | None
    is_ignored: Mask | None
    matches: Matches | None


class _ChunkResult(NamedTuple):
    """One chunk's contribution to a `ScanResult`."""

    partitions: list[tuple[EventKind, Keys]]
    daily: list[tuple[tuple[EventKind, int], int]]
    signals: list[str]
    retained_rows: dict[str, pl.DataFrame]
    sample: dict[Signal, SignalSample]


@dataclass(frozen=True)
class ScanResult:
    """The counts and retained rows of one pass over an event log."""

    keys: Keys
    counts: Mapping[EventKind, tuple[Keys, Keys]]
    daily: Mapping[tuple[EventKind, int], int]
    signals: set[str]
    retained_rows: Mapping[str, pl.DataFrame]  # rows by summed column, ACTIVITY and LAGS
    sampler: UserSampler


@dataclass(frozen=True)
class Scanner:
    """Reads a log's events up to `as_of`."""

    table: Table
    options: ReadOptions
    signals: Sequence[str]
    columns: Sequence[str]
    as_of: datetime | None
    event_id_column: str | None
    parse_joined_ids: CellParser | None = None  # set if the arms are in a table of exposures
    reads_earlier_arms: bool = False  # whether rows with an arm before the start are exposures
    exposures: ExposureIndex | None = None  # of the users whose chunks are aggregated

    def aggregate_chunks(
        self, chunks: Iterable[pl.DataFrame], is_bounded: bool, excluded_keys: Keys | None = None
    ) -> ScanResult:
        """Reduce `chunks`, skipping the users in `excluded_keys`."""
        daily: dict[tuple[EventKind, int], int] = defaultdict(int)
        retained_rows: dict[str, list[pl.DataFrame]] = defaultdict(list)
        signals: set[str] = set()
        sampler = UserSampler()

        def iterate_partitions() -> Iterator[list[tuple[EventKind, Keys]]]:
            buffered_bytes = 0
            if self.exposures and self.as_of:
                window_start = self.as_of - self.options.return_window
                yield [
                    (EventKind(label, EXPOSED, Period.EARLIER if is_early else Period.NEVER), keys)
                    for label, is_early, keys in self.exposures.iterate_enrolments(window_start)
                ]
            reduced = map_in_threads(
                lambda chunk: self._reduce_chunk(chunk, excluded_keys, sampler), chunks
            )
            for partitions, daily_counts, logged_signals, rows, sample in reduced:
                sampler.add_rows(sample)
                signals.update(logged_signals)
                for day, count in daily_counts:
                    daily[day] += count
                for name, frame in rows.items():
                    retained_rows[name].append(frame)
                    buffered_bytes += estimate_frame_bytes(frame)
                if is_bounded and buffered_bytes > embedded.MAX_IN_MEMORY_BYTES:
                    if self.options.attributes and not self.options.has_retention_metric:
                        activity = _keep_earliest_activity(pl.concat(retained_rows[ACTIVITY]))
                        retained_rows[ACTIVITY] = [activity]
                        frames = chain.from_iterable(retained_rows.values())
                        buffered_bytes = sum(map(estimate_frame_bytes, frames))
                    if buffered_bytes > embedded.MAX_IN_MEMORY_BYTES // 2:
                        raise counting.ShardingRequiredError
                yield partitions

        keys, counts = counting.count_events_by_user(iterate_partitions(), is_bounded)
        rows_by_name = {name: pl.concat(frames) for name, frames in retained_rows.items()}
        return ScanResult(keys, counts, daily, signals, rows_by_name, sampler)

    def read_chunks(self) -> Chunks:
        """Return the rows of this experiment, typed."""
        table, arms = self.table, self.options.arms
        if self.parse_joined_ids:
            fields = {USER: Field(USER, self.parse_joined_ids)}
        else:
            fields = arms.build_fields(choose_id_parser(table), cells.cast_to_text)
        fields |= {f"{VALUE} {column}": Field(column, parse_amounts) for column in self.columns}
        fields |= {
            f"slice {name}": Field(name, cells.parse_short_text) for name in self.options.attributes
        }
        if table.has_column(SIGNAL):
            fields[SIGNAL] = Field(SIGNAL, cells.cast_to_text)
        if self.as_of:
            fields[TIME] = Field(TIME, parse_time_cells)
        if self.event_id_column:
            fields[EVENT_ID] = Field(self.event_id_column, hash_event_ids)
        filters = [] if self.parse_joined_ids else arms.build_filters()
        if self.as_of and self.options.as_of:
            filters.append(pl.col(TIME) <= self.as_of)
        if self.options.start and not self.options.pre_period:
            is_read = pl.col(TIME) >= self.options.start
            filters.append(is_read | (pl.col(ARM) != "") if self.reads_earlier_arms else is_read)
        chunks = table.read_chunks(fields)
        return chunks.map(lambda chunk: chunk.filter(filters)) if filters else chunks

    def _reduce_chunk(
        self, chunk: pl.DataFrame, excluded_keys: Keys | None, sampler: UserSampler
    ) -> _ChunkResult:
        keys = counting.compute_user_keys(chunk[USER])
        if excluded_keys is not None:
            is_included = ~np.isin(keys, excluded_keys)
            chunk, keys = chunk.filter(is_included), keys[is_included]
        timestamps = (
            chunk[TIME].to_physical().to_numpy() if TIME in chunk else np.zeros(len(keys), np.int64)
        )
        status = self._classify_rows(keys, timestamps)
        retained_rows = self._select_retained_rows(chunk, keys, timestamps, status)
        if not len(keys):
            return _ChunkResult([], [], [], retained_rows, {})
        kind_codes, kinds, logged_signals, signals = self._encode_kinds(chunk, timestamps, status)
        partitions = [
            (kinds[code], partition)
            for code, partition in counting.partition_by_kind(keys, kind_codes).items()
            if kinds[code] is not IGNORED_KIND
        ]
        sample = {}
        if TIME in chunk and excluded_keys is None:
            arms = CodedColumn(kind_codes, [kind.arm if kind.period else None for kind in kinds])
            values = [chunk[f"{VALUE} {column}"] for column in self.columns]
            sample = sampler.select_rows(keys, timestamps, values, arms, signals)
        daily_counts = _count_events_by_day(timestamps, kind_codes, kinds)
        return _ChunkResult(partitions, daily_counts, logged_signals, retained_rows, sample)

    def _classify_rows(self, keys: Keys, timestamps: NDArray[np.int64]) -> _RowStatus:
        start, pre_period = self.options.start, self.options.pre_period
        is_early = timestamps < pl.Series([start]).dt.epoch("us")[0] if start else None
        if self.exposures is None:
            return _RowStatus(is_early if pre_period else None, None, None)
        matches = self.exposures.match_events(keys, timestamps)
        # An event between a user's exposure and the start is neither a covariate nor an outcome.
        is_ignored = matches.is_before if is_early is None else matches.is_before | is_early
        if pre_period:
            is_ignored = is_ignored & ~matches.is_before
        is_before = matches.is_before if pre_period else None
        return _RowStatus(is_before, is_ignored | ~matches.is_included, matches)

    def _encode_kinds(
        self, chunk: pl.DataFrame, timestamps: NDArray[np.int64], status: _RowStatus
    ) -> tuple[NDArray[np.integer], list[EventKind], list[str], CodedColumn]:
        """Return each row's kind code, the kinds, all logged signals, and the signal column."""
        options = self.options
        arm: tuple[Any, Sequence[Any]]
        if self.exposures and status.matches:
            arm = status.matches.label_codes, self.exposures.labels
        else:
            arm = options.arms.encode_rows(chunk, options.arms.compute_treated(chunk[USER]))
        signal: tuple[Any, Sequence[Any]] = 0, [None]
        logged_signals: list[str] = []
        if SIGNAL in chunk:
            signal, logged_signals = self._encode_signals(chunk[SIGNAL])
        period: tuple[Any, list[Any]] = 0, [Period.RECENT]
        if self.as_of:
            window_start = pl.Series([self.as_of - options.return_window]).dt.epoch("us")[0]
            codes = (timestamps >= window_start).view(np.uint8)
            period = codes, [Period.EARLIER, Period.RECENT]
            if status.is_before is not None:
                period = (codes + np.uint8(1)) * ~status.is_before, [Period.BEFORE, *period[1]]
        factors: list[tuple[Any, Sequence[Any]]] = [arm, signal, period]
        kinds = [
            EventKind(label, name, Period.NEVER if name == ENROLLED else event_period)
            for label, name, event_period in product(*(values for _, values in factors))
        ]
        kind_codes = np.zeros(chunk.height, np.min_scalar_type(len(kinds)))
        for codes, values in factors:
            if len(values) > 1:
                kind_codes *= len(values)
                kind_codes += codes
        if status.is_ignored is not None:
            kind_codes = np.maximum(
                kind_codes, status.is_ignored * kind_codes.dtype.type(len(kinds))
            )
            kinds.append(IGNORED_KIND)
        return kind_codes, kinds, logged_signals, CodedColumn(*signal)

    def _encode_signals(self, column: pl.Series) -> tuple[CodedColumn, list[str]]:
        """Return `column` with None for the signals that no metric reads, and all its signals."""
        codes, names = counting.dictionary_encode(column)
        if long_name := next((n for n in names if len(n or "") > cells.MAX_ID_BYTES), None):
            raise InputError(
                t"{self.table.name} has the signal {quote_value(long_name)}, which is over "
                t"{cells.MAX_ID_BYTES:,} bytes long. If the column is wrong, "
                t"pass {Parameter('columns', {SIGNAL: 'NAME'})}."
            )
        logged_signals = [normalize_query_text(name or "") for name in names]
        tracked_signals = [None, ENROLLED, *self.signals]
        signals = [name if name in tracked_signals else None for name in logged_signals]
        if len(logged_signals) <= len(tracked_signals) + 8:
            return CodedColumn(codes, signals), logged_signals
        tracked_codes = np.array([tracked_signals.index(name) for name in signals], np.uint16)
        return CodedColumn(tracked_codes.take(codes), tracked_signals), logged_signals

    def _select_retained_rows(
        self, chunk: pl.DataFrame, keys: Keys, timestamps: NDArray[np.int64], status: _RowStatus
    ) -> dict[str, pl.DataFrame]:
        """Select the rows with a value, and the activity that slices and retention need."""
        retention = self.options.has_retention_metric
        retained_rows = {LAGS: status.matches.lags} if status.matches else {}
        if not (self.columns or self.options.attributes or retention):
            return retained_rows
        is_before = np.zeros(len(keys), bool) if status.is_before is None else status.is_before
        rows = chunk.with_columns(
            pl.Series(KEY, keys.astype(np.int64)),
            pl.Series(TIME, timestamps),
            pl.Series(IS_BEFORE, is_before),
        )
        for column in self.columns:
            values = rows.select(KEY, TIME, IS_BEFORE, pl.col(f"{VALUE} {column}").alias(VALUE))
            if status.is_ignored is not None:
                values = values.filter(~status.is_ignored)
            retained_rows[column] = values.drop_nulls()
        # A slice value that was logged before the exposure stays the user's first.
        if status.matches:
            rows = rows.filter(status.matches.is_included)
        if self.options.start:
            rows = rows.filter(pl.col(TIME) >= pl.lit(self.options.start).dt.epoch("us"))
        if self.options.attributes or retention:
            if SIGNAL in rows:
                rows = rows.filter(pl.col(SIGNAL).ne_missing(ENROLLED))
            retained_rows[ACTIVITY] = rows.select(KEY, TIME, pl.col("^slice .*$"))
        return retained_rows


def _keep_earliest_activity(activity: pl.DataFrame) -> pl.DataFrame:
    """Keep the first time of each user's slice values, which is all that slices need."""
    return activity.group_by(pl.exclude(TIME)).agg(pl.col(TIME).min())[activity.columns]


def _count_events_by_day(
    timestamps: NDArray[np.int64], kind_codes: NDArray[np.integer], kinds: list[EventKind]
) -> list[tuple[tuple[EventKind, int], int]]:
    """Count the events of each kind on each day."""
    bins = timestamps // MICROSECONDS_PER_DAY
    first_day = int(bins.min())
    bins -= first_day
    bins *= len(kinds)
    bins += kind_codes
    if bins.max() < 10**7:
        counts = np.bincount(bins)
        nonempty_bins, counts = np.flatnonzero(counts), counts[counts > 0]
    else:
        nonempty_bins, counts = np.unique(bins, return_counts=True)
    days, codes = np.divmod(nonempty_bins, len(kinds))
    return [
        ((kinds[code], first_day + day), count)
        for day, code, count in np.column_stack([days, codes, counts]).tolist()
        if kinds[code].period != Period.NEVER
    ]
