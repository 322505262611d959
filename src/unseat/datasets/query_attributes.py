"""Attributes that are constant within a query, such as its user, slice or weight."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.datasets.attributes import PREFIXES, VARIES
from unseat.errors import IdSummary, InputError, quote_value
from unseat.tables import cells
from unseat.tables.batches import QUERY, Batch, map_batches
from unseat.tables.columns import normalize_column_name
from unseat.tables.part import ROW
from unseat.tables.queries import parse_query_cells
from unseat.tables.table import Field, Table

type Fields = Mapping[str, Field]

QUERY_FIELD = {QUERY: Field(QUERY, cells.parse_ids)}
TEXT = "query"  # the query as it was typed


def extract_query_attributes(batch: Batch, table: Table, fields: Fields) -> pl.DataFrame:
    """Return one row per query. Raise if a configured column varies within a query."""
    columns = [batch.ids]
    for key, field in fields.items():
        values = batch.rows[key].gather(batch.starts)
        if len(changes := _find_changes(batch, key)):
            if key.startswith(PREFIXES):
                values = values.scatter(np.unique(batch.list_indices[changes]), VARIES)
            elif key != TEXT:
                _raise_inconsistent_attribute(batch, table, field, key, int(changes[0]))
            elif (
                "item_id" not in batch.rows
                or normalize_column_name(table.resolve_column(TEXT) or "") != "text"
            ):
                _check_query_text(batch, table, field)  # beside items, `text` may be the item's
        columns.append(values)
    # Text is a view into its batch's buffers, and would keep them all. Joining it makes a copy.
    return pl.DataFrame(
        [column + "" if column.dtype == pl.String else column for column in columns]
    )


def _find_changes(batch: Batch, key: str) -> NDArray[np.intp]:
    """Return the rows whose `key` differs from the previous row's, within one query."""
    values = batch.rows[key]
    changed = np.append(values.ne_missing(values.shift()).to_numpy(), False)
    changed[batch.starts] = False
    return np.flatnonzero(changed)


def _check_query_text(batch: Batch, table: Table, field: Field) -> None:
    """Raise if one query id has two texts. Nulls, letter case and spacing are ignored."""
    batch = replace(batch, rows=batch.rows.with_columns(parse_query_cells(batch.rows[TEXT])))
    batch = batch.filter(batch.rows[TEXT].is_not_null().to_numpy())
    if len(changes := _find_changes(batch, TEXT)):
        _raise_inconsistent_attribute(batch, table, field, TEXT, int(changes[0]))


def _raise_inconsistent_attribute(
    batch: Batch, table: Table, field: Field, key: str, index: int
) -> NoReturn:
    first, second = batch.rows[index - 1 : index + 1].iter_rows(named=True)
    quoted_values = [quote_value("" if row[key] is None else row[key]) for row in (first, second)]
    raise InputError(
        f"{table.format_location(second[ROW])}: query {quote_value(second[QUERY])} has "
        f"{quoted_values[1]} for {quote_value(table.resolve_column(field.name))}, "
        f"but {quoted_values[0]} at {table.format_location(first[ROW])}. "
        "The value must be constant within a query: give each request its own id."
    )


def read_query_attributes(
    chunks: Iterable[pl.DataFrame], table: Table, fields: Fields
) -> pl.DataFrame:
    """Return the attribute `fields` of `chunks`, with one row per query."""
    return map_batches(
        lambda batch: extract_query_attributes(batch, table, fields), chunks, pl.concat
    )


def require_unique_ids(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Return `rows`, or raise if a query id is duplicated."""
    if (duplicates := rows.filter(~pl.col(QUERY).is_first_distinct())).height:
        raise InputError(
            f"{table.format_location(duplicates[ROW][0])}: {quote_value(duplicates[QUERY][0])} "
            "has an earlier row. Keep one for each case or, for rankings, add an item_id column."
        )
    return rows


class QueryOverlap(NamedTuple):
    """Which of a holdout's queries another table has."""

    holdout_ids: IdSummary
    table_ids: IdSummary
    missing_ids: IdSummary

    @classmethod
    def from_ids(cls, holdout_ids: pl.Series, table_ids: pl.Series) -> QueryOverlap:
        missing_ids = holdout_ids.filter(~holdout_ids.is_in(table_ids.implode()))
        return cls(*map(IdSummary.from_ids, (holdout_ids, table_ids, missing_ids)))

    def require_overlap(self, table: Table) -> None:
        """Raise if `table` has none of the holdout's queries."""
        if self.missing_ids.count == self.holdout_ids.count:
            raise InputError(
                f"{table.name} has none of the holdout's queries: it has {self.table_ids}, "
                f"and the holdout has {self.holdout_ids}. Use the same id format in both."
            )


def merge_query_attributes(attributes: pl.DataFrame, additional: pl.DataFrame) -> pl.DataFrame:
    """Left-join `additional` to `attributes`. In shared columns, only nulls are filled."""
    additional = attributes.select(QUERY).join(
        additional, on=QUERY, how="left", maintain_order="left"
    )
    return attributes.with_columns(
        attributes[column.name].fill_null(column) if column.name in attributes else column
        for column in additional.drop(QUERY)
    )
