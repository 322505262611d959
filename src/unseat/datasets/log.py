"""Query and interaction logs, with a session key for each row."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from string.templatelib import Template

import numpy as np
import polars as pl

from unseat import hashing
from unseat.datasets.query_attributes import TEXT
from unseat.errors import InputError, quote_value
from unseat.execution import Shards
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.columns import find_column
from unseat.tables.part import ROW
from unseat.tables.queries import parse_prefix_cells, parse_query_cells, parse_signal_cells
from unseat.tables.table import Field, Table
from unseat.tables.times import parse_time_cells

SESSION, TIME, PREFIX, USER = "session_id", "timestamp", "prefix", "user_id"
# Session columns: the key, the start time, and whether the session has an id.
KEY, START, HAS_SESSION_ID = "_key", "_start", "_named"
ITEM, SIGNAL = "item_id", "signal"
PARTITION_KEY = "\0partition"


@dataclass(frozen=True, eq=False)
class LogSchema:
    """A log type. Given the `request_key` column, a model should predict the `target` column."""

    name: str
    request_key: str
    target: str
    identity_columns: tuple[str, ...]  # the columns that identify a session without an id
    fields: Mapping[str, Field]

    @property
    def identity_description(self) -> str:
        return f"{', '.join(self.identity_columns[:-1])} and {self.identity_columns[-1]}"

    def has_identity_columns(self, rows: pl.DataFrame) -> bool:
        """Return whether `rows` has the columns that identify a session without an id."""
        return all(column in rows for column in self.identity_columns)


_SHARED = {TIME: Field(TIME, parse_time_cells), SESSION: Field(SESSION, cells.parse_optional_ids)}
SEARCHES = LogSchema(
    "queries",
    PREFIX,
    TEXT,
    (TIME, TEXT),
    {
        **_SHARED,
        TEXT: Field(TEXT, parse_query_cells),
        USER: Field(USER, cells.parse_optional_ids),
        PREFIX: Field(PREFIX, parse_prefix_cells, verbatim=True),
    },
)
INTERACTIONS = LogSchema(
    "interactions",
    USER,
    ITEM,
    (TIME, USER, ITEM),
    {
        **_SHARED,
        USER: Field(USER, cells.parse_ids),
        ITEM: Field(ITEM, cells.parse_ids),
        SIGNAL: Field(SIGNAL, parse_signal_cells),
    },
)


def detect_log_schema(table: Table) -> LogSchema:
    """Return INTERACTIONS if `table` has items and no queries, or only its items are renamed."""
    is_item_renamed = ITEM in table.renamed and TEXT not in table.renamed
    has_only_items = is_item_renamed or not table.has_column(TEXT)
    return INTERACTIONS if table.has_column(ITEM) and has_only_items else SEARCHES


@dataclass(frozen=True)
class Log:
    """The rows of complete sessions, with KEY and START if the columns determine them."""

    name: str
    rows: pl.DataFrame

    @property
    def schema(self) -> LogSchema:
        return INTERACTIONS if ITEM in self.rows and TEXT not in self.rows else SEARCHES

    @property
    def empty_log(self) -> Log:
        """The same columns, with no rows."""
        return Log(self.name, self.rows.clear())

    @property
    def has_ids(self) -> bool:
        return HAS_SESSION_ID in self.rows and self.rows[HAS_SESSION_ID].any()

    @cached_property
    def fallback_keys(self) -> pl.Series:
        """The key that each row would have without a session id."""
        if self.has_ids or KEY not in self.rows:
            return _compute_fallback_keys(self)
        return self.rows[KEY]

    @cached_property
    def sampling_keys(self) -> pl.Series:
        """Keys for hash sampling. A click shares one with its view or completion, which leak it."""
        if self.schema is SEARCHES or USER not in self.rows:
            return self.rows[KEY]
        user_item_keys = hashing.mix_hashes(
            hashing.hash_ids(self.rows[USER]) ^ hashing.fnv1a(self.rows[ITEM])
        )
        return self.rows[KEY].zip_with(self.rows[HAS_SESSION_ID], pl.Series(user_item_keys))

    def hash_users(self, default_keys: pl.Series) -> pl.Series:
        """Return the hash of each session's user, or else the row's value of `default_keys`."""
        users = self.get_session_values(USER)
        hashes = pl.Series(hashing.hash_ids(users.fill_null("")))
        return hashes.zip_with(users.is_not_null(), default_keys)

    def resolve_column(self, name: str) -> str | None:
        """Return the input column that matches the user-supplied `name`, if any."""
        input_columns = [c for c in self.rows.columns if c not in (KEY, START, HAS_SESSION_ID)]
        return find_column(name, input_columns, {}, self.name)

    def mark_segment_rows(self, where: Mapping[str, str]) -> pl.Series:
        """Mark the rows of sessions that match `where`. Columns that the log lacks are ignored."""
        mask = pl.repeat(True, self.rows.height, eager=True)
        for name, value in where.items():
            if column := self.resolve_column(name):
                mask &= self.get_session_values(column).eq_missing(value)
        return mask

    def get_session_values(self, column: str) -> pl.Series:
        """Return for each row the first non-null value of `column` in its session."""
        values = self.rows[column]
        if column == SESSION or not self.has_multirow_sessions:
            return values
        time = TIME if TIME in self.rows else pl.lit(0)
        logged = self.rows.select(KEY, time=time, value=values).drop_nulls().sort("time", "value")
        first_values = logged.unique(KEY, keep="first").drop("time")
        joined = self.rows.select(KEY).join(first_values, KEY, "left", maintain_order="left")
        return joined["value"].zip_with(self.rows[HAS_SESSION_ID], values).alias(column)

    @cached_property
    def has_multirow_sessions(self) -> bool:
        """Whether any session has more than one row."""
        return self.has_ids and bool(
            (np.diff(np.sort(self.rows[KEY].filter(self.rows[HAS_SESSION_ID]))) == 0).any()
        )

    def select_searches(self) -> pl.DataFrame:
        """Return one row per session and query, at its submission time, sorted by time.

        A session that submitted nothing has one row with a null query. All interactions are kept.
        """
        rows = self.rows
        if self.schema is INTERACTIONS:
            return self.sort_by_time()
        if self.has_multirow_sessions:
            # A query repeated on every keystroke's row was not known until the last of them.
            is_keystroke = (
                pl.col(PREFIX).is_not_null() if PREFIX in rows else pl.repeat(False, pl.len())
            )
            timestamp = pl.col(TIME).dt.epoch()
            rows_with_id = rows.filter(HAS_SESSION_ID).sort(
                is_keystroke, pl.when(is_keystroke).then(-timestamp).otherwise(timestamp)
            )
            rows_with_id = rows_with_id.unique([KEY, TEXT], keep="first")
            rows_with_id = rows_with_id.filter(pl.col(TEXT).is_not_null() | pl.col(KEY).is_unique())
            rows = pl.concat([rows_with_id, rows.filter(~pl.col(HAS_SESSION_ID))])
        return Log(self.name, rows.drop(PREFIX, strict=False)).sort_by_time()

    def sort_by_time(self) -> pl.DataFrame:
        """Return the rows in order of time."""
        signal = [SIGNAL] if SIGNAL in self.schema.fields and SIGNAL in self.rows else []
        return self.rows.sort(TIME, KEY, self.schema.target, *signal)

    def sort_by_session(self) -> pl.DataFrame:
        """Return the rows sorted by session start, in an order independent of the input order."""
        other_columns = sorted(set(self.rows.columns) - {START, KEY, TIME}, key=str.lower)
        return self.rows.sort([START, KEY, TIME, *other_columns], nulls_last=True)


@dataclass(frozen=True)
class ShardedLog:
    """A log, in shards."""

    name: str
    has_session_ids: bool  # if False, each row is a session, keyed by its identity columns
    shards: Shards[Log]
    empty_log: Log
    has_partial_ids: bool = False  # some rows have an id, and some have none

    def map(self, function: Callable[[Log], Log]) -> ShardedLog:
        """Apply `function` to every shard."""
        return replace(self, shards=self.shards.map(function), empty_log=function(self.empty_log))

    def get_max_time(self, column: str = TIME) -> datetime | None:
        """Return the maximum of the time `column`, or None if the log lacks it."""
        if column not in self.empty_log.rows:
            return None
        return max(self.shards.aggregate(lambda log: log.rows[column].top_k(1).to_list()))  # type: ignore[no-any-return]


def read_log(
    table: Table,
    schema: LogSchema,
    extra_columns: Iterable[str] | None = None,
    require_identity: bool = True,
    *,
    shard_by_user: bool = False,
) -> ShardedLog:
    """Read a log with `extra_columns`, or all if None.

    With `require_identity`, a missing identity column is an error. With `shard_by_user`, a user's
    rows that have no session id are in one shard.
    """
    required = schema.identity_columns if require_identity else ()
    fields = _select_log_fields(table, schema, extra_columns, required)
    name, engine = table.name, table.engine
    if not fields:
        empty_log = Log(name, pl.DataFrame())
        return ShardedLog(name, False, engine.parallelize([empty_log]), empty_log)
    has_identity = all(column in fields for column in schema.identity_columns)

    def add_session_keys(rows: pl.DataFrame) -> pl.DataFrame:
        no_ids = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
        ids = rows.get_column(SESSION, default=no_ids)
        has_id = ids.is_not_null()
        key = pl.Series(hashing.hash_ids(ids.fill_null(""))) if has_id.any() else None
        if key is None or not has_id.all():
            fallback_key = (
                _compute_fallback_keys(Log(name, rows))
                if has_identity
                else pl.Series(hashing.compute_row_hashes(rows[[ROW]]))
            )
            key = fallback_key if key is None else key.zip_with(has_id, fallback_key)
        return rows.with_columns(key.alias(KEY), has_id.alias(HAS_SESSION_ID))

    chunks, shuffle_key = table.read_chunks(fields).map(add_session_keys), KEY
    if shard_by_user and USER in fields:
        chunks, shuffle_key = chunks.map(_add_user_partition_keys), PARTITION_KEY
    frames = engine.shuffle(shuffle_key, {KEY: chunks.to_shards()}, is_uniform=True).map(
        lambda shard: shard[KEY].drop(PARTITION_KEY, strict=False)
    )
    id_row_count, row_count, (empty_rows, *_) = frames.aggregate(
        lambda rows: (int(rows[HAS_SESSION_ID].sum()), rows.height, [rows.clear()])
    )
    has_session_keys = has_identity or id_row_count == row_count

    def add_session_starts(rows: pl.DataFrame) -> Log:
        if not has_session_keys or TIME not in rows:
            return Log(name, rows if has_session_keys else rows.drop(KEY, HAS_SESSION_ID))
        start = pl.col(TIME)
        if Log(name, rows).has_multirow_sessions:
            start = pl.when(HAS_SESSION_ID).then(start.min().over(KEY)).otherwise(start)
        return Log(name, rows.with_columns(start.alias(START)))

    has_ids = has_session_keys and id_row_count > 0
    shards, empty_log = frames.map(add_session_starts), add_session_starts(empty_rows)
    return ShardedLog(name, has_ids, shards, empty_log, has_ids and id_row_count < row_count)


def _add_user_partition_keys(rows: pl.DataFrame) -> pl.DataFrame:
    keeps_key = pl.col(HAS_SESSION_ID) | pl.col(USER).is_null()
    key = pl.when(keeps_key).then(KEY).otherwise(pl.col(USER).hash())
    return rows.with_columns(key.alias(PARTITION_KEY))


def _select_log_fields(
    table: Table, schema: LogSchema, extra_columns: Iterable[str] | None, required: Collection[str]
) -> dict[str, Field]:
    """Return the `required` roles, the other roles that `table` has, and `extra_columns`."""
    fields = dict(schema.fields)
    if SIGNAL in fields:
        fields[SIGNAL] = Field(table.choose_column_or_role("kind", SIGNAL), parse_signal_cells)
    fields = {role: f for role, f in fields.items() if role in required or table.has_column(f.name)}
    reserved_columns = {table.resolve_column(field.name) for field in fields.values()}
    reserved_columns |= {*schema.fields, KEY, START, HAS_SESSION_ID}
    # The other schema's target column would make these rows be detected as that schema.
    if schema is INTERACTIONS:
        reserved_columns |= {TEXT, PREFIX}
    elif TEXT not in fields:
        reserved_columns.add(ITEM)
    if extra_columns is None:
        columns = table.list_scalar_columns()
    else:
        columns = list(filter(None, map(table.resolve_column, extra_columns)))
    unreserved = (column for column in columns if column not in reserved_columns)
    return fields | {column: Field(column, cells.cast_scalars_to_text) for column in unreserved}


def compute_first_seen_times(target: str, *tables: pl.DataFrame) -> pl.DataFrame:
    """Return each value of the `target` column, sorted, with its earliest time in `tables`."""
    rows = pl.concat(table.select(target, TIME) for table in tables).drop_nulls()
    return rows.group_by(target).agg(pl.col(TIME).min()).sort(target)


def require_log_column(log: Log, name: str, option: str | Parameter | Template) -> str:
    """Return the column that matches `name`, or raise an InputError that names `option`."""
    column = log.resolve_column(name)
    if column is None:
        input_columns = [c for c in log.rows.columns if c[:1] not in "_\0"]
        raise InputError(
            t"{option} names {quote_value(name)}, "
            t"but {log.name} has only {', '.join(input_columns)}."
        )
    return column


def _compute_fallback_keys(log: Log) -> pl.Series:
    """Hash each row's identity columns, with times in seconds: exports often drop fractions."""
    key = log.rows[TIME].dt.epoch("s").to_numpy().astype(np.uint64)
    for column in log.schema.identity_columns[1:]:
        key = hashing.mix_hashes(hashing.fnv1a(log.rows[column].fill_null("")) ^ key)
    return pl.Series(KEY, key)
