"""The source for a table with one row per user."""

from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, Self, override

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat import hashing
from unseat.abtest import units
from unseat.abtest.arm_resolution import ArmResolver
from unseat.abtest.config import MissingPolicy, SplitConfig
from unseat.abtest.counting import compute_user_keys, partition_by_kind
from unseat.abtest.source import ExperimentSource, ReadOptions
from unseat.abtest.summary_table import reject_undeclared_summary
from unseat.abtest.users import ARM, SIGNAL, TIME, USER, Cohort, Users, find_user_ids, parse_amounts
from unseat.errors import InputError, quote_value, quote_values
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.part import ROW
from unseat.tables.table import Field, Table
from unseat.tables.times import MICROSECONDS_PER_DAY, parse_time_cells

VALUE, TREATED, ENTRY_DAY, ROW_COUNT = "value ", "treated", "entry day", "row count"


class _Conflict(NamedTuple):
    """A row whose user has an earlier row with other values."""

    row: int
    earlier_row: int
    user_key: int


class _ShardSummary(NamedTuple):
    arms: set[str]
    misassigned_count: int | None
    repeat_count: int
    time_range: list[Any]  # the minimum and maximum timestamps
    conflicts: list[_Conflict]
    entries: dict[tuple[str, int], int]  # users by arm and entry day
    user_count: int


class _Shard(NamedTuple):
    users: Users
    summary: _ShardSummary


class PerUserSource(ExperimentSource):
    """A per-user table. Duplicate rows count once, and users in two arms are excluded."""

    @classmethod
    @override
    def open_table(cls, table: Table, config: SplitConfig) -> Self:
        if table.has_column(ARM) and not (
            config.unit or config.experiment or table.has_column(USER)
        ):
            reject_undeclared_summary(table)
            units.reject_aggregates(table)
        if config.pre_period:
            raise InputError(
                t"{Parameter('pre_period')} needs an event log and {Parameter('start')}. "
                t"For a table of users, pass {Parameter('cuped')}."
            )
        return cls(table, config)

    @override
    def list_default_metrics(self) -> list[str]:
        table = self.table
        if table.has_column("view") and table.has_column("click"):
            return ["ctr", "completion_rate"] if table.has_column("complete") else ["ctr"]
        raise InputError(
            t"{table.name} has no 'signal' column, so it was read as a row per user. Name a metric "
            t"with {Parameter('metrics')}, from {quote_values(table.parts[0].columns, 12)}; or, "
            t"for an event log, pass {Parameter('columns', {SIGNAL: 'NAME'})}."
        )

    @override
    def overrides_metric(self, name: str) -> bool:
        return self.table.has_column(name)

    @override
    def find_unit_candidates(self, input_names: Collection[str]) -> list[str]:
        return units.find_unit_candidates(self.table, input_names, is_log=False)

    @override
    def read_cohort(self, options: ReadOptions) -> Cohort:
        table, arms = self.table, options.arms
        if not self.config.start:  # an experiment's `started_at` filters only events
            options = replace(options, start=None)
        chunks = table.read_chunks(fields := self._build_fields(options))
        if filters := arms.build_filters():
            chunks = chunks.map(lambda rows: rows.filter(filters))

        def format_ids(keys: list[int]) -> list[str]:
            if USER in fields:
                return find_user_ids(chunks.to_shards(), keys)
            return list(map(table.format_location, keys))

        keyed = chunks.map(partial(_replace_ids_with_keys, arms)) if USER in fields else chunks
        shards = table.engine.shuffle(USER if USER in fields else ROW, {USER: keyed.to_shards()})
        if TIME in fields and not options.as_of:
            last_times = shards.aggregate(lambda shard: shard[USER][TIME].top_k(1).to_list())
            options = replace(options, as_of=max(last_times, default=None))
        reduced = shards.map(lambda shard: _reduce_to_users(shard[USER], options)).persist()
        summary = reduced.aggregate(lambda shard: shard.summary)
        if summary.conflicts:
            row, earlier_row, user_key = min(summary.conflicts)
            raise InputError(
                t"{table.format_location(row)}: user {quote_value(format_ids([user_key])[0])} has "
                t"an earlier row with other values ({table.format_location(earlier_row)}). Keep "
                t"one row per user or, if rows are events, pass {Parameter('events', True)}."
            )
        cohort = Cohort(
            reduced.map(lambda shard: shard.users),
            arms.validate_names(summary.arms),
            format_ids,
            summary.misassigned_count,
            summary.repeat_count,
            span=max(summary.time_range) - min(summary.time_range) if summary.time_range else None,
            entries=summary.entries,
        )
        if not summary.repeat_count:
            return cohort
        mean_row_count = 1 + summary.repeat_count / summary.user_count
        summed = cohort.shards.map(partial(_sum_repeats, mean_row_count))
        return replace(cohort, alternative=replace(cohort, shards=summed))

    def _build_fields(self, options: ReadOptions) -> dict[str, Field]:
        table, inputs = self.table, options.metrics_by_input
        parse_values = partial(_parse_values, self.config.missing)
        fields = {VALUE + name: Field(name, parse_values) for name in inputs}
        fields |= {
            f"slice {name}": Field(name, cells.parse_short_text) for name in options.attributes
        }
        fields |= options.arms.build_fields(cells.parse_ids, cells.parse_ids)
        if not (options.arms.hash_config or table.has_column(USER)):
            del fields[USER]
        has_retention_times = options.has_retention_metric and table.has_column(TIME)
        if options.start or options.as_of or has_retention_times:
            fields[TIME] = Field(TIME, parse_time_cells)
        time_column = table.resolve_column(TIME)
        if time_column in table.list_scalar_columns() and time_column not in inputs:
            fields[ENTRY_DAY] = Field(time_column, _parse_entry_days)
        return fields


