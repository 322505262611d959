"""The tables and ledger metadata of a session window."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from unseat.datasets.log import (
    HAS_SESSION_ID,
    ITEM,
    KEY,
    SEARCHES,
    SIGNAL,
    START,
    TIME,
    USER,
    Log,
    ShardedLog,
    compute_first_seen_times,
    require_log_column,
)
from unseat.datasets.sessionization import sessionize_log
from unseat.errors import InputError, quote_value, quote_values, suggest_close_match
from unseat.execution import Stream
from unseat.formatting import format_timestamp
from unseat.parameters import Parameter
from unseat.tables.items import CREATED_AT, describe_item_id_mismatch, get_item_attribute_fields
from unseat.tables.part import ROW
from unseat.tables.table import Field, Table
from unseat.tables.times import TIME_TYPE, parse_time_cells
from unseat.windows import state
from unseat.windows.drift import ColumnValueCounts, compute_slice_mix, count_column_values
from unseat.windows.events import HoldoutMetadata, SampleBy, SessionMetadata
from unseat.workspace.frozen import SnapshotStore, TableManifest

IS_RESERVED = "\0reserved"
MAX_EXAMPLE_VALUES = 250  # per shard, collected for error messages


class WindowContents(NamedTuple):
    """The frozen tables, and their metadata for the body of the cut event."""

    tables: dict[str, TableManifest]
    metadata: SessionMetadata | HoldoutMetadata


@dataclass(frozen=True)
class SessionSelection:
    """Which sessions of a log a window contains."""

    start: datetime
    end: datetime
    where: Mapping[str, str]
    sample: float | None
    reserve: state.Reserve
    session_gap: timedelta | None  # None if the log is not sessionized
    sample_by: SampleBy | None

    @property
    def reserved_share(self) -> float | None:
        return self.reserve.get_min_share(self.start, self.end)

    def select_rows(self, log: Log) -> pl.DataFrame:
        """Return the rows of the selected sessions."""
        if share := self.reserved_share:
            is_reserved = self.reserve.mark_rows(log, share).alias(IS_RESERVED)
            log = Log(log.name, log.rows.with_columns(is_reserved))
        if self.session_gap:
            log = sessionize_log(log, self.session_gap, self.start, self.end)
        is_selected = log.rows[START].is_between(self.start, self.end, closed="left")
        is_selected &= log.mark_segment_rows(self.where)
        if self.sample:
            keys = log.hash_users(log.rows[KEY]) if self.sample_by == "user" else log.sampling_keys
            is_selected &= state.is_in_hash_sample(keys, state.SAMPLE_SALT, self.sample)
        rows = log.rows.filter(is_selected)
        if share:  # a visit that spans a change of the share may be only partly reserved
            rows = rows.filter(pl.col(IS_RESERVED).all().over(KEY)).drop(IS_RESERVED)
        return rows


def freeze_sessions(
    log: ShardedLog, selection: SessionSelection, catalogue: Table | None, snapshots: SnapshotStore
) -> WindowContents:
    """Freeze the complete sessions of `selection`, and the history of `log`."""
    schema, engine = log.empty_log.schema, log.shards.engine
    selection = replace(selection, where=_resolve_segment(log, selection))
    columns = [c for c in log.empty_log.rows.columns if c not in (KEY, START, HAS_SESSION_ID, ROW)]
    signal_columns = [SIGNAL] if SIGNAL in schema.fields and SIGNAL in columns else []
    history_columns = [*schema.identity_columns, *signal_columns]
    if selection.session_gap or (USER in columns and selection.reserve.needs_users(log)):
        history_columns.append(USER)
    extra_columns = [column for column in columns if column not in schema.fields]

    def freeze_shard(
        shard_log: Log,
    ) -> tuple[pl.DataFrame, dict[str, TableManifest], _ShardSummary]:
        rows = selection.select_rows(shard_log).drop(ROW)
        rows = Log(shard_log.name, rows).sort_by_session()
        searches = Log(shard_log.name, rows).select_searches()
        history = shard_log.select_searches().select(KEY, HAS_SESSION_ID, START, *history_columns)
        shard_summary = _ShardSummary(
            count_sessions(searches),
            searches.height,
            searches[schema.target].null_count(),
            count_column_values(searches, extra_columns),
            history[TIME].tail(1).to_list(),
        )
        tables = {state.SESSIONS: rows, state.HISTORY: history}
        written = {name: snapshots.write(name, table) for name, table in tables.items()}
        return compute_first_seen_times(schema.target, history), written, shard_summary

    catalogue_rows = _read_catalogue(catalogue, log) if catalogue else None
    shards = log.shards.map(freeze_shard).persist()
    tables, totals = shards.aggregate(lambda result: result[1:])
    if totals.abandoned_count == totals.search_count:
        raise InputError(
            f"The sessions selected from {log.name} have no {schema.name}. Widen the range, "
            "the segment or the sample."
        )
    streams: dict[str, Stream] = {state.HISTORY: shards.map(lambda result: result[0])}
    if catalogue_rows is not None:
        streams[state.CATALOGUE] = engine.parallelize([catalogue_rows.select(schema.target, TIME)])
        if schema is not SEARCHES:
            tables[state.CATALOGUE] = snapshots.write(state.CATALOGUE, catalogue_rows)
    tables[state.KNOWN] = engine.shuffle(schema.target, streams).aggregate(
        lambda shard: snapshots.write(
            state.KNOWN, compute_first_seen_times(schema.target, *shard.values())
        )
    )
    metadata = SessionMetadata(
        log=schema.name,
        start=selection.start,
        end=selection.end,
        log_end=max(totals.last_times),
        where=dict(selection.where),
        sample=selection.sample,
        sample_by=selection.sample_by,
        session_gap_seconds=selection.session_gap.total_seconds()
        if selection.session_gap
        else None,
        reserved_share=selection.reserved_share,
        has_session_ids=log.has_session_ids,
        has_catalogue=catalogue is not None,
        size=totals.session_count - totals.abandoned_count,
        abandoned_count=totals.abandoned_count,
        columns=columns,
        mix=compute_slice_mix(totals.value_counts, totals.search_count),
    )
    return WindowContents(tables, metadata)


class _ShardSummary(NamedTuple):
    session_count: int
    search_count: int
    abandoned_count: int
    value_counts: ColumnValueCounts
    last_times: list[datetime]


def _resolve_segment(log: ShardedLog, selection: SessionSelection) -> dict[str, str]:
    """Key `where` by the log's column names. Raise InputError for an empty range or segment."""
    schema, start, end = log.empty_log.schema, selection.start, selection.end
    where = {
        require_log_column(log.empty_log, name, Parameter("where")): value
        for name, value in selection.where.items()
    }

    def summarize_shard(shard_log: Log) -> tuple[int, list[datetime], dict[str, set[str]]]:
        starts = shard_log.rows[START]
        rows = shard_log.rows.filter(starts.is_between(start, end, closed="left"))
        values = {column: rows[column].drop_nulls().cast(pl.String).unique() for column in where}
        examples = {
            c: {*v.bottom_k(MAX_EXAMPLE_VALUES), *v.filter(v == where[c])}
            for c, v in values.items()
        }
        return rows.height, [*starts.bottom_k(1), *starts.top_k(1)], examples

    row_count, time_bounds, values = log.shards.aggregate(summarize_shard)
    if not row_count:
        raise InputError(
            t"No session of {log.name} begins from {format_timestamp(start)} to before "
            t"{format_timestamp(end)}. It runs from {format_timestamp(min(time_bounds))} to "
            t"{format_timestamp(max(time_bounds))}: change {Parameter('start')} and "
            t"{Parameter('end')}."
        )
    reserved_columns = {TIME, schema.target} | ({SIGNAL} & schema.fields.keys())
    for column, value in where.items():
        if column in reserved_columns or value not in values[column]:
            raise InputError(
                t"{Parameter('where', {column: value})} is not a segment of that range; it has "
                t"{quote_values(sorted(values[column]), 8)}."
                t"{suggest_close_match(value, values[column])}"
            )
    return where


