"""The history of trainable models: the searches that are neither in a window nor reserved."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.datasets.log import (
    HAS_SESSION_ID,
    KEY,
    SEARCHES,
    SIGNAL,
    START,
    TIME,
    USER,
    Log,
    ShardedLog,
)
from unseat.errors import InputError
from unseat.execution import Engine, Frames, Shards
from unseat.models.model import COUNT, DECAYED, History, Lexicon, TrainableModel
from unseat.parameters import Parameter
from unseat.tables import distinct
from unseat.tables.part import ROW
from unseat.windows import matching, proximity, recognition
from unseat.windows.content_matching import match_by_content
from unseat.windows.matching import LOG, MATCH
from unseat.windows.state import CATALOGUE, HISTORY, SESSIONS, HeldOutData, Reserve, Window

LEXICON_INDEX = "\0chosen"  # a row's index in the lexicon
# A newer log may lack this share of the frozen history, as for deleted accounts.
MAX_MISSING_HISTORY_SHARE = 0.01
INCOMPLETE_LOG_FIX = t"Pass the complete log, or omit {Parameter('log')}."


def select_history_log(
    window: Window,
    reserve: Reserve | None,
    log: ShardedLog | None,
    models: Sequence[TrainableModel],
    engine: Engine,
) -> ShardedLog:
    """Return the searches of `log` if it is complete, and otherwise the window's frozen history."""
    needs_rows = any(model.needs_rows for model in models)
    if log and _can_replace_history(window, reserve, log, needs_rows):
        return log.map(lambda shard_log: Log(shard_log.name, shard_log.select_searches()))
    history = _load_frozen_history(window, engine)
    if reserve:
        _require_reserved_users(window, reserve, history)
    return history


def load_training_history(
    window: Window,
    held_out: HeldOutData,
    log: ShardedLog,
    lexicon: Lexicon,
    signals: Sequence[str],
    models: Sequence[TrainableModel],
    refresh: timedelta,
) -> History:
    """Return `log` up to the window's end, aggregated if sharded and no model needs rows."""
    target, engine, reserve = window.log_schema.target, log.shards.engine, held_out.reserve
    if signals and SIGNAL not in log.empty_log.rows:
        raise InputError(f"{log.name} lacks the window's column 'signal'. Restore it.")
    by_id = log.has_session_ids
    held_out_keys = [
        (other, crossed, _collect_sorted_keys(matching.stream_window_keys(other, log, crossed)))
        for other in held_out.windows
        if other.log
        and (other.log_schema is window.log_schema or matching.can_match_by_id(other, by_id))
        for crossed in {
            False,
            other.log_schema is window.log_schema and matching.needs_cross_matching(other, log),
        }
    ]
    is_frozen = ROW not in log.empty_log.rows
    held_out_keys += [
        (other, False, _collect_late_keys(other, log))
        for other in held_out.windows
        if window.log_schema is SEARCHES
        and matching.can_match_by_user(other, log.empty_log)
        and not (is_frozen and other.cut == window.cut)  # its own history has no late rows
    ]

    def select_trainable_rows(shard_log: Log) -> pl.DataFrame:
        rows = shard_log.rows.filter(pl.col(TIME) < window.end, pl.col(target).is_not_null())
        shard_log = Log(shard_log.name, rows)
        is_trainable = np.ones(rows.height, bool)
        for other, crossed, keys in held_out_keys:
            match, in_segment = matching.compute_match_keys(other, by_id, shard_log, crossed)
            is_trainable &= ~(distinct.is_in_sorted(match.to_numpy(), keys) & in_segment.to_numpy())
        if reserve:
            is_trainable &= ~reserve.mark_rows(shard_log).to_numpy()
        rows = rows.filter(is_trainable)
        lexicon_index = distinct.lookup_codes(rows[target], lexicon.queries)
        if signals:
            lexicon_index = np.where(rows[SIGNAL].is_in(signals), lexicon_index, -1)
        return rows.with_columns(pl.Series(LEXICON_INDEX, lexicon_index))

    shards = log.shards.map(select_trainable_rows)
    if len(shards) > 1 and not any(model.needs_rows for model in models):
        half_life = max((model.half_life for model in models if model.half_life), default=refresh)
        pairs = shards.map(lambda rows: rows.select(LEXICON_INDEX, TIME))
        by_query = engine.shuffle(LEXICON_INDEX, {HISTORY: pairs})
        rows = pl.concat(
            by_query.collect(lambda s: _aggregate_history(s, window, refresh, half_life))
        )
        rows = rows.sort(TIME, LEXICON_INDEX)
    else:
        rows = pl.concat(shards.collect(lambda rows: rows))
        rows = Log("", rows).sort_by_time() if len(shards) > 1 else rows
    catalogue = window.read_table(CATALOGUE) if CATALOGUE in window.definition.files else None
    visible_rows = rows.drop(KEY, HAS_SESSION_ID, START, ROW, LEXICON_INDEX, strict=False)
    return History(visible_rows, rows[LEXICON_INDEX].to_numpy(), lexicon, catalogue)


