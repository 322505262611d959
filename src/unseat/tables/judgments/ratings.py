"""Conversion of a judgment tool's ratings to labels."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import polars as pl

from unseat.errors import InputError, NoDataError, quote_value
from unseat.tables import cells
from unseat.tables.frames import open_memory_part
from unseat.tables.part import Part

ESCI_GAINS = {  # from ranking/train.py in amazon-science/esci-data
    name: float(gain)
    for word, gain in {"exact": 1, "substitute": 0.1, "complement": 0.01, "irrelevant": 0}.items()
    for name in (word, word[0])
}


class Judgment(NamedTuple):
    """A (query, item) pair with one rating per rater. None or "" means unrated."""

    query: Any
    item_id: Any
    ratings: Iterable[Any]
    query_group_id: str | None = None  # common to queries that share one list of judgments


def open_judgments_part(judgments: Iterable[Judgment], source_name: str) -> Part:
    """Return the mean rating of each rated pair."""
    rows = [
        (judgment.query, judgment.item_id, fmean(ratings), judgment.query_group_id)
        for judgment in judgments
        if (ratings := _parse_ratings(judgment, source_name))
    ]
    if not rows:
        raise build_unrated_error(source_name)
    queries, items, labels, groups = map(list, zip(*rows, strict=True))
    records = {"query": queries, "item_id": items, "label": labels}
    if any(groups):
        records["query_group_id"] = groups
    return open_memory_part(records, source_name, "table")


def add_query_id_column(part: Part, text_column: str = "query") -> Part:
    """Copy `text_column` to `query_id`. A window stores the text only if it has its own column."""

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        source_columns = dict.fromkeys(text_column if c == "query_id" else c for c in columns)
        for chunk in part.read(list(source_columns)):
            yield chunk.with_columns(query_id=text_column) if "query_id" in columns else chunk

    return replace(part, columns=["query_id", *part.columns], read=read, read_typed=None)


def build_unrated_error(source_name: str) -> NoDataError:
    """Return the error for an export in which every pair is unjudged."""
    return NoDataError(f"{source_name} has no rated pair. Rate some results, and export it again.")


def parse_esci_labels(column: pl.Series) -> pl.Series:
    """Return the gains of ESCI's letters or words. A column of numbers is used unchanged."""
    names = cells.cast_to_text(column).str.to_lowercase()
    if names.cast(pl.Float64, strict=False).null_count() == names.null_count():
        return cells.parse_sparse_numbers(column)
    gains = names.replace_strict(ESCI_GAINS, default=None, return_dtype=pl.Float64)
    cells.reject_cells(column, gains.is_null() & names.is_not_null(), "is {}. Use E, S, C or I.")
    return gains


def _parse_ratings(judgment: Judgment, source_name: str) -> list[float]:
    ratings = []
    for rating in judgment.ratings:
        if rating in (None, ""):
            continue
        try:
            number = float(rating)
        except TypeError, ValueError, OverflowError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(
                f"{source_name}: item {quote_value(judgment.item_id)} has the rating "
                f"{quote_value(rating)} for query {quote_value(judgment.query)}. Give it a finite "
                "number, or leave it empty."
            )
        ratings.append(number)
    return ratings
