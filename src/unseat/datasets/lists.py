"""Reading tables of (query, item) rows, whether a model's results or labels."""

import re
from dataclasses import dataclass
from typing import NoReturn

import polars as pl

from unseat.datasets.query_attributes import QUERY_FIELD, Fields
from unseat.errors import InputError, quote_value, quote_values
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.batches import QUERY, Batch
from unseat.tables.columns import normalize_column_name
from unseat.tables.judgments.ratings import build_unrated_error, parse_esci_labels
from unseat.tables.pairs import Pairs
from unseat.tables.part import ROW
from unseat.tables.table import Chunks, Field, Table

ITEM, SCORE, RANK, LABEL, POSITION = "item_id", "score", "rank", "label", "position"
RANK_COLUMN_PATTERN = re.compile(r"(^|[\W_])(rank|position)$", re.IGNORECASE)
CLICK_LABEL = re.compile(r"click|(^|[\W_])(ctr|taps?|tapped)($|[\W_])", re.IGNORECASE)
LIST_INDEX = "\0index"  # an item's index in a list-valued cell
RATER = "\0rater"  # in label chunks, if the table has the role `rater`
UNJUDGED_FLAGS = ("unrateable", "judge_later")
MAX_GRADES, GRADE_SAMPLE_ROWS = 20, 20_000
PAIR_FIELDS = {**QUERY_FIELD, ITEM: Field(ITEM, cells.parse_ids)}


@dataclass(frozen=True)
class ResultSource:
    """The source of a model's results: a separate table, or a score column of a shared one."""

    model: str
    table: Table
    column: str | None = None
    ascending: bool = False  # its lower scores come first
    sparse: bool = False  # an empty score in its column means that it did not return the item

    @property
    def description(self) -> str:
        """The name of this source in error messages."""
        name = self.table.name
        return f"Column {quote_value(self.column)} of {name}" if self.column else name

    @property
    def score_field(self) -> Field:
        """The field that gives a score, higher first."""
        return Field(self.column or SCORE, self._parse_scores)

    def read_chunks(self, attribute_fields: Fields) -> Chunks:
        """Return the results with a score, whether the model gave scores, ranks or lists."""
        table, fields = self.table, {**PAIR_FIELDS, SCORE: self.score_field, **attribute_fields}
        if self.column:
            return table.read_chunks(fields)
        if _has_item_lists(table):
            score_from_index = -pl.col(LIST_INDEX).cast(pl.Float64).alias(SCORE)
            return _explode_item_lists(table, attribute_fields).map(
                lambda chunk: chunk.with_columns(score_from_index)
            )
        if table.has_column(RANK) and not table.has_column(SCORE):
            fields[SCORE] = Field(RANK, cells.convert_ranks_to_scores)
        elif table.has_column(RANK):
            fields[RANK] = Field(RANK, lambda ranks: ranks.cast(pl.Float32, strict=False))
        return table.read_chunks(fields)

    def _parse_scores(self, stored: pl.Series) -> pl.Series:
        parse = cells.parse_optional_numbers if self.column else cells.parse_required_numbers
        scores = parse(stored)
        if not self.sparse:
            fix = t"If the model did not return the item, pass {Parameter('missing', 'zero')}."
            cells.require_non_null(scores, t"Provide a number. {fix}")
        if self.ascending:
            return -scores
        if RANK_COLUMN_PATTERN.search(stored.name) and (scores == scores.abs().floor()).all():
            raise cells.InvalidCellError(
                0,
                t"looks like a rank, and scores are read with the highest first. Pass "
                t"{Parameter('ascending', self.model)}, or rename the column if it is a score.",
            )
        return scores