def _parse_values(missing: MissingPolicy | None, column: pl.Series) -> pl.Series:
    numbers = parse_amounts(column)
    if missing is None:
        fix = (
            t"Specify whether it is zero or unknown, with {Parameter('missing', 'zero')} or "
            t"{Parameter('missing', 'drop')}."
        )
        return cells.require_non_null(numbers, fix)
    return numbers.fill_null(0) if missing == "zero" else numbers


def _parse_entry_days(column: pl.Series) -> pl.Series:
    """Return days since 1970. The column is optional, so one that holds no times gives nulls."""
    days = pl.repeat(None, len(column), dtype=pl.Int64, eager=True)
    if not len(present := column.drop_nulls()):
        return days
    try:
        present_days = parse_time_cells(present).dt.epoch("us") // MICROSECONDS_PER_DAY
        return days.scatter(column.is_not_null().arg_true(), present_days)
    except cells.InvalidCellError:
        return days


def _sum_repeats(mean_row_count: float, users: Users) -> Users:
    """Count every repeated row, as if each were an order, on the scale of one row per user."""
    assert users.row_counts is not None
    factors = users.row_counts / mean_row_count
    return replace(users, totals={name: total * factors for name, total in users.totals.items()})


def _replace_ids_with_keys(arms: ArmResolver, rows: pl.DataFrame) -> pl.DataFrame:
    """Replace each user id with an integer key, since ids would dominate storage and sorting."""
    if (is_treated := arms.compute_treated(rows[USER])) is not None:
        rows = rows.with_columns(pl.Series(TREATED, is_treated))
    return rows.with_columns(pl.Series(USER, compute_user_keys(rows[USER])))


