"""Checks that a file's session keys match the frozen log's. Otherwise a leak may be missed."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from unseat.datasets.log import KEY, START, TIME, USER, ShardedLog
from unseat.errors import quote_value, quote_values
from unseat.execution import Frames, Shards
from unseat.tables.columns import normalize_column_name
from unseat.tables.distinct import Int64Array
from unseat.windows.matching import LOG, MATCH, SEARCHED
from unseat.windows.state import HISTORY, SESSIONS, Window

MAX_UTC_OFFSET = timedelta(hours=14)
MAX_UNKNOWN_SHARE = 0.1  # of rows, which may be new to the frozen log, for having arrived late
COUNT_COLUMNS = {"count", "n", "freq", "frequency", "total", "searches"}


@dataclass(frozen=True)
class Recognition:
    """How many of a file's rows from the window's period the frozen log does not have."""

    inconclusive_reason: str | None  # why matching by identity alone may miss a leak
    row_count: int = 0
    unknown_count: int = 0
    can_match_content: bool = False  # whether it has the columns for `match_by_content`

    @property
    def is_period_unknown(self) -> bool:
        """Whether more rows are unknown than late arrival explains."""
        return self.unknown_count > MAX_UNKNOWN_SHARE * self.row_count


def get_period(window: Window) -> tuple[datetime, datetime]:
    """Return the frozen times at which an export in any time zone may put the window's rows."""
    return window.start - MAX_UTC_OFFSET, min(window.end + MAX_UTC_OFFSET, window.sessions.log_end)


def describe_mismatch(window: Window) -> str:
    """Return the message for a file whose rows the frozen log does not have."""
    ids = "session ids, " if window.sessions.has_session_ids else ""
    if window.session_gap:
        ids = "users, "
    return (
        f"its {ids}times and {window.log_schema.name} are not those of the log that was frozen. "
        "Export them as they were then."
    )


def recognize_rows(window: Window, log: ShardedLog, shards: Shards[Frames]) -> Recognition:
    """Count the rows that the frozen log unexpectedly lacks, in `shuffle_by_match_key` shards."""
    by_id, target = window.sessions.has_session_ids, window.log_schema.target
    if by_id and not log.has_session_ids:
        return Recognition("it has no session_id. Add that column.")
    if window.session_gap and USER not in log.empty_log.rows:
        return Recognition("it has no user_id. Add that column.")
    first_start = min(shards.aggregate(lambda shard: shard[HISTORY][START].bottom_k(1).to_list()))
    first_day = first_start.replace(hour=0, minute=0, second=0, microsecond=0)
    history_range = first_day, window.sessions.log_end
    window_range = window.start - MAX_UTC_OFFSET, window.end + MAX_UTC_OFFSET

    def count_unmatched(shard: Frames) -> tuple[int, Int64Array]:
        """Return the known row count, and (unmatched, total) row counts for each time range."""
        rows, history = shard[LOG], shard[HISTORY]
        is_known = has_known_key = rows[MATCH].is_in(history[MATCH].implode())
        if by_id:
            is_known = _is_same_session(history, rows, target, has_known_key)
        range_masks = [pl.repeat(True, rows.height, eager=True)]
        if TIME in rows:
            in_history_range = rows[TIME].is_between(*history_range)
            range_masks = [in_history_range & rows[TIME].is_between(*window_range)]
            if not by_id:  # a row far from the window may be a sum that is dated by its month
                range_masks.append(in_history_range)
        unmatched_masks = (~is_known.filter(range_mask) for range_mask in range_masks)
        return int(is_known.sum()), np.array(
            [[mask.sum(), mask.count()] for mask in unmatched_masks]
        )

    known_count, counts = shards.aggregate(count_unmatched)
    unknown_count, row_count = map(int, counts[0])
    can_match_content = window.log_schema.has_identity_columns(log.empty_log.rows)
    inconclusive_reason = None
    if not (known_count or TIME in log.empty_log.rows) or any(
        counts[:, 0] > MAX_UNKNOWN_SHARE * counts[:, 1]
    ):
        inconclusive_reason = describe_mismatch(window)
    if not can_match_content and (
        inconclusive_reason or unknown_count > MAX_UNKNOWN_SHARE * window.sessions.size
    ):
        inconclusive_reason = (
            f"{unknown_count:,} of its rows have session ids that the frozen log lacks, and may be "
            "the window's under other ids. Give it the columns "
            f"{window.log_schema.identity_description}."
        )
    return Recognition(inconclusive_reason, row_count, unknown_count, can_match_content)


def _is_same_session(
    history: pl.DataFrame, rows: pl.DataFrame, target: str, has_known_key: pl.Series
) -> pl.Series:
    """Return a mask of rows whose id has its frozen query or start. Null marks a keystroke."""
    masks = []
    for name, value in (
        (target, pl.col(target).hash()),
        (START, pl.col(START).dt.epoch("s").hash()),
    ):
        if name in rows:
            file_keys, frozen_keys = (
                frame.select(value ^ pl.col(KEY)).to_series() for frame in (rows, history)
            )
            masks.append(file_keys.is_in(frozen_keys.implode()))
    if not masks:
        return has_known_key
    is_same = masks[0] | masks[-1]
    return is_same.set(~is_same & rows[target].is_null(), None) if target in rows else is_same


def describe_aggregation(window: Window, columns: list[str]) -> str | None:
    """Return a message if `columns` has a count column that the frozen log did not have."""
    count_columns = COUNT_COLUMNS - set(map(normalize_column_name, window.sessions.columns))
    for column in columns:
        if normalize_column_name(column) in count_columns:
            return f"its {quote_value(column)} shows that rows were summed. Use those from before."
    return None


def exceeds_key_collisions(shard: Frames, fallback_keys: pl.Series) -> pl.Series:
    """Return a mask of `fallback_keys` that occur more often than non-window sessions explain."""
    inside = shard.get(SEARCHED, shard[SESSIONS])[MATCH].value_counts(name="inside")
    logged = shard[HISTORY][MATCH].value_counts(name="logged")
    outside = inside.join(logged, MATCH).select(MATCH, outside=pl.col("logged") - pl.col("inside"))
    rows = fallback_keys.to_frame().join(outside, MATCH, "left", maintain_order="left")
    return rows.select((pl.len().over(MATCH) > pl.col("outside")).fill_null(False)).to_series()


def describe_missing_segment(window: Window) -> str:
    """Return the message for a file whose segment column is missing or has other values."""
    return (
        f"its {quote_values(window.where)} is missing, or not spelt as it was at the cut. "
        "Restore it."
    )
