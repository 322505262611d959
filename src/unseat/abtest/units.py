"""The randomization unit: columns that may be it, and users grouped by one of them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest.cleaning import EVENT_ID_COLUMNS
from unseat.abtest.users import ARM, EXPERIMENT, TIME, USER, Cohort, Users
from unseat.errors import InputError, quote_values
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.columns import normalize_column_name
from unseat.tables.distinct import lookup_codes
from unseat.tables.part import ROW
from unseat.tables.table import Field, Table

ID_NAME = re.compile(
    r".*(id|key|email)|username|visitor|customer|account|client|cookie|member|household|store"
    r"|company|organi[sz]ation|tenant|workspace"
)
DATE_NAME = re.compile(r".*date|day|week|month|hour|dt|ds")
MIN_UNIT_COUNT = 10
MAX_CROSSED_SHARE = 0.1  # of the units with several users, for a column that is nested in the arms
PREVIEW_ROWS = 100_000
UNIT, USERS = "unit", "\0users"


class UnitCounts(NamedTuple):
    """How a column groups the users who have an arm."""

    by_arm: NDArray[np.int64]  # units, in the order of `Cohort.arms`
    shared: int  # units with several users
    crossed: int  # units with users in several arms

    @property
    def is_nested(self) -> bool:
        """Whether whole units were assigned to arms, so that their users are not independent."""
        return self.shared > 0 and self.crossed <= MAX_CROSSED_SHARE * self.shared


def find_unit_candidates(table: Table, excluded: Collection[str], *, is_log: bool) -> list[str]:
    """Return the id and date columns that the first rows do not rule out as the unit."""
    roles = [USER, ARM, EXPERIMENT, *excluded, *(EVENT_ID_COLUMNS if is_log else ())]
    used = {table.resolve_column(name) for name in roles}
    columns = [name for name in table.list_scalar_columns() if name not in used]
    names = [name for name in columns if _is_id_name(name) or _is_date_name(name)]
    if not names or (is_log and not table.has_column(USER)):
        return []
    user = USER if table.has_column(USER) else ROW
    preview = _read_preview(table, [ARM, *names, *([USER] if user == USER else [])])
    candidates = []
    for name in names:
        pairs = preview.select(user, ARM, pl.col(name).alias(UNIT)).drop_nulls().unique()
        counts = _count_units(pairs)
        groups_users = pairs.height <= 1.05 * pairs[user].n_unique()
        # A table's later rows may repeat a value. A log's column is too slow to read in full.
        if groups_users and (counts.is_nested or not (counts.shared or is_log)):
            candidates.append(name)
    return candidates


def reject_aggregates(table: Table) -> None:
    """Raise InputError if `table` has one row per arm for each day, or for each segment."""
    names = [name for name in table.list_scalar_columns() if name != table.resolve_column(ARM)]
    preview = _read_preview(table, [ARM, *names])
    arm_count = preview[ARM].n_unique()
    dates = [name for name in names if name == table.resolve_column(TIME) or _is_date_name(name)]
    labels = [
        name
        for name in names
        if name not in dates
        and (_is_id_name(name) or _is_label(preview[name]))
        and preview.select(ARM, name).n_unique() > arm_count
    ]
    for key in filter(None, (dates, dates + labels)):
        key_count = preview.select(key).n_unique()
        if (
            arm_count > 1
            and key_count >= MIN_UNIT_COUNT
            and preview.height >= 0.8 * key_count * arm_count
            and preview.select(ARM, *key).n_unique() == preview.height
        ):
            raise InputError(
                t"{table.name} has one row per arm and {quote_values(key)}, so its rows are "
                t"aggregates, not users. Export a row per user or per event. If the rows "
                t"themselves were randomized, name their column with {Parameter('unit')}. With "
                t"only each arm's totals over the whole test, pass {Parameter('summary', True)}."
            )


def group_by_unit(cohort: Cohort, column: str) -> tuple[Cohort, UnitCounts]:
    """Return `cohort` with each value of `column` in one shard and as one cluster."""
    shards = cohort.shards
    if len(shards) > 1:
        streams = {USERS: shards.map(partial(_serialize_users, cohort.arms, column))}
        for input_name in shards.aggregate(lambda users: set(users.requests)):
            streams[input_name] = shards.map(partial(_serialize_requests, input_name, column))
        shards = shards.engine.shuffle(UNIT, streams).map(partial(_restore_users, cohort.arms))
    shards = shards.map(lambda users: replace(users, clusters=_hash_units(users, column))).persist()
    arms = cohort.arms

    def count_shard(users: Users) -> UnitCounts:
        pairs = pl.DataFrame({UNIT: users.clusters, ARM: users.get_arm_indices(arms)})
        pairs = pairs.filter(pl.col(ARM) >= 0)
        by_arm = np.bincount(pairs.unique()[ARM].to_numpy(), minlength=len(arms))
        return _count_units(pairs)._replace(by_arm=by_arm)

    return replace(cohort, shards=shards), shards.aggregate(count_shard)


def _read_preview(table: Table, names: Collection[str]) -> pl.DataFrame:
    fields = {name: Field(name, cells.cast_scalars_to_text) for name in names}
    return table.read_chunks(fields).read_first_chunk().head(PREVIEW_ROWS)


def _is_id_name(name: str) -> bool:
    return bool(ID_NAME.fullmatch(normalize_column_name(name)))


def _is_date_name(name: str) -> bool:
    return bool(DATE_NAME.fullmatch(normalize_column_name(name)))


def _is_label(column: pl.Series) -> bool:
    values = column.drop_nulls().head(100)
    return values.cast(pl.Float64, strict=False).null_count() == len(values) > 0


def _count_units(pairs: pl.DataFrame) -> UnitCounts:
    units = pairs.group_by(UNIT).agg(
        shared=pl.len() > 1, crossed=pl.col(ARM).min() != pl.col(ARM).max()
    )
    return UnitCounts(
        np.zeros(0, np.int64), int(units["shared"].sum()), int(units["crossed"].sum())
    )


def _hash_units(users: Users, column: str) -> NDArray[np.int64]:
    """Return a key per user. A user with no value in `column` is a unit alone."""
    values, own_key = users.slices[f"slice {column}"], users.ids.cast(pl.Int64).hash()
    keys = pl.select(pl.when(values.is_null()).then(own_key).otherwise(values.hash()))
    return keys.to_series().to_numpy().view(np.int64)


def _serialize_users(arms: list[str], column: str, users: Users) -> pl.DataFrame:
    optional = {"returned": users.returned, "row_counts": users.row_counts}
    columns = {
        UNIT: _hash_units(users, column),
        USER: users.ids.cast(pl.Int64),
        ARM: users.get_arm_indices(arms),
        **{f"total {input_name}": values for input_name, values in users.totals.items()},
        **{f"before {input_name}": values for input_name, values in users.before.items()},
        **{name: values for name, values in optional.items() if values is not None},
    }
    return pl.DataFrame(columns).hstack(users.slices)


def _serialize_requests(input_name: str, column: str, users: Users) -> pl.DataFrame:
    indices, values = users.requests[input_name]
    ids = users.ids.cast(pl.Int64).gather(indices)
    return pl.DataFrame({UNIT: _hash_units(users, column)[indices], USER: ids, "value": values})


def _restore_users(arms: list[str], frames: Mapping[str, pl.DataFrame]) -> Users:
    rows = frames[USERS]

    def select_arrays(prefix: str) -> dict[str, NDArray[np.float64]]:
        return {
            column.name.removeprefix(prefix): column.to_numpy()
            for column in rows
            if column.name.startswith(prefix)
        }

    requests = {
        input_name: (lookup_codes(frame[USER], rows[USER]), frame["value"].to_numpy())
        for input_name, frame in frames.items()
        if input_name != USERS
    }
    return Users(
        rows[USER],
        arms,
        rows[ARM].to_numpy(),
        select_arrays("total "),
        requests,
        rows.select(pl.col("^slice .*$")),
        returned=rows["returned"].to_numpy() if "returned" in rows else None,
        before=select_arrays("before "),
        row_counts=rows["row_counts"].to_numpy() if "row_counts" in rows else None,
    )
