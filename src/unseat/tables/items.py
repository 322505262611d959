"""Optional item attributes, and detection of item ids that two tables format differently."""

import polars as pl

from unseat.errors import quote_values
from unseat.tables import cells
from unseat.tables.table import Field, Table

CREATED_AT, CREATOR, TAGS = "created_at", "creator", "tags"
# A tag within text such as a|b, or PostgreSQL's {a,b}.
TAG_PATTERN = r"[^|,;{}\s](?:[^|,;{}]*[^|,;{}\s])?"


def get_item_attribute_fields(table: Table) -> dict[str, Field]:
    """Return the fields for the creator and tags columns that `table` has."""
    fields = {CREATOR: Field(CREATOR, cells.parse_optional_ids), TAGS: Field(TAGS, _parse_tags)}
    return {name: field for name, field in fields.items() if table.has_column(name)}


def _parse_tags(column: pl.Series) -> pl.Series:
    """Read lists, lists written as JSON, or text."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return cells.parse_id_lists(column.fill_null([]) if column.dtype == pl.List else column)
    text = cells.parse_optional_ids(column)
    if text.str.starts_with("[").any():
        return cells.parse_id_lists(text.fill_null("[]"))
    return text.fill_null("").str.extract_all(TAG_PATTERN)


def describe_item_id_mismatch(items: pl.Series, logged: pl.Series) -> str | None:
    """Describe the mismatch if no distinct id of `items` is in `logged`, or any is reformatted."""
    unlogged_ids = items.filter(~items.is_in(logged.implode())).sort()
    if not len(unlogged_ids):
        return None
    log_only_ids = logged.filter(~logged.is_in(items.implode())).sort()
    normalized_items = cells.normalize_numeric_ids(unlogged_ids)
    normalized_logged = cells.normalize_numeric_ids(log_only_ids)
    if (is_reformatted := normalized_items.is_in(normalized_logged.implode())).any():
        unlogged_ids = unlogged_ids.filter(is_reformatted)
        log_only_ids = log_only_ids.filter(normalized_logged.is_in(normalized_items.implode()))
    elif len(unlogged_ids) < len(items):
        return None
    return (
        f"the items {quote_values(unlogged_ids)}, where the log has {quote_values(log_only_ids)}. "
        "Spell the ids alike."
    )
