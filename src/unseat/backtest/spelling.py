"""Detection of suggestions that miss only because their format differs from the log's."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from unseat.backtest.model_requests import ResponseCounts
from unseat.datasets.log import SEARCHES, LogSchema
from unseat.errors import quote_values
from unseat.inference.checks import ITEM_IDS_CHECK
from unseat.results import Check, Status
from unseat.tables.altered_ids import normalize_ids
from unseat.windows.canonical import canonicalize_text

MIN_REFORMATTED_COUNT = 5  # where one match could be chance
MIN_REFORMATTED_QUERY_SHARE = 0.1  # of distinct suggestions; a longer log has some variants
MIN_MATCHING_SHARE = 0.8  # of the ids in a format that the log does not have


def check_suggestion_format(
    schema: LogSchema, names: Sequence[str], counts: Sequence[ResponseCounts], known: pl.Series
) -> Iterator[Check]:
    """Yield a failed `item_ids` check for each challenger that a format mismatch affects."""
    for name, model_counts in zip(names, counts, strict=True):
        if not len(unknown := pl.concat(model_counts.unknown).unique()):
            continue
        indexes = np.unique(np.concatenate(model_counts.known_indexes))
        if schema is SEARCHES:
            reformatted = _find_reformatted_queries(unknown, known, known.gather(indexes))
        else:
            reformatted = _find_reformatted_ids(unknown, known) if len(indexes) else unknown
        if len(reformatted):
            noun = "queries" if schema is SEARCHES else "ids"
            reason = (
                f"{name} gives {len(reformatted):,} suggestions that the log spells "
                f"differently, such as {quote_values(reformatted.sort())}; the log has "
                f"{quote_values(known)}. Spell the {noun} alike."
            )
            for challenger in names[1:] if name == names[0] else [name]:
                values = {"respelt_count": len(reformatted)}
                yield Check(ITEM_IDS_CHECK, Status.FAIL, reason, challenger, values=values)


def _find_reformatted_queries(
    unknown: pl.Series, known: pl.Series, suggested: pl.Series
) -> pl.Series:
    threshold = max(
        MIN_REFORMATTED_QUERY_SHARE * (len(unknown) + len(suggested)), MIN_REFORMATTED_COUNT
    )
    if len(unknown) < threshold:
        return unknown.clear()
    absent = canonicalize_text(known.filter(~known.is_in(suggested.implode())))
    reformatted = unknown.filter(canonicalize_text(unknown).is_in(absent.implode()))
    return reformatted if len(reformatted) >= threshold else unknown.clear()


def _find_reformatted_ids(unknown: pl.Series, known: pl.Series) -> pl.Series:
    """Return ids that differ from logged ones in case, zeros, separators, an affix or length."""

    def canonicalize(ids: pl.Series) -> pl.Series:
        return pl.select(normalize_ids(pl.lit(ids))).to_series()

    def mask_digits(ids: pl.Series) -> pl.Series:
        return ids.str.replace_all("[0-9]+", "0")

    def extract_number(ids: pl.Series) -> pl.Series:
        return ids.str.extract(r"^[^0-9]*0*([0-9]+)[^0-9]*$")

    is_variant = canonicalize(unknown).is_in(canonicalize(known).implode())
    if is_variant.any():
        return unknown.filter(is_variant)
    lengths, formats = unknown.str.len_chars(), mask_digits(unknown)
    has_number = extract_number(unknown).is_in(extract_number(known).drop_nulls().implode())
    affixed = pl.DataFrame({"id": unknown, "format": formats, "matches": has_number})
    groups = [affixed.filter(~formats.is_in(mask_digits(known).implode())).fill_null(False)]
    for length in lengths.filter(~lengths.is_in(known.str.len_chars().implode())).unique():
        ids = unknown.filter(lengths == length)
        ends = known.str.head(length).append(known.str.tail(length))
        groups.append(
            ids.to_frame("id").with_columns(
                format=pl.lit(f"length {length}"), matches=ids.is_in(ends.implode())
            )
        )
    matches = pl.col("matches")
    reformatted = pl.concat(groups).filter(
        matches,
        matches.sum().over("format") >= MIN_REFORMATTED_COUNT,
        matches.mean().over("format") >= MIN_MATCHING_SHARE,
    )
    return reformatted["id"].unique()
