"""Normalization of queries, prefixes and suggestions for comparison."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from unseat.errors import InputError
from unseat.tables.cells import parse_optional_ids, require_non_null

MAX_QUERY_CHARACTERS = 2_000  # characters that always fit the limit on a logged query
NORMALIZED_PATTERN = r"^[!-@\[-~]+( [!-@\[-~]+)*$"  # ASCII without capitals, and single spaces


def normalize_query_text(text: str) -> str:
    """Apply NFKC, case folding and white-space folding."""
    # Case folding can undo a composition, so the form is applied on both sides of it.
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(folded.split())


def check_value_variants(source: str, noun: str, values: Iterable[str]) -> None:
    """Raise if distinct `values` have the same normalized form, and would count separately."""
    variants_by_form = defaultdict(list)
    for value in sorted(values):
        variants_by_form[normalize_query_text(value).rstrip(".")].append(value)
    if variants := next((group for group in variants_by_form.values() if len(group) > 1), None):
        raise InputError(
            f"{source} has the {noun} {', '.join(ascii(text[:60]) for text in variants[:3])}, "
            "which would be counted separately. Use one spelling for each."
        )


def parse_query_cells(cells: pl.Series, keep_trailing_space: bool = False) -> pl.Series:
    """Return normalized text, with null if empty."""
    cells = parse_optional_ids(cells)
    unnormalized = cells.filter(~cells.str.contains(NORMALIZED_PATTERN)).unique()
    if not len(unnormalized):
        return cells
    normalized = []
    for text in unnormalized:
        words = normalize_query_text(text)
        suffix = " " if words and keep_trailing_space and text[-1].isspace() else ""
        normalized.append(words + suffix or None)
    return cells.replace(unnormalized, pl.Series(normalized, dtype=pl.String))


def parse_prefix_cells(cells: pl.Series) -> pl.Series:
    """Return normalized prefixes."""
    return parse_query_cells(cells, keep_trailing_space=True)


def parse_signal_cells(cells: pl.Series) -> pl.Series:
    """Return normalized signal types. Raise `InvalidCellError` if any is empty."""
    return require_non_null(parse_query_cells(cells))
