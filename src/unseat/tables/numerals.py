"""Parsing of localized numbers: decimal commas, thousands separators, and booleans."""

import polars as pl


def parse_localized_numbers(cells: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """Return the parsed floats, and a mask of the invalid or ambiguous cells, or None."""
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count() and not _has_ambiguous_points(cells):
        return values, None
    normalized = cells.str.strip_chars().str.to_lowercase().str.replace("\N{MINUS SIGN}", "-")
    normalized = normalized.replace({"": None, "true": "1", "false": "0"})
    normalized = _remove_grouping(normalized, r"[\s'\u2019]")
    # 1,234 is ambiguous. It is parsed only if another cell identifies the decimal separator.
    has_decimal_comma = _has_decimal_separator(normalized, ",", r"\.")
    has_decimal_point = _has_decimal_separator(normalized, r"\.", ",")
    if has_decimal_comma and not has_decimal_point:
        normalized = _remove_grouping(normalized, r"\.").str.replace(",", ".", literal=True)
    elif has_decimal_point and not has_decimal_comma:
        normalized = _remove_grouping(normalized, ",")
    values = normalized.cast(pl.Float64, strict=False)
    is_invalid = values.is_null() & normalized.is_not_null()
    if not (has_decimal_comma or is_invalid.any()) and _has_ambiguous_points(normalized):
        is_invalid = normalized.str.contains(".", literal=True)
    return values, is_invalid


def _build_grouping_pattern(separator: str) -> str:
    return rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+"


def _remove_grouping(cells: pl.Series, separator: str) -> pl.Series:
    is_grouped = cells.str.contains(_build_grouping_pattern(separator) + r"([.,]\d+)?$")
    return cells.str.replace_all(separator, "").zip_with(is_grouped.fill_null(False), cells)


def _has_decimal_separator(cells: pl.Series, separator: str, other_separator: str) -> bool:
    """Return whether a cell has `separator` where it cannot group, or `other_separator` twice."""
    candidates = cells.filter(
        cells.str.contains(rf"{separator}\d|{other_separator}\d{{3}}{other_separator}")
    )
    grouped_pattern = rf"{_build_grouping_pattern(separator)}({other_separator}\d+)?$"
    return not candidates.str.contains(grouped_pattern).all()


def _has_ambiguous_points(cells: pl.Series) -> bool:
    """Return whether `cells` look like 800, 1.500 and 2.200: only those under 1000 lack a point."""
    pattern = rf"^[-+]?\d{{1,3}}$|{_build_grouping_pattern('[.]')}$"
    if not (cells.head(50).str.contains(pattern).all() and (cells.str.len_bytes() > 4).any()):
        return False
    has_point = cells.drop_nulls().str.contains(".", literal=True)
    return 2 <= has_point.sum() < len(has_point) and cells.str.contains(pattern).all()


def is_all_point_grouped(cells: pl.Series) -> bool:
    """Return whether there are at least 5 numbers, all like 1.500 and none under 1."""
    return cells.count() >= 5 and cells.str.contains(_build_grouping_pattern("[.]") + "$").all()
