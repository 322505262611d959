"""Finding a judged holdout's queries in training data: by text, by id and by relevant items."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import polars as pl

from unseat.datasets.lists import ITEM, LABEL
from unseat.datasets.query_attributes import TEXT
from unseat.errors import quote_value
from unseat.execution import Frames
from unseat.execution.embedded import EmbeddedEngine
from unseat.tables import cells
from unseat.tables.batches import QUERY
from unseat.tables.part import ROW
from unseat.tables.queries import MAX_QUERY_CHARACTERS, parse_query_cells
from unseat.tables.table import Field, Table
from unseat.windows.canonical import canonicalize_ids, canonicalize_text, separate_words
from unseat.windows.finding import LeakFinding, get_first_row
from unseat.windows.state import LABELS, QUERIES, Window

HOLDOUT_ID, HOLDOUT_TEXT, GROUP = "_held_id", "_held_text", "_group"
EMBEDDED_ID = r"([1-9][0-9]{4,})"  # a number long enough to identify a query under any prefix
OPAQUE_ID = r"^\S*[0-9]\S*$"  # such as 7 or q7, unlike most query text
MAX_QUERIES_PER_ITEM = 10  # an item that is relevant to more identifies none of them
# Related queries share up to about MIN_COPIED_ITEMS relevant items, but only a few queries do.
MIN_COPIED_ITEMS, MIN_LONG_LIST_ITEMS, MIN_RENUMBERED_SHARE = 30, 10, 0.25
MIN_ITEM_PRECISION, MIN_ITEM_RECALL = 0.8, 0.5
MIN_SUSPECT_QUERIES = 5


@dataclass(frozen=True)
class _Holdout:
    """The frozen queries, in the forms that are matched."""

    ids: pl.DataFrame  # HOLDOUT_ID, and HOLDOUT_TEXT or null
    texts: pl.Series  # canonical
    # HOLDOUT_ID, ITEM, and the query's number of relevant items, in each version of the labels.
    relevant: pl.DataFrame
    long_lists: list[set[tuple[str, int]]]  # for each version: HOLDOUT_ID and that number
    is_keyed_by_text: bool  # its ids are query text, which no other kind of id can match


class _Matches(NamedTuple):
    """Queries of one shard of the training data."""

    by_content: set[str]  # by text or by relevant items
    by_id_only: set[str]  # where one side has no text to compare
    refuted: set[str]  # the id is the holdout's, and the text is not
    suspected: set[str]  # of the holdout, whose few relevant items one other query has
    renumbered: set[tuple[str, int]]  # the holdout's `long_lists` that another query has
    text_columns: set[str]  # other columns that have the holdout's text
    multiword_id_count: int  # rows whose id has a space, and so is query text


class _ShardResult(NamedTuple):
    matches: _Matches
    rows: pl.DataFrame  # ROW and GROUP of the matches
    possible_rows: pl.DataFrame  # those, and the weaker matches by items


def find_judged_queries(subject: str, window: Window, table: Table) -> LeakFinding:
    """Search `table` for the queries of the judged holdout `window`."""
    holdout = _load_holdout(window)
    has_texts = bool(len(holdout.texts))
    is_keyed_by_text = table.resolve_column(QUERY) == table.resolve_column(TEXT)
    fields = {}
    if table.has_column(QUERY) and not (has_texts and is_keyed_by_text):
        fields[QUERY] = Field(QUERY, cells.parse_optional_ids)
    if table.has_column(TEXT) and has_texts:
        fields[TEXT] = Field(TEXT, parse_query_cells)
    if not fields:
        return LeakFinding(subject, "queries", "it has no query_id or query. Add that column.")
    other_columns = table.list_scalar_columns() if has_texts and TEXT not in fields else []
    fields |= {f"other {column}": Field(column, _read_any_text) for column in other_columns}
    if table.has_column(ITEM) and holdout.relevant.height:
        fields[ITEM] = Field(ITEM, cells.cast_scalars_to_text)
        if table.has_column(LABEL):
            fields[LABEL] = Field(LABEL, _read_any_number)

    chunks = table.read_chunks(fields).map(partial(_canonicalize_chunk, holdout, other_columns))
    shards = table.engine.shuffle(GROUP, {GROUP: chunks.to_shards()})
    shard_matches = shards.map(partial(_match_shard, holdout)).persist()
    matches = shard_matches.aggregate(lambda result: result.matches)

    inconclusive_reason = None
    if len(matches.suspected) >= max(holdout.ids.height / 2, MIN_SUSPECT_QUERIES):
        inconclusive_reason = (
            f"{len(matches.suspected):,} of their lists of relevant items are in it under other "
            "ids. Give both it and the window the queries' text."
        )
    if holdout.is_keyed_by_text and TEXT not in fields and not matches.multiword_id_count:
        inconclusive_reason = (
            "the window's ids are query text, and its ids are not. Give both it and the window "
            "a column named query, with the text."
        )
    if not has_texts and is_keyed_by_text:
        inconclusive_reason = (
            "it has only queries' text, and the window only their ids. Add query_id."
        )
    for column in sorted(matches.text_columns):
        inconclusive_reason = (
            f"its {quote_value(column)} has their text. Say so with --column query={column}."
        )
    # Once many queries are known to be renumbered copies, weaker matches are copies too.
    is_renumbered = any(
        len(matches.renumbered & long_lists) > MIN_RENUMBERED_SHARE * len(long_lists)
        for long_lists in holdout.long_lists
    )
    rows = shard_matches.map(lambda result: result.possible_rows if is_renumbered else result.rows)
    first_rows, leaked_count = rows.aggregate(
        lambda leaked_rows: (get_first_row(leaked_rows), leaked_rows[GROUP].n_unique())
    )
    is_confirmed = bool(matches.by_content) or is_renumbered
    return LeakFinding(
        subject,
        "queries",
        None if is_renumbered and not matches.text_columns else inconclusive_reason,
        [rows.map(lambda leaked_rows: leaked_rows.select(ROW))],
        min(first_rows, default=0),
        leaked_count,
        unconfirmed_ids=frozenset(() if is_confirmed else matches.by_id_only),
        refuted_ids=frozenset(matches.refuted),
    )


def _load_holdout(window: Window) -> _Holdout:
    def load_distinct(version: Window, name: str, *columns: str) -> pl.DataFrame:
        selected = pl.selectors.by_name(QUERY, *columns, require_all=False)
        shards = version.stream_table(EmbeddedEngine(), name)
        rows = pl.concat(shards.collect(lambda rows: rows.select(selected).unique()))
        return rows.with_columns(canonicalize_ids(rows[QUERY])).rename({QUERY: HOLDOUT_ID})

    tables = [
        load_distinct(window, name, TEXT)
        for name in (QUERIES, LABELS)
        if name in window.definition.files
    ]
    ids = tables[-1].select(HOLDOUT_ID).unique()
    query_texts = next((rows for rows in tables if TEXT in rows), None)
    is_keyed_by_text = 2 * _count_multiword_ids(ids[HOLDOUT_ID]) > ids.height
    if query_texts is not None:
        is_copy = canonicalize_ids(query_texts[TEXT]) == query_texts[HOLDOUT_ID]
        is_keyed_by_text = bool(is_copy.any() and is_copy.all())
        # A column named `query` may hold ids, which a training query's text must not refute.
        if is_keyed_by_text and ids[HOLDOUT_ID].str.contains(OPAQUE_ID).all():
            query_texts, is_keyed_by_text = None, False
    if query_texts is None:
        ids = ids.with_columns(pl.lit(None, pl.String).alias(HOLDOUT_TEXT))
    else:
        query_texts = query_texts.select(
            HOLDOUT_ID, parse_query_cells(query_texts[TEXT]).alias(HOLDOUT_TEXT)
        ).drop_nulls()
        ids = ids.join(query_texts.unique(), HOLDOUT_ID, "left")
    # Training data may copy any version, and added labels would dilute a match of an earlier one.
    versions = [
        _select_relevant_items(load_distinct(version, LABELS, ITEM, LABEL))
        for version in window.list_versions()
    ]
    is_long = pl.col("held_count") >= MIN_LONG_LIST_ITEMS
    long_lists = [
        set(v.filter(is_long)[HOLDOUT_ID, "held_count"].unique().rows()) for v in versions
    ]
    texts = canonicalize_text(ids[HOLDOUT_TEXT].drop_nulls())
    return _Holdout(ids, texts, pl.concat(versions).unique(), long_lists, is_keyed_by_text)


def _count_multiword_ids(ids: pl.Series) -> int:
    return int(ids.str.contains(" ", literal=True).sum())


def _select_relevant_items(labels: pl.DataFrame) -> pl.DataFrame:
    relevant = labels.filter(pl.col(LABEL) > 0)
    return (
        relevant.select(HOLDOUT_ID, canonicalize_ids(relevant[ITEM]))
        .with_columns(held_count=pl.len().over(HOLDOUT_ID))
        .filter(pl.len().over(ITEM) <= MAX_QUERIES_PER_ITEM)
    )


def _canonicalize_chunk(
    holdout: _Holdout, other_columns: list[str], rows: pl.DataFrame
) -> pl.DataFrame:
    """Return ROW, GROUP, QUERY, TEXT, ITEM if relevant, and any column with the holdout's text."""
    nulls = pl.repeat(None, rows.height, dtype=pl.String, eager=True)
    ids, texts, items = (rows.get_column(name, default=nulls) for name in (QUERY, TEXT, ITEM))
    if LABEL in rows:
        items = items.zip_with(rows[LABEL].fill_null(1) > 0, nulls)
    text_column = pl.lit(None, pl.String)
    for column in other_columns:
        has_text = canonicalize_text(rows[f"other {column}"]).is_in(holdout.texts.implode())
        text_column = pl.when(has_text).then(pl.lit(column)).otherwise(text_column)
    return rows.select(
        ROW,
        ids.fill_null(texts).fill_null("").alias(GROUP),
        ids.alias(QUERY),
        texts.alias(TEXT),
        items.alias(ITEM),
        text_column=text_column,
    )


