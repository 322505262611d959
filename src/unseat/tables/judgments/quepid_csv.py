"""Quepid's basic, detailed and book CSV exports."""

import logging
import re
from dataclasses import replace

import polars as pl

from unseat.errors import quote_values
from unseat.tables import delimited
from unseat.tables.columns import find_column
from unseat.tables.input_file import InputFile
from unseat.tables.judgments.ratings import Judgment, add_query_id_column, open_judgments_part
from unseat.tables.part import Part

DETAILED_PREFIX = ["Team Name", "Case Name", "Case ID", "Query Text", "Doc ID"]
DETAILED_COLUMNS = ["Query Text", "Doc ID", "Rating"]
PAIR_PREFIXES = (["query", "docid"], ["query_text", "docid"])
RATER_NAME = re.compile(r"anonymous|.+@.+|[^_]+ [^_]+|[^\Wa-z\d_][^\d_]*")
# Words that name a measurement or a spreadsheet's derived column, and not a person.
METRIC_NAME = re.compile(
    r"\b(rank|position|score|row|number|index|id|count|total|sum|price|clicks?|min|max|diff)\b",
    re.IGNORECASE,
)
RATINGS_CELL = r"^[-0-9.|]*$"  # `|` separates several ratings
MAX_DISTINCT_RATINGS = 20


def open_quepid_file(file: InputFile) -> list[Part] | None:
    """Open an export as labels, or return None."""
    if file.kind != "labels" or not (file.first_line or "").startswith(("Team Name", "query")):
        return None
    if not (header := delimited.find_header(file.head, file.is_known_column)):
        return None
    names, part = header.names, delimited.open_delimited_part(file.path, header)
    if names[: len(DETAILED_PREFIX)] == DETAILED_PREFIX and "Rating" in names:
        # The other columns are document fields, whose names may collide with roles.
        return [add_query_id_column(replace(part, columns=DETAILED_COLUMNS), "Query Text")]
    raters = names[2:]
    if names[:2] not in PAIR_PREFIXES or not raters:
        return None
    if names[2] == "rating" and find_column("query_id", names, {}, part.name) == names[0]:
        return [add_query_id_column(part, names[0])]
    if any(file.is_known_column(name) or not _is_rater_name(name) for name in raters):
        return None
    # Raters may have equal names, so the columns are read by index.
    header = replace(header, names=[str(index) for index in range(len(names))])
    if parts := _open_book(delimited.open_delimited_part(file.path, header)):
        logging.getLogger("unseat").warning(
            f"Warning: {file.path} has no label column, and was read as a Quepid book with the "
            f"raters {quote_values(raters, len(raters))}. Remove any column that is not a rater."
        )
    return parts


def _is_rater_name(name: str) -> bool:
    is_metric = name == "Rating" or ("@" not in name and METRIC_NAME.search(name))
    return bool(RATER_NAME.fullmatch(name)) and not is_metric


def _open_book(part: Part) -> list[Part] | None:
    """Average the raters' columns, or return None if their values are not on a rating scale."""
    if not (chunks := list(part.read(part.columns))):
        return None
    rows = pl.concat(chunks).select(pl.all().str.strip_chars().fill_null(""))
    values = pl.concat(rows.get_columns()[2:]).unique()
    if len(values) > MAX_DISTINCT_RATINGS or not values.str.contains(RATINGS_CELL).all():
        return None
    judgments = (
        Judgment(query, item, "|".join(ratings).split("|"))
        for query, item, *ratings in rows.iter_rows()
    )
    return [add_query_id_column(open_judgments_part(judgments, part.name))]
