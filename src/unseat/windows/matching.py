"""Co-partitioning a log and a window by the session key that both have."""

from collections.abc import Mapping
from functools import partial

import polars as pl

from unseat.datasets.log import HAS_SESSION_ID, KEY, START, TIME, USER, Log, ShardedLog
from unseat.execution import Frames, Shards, Stream
from unseat.tables.part import ROW
from unseat.windows.state import HISTORY, SESSIONS, Window

MATCH, IN_SEGMENT = "_match", "_in_segment"
USER_HASH = "_user_hash"  # in the LOG stream, if `can_match_by_user`
LOG, SEARCHED = "log", "searched"  # the streams, besides the window's SESSIONS and HISTORY


def can_match_by_id(window: Window, by_id: bool) -> bool:
    """Return whether both sides have session ids. Otherwise the fallback keys are matched."""
    return window.sessions.has_session_ids and by_id


def can_match_by_user(window: Window, log: Log) -> bool:
    """Return whether `window` is sessionized and `log` has users, which then extend the key."""
    return window.session_gap is not None and USER in log.rows


def needs_cross_matching(window: Window, log: ShardedLog) -> bool:
    """Return whether a row may have an id on one side only, and so needs its fallback key."""
    if not (
        can_match_by_id(window, log.has_session_ids)
        and window.log_schema.has_identity_columns(log.empty_log.rows)
    ):
        return False
    if log.has_partial_ids:
        return True
    id_flags = window.stream_table(log.shards.engine, SESSIONS, [HAS_SESSION_ID])
    return bool(id_flags.aggregate(lambda rows: not rows[HAS_SESSION_ID].all()))


def compute_match_keys(
    window: Window, by_id: bool, log: Log, crossed: bool = False
) -> pl.DataFrame:
    """Return each row's MATCH key, and IN_SEGMENT: whether it can be in the window's segment."""
    if can_match_by_id(window, by_id) and not crossed:
        return log.rows.select(pl.col(KEY).alias(MATCH), pl.lit(True).alias(IN_SEGMENT))
    match = log.fallback_keys
    if crossed:
        match = match ^ log.rows[HAS_SESSION_ID].cast(pl.UInt64)
    is_in_segment = log.mark_segment_rows(window.where)
    if can_match_by_user(window, log):
        match = match ^ log.rows[USER].fill_null("").hash()
        is_in_segment |= log.rows[USER].is_not_null()  # a visit may span segments
    return pl.DataFrame({MATCH: match, IN_SEGMENT: is_in_segment})


def stream_window_keys(
    window: Window, log: ShardedLog, crossed: bool = False
) -> Shards[pl.DataFrame]:
    """Return the MATCH key of each row of `window`."""
    by_id = log.has_session_ids
    columns = [KEY, HAS_SESSION_ID, *window.log_schema.identity_columns]
    if can_match_by_user(window, log.empty_log):
        columns.append(USER)
    match = pl.col(MATCH) ^ pl.lit(crossed, pl.UInt64)  # if crossed, only one side may have an id
    return window.stream_table(log.shards.engine, SESSIONS, columns).map(
        lambda rows: compute_match_keys(window, by_id, Log(window.name, rows), crossed).select(
            match
        )
    )


def find_cross_matched_rows(window: Window, log: ShardedLog) -> Shards[pl.DataFrame]:
    """Return the ROW of each row of `log` that matches `window` with an id on only one side."""
    compute_keys = partial(compute_match_keys, window, log.has_session_ids, crossed=True)
    streams: dict[str, Stream] = {
        LOG: log.shards.map(
            lambda shard_log: shard_log.rows.select(ROW).hstack(compute_keys(shard_log))
        ),
        SESSIONS: stream_window_keys(window, log, crossed=True),
    }
    shards = log.shards.engine.shuffle(MATCH, streams, is_uniform=True)
    return shards.map(lambda shard: shard[LOG].filter(is_held_out(shard)).select(ROW)).persist()


def shuffle_by_match_key(window: Window, log: ShardedLog) -> Shards[Frames]:
    """Return shards of the rows of `log` and `window`, partitioned by MATCH."""
    engine = log.shards.engine
    compute_keys = partial(compute_match_keys, window, log.has_session_ids)
    by_user = can_match_by_user(window, log.empty_log)
    user_hashes = [pl.col(USER).hash().alias(USER_HASH)] if by_user else []
    identity_columns = pl.selectors.by_name(
        ROW, KEY, TIME, START, window.log_schema.target, require_all=False
    )
    unmatched_columns = [USER] if window.session_gap and not by_user else []

    def select_keyed_rows(shard_log: Log, *extra_columns: pl.Expr) -> pl.DataFrame:
        return shard_log.rows.select(identity_columns, *extra_columns).hstack(
            compute_keys(shard_log)
        )

    streams: dict[str, Stream] = {
        LOG: log.shards.map(lambda shard_log: select_keyed_rows(shard_log, *user_hashes)),
        HISTORY: window.stream_table(engine, HISTORY).map(
            lambda history_rows: select_keyed_rows(
                Log(window.name, history_rows.drop(unmatched_columns))
            )
        ),
        SESSIONS: stream_window_keys(window, log),
    }
    if window.sessions.has_session_ids and not log.has_session_ids:
        streams[SEARCHED] = window.stream_table(engine, SESSIONS).map(
            lambda rows: Log("", Log("", rows).select_searches()).fallback_keys.to_frame(MATCH)
        )
    return engine.shuffle(MATCH, streams, is_uniform=True)


def is_held_out(shard: Mapping[str, pl.DataFrame]) -> pl.Series:
    """Return a mask of the LOG rows that belong to the window's sessions."""
    return shard[LOG][MATCH].is_in(shard[SESSIONS][MATCH].implode()) & shard[LOG][IN_SEGMENT]