def _match_shard(holdout: _Holdout, shard: Frames) -> _ShardResult:
    rows = shard[GROUP]
    # A query's text may be on only some of its rows.
    query_texts = rows.select(GROUP, QUERY, TEXT).unique()
    query_texts = query_texts.filter(
        pl.col(TEXT).is_not_null() | (pl.col(TEXT).count().over(GROUP) == 0)
    )
    by_text = query_texts.filter(
        canonicalize_text(query_texts[TEXT]).is_in(holdout.texts.implode())
    )

    ids = canonicalize_ids(query_texts[QUERY])
    ids = ids.zip_with(ids.is_in(holdout.ids[HOLDOUT_ID].implode()), ids.str.extract(EMBEDDED_ID))
    same_id = query_texts.with_columns(ids.alias(HOLDOUT_ID)).join(holdout.ids, HOLDOUT_ID)
    words, holdout_words = (separate_words(same_id[c]).str.split(" ") for c in (TEXT, HOLDOUT_TEXT))
    shared_count = words.list.set_intersection(holdout_words).list.len()
    # Under one id, text that was truncated, extended or reordered is the same query.
    is_same_text = (shared_count == words.list.n_unique()) | (
        shared_count == holdout_words.list.n_unique()
    )
    is_comparable = same_id[TEXT].is_not_null() & same_id[HOLDOUT_TEXT].is_not_null()
    by_id_only = same_id.filter(~is_comparable)

    contained = _match_items(holdout, rows)
    similar = contained.filter(pl.col("shared_count") >= MIN_ITEM_RECALL * pl.col("held_count"))
    copied = set(similar.filter(pl.col("shared_count") >= MIN_COPIED_ITEMS)[GROUP])
    long_lists = similar.filter(pl.col("shared_count") >= MIN_LONG_LIST_ITEMS)
    by_text_or_id = {*by_text[GROUP], *same_id.filter(is_comparable & is_same_text)[GROUP]}
    matched = by_text_or_id | copied | set(by_id_only[GROUP])
    suspected = similar.unique([GROUP, HOLDOUT_ID]).filter(
        pl.col(GROUP).is_unique(),
        ~pl.col(GROUP).is_in([*matched, *query_texts.drop_nulls(TEXT)[GROUP]]),
    )
    is_identified = pl.col(GROUP).is_in([*by_text_or_id, *by_id_only[GROUP]])
    matches = _Matches(
        by_content=by_text_or_id | copied,
        by_id_only=set(by_id_only[HOLDOUT_ID]),
        refuted=set(same_id.filter(is_comparable & ~is_same_text)[HOLDOUT_ID]),
        suspected=set(suspected[HOLDOUT_ID]),
        renumbered=set(long_lists.filter(~is_identified)[HOLDOUT_ID, "held_count"].rows()),
        text_columns=set(rows["text_column"].drop_nulls().unique()),
        multiword_id_count=_count_multiword_ids(query_texts[QUERY]),
    )

    def select_rows(groups: set[str]) -> pl.DataFrame:
        is_selected = pl.col(GROUP).is_in(pl.Series(list(groups), dtype=pl.String).implode())
        return rows.filter(is_selected).select(ROW, GROUP)

    return _ShardResult(matches, select_rows(matched), select_rows(matched | set(contained[GROUP])))


def _match_items(holdout: _Holdout, rows: pl.DataFrame) -> pl.DataFrame:
    """Pair each training query with the held-out queries that have most of its relevant items."""
    relevant = rows.select(GROUP, ITEM).drop_nulls().unique()
    item_counts = relevant.group_by(GROUP).len("item_count")
    return (
        relevant.with_columns(canonicalize_ids(relevant[ITEM]))
        .join(holdout.relevant, ITEM)
        .group_by(GROUP, HOLDOUT_ID, "held_count")
        .len("shared_count")
        .join(item_counts, GROUP)
        .filter(pl.col("shared_count") >= MIN_ITEM_PRECISION * pl.col("item_count"))
    )


def _read_any_text(column: pl.Series) -> pl.Series:
    return parse_query_cells(cells.cast_scalars_to_text(column).str.head(MAX_QUERY_CHARACTERS))


def _read_any_number(column: pl.Series) -> pl.Series:
    is_number = column.dtype.is_numeric() or column.dtype == pl.Boolean
    return (column if is_number else cells.cast_scalars_to_text(column)).cast(
        pl.Float64, strict=False
    )