def _reduce_to_users(rows: pl.DataFrame, options: ReadOptions) -> _Shard:
    rows = _select_period(rows, options)
    row_count = rows.height
    unit_columns = {f"slice {name}" for name in options.attributes if name not in options.slices}
    rows, user_indices = _drop_repeats(rows, {ROW, ENTRY_DAY, *unit_columns})
    repeat_count = row_count - rows.height
    user_count = int(user_indices.max(initial=-1)) + 1
    is_treated = rows[TREATED].to_numpy() if TREATED in rows else None
    codes, labels = options.arms.encode_rows(rows, is_treated)
    partitions = partition_by_kind(user_indices, codes)
    users_by_label = [(labels[code], indices) for code, indices in partitions.items()]
    arms = options.arms.resolve_users(users_by_label, user_count)
    conflicts = []
    if user_count < rows.height:
        conflicts = _find_first_conflict(rows.filter(arms.indices[user_indices] >= 0))
        rows = rows.filter(pl.col(USER).is_first_distinct())

    totals = {name: rows[VALUE + name].to_numpy() for name in options.metrics_by_input}
    requests = {}
    for name in options.request_columns:
        order = np.argsort(totals[name])[: rows[VALUE + name].count()]
        requests[name] = order, totals[name][order]
    ids, slices = rows[USER if USER in rows else ROW], rows.select(pl.col("^slice .*$"))
    row_counts = (
        rows[ROW_COUNT].cast(pl.Float64).to_numpy() if repeat_count else np.ones(user_count)
    )
    users = Users(ids, arms.names, arms.indices, totals, requests, slices, row_counts=row_counts)
    entries = {}
    if ENTRY_DAY in rows:
        days = pl.DataFrame({ARM: arms.indices, ENTRY_DAY: rows[ENTRY_DAY]})
        counts = days.group_by(ARM, ENTRY_DAY).len().drop_nulls().rows()
        entries = {(arms.names[arm], day): count for arm, day, count in counts if arm >= 0}
    summary = _ShardSummary(
        arms=set(arms.names),
        misassigned_count=arms.misassigned_count,
        repeat_count=repeat_count,
        time_range=[rows[TIME].min(), rows[TIME].max()] if TIME in rows and user_count else [],
        conflicts=conflicts,
        entries=entries,
        user_count=user_count,
    )
    return _Shard(users, summary)


def _select_period(rows: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    """Keep the rows from `start` to `as_of`, with a null retention until its day has ended."""
    if TIME not in rows or not options.as_of:
        return rows
    rows = rows.filter(pl.col(TIME).is_between(options.start or pl.col(TIME), options.as_of))
    for metric in options.metrics:
        if day := metric.retention_day:
            has_day_ended = pl.col(TIME) + timedelta(days=day + 1) <= options.as_of
            rows = rows.with_columns(pl.when(has_day_ended).then(VALUE + metric.numerator[0]))
    return rows


def _drop_repeats(
    rows: pl.DataFrame, ignored: Collection[str]
) -> tuple[pl.DataFrame, NDArray[np.intp]]:
    """Return the distinct rows and each one's user index, in an order independent of the input's.

    Rows that differ only in the `ignored` columns are repeats.
    """
    columns = [column for column in rows.columns if column not in ignored]
    if USER not in rows:
        return rows.sort(columns), np.arange(rows.height)
    order, keys = hashing.sort_hashes(rows[USER].to_numpy().view(np.uint64))
    if np.diff(keys).all():
        return rows[order], np.arange(rows.height)
    with_counts = rows[order].with_columns(pl.len().over(USER).alias(ROW_COUNT))
    distinct = with_counts.unique(columns, keep="first", maintain_order=True)
    user_indices = distinct.select(pl.col(USER).rle_id()).to_series()
    return distinct, user_indices.to_numpy().astype(np.intp)


def _find_first_conflict(rows: pl.DataFrame) -> list[_Conflict]:
    """Return the earliest of the distinct `rows` that is not its user's first, if there is one."""
    with_first_row = rows.with_columns(first=pl.col(ROW).first().over(USER))
    later_rows = with_first_row.filter(~pl.col(USER).is_first_distinct())
    first_rows = later_rows.select(ROW, "first", USER).bottom_k(1, by=ROW).rows()
    return [_Conflict(*row) for row in first_rows]
