"""Detection of item ids that an export has reformatted, truncated, rounded or prefixed."""

import polars as pl

KEY, ITEM, LABEL, LABELLED = "key", "item_id", "label", "labelled_id"
MIN_AFFIX_LENGTH = 3
MAX_LABELS_PER_QUERY = 50
MIN_EXPLAINED_SHARE = 0.25


def find_altered_ids(
    results: pl.DataFrame, labels: pl.DataFrame, other_ids: pl.Series
) -> pl.DataFrame:
    """Return KEY, ITEM and LABELLED for each result that is an altered id of a relevant item.

    Args:
        results: One model's KEY (the query) and ITEM.
        labels: KEY, ITEM and LABEL.
        other_ids: The ids that the other models returned.
    """
    unlabelled = results.filter(~pl.col(ITEM).is_in(labels[ITEM].implode()))
    missed = labels.filter(pl.col(LABEL) > 0, ~pl.col(ITEM).is_in(results[ITEM].implode()))
    missed = missed.select(KEY, pl.col(ITEM).alias(LABELLED))
    reformatted = unlabelled.with_columns(form=normalize_ids(pl.col(ITEM))).join(
        missed.with_columns(form=normalize_ids(pl.col(LABELLED))), [KEY, "form"]
    )
    unlabelled = unlabelled.filter(~pl.col(ITEM).is_in(other_ids.implode()))
    affixed = _find_affixed_ids(unlabelled, missed, results[ITEM], labels[ITEM])
    return pl.concat(frame.select(KEY, ITEM, LABELLED) for frame in (reformatted, affixed))


def normalize_ids(ids: pl.Expr) -> pl.Expr:
    """Remove differences of case, Unicode form, punctuation, zero padding and a float's `.0`."""
    return (
        ids.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace(r"^(\d+)\.0+$", "${1}")
        .str.replace_all(r"(?:%20|[^\p{L}\p{N}\p{So}+#])+", " ")
        .str.replace_all(r"(^|\D)0+(\d)", "${1}${2}")
        .str.replace_all(r"(\D) | (\D)", "${1}${2}")
        .str.strip_chars()
    )


def _find_affixed_ids(
    unlabelled: pl.DataFrame, missed: pl.DataFrame, returned_ids: pl.Series, labelled_ids: pl.Series
) -> pl.DataFrame:
    """Match ids of which one starts or ends with the other, unless chance explains the matches."""
    # A number that passed through a float keeps only its leading digits.
    stem = (
        pl.col(ITEM)
        .str.replace(r"^(\d)\.(\d+)\d[eE]\+?\d+$", "${1}${2}")
        .str.replace(r"^(\d{12,}?)\d0{2,}$", "${1}")
    )
    # `Paris` and `Paris_Hilton` are two items. An altered format also changes the lengths of ids.
    unlabelled = unlabelled.with_columns(
        stem=stem,
        is_atypical=(stem != pl.col(ITEM)) | _has_atypical_length(ITEM, returned_ids, labelled_ids),
    )
    missed = missed.sort(KEY, LABELLED).filter(
        pl.int_range(pl.len()).over(KEY) < MAX_LABELS_PER_QUERY
    )
    missed = missed.with_columns(
        is_unreturned=_has_atypical_length(LABELLED, labelled_ids, returned_ids)
    )
    pairs = _pair_candidates(unlabelled, missed)
    matches = pairs.filter("is_affix")
    if matches.height <= 5 * pairs["chance"].sum():
        return matches.clear()
    # Lists that all queries share would match the labels of any query, so shifting shows nothing.
    if matches[ITEM].n_unique() >= MIN_EXPLAINED_SHARE * unlabelled[ITEM].n_unique():
        return matches
    keys = missed[KEY].unique().sort()
    shifted = missed.with_columns(pl.col(KEY).replace_strict(keys, keys.shift(fill_value=keys[-1])))
    chance_count = _pair_candidates(unlabelled, shifted)["is_affix"].sum()
    return matches if matches.height > 3 * chance_count + 10 else matches.clear()


def _has_atypical_length(column: str, own_ids: pl.Series, other_ids: pl.Series) -> pl.Expr:
    """Test for a length that `other_ids` never reach, or that is far commoner among `own_ids`."""
    own, other = (
        dict(ids.str.len_chars().value_counts(normalize=True).iter_rows())
        for ids in (own_ids, other_ids)
    )
    expected = range(min(other, default=0), max(other, default=0) + 1)
    atypical = [n for n in own if n not in expected or own[n] > 2 * other.get(n, 0) + 0.05]
    return pl.col(column).str.len_chars().is_in(atypical)


def _pair_candidates(unlabelled: pl.DataFrame, missed: pl.DataFrame) -> pl.DataFrame:
    """Return pairs within a query, with `is_affix` and its `chance` between random digits."""
    returned, labelled = pl.col("stem"), pl.col(LABELLED)
    is_affix = pl.any_horizontal(
        (longer.str.starts_with(shorter) | longer.str.ends_with(shorter))
        & (shorter.str.len_bytes() >= MIN_AFFIX_LENGTH)
        for longer, shorter in ((returned, labelled), (labelled, returned))
    )
    atypical_pairs = unlabelled.filter("is_atypical").join(missed, KEY)
    typical = unlabelled.filter(~pl.col("is_atypical"))
    pairs = pl.concat([atypical_pairs, typical.join(missed.filter("is_unreturned"), KEY)])
    length = pl.min_horizontal(returned.str.len_bytes(), labelled.str.len_bytes())
    chance = (length >= MIN_AFFIX_LENGTH) * 2 * pl.lit(0.1).pow(length)
    return pairs.with_columns(is_affix=is_affix, chance=chance)