def _read_catalogue(table: Table, log: ShardedLog) -> pl.DataFrame:
    """Read the creation time of each query or item, and the item attributes that a feed uses."""
    schema = log.empty_log.schema
    time_field = Field(table.choose_column_or_role(CREATED_AT, TIME), parse_time_cells)
    fields = {schema.target: schema.fields[schema.target]}
    if schema is SEARCHES:
        return pl.concat(table.read_chunks({**fields, TIME: time_field}))
    fields |= get_item_attribute_fields(table)
    if table.has_column(time_field.name):
        fields[TIME] = time_field
    if len(fields) == 1:
        raise InputError(
            t"{table.name} has no created_at, creator or tags; it has "
            t"{quote_values(table.parts[0].columns, 12)}. Map a column to one of them, as in "
            t"{Parameter('columns', {'tags': 'NAME'})}."
        )
    rows = pl.concat(table.read_chunks(fields)).unique(
        list(fields), keep="first", maintain_order=True
    )
    if (duplicates := rows.filter(~pl.col(ITEM).is_first_distinct())).height:
        raise InputError(
            f"{table.format_location(duplicates[ROW][0])}: item "
            f"{quote_value(duplicates[ITEM][0])} has an earlier row with other attributes. "
            "Keep one row for each item, with all its tags."
        )
    logged_items = pl.concat(
        log.shards.collect(lambda shard_log: shard_log.rows[ITEM].unique())
    ).unique()
    if format_error := describe_item_id_mismatch(rows[ITEM], logged_items):
        raise InputError(f"{table.name} has {format_error}")
    null_time_columns = [] if TIME in rows else [pl.lit(None, TIME_TYPE).alias(TIME)]
    return rows.drop(ROW).with_columns(null_time_columns).sort(ITEM)


def count_sessions(rows: pl.DataFrame) -> int:
    """Count sessions. Rows without an id are a session each, even where their keys are equal."""
    return rows[KEY].filter(rows[HAS_SESSION_ID]).n_unique() + int((~rows[HAS_SESSION_ID]).sum())
