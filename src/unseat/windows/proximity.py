"""Finding the rows that a user logged within the session gap of a held-out row.

Whether a row matches depends only on that row and on the frozen window. Removing other rows from a
file, or reordering it, therefore changes nothing.
"""

from datetime import timedelta

import polars as pl

from unseat.datasets.log import SEARCHES, TIME, USER, ShardedLog
from unseat.datasets.query_attributes import TEXT
from unseat.datasets.sessionization import DEFAULT_SESSION_GAP, EPOCH_SECONDS, MAX_SESSION_DURATION
from unseat.errors import quote_value
from unseat.execution import Frames, Shards, Stream
from unseat.results import Check, Status
from unseat.tables.part import ROW
from unseat.tables.table import Table
from unseat.windows.canonical import canonicalize_text
from unseat.windows.checks import NEAR_DUPLICATES_CHECK
from unseat.windows.finding import get_first_row
from unseat.windows.matching import LOG, MATCH, USER_HASH
from unseat.windows.state import HISTORY, SESSIONS, Window

HELD_OUT_INDEX = "_held_out_index"
SESSIONIZATION_FIX = "Recut from a log without session ids, or sample by user."


def select_unknown_rows(window: Window, shard: Frames) -> pl.DataFrame:
    """Return the rows of a `shuffle_by_match_key` shard that the frozen log lacks."""
    is_in_period = _build_period_filter(window)
    known_keys = shard[HISTORY].select(TIME, MATCH).filter(is_in_period)[MATCH]
    rows = shard[LOG].select(ROW, TIME, USER_HASH, MATCH).filter(is_in_period)
    unknown_rows = rows.filter(~pl.col(MATCH).is_in(known_keys.implode()))
    return unknown_rows.select(ROW, EPOCH_SECONDS, pl.col(USER_HASH).alias(MATCH))


def find_late_rows(window: Window, unknown_rows: Shards[pl.DataFrame]) -> Shards[pl.DataFrame]:
    """Return the ROW of those results of `select_unknown_rows` that extend a held-out session."""
    if not unknown_rows.aggregate(len):
        return unknown_rows.map(lambda rows: rows.select(ROW))
    held_out = window.stream_table(unknown_rows.engine, SESSIONS, [TIME, USER]).map(
        lambda rows: rows.drop_nulls().select(EPOCH_SECONDS, pl.col(USER).hash().alias(MATCH))
    )
    return _match_within_gap(unknown_rows, held_out, _get_gap(window))


def count_possible_late_rows(window: Window, log: ShardedLog) -> int:
    """Count rows whose second and query the frozen log lacks, near a held-out row of any user."""
    engine, is_in_period = log.shards.engine, _build_period_filter(window)
    constant_key = pl.lit(0, pl.UInt64).alias(MATCH)

    def hash_searches(rows: pl.DataFrame, *row_ids: str) -> pl.DataFrame:
        rows = rows.filter(is_in_period)
        content = rows.select(EPOCH_SECONDS, canonicalize_text(rows[TEXT])).hash_rows()
        return rows.select(*row_ids, EPOCH_SECONDS, content.alias(MATCH))

    streams: dict[str, Stream] = {
        LOG: log.shards.map(lambda shard_log: hash_searches(shard_log.rows, ROW)),
        HISTORY: window.stream_table(engine, HISTORY, [TIME, TEXT]).map(hash_searches),
    }
    unknown_rows = engine.shuffle(MATCH, streams, is_uniform=True).map(
        lambda shard: shard[LOG].join(shard[HISTORY], MATCH, "anti").with_columns(constant_key)
    )
    held_out = window.stream_table(engine, SESSIONS, [TIME, USER]).map(
        lambda rows: rows.drop_nulls().select(EPOCH_SECONDS).unique().with_columns(constant_key)
    )
    return _match_within_gap(unknown_rows, held_out, _get_gap(window)).aggregate(len)


