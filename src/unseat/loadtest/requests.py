"""Read the requests of a load test."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from unseat.errors import InputError, quote_value, quote_values, suggest_close_match
from unseat.loadtest.traffic import LIST_DEPTH
from unseat.models.model import LIMIT
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.columns import normalize_column_name
from unseat.tables.copying import concat_raw_chunks, read_raw_rows
from unseat.tables.part import LINE, ROW
from unseat.tables.table import Field, Table

ROLES = ("query", "prefix", "query_id", "user_id", "session_id", "timestamp")


class Requests(NamedTuple):
    """The requests of a load test, and each one's slice values."""

    rows: pl.DataFrame
    slices: pl.DataFrame


def read_requests(table: Table, slice_columns: Sequence[str]) -> Requests:
    """Read the requests, shuffled so that a short run is a random sample."""
    rows = _read_rows(table)
    rows = rows[np.random.default_rng(6).permutation(rows.height)]
    slices = _select_slices(table, rows, slice_columns)
    return Requests(_rename_roles(table, rows), slices)


def _read_rows(table: Table) -> pl.DataFrame:
    chunks = [
        _trim_rows(chunk, table.resolve_column("prefix")) if part.has_padded_cells else chunk
        for index, part in enumerate(table.parts)
        for chunk in read_raw_rows(index, part)
    ]
    if not any(map(len, chunks)):
        raise InputError(f"{table.name} has no rows. Check that it was written in full.")
    rows = concat_raw_chunks(table, chunks).fill_nan(None)
    if rows.schema.get(LIMIT) == pl.String and not table.parts[0].read_lines:
        limits = pl.concat(table.read_chunks({LIMIT: Field(LIMIT, cells.parse_optional_numbers)}))
        rows = rows.drop(LIMIT).join(
            limits.cast(pl.Int64, strict=False), ROW, "left", maintain_order="left"
        )
    if LIMIT in rows and rows[LIMIT].dtype.is_numeric():
        rows = rows.with_columns(rows[LIMIT].fill_null(LIST_DEPTH))
    if all(part.read_lines for part in table.parts):  # JSON types may vary within a column
        lines = (
            chunk
            for indexed_part in enumerate(table.parts)
            for chunk in read_raw_rows(*indexed_part, as_lines=True)
        )
        rows = rows.join(pl.concat(lines), ROW, "left", maintain_order="left")
    return rows.drop("", ROW, strict=False)


def _select_slices(table: Table, rows: pl.DataFrame, slice_columns: Sequence[str]) -> pl.DataFrame:
    for name in slice_columns:
        if not table.has_column(name):
            raise InputError(
                t"{Parameter('slices')} names {quote_value(name)}, but {table.name} has only "
                t"{quote_values(table.parts[0].columns, 12)}."
                t"{suggest_close_match(name, table.parts[0].columns)}"
            )
    return pl.DataFrame(
        {
            name: cells.cast_scalars_to_text(rows[str(table.resolve_column(name))])
            for name in slice_columns
        }
    )


def _rename_roles(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Rename only the role columns. The others are sent to a service unchanged."""
    role_by_column = {
        column: role
        for role in ROLES
        if (column := table.resolve_column(role))
        and role not in rows
        and (role in table.renamed or normalize_column_name(column) == normalize_column_name(role))
    }
    if role_by_column and LINE in rows:
        records = (
            {role_by_column.get(key, key): value for key, value in json.loads(line).items()}
            for line in rows[LINE]
        )
        rows = rows.with_columns(pl.Series(LINE, map(json.dumps, records)))
    return rows.rename(role_by_column)


def _trim_rows(rows: pl.DataFrame, prefix_column: str | None) -> pl.DataFrame:
    """Trim cells and drop blank rows. Whitespace in `prefix_column` is significant, and is kept."""
    trimmed_rows = pl.DataFrame(map(cells.strip_whitespace, rows.drop(ROW)))
    has_value = trimmed_rows.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    return rows.with_columns(
        column for column in trimmed_rows if column.name != prefix_column
    ).filter(has_value)
