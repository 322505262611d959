"""The CSV of pairs to label: writing it, and reading it or any other table of new labels."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import polars as pl

from unseat.datasets.lists import ITEM, LABEL, RATER, has_ratings, read_label_chunks
from unseat.datasets.query_attributes import TEXT
from unseat.errors import InputError, quote_value
from unseat.tables import cells
from unseat.tables.batches import QUERY
from unseat.tables.part import ROW
from unseat.tables.table import Field, Table
from unseat.tables.write import write_table
from unseat.windows.state import LABELS, QUERIES, Window

PAIR = [QUERY, ITEM]


def write_label_request(window: Window, pairs: Sequence[tuple[str, str]], path: Path) -> None:
    """Write `pairs` with an empty label, by query and then by a hash that is unrelated to rank."""
    ordered = sorted(pairs, key=lambda pair: (pair[0], sha256(repr(pair).encode()).digest()))
    rows = pl.DataFrame(ordered, dict.fromkeys(PAIR, pl.String), orient="row")
    rows = rows.join(_read_query_texts(window), QUERY, "left", maintain_order="left")
    # An id that already looks escaped gets another apostrophe, which makes escaping reversible.
    ids = pl.col(PAIR)
    rows = rows.with_columns(
        pl.when(_is_escaped(ids)).then(ids.str.replace("^", "'")).otherwise(ids).name.keep()
    )
    rows = rows.select(QUERY, TEXT, ITEM, pl.lit(None, pl.String).alias(LABEL))
    write_table(rows, path, escape_formulas=True)


def _read_query_texts(window: Window) -> pl.DataFrame:
    for name in (QUERIES, LABELS):
        if name in window.files and TEXT in (rows := window.read_table(name)):
            return rows.select(QUERY, TEXT).drop_nulls().unique(QUERY, keep="first")
    return pl.DataFrame(schema={QUERY: pl.String, TEXT: pl.String})


def _is_escaped(ids: pl.Expr) -> pl.Expr:
    return ids.str.contains(r"^'+\s*[-=+@]") & ~ids.str.contains(r"^'+-[0-9]+$")


def read_new_labels(table: Table, frozen: pl.DataFrame) -> pl.DataFrame:
    """Return ROW, QUERY, ITEM, RATER and LABEL, null if empty. `frozen` has the window's."""
    # A judgment tool's ratings have their own parsers, which skip unrated rows.
    has_label_cells = table.has_column(ITEM) and table.has_column(LABEL) and not has_ratings(table)
    fields = {LABEL: Field(LABEL, _parse_optional_labels)} if has_label_cells else {}
    rater = pl.col(RATER) if has_ratings(table) and table.has_column("rater") else pl.lit("")
    columns = pl.col(ROW, *PAIR, LABEL), rater.alias(RATER)
    rows = pl.concat(chunk.select(columns) for chunk in read_label_chunks(table, fields))
    rows = rows.drop_nulls(ITEM)
    if not any(part.has_padded_cells for part in table.parts):  # not delimited text
        return rows
    for column in PAIR:
        ids, known_ids = pl.col(column), frozen[column].unique().implode()
        unescaped = ids.str.slice(1)
        is_literal = ids.is_in(known_ids) & ~unescaped.is_in(known_ids)
        # The gate writes a literal `'=a` as `''=a`, so its own `'=a` always means `=a`.
        is_literal &= not _is_label_request(table)
        is_escaped = _is_escaped(ids) & ~is_literal
        rows = rows.with_columns(pl.when(is_escaped).then(unescaped).otherwise(ids))
    _reject_reformatted_items(table, rows.drop_nulls(LABEL), frozen[ITEM].unique())
    return rows


def _is_label_request(table: Table) -> bool:
    return table.parts[0].columns[:4] == [QUERY, TEXT, ITEM, LABEL]


def _parse_optional_labels(column: pl.Series) -> pl.Series:
    labels = cells.parse_sparse_numbers(column)
    cells.reject_cells(column, labels.is_infinite(), "is {}. Give it a finite number.")
    return labels


def _reject_reformatted_items(table: Table, rows: pl.DataFrame, known_items: pl.Series) -> None:
    """Raise if a spreadsheet rounded an item id, or removed the padding of a fixed-width one."""
    is_reformatted = pl.col(ITEM).str.contains(r"^[0-9]([.,][0-9]+)?E\+[0-9]+$")
    numbers = known_items.filter(known_items.str.contains("^[0-9]+$"))
    widths = numbers.str.len_bytes().unique()
    if len(widths) == 1 and widths[0] > 1 and numbers.str.starts_with("0").any():
        is_reformatted |= pl.col(ITEM).str.contains(f"^[0-9]{{1,{widths[0] - 1}}}$")
    invalid_rows = rows.filter(is_reformatted, ~pl.col(ITEM).is_in(known_items.implode()))
    for row in invalid_rows.head(1).iter_rows(named=True):
        raise InputError(
            f"{table.format_location(row[ROW])}: item {quote_value(row[ITEM])} looks like an id "
            "that a spreadsheet converted to a number. Import the id columns as text."
        )
