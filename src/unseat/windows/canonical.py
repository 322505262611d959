"""Canonical forms, under which text and ids that an export has reformatted compare equal."""

import polars as pl

from unseat.tables import cells

# The prompts of embedding models: `query:`, `Instruct: ... Query:` and `Represent this ...:`.
_INSTRUCTION_PREFIX = (
    r"(?s)^(?:(?:(?:instruct|instruction|task) ?:.*?\b)?(?:q|query|question|search_query)"
    r"|represent (?:this|the) [^:]+) ?: ?"
)
_MARKUP = r"</?[a-z]+>|[\u0300-\u036f'\u2019]"  # highlighting tags, Latin accents and apostrophes
_SEPARATORS = r"[^\p{L}\p{M}\p{N}+#]+"  # "+" and "#" tell c++ and c# from c


def separate_words(texts: pl.Series) -> pl.Series:
    """Return lower-case words separated by single spaces, without accents or punctuation."""
    folded = texts.str.normalize("NFKD").str.to_lowercase().str.replace(_INSTRUCTION_PREFIX, "")
    return folded.str.replace_all(_MARKUP, "").str.replace_all(_SEPARATORS, " ").str.strip_chars()


def canonicalize_text(texts: pl.Series) -> pl.Series:
    """Remove case, accents, punctuation and spaces. Text that has nothing else is unchanged."""
    distinct_texts = texts.drop_nulls().unique()
    canonical = separate_words(distinct_texts).str.replace_all(" ", "", literal=True)
    return texts.replace(distinct_texts, canonical.zip_with(canonical != "", distinct_texts))


def canonicalize_ids(ids: pl.Series) -> pl.Series:
    """Remove case, leading zeros and a trailing `.0`."""
    return cells.normalize_numeric_ids(ids.str.to_lowercase())