def read_label_chunks(table: Table, attribute_fields: Fields) -> Chunks:
    """Return label chunks. Items in a list-valued cell get the label 1."""
    if _has_item_lists(table):
        implicit_label = pl.col(ITEM).is_not_null().cast(pl.Float64).alias(LABEL)
        return _explode_item_lists(table, attribute_fields, keep_empty=True).map(
            lambda chunk: chunk.with_columns(implicit_label)
        )
    if has_ratings(table):
        label_column = normalize_column_name(table.resolve_column(LABEL) or "")
        parse = RATING_PARSERS.get(label_column, _parse_ratings)
        return _read_rating_chunks(table, {LABEL: Field(LABEL, parse), **attribute_fields})
    # ranx and BEIR call a label its score. With a rank column, it is a model's score.
    is_score_label = (
        table.has_column(SCORE) and not table.has_column(LABEL) and not table.has_column(RANK)
    )
    label = Field(SCORE if is_score_label else LABEL, cells.parse_finite_numbers)
    chunks = table.read_chunks({**PAIR_FIELDS, LABEL: label, **attribute_fields})
    if is_score_label:
        _validate_grades(table, chunks.read_first_chunk().head(GRADE_SAMPLE_ROWS))
    return chunks


def has_ratings(table: Table) -> bool:
    """Return whether the labels are a judgment tool's, in which a row may be unrated."""
    label_column = normalize_column_name(table.resolve_column(LABEL) or "")
    return label_column in RATING_PARSERS or bool(label_column and table.has_column("rater"))


def _read_rating_chunks(table: Table, fields: Fields) -> Chunks:
    """Return a judgment tool's rows, without those that are unrated or have UNJUDGED_FLAGS."""
    flags = {f"\0{n}": Field(n, _parse_flags) for n in UNJUDGED_FLAGS if table.has_column(n)}
    # Quepid exports a query that has no ratings as one row with no item.
    fields = {**QUERY_FIELD, ITEM: Field(ITEM, cells.parse_optional_ids), **fields, **flags}
    if table.has_column("rater"):
        fields[RATER] = Field("rater", cells.parse_short_text)

    def drop_unjudged_rows(chunk: pl.DataFrame) -> pl.DataFrame:
        rows = chunk.filter(pl.col(LABEL).is_not_null(), *(~pl.col(flag) for flag in flags))
        if (invalid_rows := rows.filter(pl.col(ITEM).is_null())).height:
            raise InputError(
                f"{table.format_location(invalid_rows[ROW][0])} has a rating and no item id. "
                "Fill it in, or remove the row."
            )
        return rows.drop(*flags)

    chunks = table.read_chunks(fields).map(drop_unjudged_rows)
    if not (chunks.read_first_chunk().height or chunks.aggregate(len)):
        raise build_unrated_error(table.name)
    return chunks


def _parse_ratings(column: pl.Series) -> pl.Series:
    ratings = cells.parse_sparse_numbers(column)
    cells.reject_cells(column, ratings.is_infinite(), "is {}. Give it a finite number.")
    return ratings


RATING_PARSERS = {"rating": _parse_ratings, "escilabel": parse_esci_labels}  # by column name


def _parse_flags(column: pl.Series) -> pl.Series:
    flags = cells.cast_to_text(column).str.to_lowercase().fill_null("")
    is_set = flags.is_in(["true", "t", "1"])
    is_valid = is_set | flags.is_in(["false", "f", "0", ""])
    cells.reject_cells(column, ~is_valid, "is {}. Use true or false.")
    return is_set


def _validate_grades(table: Table, rows: pl.DataFrame) -> None:
    """Raise if the `score` column holds model scores: many values, or lists without ties."""
    values, sizes = rows[LABEL], rows.group_by(QUERY).len()["len"]
    # A short list of integer grades may well have no ties.
    min_size = 5 if (values == values.floor()).all() else 2
    has_no_ties = rows.select(QUERY, LABEL).n_unique() == rows.height
    if values.n_unique() > MAX_GRADES or (has_no_ties and (sizes >= min_size).sum() >= 10):
        column = table.resolve_column(SCORE)
        raise InputError(
            t"{table.name} has no label column, and its {quote_value(column)} column contains a "
            t"model's scores rather than relevance grades. Check that the files are not swapped. "
            t"If they are labels, pass {Parameter('columns', {'label': column})}."
        )


