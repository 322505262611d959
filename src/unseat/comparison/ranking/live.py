"""Query a function or service ranker for each query of the holdout."""

import re

import numpy as np
import polars as pl

from unseat import hashing
from unseat.comparison.ranking.inputs import HoldoutTables
from unseat.datasets import query_attributes
from unseat.datasets.lists import ITEM, LABEL, PAIR_FIELDS, RANK, SCORE, read_label_chunks
from unseat.datasets.query_attributes import QUERY_FIELD, TEXT, QueryOverlap
from unseat.errors import InputError, NoDataError, quote_value, quote_values
from unseat.models.model import Model
from unseat.tables import cells
from unseat.tables.batches import QUERY
from unseat.tables.columns import normalize_column_name
from unseat.tables.distinct import expand_ranges
from unseat.tables.part import ROW
from unseat.tables.table import Field, Table

CANDIDATES = "candidates"
LEAKING_COLUMN = re.compile(r"label|rank|score|position|click|clicks|clicked|relevance|rel|grade")


def list_request_fields(tables: HoldoutTables) -> list[str]:
    """Return the fields that a ranker's request can have."""
    table_by_field = {QUERY: tables.labels, TEXT: tables.find_text_table(), CANDIDATES: tables.data}
    return [field for field, table in table_by_field.items() if table]


def fetch_rankings(
    name: str, model: Model, tables: HoldoutTables, score_columns: list[str]
) -> pl.DataFrame:
    """Return one ranked list per query. Other models' `score_columns` are withheld.

    A model that reads only the query text is called once for each distinct text.
    """
    labels, _, data = tables
    query_ids = pl.concat(chunk.select(QUERY).unique() for chunk in read_label_chunks(labels, {}))
    requests = query_ids.unique().sort(QUERY)
    if TEXT in model.fields and (table := tables.find_text_table()):
        text = {TEXT: Field(TEXT, cells.parse_short_text)}
        chunks = table.read_chunks({**QUERY_FIELD, **text})
        texts = query_attributes.read_query_attributes(chunks, table, text)
        requests = _join_request_field(requests, texts, TEXT, table)
    if data and CANDIDATES in model.fields:
        candidates = _read_candidates(data, score_columns)
        requests = _join_request_field(requests, candidates, CANDIDATES, data)
    all_requests = requests
    is_text_only = TEXT in requests and not {QUERY, CANDIDATES} & set(model.fields)
    if is_text_only:
        requests = requests.unique(TEXT, keep="first", maintain_order=True)
    lists = model.predict(
        requests,
        lambda answered_count: labels.engine.progress(
            f"{name} has answered {answered_count:,} of {requests.height:,} queries"
        ),
    )
    if not lists.sizes.any():
        raise NoDataError(
            f"{name} returned no results for any of {requests.height:,} queries. Check its index, "
            "and the field names in its query."
        )
    request_rows, ranks = expand_ranges(np.zeros(requests.height, np.int64), lists.sizes)
    items = lists.texts.gather(lists.items).to_frame(ITEM)
    if len(repeated_rows := items.with_columns(row=request_rows).is_duplicated().arg_true()):
        index = repeated_rows[0]
        raise InputError(
            f"{name} returned the item {quote_value(items[ITEM][index])} twice for query "
            f"{quote_value(requests[QUERY][int(request_rows[index])])}. Make its items unique. "
            "In a search engine, check for an alias or a pattern over indexes that share ids."
        )
    key = TEXT if is_text_only else QUERY
    rankings = items.with_columns(requests[key].gather(request_rows), rank=ranks)
    if is_text_only:
        return all_requests.join(rankings, TEXT, maintain_order="left_right").drop(TEXT)
    return rankings


def _read_candidates(data: Table, score_columns: list[str]) -> pl.DataFrame:
    """Return each query's items and features, in hash order so that input order cannot leak."""
    withheld = set(
        map(data.resolve_column, (QUERY, ITEM, TEXT, LABEL, RANK, SCORE, *score_columns))
    )
    features = [
        c
        for c in data.list_scalar_columns()
        if c not in withheld and not LEAKING_COLUMN.fullmatch(normalize_column_name(c))
    ]
    fields = {column: Field(column, lambda stored: stored) for column in features}
    rows = pl.concat(data.read_chunks({**fields, **PAIR_FIELDS}), how="vertical_relaxed").drop(ROW)
    if any(part.has_padded_cells or part.read_typed for part in data.parts):  # read as text
        rows = rows.with_columns(
            _cast_if_numeric(rows[column]) for column in features if not column.endswith("id")
        )
    keys = hashing.mix_hashes(hashing.hash_ids(rows[QUERY]) ^ hashing.fnv1a(rows[ITEM]))
    candidate = pl.struct(pl.selectors.by_name(ITEM, *features)).alias(CANDIDATES)
    return rows[np.argsort(keys)].group_by(QUERY).agg(candidate)


def _cast_if_numeric(column: pl.Series) -> pl.Series:
    numbers = column.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == column.null_count() else column


def _join_request_field(
    requests: pl.DataFrame, values: pl.DataFrame, field: str, table: Table
) -> pl.DataFrame:
    QueryOverlap.from_ids(requests[QUERY], values[QUERY]).require_overlap(table)
    requests = query_attributes.merge_query_attributes(requests, values)
    if len(missing_ids := requests[QUERY].filter(requests[field].is_null())):
        raise InputError(
            f"{table.name} has no {field} for {len(missing_ids):,} labelled queries "
            f"({quote_values(missing_ids)}), and a model requires that field. Add them."
        )
    return requests