def _can_replace_history(
    window: Window, reserve: Reserve | None, log: ShardedLog, is_required: bool
) -> bool:
    """Return whether `log` is complete enough to replace the frozen history.

    Raise InputError if held-out rows cannot be identified in it, if its sessions are incomplete, or
    if it lacks rows and `is_required` is true.
    """
    shards = matching.shuffle_by_match_key(window, log)
    recognized = recognition.recognize_rows(window, log, shards)
    reason = recognized.inconclusive_reason
    content_matches = None if reason else match_by_content(window, log, recognized)
    if content_matches and (content_matches.leaked_count or not content_matches.is_conclusive):
        reason = recognition.describe_mismatch(window)
    if reason:
        raise InputError(f"The window's sessions cannot be kept out of {log.name}: {reason}")
    if reserve and (reason := reserve.describe_key_mismatch(log)):
        raise InputError(f"The reserve cannot be kept out of {log.name}: {reason}")

    first_time = min(shards.aggregate(lambda shard: shard[LOG][TIME].bottom_k(1).to_list()))
    counts_duplicates = not window.sessions.has_session_ids or window.log_schema is not SEARCHES

    def count_missing(shard: Frames) -> tuple[int, int, int]:
        """Count frozen rows: those missing, those missing from a session that is present, all."""
        past = shard[HISTORY].filter(
            pl.col(TIME) < window.end, ~pl.col(MATCH).is_in(shard[SESSIONS][MATCH].implode())
        )
        row_key = pl.col(MATCH) ^ pl.col(window.log_schema.target).hash()
        expected, actual = (rows.select(row_key).to_series() for rows in (past, shard[LOG]))
        is_missing = ~expected.is_in(actual.implode())
        if counts_duplicates:
            keys, ordered = expected.to_numpy(), np.sort(actual.to_numpy())
            occurrence_index = distinct.count_prior_occurrences(keys)
            if len(repeats := np.flatnonzero(occurrence_index)):
                left, right = (ordered.searchsorted(keys[repeats], s) for s in ("left", "right"))
                is_missing = is_missing.scatter(repeats, occurrence_index[repeats] >= right - left)
        missing = past.filter(is_missing)
        is_session_present = missing[MATCH].is_in(shard[LOG][MATCH].implode())
        partial_count = int((is_session_present & (missing[TIME] >= first_time)).sum())
        return missing.height, partial_count, past.height

    missing_count, partial_count, row_count = shards.aggregate(count_missing)
    if partial_count > MAX_MISSING_HISTORY_SHARE * row_count:
        raise InputError(
            t"{log.name} has the sessions of the window's log without {partial_count:,} of their "
            t"{row_count:,} rows, as if it was deduplicated or filtered. {INCOMPLETE_LOG_FIX}"
        )
    if missing_count > MAX_MISSING_HISTORY_SHARE * row_count and is_required:
        raise InputError(
            t"{log.name} lacks {missing_count:,} of the {row_count:,} rows that the window's log "
            t"had up to its end, so trainable models would not learn from them. "
            t"{INCOMPLETE_LOG_FIX}"
        )
    return missing_count <= MAX_MISSING_HISTORY_SHARE * row_count


def _load_frozen_history(window: Window, engine: Engine) -> ShardedLog:
    logs = window.stream_table(engine, HISTORY).map(lambda rows: Log(window.name, rows))
    (empty_log, *_), has_missing_ids = logs.aggregate(
        lambda log: ([log.empty_log], not log.rows[HAS_SESSION_ID].all())
    )
    by_id = window.sessions.has_session_ids
    return ShardedLog(window.name, by_id, logs, empty_log, by_id and bool(has_missing_ids))


def _require_reserved_users(window: Window, reserve: Reserve, history: ShardedLog) -> None:
    """Raise InputError if `reserve` hashes the users of rows that `history` has without them."""
    if USER in history.empty_log.rows or USER not in window.sessions.columns:
        return
    row_count = history.shards.aggregate(
        lambda log: int((reserve.mark_user_hashed_rows(log) & (log.rows[TIME] < window.end)).sum())
    )
    if row_count:
        raise InputError(
            t"The reserve is a hash of user_id for {row_count:,} rows of the window's frozen "
            t"history, which lacks that column, so trainable models would learn from reserved "
            t"rows. Pass the complete log as {Parameter('log')}, or recut the window."
        )


def _collect_late_keys(window: Window, log: ShardedLog) -> NDArray[np.uint64]:
    """Return the sorted MATCH keys of the rows of `log` that extend a session of `window`."""

    def use_keys_as_row_ids(shard_log: Log) -> Log:  # a frozen history has no ROW
        keys = matching.compute_match_keys(window, log.has_session_ids, shard_log)[MATCH]
        return Log(shard_log.name, shard_log.rows.with_columns(keys.alias(ROW)))

    shards = matching.shuffle_by_match_key(window, log.map(use_keys_as_row_ids))
    unknown_rows = shards.map(lambda shard: proximity.select_unknown_rows(window, shard)).persist()
    return _collect_sorted_keys(proximity.find_late_rows(window, unknown_rows))


def _collect_sorted_keys(shards: Shards[pl.DataFrame]) -> NDArray[np.uint64]:
    return np.sort(pl.concat(shards.collect(pl.DataFrame.to_series)).to_numpy())


def _aggregate_history(
    shard: Frames, window: Window, refresh: timedelta, half_life: timedelta
) -> pl.DataFrame:
    """Return a row per query and refresh, with its last time, count and decayed count."""
    rows = shard[HISTORY].sort(TIME, descending=True)
    micros = (rows[TIME] - window.start).dt.total_microseconds().to_numpy()
    step, decay = (duration // timedelta(microseconds=1) for duration in (refresh, half_life))
    group, last_rows = distinct.factorize_rows(rows[LEXICON_INDEX], np.maximum(micros // step, -1))
    weights = np.exp2((micros - micros[last_rows][group]) / decay)
    return rows[last_rows].with_columns(
        pl.Series(COUNT, np.bincount(group), pl.Float64),
        pl.Series(DECAYED, np.bincount(group, weights), pl.Float64),
    )
