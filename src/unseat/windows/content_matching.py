"""Matching by time and canonical query, for rows whose ids or text the frozen log does not have.

Such a row is a reformatted copy of a frozen search, or arrived after the cut. A late row can share
its second and a popular query with the window, so matches are tested against the chance rate.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from unseat.datasets.log import KEY, TIME, Log, ShardedLog
from unseat.datasets.sessionization import desessionize_log
from unseat.execution import Frames, Shards, Stream
from unseat.tables.part import ROW
from unseat.windows import matching
from unseat.windows.canonical import canonicalize_ids, canonicalize_text
from unseat.windows.matching import LOG, MATCH
from unseat.windows.recognition import MAX_UNKNOWN_SHARE, Recognition, get_period
from unseat.windows.state import HISTORY, SESSIONS, Window

CONTENT, TIMED_CONTENT = "_content", "_timed_content"  # hashes, without and with the second
UNCHANGED = "unchanged"
SIGNIFICANCE = 0.01
CHANCE_ODDS_FACTOR = 3  # late rows may come from busier hours than the average row
MIN_EXCLUSIVE_QUERIES, MAX_EXCLUSIVE_SHARE = 10, 0.25


class _Counts(NamedTuple):
    """Searches in the window's period."""

    in_file: int
    in_history: int
    in_window: int
    colliding: int  # in the history, with the second and query of another search of the window
    reformatted: int  # in the file, and accounted for by a frozen search outside the window
    matched: int  # in the file, and accounted for only by a search of the window
    unmatched: int  # in the file, and accounted for by no frozen search


class _ShardMatches(NamedTuple):
    counts: _Counts
    matched_keys: pl.DataFrame
    unchanged_keys: pl.DataFrame  # of the window's sessions that the file has as they were frozen
    unmatched: pl.DataFrame  # CONTENT
    surplus: pl.DataFrame  # CONTENT, of matched and unmatched searches


@dataclass(frozen=True)
class ContentMatches:
    """The sessions of a window that a file has under other ids or other text."""

    rows: Shards[pl.DataFrame]  # the ROW of every row of the sessions that match
    leaked_count: int  # those sessions, or 0 if chance explains them
    unchanged_count: int  # the window's sessions that have their own id, second and query
    is_reformatted: bool  # whether the file has frozen sessions under other ids or text
    is_conclusive: bool  # whether the remaining unknown rows are too few or unlike the window's


def match_by_content(
    window: Window, log: ShardedLog, recognition: Recognition
) -> ContentMatches | None:
    """Return None if `log` has no unknown row in the window's period, or cannot be matched."""
    if not (recognition.unknown_count and recognition.can_match_content):
        return None
    engine, by_id, period = log.shards.engine, log.has_session_ids, get_period(window)

    def hash_searches(shard_log: Log, *, has_all_rows: bool) -> pl.DataFrame:
        rows = shard_log.rows
        if has_all_rows and matching.can_match_by_id(window, by_id):
            rows = shard_log.select_searches()
        rows = rows.filter(pl.col(TIME).is_between(*period))
        match = matching.compute_match_keys(window, by_id, Log(shard_log.name, rows))[MATCH]
        content = _hash_content(window, rows)
        timed = content ^ rows[TIME].dt.epoch("s").hash()
        return pl.DataFrame({KEY: rows[KEY], MATCH: match, CONTENT: content, TIMED_CONTENT: timed})

    streams: dict[str, Stream] = {
        LOG: log.shards.map(lambda shard_log: hash_searches(shard_log, has_all_rows=True)),
        HISTORY: window.stream_table(engine, HISTORY).map(
            lambda rows: hash_searches(Log("", rows), has_all_rows=False)
        ),
        SESSIONS: window.stream_table(engine, SESSIONS).map(
            lambda rows: hash_searches(Log("", rows), has_all_rows=True)
        ),
    }
    shards = engine.shuffle(TIMED_CONTENT, streams, is_uniform=True).map(_match_shard).persist()
    counts = shards.aggregate(lambda matches: matches.counts)
    is_leak = _exceeds_chance(counts)

    session_streams: dict[str, Stream] = {
        LOG: log.shards.map(lambda shard_log: shard_log.rows.select(ROW, KEY)),
        SESSIONS: shards.map(lambda matches: matches.matched_keys),
        UNCHANGED: shards.map(lambda matches: matches.unchanged_keys),
    }
    sessions = engine.shuffle(KEY, session_streams, is_uniform=True)
    rows = sessions.map(lambda shard: shard[LOG].join(shard[SESSIONS], KEY, "semi")).persist()

    unexplained_count = min(
        counts.unmatched + (0 if is_leak else counts.matched), recognition.unknown_count
    )
    is_conclusive = unexplained_count <= MAX_UNKNOWN_SHARE * max(
        counts.in_file, recognition.row_count
    )
    if is_conclusive and unexplained_count > MAX_UNKNOWN_SHARE * counts.in_window:
        unexplained = shards.map(lambda matches: matches.unmatched if is_leak else matches.surplus)
        is_conclusive = not _has_exclusive_queries(window, unexplained, counts, unexplained_count)
    return ContentMatches(
        rows.map(lambda matched_rows: matched_rows.select(ROW)),
        rows.aggregate(lambda matched_rows: matched_rows[KEY].n_unique()) if is_leak else 0,
        sessions.aggregate(lambda shard: shard[UNCHANGED][KEY].n_unique()),
        is_leak or counts.reformatted > max(counts.unmatched, 0.01 * counts.in_file),
        is_conclusive,
    )


