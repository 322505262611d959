"""Sessionization: grouping a user's rows into sessions by an inactivity gap.

The keys depend on which rows an export has, so they are never compared between exports.
"""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat import hashing
from unseat.datasets.log import HAS_SESSION_ID, KEY, START, TIME, USER, Log

DEFAULT_SESSION_GAP = timedelta(minutes=30)
MAX_SESSION_DURATION = timedelta(days=1)  # a bot that never pauses has a session per day
EPOCH_SECONDS = pl.col(TIME).dt.epoch("s")  # exports often drop fractions of a second


def sessionize_log(log: Log, gap: timedelta, start: datetime, end: datetime) -> Log:
    """Return the sessions that begin from `start` to before `end`, and some rows around them.

    `log` has all rows of each of its users, and no session ids. A row with no user keeps its key.
    """
    first_time = start - gap - timedelta(seconds=1)
    rows = log.rows.filter(pl.col(TIME).is_between(first_time, end + MAX_SESSION_DURATION))
    user_rows = rows.drop_nulls(USER)
    if not user_rows.height:
        return Log(log.name, rows)
    time_order = np.argsort(user_rows[TIME].to_physical().to_numpy())
    order, user_hashes = hashing.sort_hashes(hashing.hash_ids(user_rows[USER])[time_order])
    user_rows = user_rows[time_order[order]]
    seconds = user_rows.select(EPOCH_SECONDS).to_series().to_numpy()
    is_first = np.append(
        True, (user_hashes[1:] != user_hashes[:-1]) | (np.diff(seconds) > gap.total_seconds())
    )
    day_index = (seconds - seconds[_get_first_indices(is_first)]) // int(
        MAX_SESSION_DURATION.total_seconds()
    )
    is_first[1:] |= day_index[1:] != day_index[:-1]
    first_indices = _get_first_indices(is_first)
    keys = hashing.mix_hashes(user_hashes ^ seconds[first_indices].astype(np.uint64))
    sessions = user_rows.with_columns(
        pl.Series(KEY, keys),
        user_rows[TIME].gather(first_indices).alias(START),
        pl.lit(True).alias(HAS_SESSION_ID),
    )
    return Log(log.name, pl.concat([sessions, rows.filter(pl.col(USER).is_null())]))


def desessionize_log(log: Log) -> Log:
    """Undo `sessionize_log`, so that each row is a session with its fallback key."""
    rows = log.rows.with_columns(
        log.fallback_keys.alias(KEY), pl.col(TIME).alias(START), pl.lit(False).alias(HAS_SESSION_ID)
    )
    return Log(log.name, rows)


def _get_first_indices(is_first: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return for each index the last index, at or before it, at which `is_first` is true."""
    return np.flatnonzero(is_first).take(np.cumsum(is_first) - 1)