def can_find_near_duplicates(window: Window, log: ShardedLog) -> bool:
    """Return whether both `window` and `log` have users, times and queries."""
    return (
        window.log == SEARCHES.name
        and USER in window.sessions.columns
        and {USER, TIME, TEXT} <= set(log.empty_log.rows.columns)
    )


def find_near_duplicates(window: Window, log: ShardedLog) -> Shards[pl.DataFrame]:
    """Return the ROW of each search with the user and query of a held-out one, within the gap."""
    is_in_period = _build_period_filter(window)

    def hash_searches(rows: pl.DataFrame, *row_ids: str) -> pl.DataFrame:
        rows = rows.select(*row_ids, TIME, USER, TEXT).filter(is_in_period).drop_nulls()
        return rows.select(*row_ids, EPOCH_SECONDS, rows[USER, TEXT].hash_rows().alias(MATCH))

    candidates = log.shards.map(lambda shard_log: hash_searches(shard_log.rows, ROW))
    held_out = window.stream_table(log.shards.engine, SESSIONS, [TIME, USER, TEXT])
    return _match_within_gap(candidates, held_out.map(hash_searches), _get_gap(window))


def check_near_duplicates(window: Window, log: ShardedLog, table: Table) -> Check:
    """Warn of near-duplicates in `log`, which has no leak. They never fail an audit."""
    first_rows, row_count = find_near_duplicates(window, log).aggregate(
        lambda rows: (get_first_row(rows), rows.height)
    )
    minutes = _get_gap(window) / timedelta(minutes=1)
    description = (
        f"the same user's same query within {minutes:g} minutes of a search of the "
        f"{'retired ' if window.is_retired else ''}window {quote_value(window.name)}"
    )
    values = {"near_duplicates": row_count, "gap_minutes": minutes}
    if not row_count:
        return Check(NEAR_DUPLICATES_CHECK, Status.PASS, f"No row is {description}.", values=values)
    fix = "Run unseat window exclude." if window.session_gap else SESSIONIZATION_FIX
    reason = (
        f"{row_count:,} of its rows are {description}, the first at "
        f"{table.format_location(min(first_rows))}. They favour a model that memorises them. {fix}"
    )
    return Check(NEAR_DUPLICATES_CHECK, Status.WARN, reason, values=values)


def _get_gap(window: Window) -> timedelta:
    return window.session_gap or DEFAULT_SESSION_GAP


def _build_period_filter(window: Window) -> pl.Expr:
    padding = _get_gap(window) + timedelta(seconds=1)
    last_time = window.sessions.log_end + MAX_SESSION_DURATION
    if window.session_gap:  # a session with an id has no maximum duration
        last_time = window.end + MAX_SESSION_DURATION
    return pl.col(TIME).is_between(window.start - padding, last_time + padding)


def _match_within_gap(
    candidates: Shards[pl.DataFrame], held_out_rows: Shards[pl.DataFrame], gap: timedelta
) -> Shards[pl.DataFrame]:
    """Return the ROW of the `candidates` that share MATCH with a held-out row within `gap`."""

    def match_shard(shard: Frames) -> pl.DataFrame:
        rows = shard[LOG].join(shard[SESSIONS], MATCH, "semi").sort(TIME)
        held_out = shard[SESSIONS].join(rows, MATCH, "semi").sort(TIME)
        nearest = rows.join_asof(
            held_out.with_row_index(HELD_OUT_INDEX),
            on=TIME,
            by=MATCH,
            strategy="nearest",
            tolerance=int(gap.total_seconds()),
            check_sortedness=False,
        )
        return nearest.drop_nulls(HELD_OUT_INDEX).select(ROW)

    streams: dict[str, Stream] = {LOG: candidates, SESSIONS: held_out_rows}
    return candidates.engine.shuffle(MATCH, streams, is_uniform=True).map(match_shard).persist()