def _hash_content(window: Window, rows: pl.DataFrame) -> pl.Series:
    columns = (rows[name] for name in window.log_schema.identity_columns[1:])
    return pl.DataFrame(canonicalize_text(canonicalize_ids(c)) for c in columns).hash_rows()


def _match_shard(shard: Frames) -> _ShardMatches:
    join_keys, history, window_rows = [TIMED_CONTENT, MATCH], shard[HISTORY], shard[SESSIONS]
    unknown = shard[LOG].join(history, join_keys, "anti")
    missing = history.join(shard[LOG], join_keys, "anti").join(window_rows, join_keys, "anti")

    def count_by_time(rows: pl.DataFrame, name: str) -> pl.DataFrame:
        return rows.group_by(TIMED_CONTENT).agg(pl.len().cast(pl.Int64).alias(name))

    inside = count_by_time(window_rows, "inside")
    totals = (
        count_by_time(unknown, "unknown")
        .join(count_by_time(missing, "missing"), TIMED_CONTENT, "left")
        .join(inside, TIMED_CONTENT, "left")
        .fill_null(0)
        .with_columns(surplus=(pl.col("unknown") - pl.col("missing")).clip(0))
        .with_columns(matched=pl.min_horizontal("surplus", "inside"))
    )
    shared = count_by_time(history, "logged").join(inside, TIMED_CONTENT)
    colliding = pl.when(pl.col("inside") > 1).then("logged").otherwise(pl.col("logged") - 1)
    surplus_count, matched_count = int(totals["surplus"].sum()), int(totals["matched"].sum())
    counts = _Counts(
        in_file=shard[LOG].height,
        in_history=history.height,
        in_window=window_rows.height,
        colliding=shared.select(colliding.sum()).item(),
        reformatted=unknown.height - surplus_count,
        matched=matched_count,
        unmatched=surplus_count - matched_count,
    )
    surplus = unknown.join(totals.filter(pl.col("surplus") > 0), TIMED_CONTENT)
    is_match = pl.col("matched") > 0
    return _ShardMatches(
        counts,
        surplus.filter(is_match).select(KEY),
        shard[LOG].join(window_rows, join_keys, "semi").select(KEY),
        surplus.filter(~is_match).select(CONTENT),
        surplus.select(CONTENT),
    )


def _exceeds_chance(counts: _Counts) -> bool:
    """Test `matched` against a leave-one-out estimate of the chance rate, by Chernoff's bound."""
    if not counts.matched:
        return False
    odds = (counts.colliding + 0.5) / (counts.in_history - counts.colliding + 0.5)
    chance_rate = 1 - 1 / (1 + CHANCE_ODDS_FACTOR * odds)
    rate = counts.matched / (counts.matched + counts.unmatched)
    log_ratio = counts.matched * math.log(rate / chance_rate)
    if counts.unmatched:
        log_ratio += counts.unmatched * math.log((1 - rate) / (1 - chance_rate))
    return rate > chance_rate and log_ratio > -math.log(SIGNIFICANCE)


def _has_exclusive_queries(
    window: Window, unexplained: Shards[pl.DataFrame], counts: _Counts, unexplained_count: int
) -> bool:
    """Return whether unexplained rows repeat the queries that only the window's sessions have.

    A copy of the window with other ids and shifted times does, and late rows do not.
    """

    def hash_content(rows: pl.DataFrame) -> pl.DataFrame:
        if window.session_gap:  # the history has the keys of single rows
            rows = desessionize_log(Log(window.name, rows)).rows
        return rows.select(KEY, _hash_content(window, rows).alias(CONTENT))

    def count_exclusive(shard: Frames) -> tuple[int, int]:
        outside = shard[HISTORY].join(shard[SESSIONS], [CONTENT, KEY], "anti")
        exclusive = shard[SESSIONS].select(CONTENT).unique().join(outside, CONTENT, "anti")
        return exclusive.height, exclusive.join(shard[LOG], CONTENT, "semi").height

    engine = unexplained.engine
    streams: dict[str, Stream] = {
        name: window.stream_table(engine, name).map(hash_content) for name in (HISTORY, SESSIONS)
    }
    shards = engine.shuffle(CONTENT, streams | {LOG: unexplained}, is_uniform=True)
    exclusive_count, repeated_count = shards.aggregate(count_exclusive)
    if exclusive_count < MIN_EXCLUSIVE_QUERIES:  # only their number can tell
        return unexplained_count > max(counts.in_window / 2, MIN_EXCLUSIVE_QUERIES)
    return repeated_count > MAX_EXCLUSIVE_SHARE * exclusive_count
