"""Per-user arms and totals, to which both event logs and per-user tables are reduced."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest.counting import compute_user_keys
from unseat.execution import Shards
from unseat.metrics.live import Term
from unseat.results import Check
from unseat.stats.measures import NO_ARM, TWO_ARMS
from unseat.stats.outcomes import Floats
from unseat.tables.cells import parse_ids, parse_sparse_numbers, reject_cells, require_non_null
from unseat.tables.table import Table

USER, ARM, SIGNAL, TIME, EXPERIMENT = "user_id", "arm", "signal", "timestamp", "experiment_id"
ENROLLED = "\0enrolled"  # a signal that enrols a user in the test, and is not activity


@dataclass(frozen=True)
class Users:
    """One shard of users, with a value per user for each metric input. NaN is unknown."""

    ids: pl.Series  # integer keys, or row numbers
    arms: list[str]  # the arm names in this shard
    arm: NDArray[np.integer]  # an index into `arms`, NO_ARM or TWO_ARMS
    totals: Mapping[str, Floats]  # by signal or column, as a metric names it
    requests: Mapping[str, tuple[NDArray[np.intp], Floats]]  # user indices and values, by column
    slices: pl.DataFrame
    returned: Floats | None = None
    before: Mapping[str, Floats] = field(default_factory=dict)  # totals of the pre-period
    row_counts: Floats | None = None  # in a table of users: how many equal rows each has
    clusters: NDArray[np.int64] | None = None  # each user's unit key, if that is not the user

    def get_arm_indices(self, arms: Sequence[str]) -> NDArray[np.int8]:
        """Return each user's index into `arms`, or NO_ARM or TWO_ARMS."""
        arm_indices = (arms.index(arm) if arm in arms else NO_ARM for arm in self.arms)
        lookup = np.array([*arm_indices, TWO_ARMS, NO_ARM], np.int8)
        indices: NDArray[np.int8] = lookup.take(self.arm)
        return indices

    def sum_term(self, term: Term, is_pre_period: bool = False) -> Floats:
        """Sum the signals or columns of `term` for each user."""
        first, *rest = ((self.before if is_pre_period else self.totals)[name] for name in term)
        return sum(rest, first)


@dataclass(frozen=True)
class Cohort:
    """All the users of a test, in shards, with test-level counts."""

    shards: Shards[Users]
    arms: list[str]
    format_ids: Callable[[list[Any]], list[str]]  # formats values of `Users.ids` for messages
    misassigned_count: int | None = None  # users whose logged arm differs from the hash's
    repeat_count: int = 0  # duplicate rows
    daily: Mapping[str, Floats] = field(default_factory=dict)  # totals by arm and day
    # Events by arm and day, for each signal. The key None counts all signals.
    event_counts: Mapping[str | None, Floats] = field(default_factory=dict)
    days: Sequence[str] = ()
    span: timedelta | None = None
    is_idle: bool = False  # users are enrolled, but have no events yet
    entries: Mapping[tuple[str, int], int] = field(default_factory=dict)  # users by arm and day
    # The same users under the other interpretation of rows that may or may not be duplicates.
    alternative: Cohort | None = None
    # Reads a log again for its distinct (arm, signal) pairs.
    read_signals: Callable[[], set[tuple[str, str]]] | None = None
    checks: Sequence[Check] = ()  # of the input itself; they apply to every result
    unsupported_metrics: Sequence[str] = ()  # default metrics for which the log has no data


def choose_id_parser(table: Table) -> Callable[[pl.Series], pl.Series]:
    """Return a parser that gives one type, though files may store ids as different types."""
    column = table.resolve_column(USER) or USER
    dtypes = {
        None if part.plan is None else part.plan.collect_schema().get(column)
        for part in table.parts
    }
    return parse_ids if len(dtypes) > 1 else parse_user_ids


def parse_user_ids(cells: pl.Series) -> pl.Series:
    """Parse user ids as text, except integers, whose conversion would only cost time."""
    is_integer = cells.dtype.is_integer() and cells.dtype not in (pl.Int128, pl.UInt128)
    return require_non_null(cells) if is_integer else parse_ids(cells)


def parse_amounts(cells: pl.Series) -> pl.Series:
    """Return finite numbers, with null for an empty cell or NaN."""
    values = parse_sparse_numbers(cells)
    reject_cells(cells, values.abs() > 1e100, "is {}. It must be a finite number.")
    return values


def find_user_ids(shards: Shards[Iterable[pl.DataFrame]], user_keys: list[int]) -> list[str]:
    """Return the user id of each of `user_keys`. Each shard is read until all are found."""

    def search_chunks(chunks: Iterable[pl.DataFrame]) -> dict[int, str]:
        ids_by_key: dict[int, str] = {}
        for chunk in chunks:
            keys = compute_user_keys(chunk[USER])
            rows = np.flatnonzero(np.isin(keys, user_keys))
            ids = chunk[USER].gather(rows).cast(pl.String)
            ids_by_key.update(zip(keys[rows].tolist(), ids, strict=True))
            if len(ids_by_key) == len(user_keys):
                break
        return ids_by_key

    return list(map(shards.aggregate(search_chunks).__getitem__, user_keys))