def read_click_chunks(table: Table, fields: Fields) -> Chunks:
    """Return a click log. An item that was never shown has no position, which becomes 0."""

    def validate_positions(chunk: pl.DataFrame) -> pl.DataFrame:
        if (invalid_rows := chunk.filter(pl.col(LABEL) > 0, pl.col(POSITION) == 0)).height:
            raise InputError(
                f"{table.format_location(invalid_rows[ROW][0])} has a click and no position. "
                "Provide the position at which the item was shown."
            )
        return chunk

    log_fields = {LABEL: Field(LABEL, _parse_clicks), POSITION: Field(POSITION, _parse_positions)}
    return table.read_chunks({**PAIR_FIELDS, **fields, **log_fields}).map(validate_positions)


def _parse_clicks(column: pl.Series) -> pl.Series:
    clicks = cells.parse_sparse_numbers(column).fill_null(0)
    cells.reject_cells(column, ~clicks.is_between(0, 1e15), "is {}. It must be a click count.")
    return clicks


def _parse_positions(column: pl.Series) -> pl.Series:
    positions = cells.parse_sparse_numbers(column)
    message = "is {}. Count positions from 1, and leave it empty for an item that was not shown."
    is_invalid = ~positions.is_between(1, 1e6) | (positions != positions.floor())
    cells.reject_cells(column, is_invalid, message)
    return positions.fill_null(0)


def build_validated_pairs(batch: Batch, table: Table) -> Pairs:
    """Return a batch's pairs. Raise on a duplicate item in a list, or a query with two lists."""
    if LIST_INDEX in batch.rows:
        first_items = batch.rows.filter(pl.col(LIST_INDEX) == 0)
        if first_items.height > len(batch.ids):
            duplicate = first_items.filter(~pl.col(QUERY).is_first_distinct()).row(0, named=True)
            raise InputError(
                f"{table.format_location(duplicate[ROW])}: query {quote_value(duplicate[QUERY])} "
                "has a second list. Keep one, or give each request its own id."
            )
    pairs = Pairs(batch.list_indices, batch.rows[ITEM])
    rows, first_rows = pairs.find_duplicates()
    if len(rows):
        fix = "Items must be unique: remove one, or give each request its own query id."
        if table.has_column("rater"):
            fix = "Keep one row of scores per pair, and pass the raters' rows as the labels."
        raise_duplicate_item(batch, table, int(rows[0]), int(first_rows[0]), "comes twice", fix)
    return pairs


def raise_duplicate_item(
    batch: Batch, table: Table, row: int, first_row: int, problem: str, fix: str
) -> NoReturn:
    """Raise an InputError with the locations of `row` and of `first_row`, which it duplicates."""
    duplicate, first_row_id = batch.rows.row(row, named=True), batch.rows[ROW][first_row]
    is_same_row = first_row_id == duplicate[ROW]
    reference = "" if is_same_row else f" (see also {table.format_location(first_row_id)})"
    raise InputError(
        f"{table.format_location(duplicate[ROW])}: item {quote_value(duplicate[ITEM])} {problem} "
        f"for query {quote_value(duplicate[QUERY])}{reference}. {fix}"
    )


def _has_item_lists(table: Table) -> bool:
    if table.has_column("items") and not table.has_column(ITEM):
        return True
    if not table.has_column(ITEM):
        raise InputError(
            t"{table.name} has no column 'item_id' or 'items'; it has "
            t"{quote_values(table.parts[0].columns, 12)}. "
            t"Name yours with {Parameter('columns', {'item_id': 'NAME'})}, "
            t"or with {Parameter('columns', {'items': 'NAME'})} if each cell is a list."
        )
    return False


def _explode_item_lists(table: Table, attribute_fields: Fields, keep_empty: bool = False) -> Chunks:
    """Return one row per listed item. An empty list gives a null item only if `keep_empty`."""
    indexes = pl.int_ranges(pl.col(ITEM).list.len()).alias(LIST_INDEX)
    fields = {**QUERY_FIELD, ITEM: Field("items", cells.parse_id_lists), **attribute_fields}
    chunks = table.read_chunks(fields).map(lambda chunk: chunk.with_columns(indexes))
    return chunks.map(lambda chunk: chunk.explode(ITEM, LIST_INDEX, empty_as_null=keep_empty))


def has_click_labels(labels: Table) -> bool:
    """Return whether the name of the label column says that it holds clicks."""
    return bool(CLICK_LABEL.search(labels.resolve_column("label") or ""))
