"""Drift between a window and recent traffic."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from unseat.datasets.log import START, TIME, Log, ShardedLog
from unseat.execution import Engine, Frames, Shards
from unseat.stats.outcomes import Floats
from unseat.tables.distinct import lookup_codes
from unseat.tables.slices import NO_VALUE
from unseat.windows.state import KNOWN, SESSIONS, Window

COUNT = "_count"
RECENT_PERIOD = timedelta(days=7)
MAX_DRIFT_SLICE_VALUES = 250  # columns with more distinct values are not monitored


type ColumnValueCounts = dict[str, dict[str, int]]  # by column, then by value


def count_column_values(searches: pl.DataFrame, columns: Iterable[str]) -> ColumnValueCounts:
    """Count the values of each column, keeping at most `MAX_DRIFT_SLICE_VALUES + 1`."""
    value_counts = {
        c: searches[c].fill_null(NO_VALUE).alias("value").value_counts() for c in columns
    }
    return {
        c: dict(counts.head(MAX_DRIFT_SLICE_VALUES + 1).iter_rows())
        for c, counts in value_counts.items()
    }


def compute_slice_mix(counts: ColumnValueCounts, search_count: int) -> dict[str, dict[str, float]]:
    """Return each value's share, for the columns that have few enough values to be slices."""
    return {
        column: {value: by_value[value] / search_count for value in sorted(by_value)}
        for column, by_value in counts.items()
        if len(by_value) <= min(MAX_DRIFT_SLICE_VALUES, search_count / 5)
    }


def compute_window_unseen_share(window: Window, engine: Engine) -> float | None:
    """Return the share of the searches in the window's last week whose query was new that week.

    The period is at most the second half of the history, since every query is new at the start of
    a log. The result is None if the window has no search in it.
    """
    target, end = window.log_schema.target, min(window.end, window.sessions.log_end)
    first_times = window.stream_table(engine, KNOWN, [TIME]).aggregate(
        lambda r: r[TIME].bottom_k(1).to_list()
    )
    since = max(window.start, end - RECENT_PERIOD, end - (end - min(first_times)) / 2)

    def count_searches(rows: pl.DataFrame) -> pl.DataFrame:
        log = Log(window.name, rows.filter(pl.col(START) >= since))
        # Recent traffic is not sessionized, so a visit's repeated query counts each time.
        searches = log.rows if window.session_gap else log.select_searches()
        return searches[target].drop_nulls().value_counts(name=COUNT)

    if since >= end:
        return None
    query_counts = window.stream_table(engine, SESSIONS).map(count_searches)
    unseen_count, search_count = _count_unseen_searches(window, query_counts, since)
    return unseen_count / search_count if search_count else None


def _count_unseen_searches(
    window: Window, query_counts: Shards[pl.DataFrame], before: datetime
) -> tuple[int, int]:
    """Count the searches whose query was not logged by the time `before`, and all searches."""
    target, engine = window.log_schema.target, query_counts.engine

    def count_unseen(shard: Frames) -> tuple[int, int]:
        unseen = shard[COUNT].join(shard[KNOWN], target, "anti")
        return int(unseen[COUNT].sum()), int(shard[COUNT][COUNT].sum())

    known = window.stream_table(engine, KNOWN).map(lambda rows: rows.filter(pl.col(TIME) < before))
    return engine.shuffle(target, {COUNT: query_counts, KNOWN: known}).aggregate(count_unseen)


def compute_drift(window: Window, log: ShardedLog) -> dict[str, Any] | None:
    """Compare `window` with its segment in the last week of `log`. None if not comparable."""
    target, engine, empty_log = window.log_schema.target, log.shards.engine, log.empty_log
    if window.log != empty_log.schema.name or target not in empty_log.rows:
        return None
    if (last_start := log.get_max_time(START)) is None or last_start < window.end:
        return None
    since, where = max(window.end, last_start - RECENT_PERIOD), window.where
    mix = {
        name: (c, window_shares)
        for name, window_shares in window.sessions.mix.items()
        if (c := empty_log.resolve_column(name))
    }

    def count_recent(shard_log: Log) -> tuple[pl.DataFrame, dict[str, Floats]]:
        rows = shard_log.rows.filter(
            shard_log.mark_segment_rows(where) & (shard_log.rows[START] >= since)
        )
        searches = Log(shard_log.name, rows).select_searches().drop_nulls(target)
        counts = {  # index 0 counts new values; the rest follow `window_shares`
            name: np.bincount(
                lookup_codes(searches[column].fill_null(NO_VALUE), pl.Series(list(window_shares)))
                + 1,
                minlength=len(window_shares) + 1,
            )
            for name, (column, window_shares) in mix.items()
        }
        return searches[target].value_counts(name=COUNT), counts  # type: ignore[return-value]

    shard_counts = log.shards.map(count_recent).persist()
    search_count, counts = shard_counts.aggregate(
        lambda result: (int(result[0][COUNT].sum()), result[1])
    )
    if not search_count:
        return None
    query_counts = shard_counts.map(lambda result: result[0])
    unseen_count, _ = _count_unseen_searches(window, query_counts, window.end)
    return {
        "through": last_start.isoformat(),
        "searches": search_count,
        "unseen_queries": unseen_count / search_count,
        "window_unseen_queries": compute_window_unseen_share(window, engine),
        "slice_mix": {
            name: float(
                np.abs(counts[name] / search_count - [0, *window_shares.values()]).sum() / 2
            )
            for name, (_, window_shares) in mix.items()
        },
    }
