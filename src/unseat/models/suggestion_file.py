"""A table of suggestions per prefix or user, as a model. A missing key gets an empty list."""

from dataclasses import replace

import numpy as np
import polars as pl

from unseat.errors import InputError, quote_value, quote_values
from unseat.models.model import Model, RankedLists, RequestProgressCallback
from unseat.tables import cells
from unseat.tables.distinct import compute_start_offsets, expand_ranges, lookup_codes
from unseat.tables.part import ROW
from unseat.tables.queries import parse_prefix_cells
from unseat.tables.table import Field, Table

PREFIX, ITEMS = "prefix", "items"


def build_file_model(table: Table, request_key: str) -> Model:
    """Read a list per prefix or user, or a row per suggestion with a score or rank."""
    rows = _read_suggestion_lists(table, request_key)
    normalized_keys = parse_prefix_cells(rows[PREFIX]) if request_key == PREFIX else rows[PREFIX]
    rows = rows.with_columns(normal=normalized_keys).drop_nulls("normal")
    # Where "Ca" and "ca" both have lists, the second is the one that a replay requests.
    exact = pl.col(PREFIX) == pl.col("normal")
    rows = rows.filter(exact | ~exact.any().over("normal"))
    duplicates = rows.filter(~pl.col("normal").is_first_distinct())
    if duplicates.height:
        raise InputError(
            f"{table.format_location(duplicates[ROW][0])}: the {request_key} "
            f"{quote_value(duplicates[PREFIX][0])} has a second list. Keep one."
        )
    sizes = rows[ITEMS].list.len().to_numpy().astype(np.int64)
    stored = RankedLists.from_items(sizes, rows[ITEMS].explode(empty_as_null=False))

    def predict(requests: pl.DataFrame, _: RequestProgressCallback) -> RankedLists:
        row_indices = lookup_codes(requests[request_key], rows["normal"])
        if (row_indices < 0).all():
            raise InputError(
                f"{table.name} has no {request_key} that is requested: it has "
                f"{quote_values(rows[PREFIX])}, and the window has "
                f"{quote_values(requests[request_key])}. Add a list for each."
            )
        reply_sizes = np.where(row_indices >= 0, sizes[row_indices], 0)
        item_indices = expand_ranges(compute_start_offsets(sizes)[row_indices], reply_sizes)[1]
        return replace(stored, sizes=reply_sizes, items=stored.items[item_indices])

    return Model("file", (request_key,), predict)


def _read_suggestion_lists(table: Table, request_key: str) -> pl.DataFrame:
    def parse_prefixes(column: pl.Series) -> pl.Series:
        return cells.cast_to_text(column).fill_null("")

    nested = table.parts[0].row_noun == "entry"  # a dict's keys are read as query ids
    convert = parse_prefixes if request_key == PREFIX else cells.parse_ids
    key_column = "query_id" if nested else request_key
    prefix = {PREFIX: Field(key_column, convert, verbatim=request_key == PREFIX)}
    if table.has_column(ITEMS):
        return pl.concat(table.read_chunks({**prefix, ITEMS: Field(ITEMS, cells.parse_id_lists)}))
    item = "query" if table.has_column("query") and not table.has_column("item_id") else "item_id"
    order = Field("score", cells.parse_required_numbers)
    if table.has_column("rank") and not table.has_column("score"):
        order = Field("rank", cells.convert_ranks_to_scores)
    fields = {**prefix, ITEMS: Field(item, cells.parse_ids), "score": order}
    rows = pl.concat(table.read_chunks(fields)).sort("score", ITEMS, descending=True)
    return rows.group_by(PREFIX).agg(ITEMS, pl.col(ROW).min()).sort(ROW)
