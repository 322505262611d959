"""Slices and retention, which need the times of each user's events."""

from collections.abc import Iterable
from datetime import datetime

import polars as pl

from unseat.abtest.counting import compute_user_keys
from unseat.abtest.exposure_index import ExposureIndex
from unseat.abtest.scan import KEY, VALUE
from unseat.abtest.users import TIME, USER
from unseat.errors import InputError, quote_value
from unseat.stats.outcomes import Floats
from unseat.tables.table import Table
from unseat.tables.times import MICROSECONDS_PER_DAY


def find_first_values(activity: pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
    """Return each user's first value of each slice column. The arm could affect later values."""
    users = keys.alias(KEY).to_frame()
    for column in activity.drop(KEY, TIME).columns:
        rows = activity.select(KEY, TIME, column).drop_nulls()
        first_rows = rows.filter(pl.col(TIME) == pl.col(TIME).min().over(KEY))
        first_values = first_rows.group_by(KEY).agg(pl.col(column).min())
        users = users.join(first_values, KEY, "left", maintain_order="left")
    return users.drop(KEY)


def find_exposure_values(index: ExposureIndex, keys: pl.Series) -> pl.DataFrame:
    """Return each user's first value of each slice column of the exposures."""
    user_keys = pl.Series(KEY, compute_user_keys(index.rows[USER])).cast(pl.Int64)
    return find_first_values(index.rows.select(user_keys, TIME, pl.col("^slice .*$")), keys)


def start_at_exposure(activity: pl.DataFrame, index: ExposureIndex) -> pl.DataFrame:
    """Return KEY and TIME of `activity` from each user's entry on, with a row for the entry."""
    entries = pl.DataFrame({KEY: index.keys, TIME: index.first_times}).select(
        pl.col(KEY).cast(pl.Int64), pl.col(TIME).clip(index.rules.start_time)
    )
    later = activity.select(KEY, TIME).join(entries.rename({TIME: "entry"}), KEY, "left")
    is_counted = (pl.col(TIME) >= pl.col("entry")).fill_null(True)
    return pl.concat([entries, later.filter(is_counted).drop("entry")])


def check_constant_slices(activity: pl.DataFrame, slices: Iterable[str], table: Table) -> None:
    """Raise InputError if a user of a log without times has several values of a slice."""
    for column in slices:
        if activity.select(KEY, f"slice {column}").drop_nulls().unique()[KEY].is_duplicated().any():
            raise InputError(
                f"Users of {table.name} have several values of {quote_value(column)}, and a user's "
                "slice is the first one. Add a timestamp column, or keep one value per user."
            )


def compute_retention(
    activity: pl.DataFrame, keys: pl.Series, day: int, as_of: datetime | None
) -> Floats:
    """Return 1 or 0 per user for activity `day` days after their first event.

    The value is NaN if that day has not ended by `as_of`.
    """
    first_time, end_time = pl.col(TIME).min(), pl.Series([as_of]).cast(pl.Int64)[0]
    is_retained = pl.when(first_time + (day + 1) * MICROSECONDS_PER_DAY <= end_time).then(
        ((pl.col(TIME) - first_time) // MICROSECONDS_PER_DAY == day).any()
    )
    retention = activity.group_by(KEY).agg(is_retained.cast(pl.Float64).alias(VALUE))
    users = keys.alias(KEY).to_frame()
    return users.join(retention, KEY, "left", maintain_order="left")[VALUE].to_numpy()
