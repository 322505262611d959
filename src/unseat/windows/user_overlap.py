"""Detecting reformatted user ids by a file's lack of users in common with a frozen log."""

import polars as pl

from unseat.datasets.log import TIME, USER, ShardedLog
from unseat.errors import quote_value
from unseat.execution import Frames, Stream
from unseat.windows.matching import LOG
from unseat.windows.state import HISTORY, Reserve, Window

MIN_EXPECTED_KNOWN_USERS = 20
MAX_PLACEHOLDER_USERS = 1  # an id such as "guest" may be unchanged when all others are reformatted


def describe_unknown_users(reserve: Reserve, log: ShardedLog) -> str | None:
    """Return a message if `reserve` hashes users, and those of `log` are not a frozen log's."""
    if USER not in log.empty_log.rows or not reserve.needs_users(log):
        return None
    for window in reserve.windows:
        if window.session_gap and has_other_user_ids(window, log):
            return (
                f"its user_id values are not those of the log of {quote_value(window.name)}, and "
                "the reserve is a hash of them. Export them as they were then."
            )
    return None


def has_other_user_ids(window: Window, log: ShardedLog, *, has_frozen_rows: bool = False) -> bool:
    """Return whether `log` unexpectedly lacks the users of the sessionized `window`'s log.

    They are expected if `has_frozen_rows`, or if the frozen share of returning users predicts them.
    """
    engine = log.shards.engine
    streams: dict[str, Stream] = {
        LOG: log.shards.map(lambda shard_log: shard_log.rows.select(USER).drop_nulls().unique()),
        HISTORY: window.stream_table(engine, HISTORY, [USER, TIME]).map(
            lambda rows: rows.drop_nulls().select(USER, pl.col(TIME).dt.date()).unique()
        ),
    }

    def count_users(shard: Frames) -> tuple[int, int, int, int]:
        users = shard[LOG][USER].unique()
        frozen = shard[HISTORY].group_by(USER).agg(day_count=pl.col(TIME).n_unique())
        known_count = int(users.is_in(frozen[USER].implode()).sum())
        return len(users), known_count, frozen.height, int((frozen["day_count"] > 1).sum())

    counts = engine.shuffle(USER, streams).aggregate(count_users)
    user_count, known_count, frozen_count, returning_count = counts
    # If user_id is empty throughout, each row may be another user's.
    user_count = user_count or log.shards.aggregate(lambda shard_log: shard_log.rows.height)
    expected_count = user_count * returning_count / max(frozen_count, 1)
    is_expected = has_frozen_rows or expected_count >= MIN_EXPECTED_KNOWN_USERS
    return is_expected and known_count <= MAX_PLACEHOLDER_USERS
