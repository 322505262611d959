"""Writing items and signals, one at a time or from a table."""

from collections.abc import Sequence

import polars as pl

from unseat.errors import InputError, quote_value
from unseat.feed.store import Row, Store
from unseat.tables import cells
from unseat.tables.items import CREATED_AT, CREATOR, TAGS, get_item_attribute_fields
from unseat.tables.part import ROW
from unseat.tables.queries import parse_signal_cells
from unseat.tables.table import Field, Table
from unseat.tables.times import parse_time_cells


def add_item(store: Store, row: Row, *, has_created_at: bool) -> None:
    """Add an item unless an identical one exists. A default `created_at` is not compared."""
    if store.add_items([row]):
        return
    if conflict := _describe_conflict(store, row, has_created_at=has_created_at):
        raise InputError(f"The {conflict}")


def load_items(store: Store, table: Table) -> int:
    """Add the items of `table`, and return its row count."""
    is_integer_field = Field(
        "item_id", lambda ids: pl.repeat(ids.dtype.is_numeric(), len(ids), eager=True)
    )
    time_column = table.choose_column_or_role(CREATED_AT, "timestamp")
    fields = {
        CREATED_AT: Field(time_column, _parse_epoch_micros),
        "id": Field("item_id", _parse_ids),
        "is_integer": is_integer_field,
        **get_item_attribute_fields(table),
    }
    row_count = 0
    for chunk in table.read_chunks(fields):
        rows = build_item_rows(chunk)
        if not store.add_items(rows):
            for row, row_number in zip(rows, chunk[ROW], strict=True):
                if conflict := _describe_conflict(store, row, has_created_at=True):
                    raise InputError(f"{table.format_location(row_number)}: the {conflict}")
        row_count += len(rows)
    return row_count


def build_item_rows(items: pl.DataFrame) -> Sequence[Row]:
    """Convert `items` to rows of the `items` table."""
    defaults = {CREATOR: pl.lit(None, pl.String), TAGS: pl.lit([], pl.List(pl.String))}
    items = items.with_columns(**{name: defaults[name] for name in defaults if name not in items})
    tags = pl.struct(pl.col(TAGS).fill_null([]).list.unique().list.sort()).struct.json_encode()
    tags_json = tags.str.strip_prefix(f'{{"{TAGS}":').str.strip_suffix("}")
    return items.select(
        CREATED_AT, "id", pl.col("is_integer").cast(pl.Int8), CREATOR, tags_json
    ).rows()


def load_signals(store: Store, table: Table) -> int:
    """Append the signals of `table`, and return its row count."""
    if table.has_column("count"):
        raise InputError(
            f"{table.name} has a 'count' column, but a row is one signal. Write one row per signal."
        )
    fields = {
        "user": Field("user_id", _parse_ids),
        "item": Field("item_id", _parse_ids),
        "kind": Field(table.choose_column_or_role("kind", "signal"), parse_signal_cells),
        "at": Field("timestamp", _parse_epoch_micros),
    }
    return store.add_signals(chunk.drop(ROW).rows() for chunk in table.read_chunks(fields))


def _parse_ids(column: pl.Series) -> pl.Series:
    return cells.reject_float_ids(cells.parse_ids(column))


def _parse_epoch_micros(column: pl.Series) -> pl.Series:
    return parse_time_cells(column).dt.epoch("us")


def _describe_conflict(store: Store, row: Row, *, has_created_at: bool) -> str | None:
    created_at, _, _, creator, tags = store.get_item_row(row[1])
    matches = {
        CREATED_AT: created_at == row[0] or not has_created_at,
        CREATOR: creator == row[3],
        TAGS: tags == row[4],
    }
    changed_field = next((name for name in matches if not matches[name]), None)
    return changed_field and (
        f"item {quote_value(row[1])} is in the feed already, with a different {changed_field} "
        "value. Items are immutable, so use a new id."
    )
