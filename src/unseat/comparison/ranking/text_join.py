"""Join results that are keyed by query text to a click log that is keyed by request."""

from dataclasses import dataclass
from functools import partial
from typing import override

import polars as pl

from unseat.comparison.ranking.inputs import HoldoutTables
from unseat.datasets.lists import ResultSource, has_click_labels
from unseat.datasets.query_attributes import QUERY_FIELD, TEXT, Fields, read_query_attributes
from unseat.tables import cells
from unseat.tables.batches import QUERY
from unseat.tables.table import Chunks, Field, Table


@dataclass(frozen=True, kw_only=True, eq=False)
class TextKeyedResults(ResultSource):
    """Results with one list per query text, which is repeated for each request with that text.

    Each request keeps its own clicks and user, so the independent unit is unchanged.
    """

    requests: pl.DataFrame  # each request's id and text

    @override
    def read_chunks(self, attribute_fields: Fields) -> Chunks:
        return super().read_chunks(attribute_fields).map(partial(_join_requests, self.requests))


def join_on_query_text(results: ResultSource, tables: HoldoutTables) -> ResultSource:
    """Return `results` keyed by request, if they are keyed by the text of a click log's queries."""
    labels, text_table = tables.labels, tables.find_text_table()
    is_click_log = has_click_labels(labels) or labels.has_column("position")
    if not (is_click_log and text_table and _is_keyed_by_text(results.table)):
        return results
    if _is_keyed_by_text(text_table):
        return results
    fields = {TEXT: Field(TEXT, cells.parse_short_text)}
    chunks = text_table.read_chunks({**QUERY_FIELD, **fields})
    requests = read_query_attributes(chunks, text_table, fields)
    key_chunks = results.table.read_chunks(QUERY_FIELD)
    keys = pl.concat(key_chunks.aggregate(lambda chunk: [chunk[QUERY].unique()])).unique()
    # A column named `query` may hold ids instead.
    if keys.is_in(requests[QUERY].implode()).sum() >= keys.is_in(requests[TEXT].implode()).sum():
        return results
    return TextKeyedResults(**vars(results), requests=requests)


def _is_keyed_by_text(table: Table) -> bool:
    return table.has_column(TEXT) and table.resolve_column(QUERY) == table.resolve_column(TEXT)


def _join_requests(requests: pl.DataFrame, chunk: pl.DataFrame) -> pl.DataFrame:
    """Key `chunk` by request. A text that no request has is kept, to be counted as outside."""
    requests = requests.rename({QUERY: "\0request", TEXT: QUERY})
    rows = chunk.join(requests, QUERY, how="left", maintain_order="left")
    rows = rows.with_columns(pl.coalesce("\0request", QUERY).alias(QUERY)).drop("\0request")
    return rows.sort(QUERY, maintain_order=True)
