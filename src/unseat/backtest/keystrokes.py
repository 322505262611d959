"""A window's sessions as searches, and the prefixes that were typed on the way to each.

An interaction is a search of one keystroke, whose prefix is the user and whose query is the item.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from unseat import hashing
from unseat.backtest.config import Prefixes
from unseat.datasets.log import HAS_SESSION_ID, ITEM, KEY, PREFIX, SIGNAL, TIME, USER, Log
from unseat.datasets.query_attributes import TEXT
from unseat.errors import InputError, quote_value, quote_values, suggest_close_match
from unseat.parameters import Parameter
from unseat.tables.distinct import (
    Int64Array,
    compute_start_offsets,
    count_prior_occurrences,
    expand_ranges,
    factorize_rows,
    lookup_codes,
)
from unseat.tables.queries import check_value_variants

SESSION_NUMBER, UNIQUE_SESSION_KEY = "_number", "_own_key"  # an ordinal; a collision-free key


@dataclass(frozen=True)
class Keystrokes:
    """Searches in order of session start. Searches with identical keystrokes share a case."""

    sessions: pl.DataFrame  # a row per session that is replayed
    session: Int64Array  # of each search
    target: Int64Array  # the query that it submitted, as an index into the known queries
    case: Int64Array
    sizes: Int64Array  # how many keystrokes each case has
    prefix: Int64Array  # of each keystroke of each case, as an index into `prefixes`
    length: Int64Array  # of that prefix, in code points
    remaining_length: Int64Array  # code points of the query after that prefix
    prefixes: pl.Series

    @cached_property
    def starts(self) -> Int64Array:
        """Each case's first keystroke."""
        return compute_start_offsets(self.sizes)

    @cached_property
    def search_counts(self) -> Int64Array:
        """How many searches made each keystroke."""
        return np.bincount(self.case, minlength=len(self.sizes)).repeat(self.sizes)


def build_keystrokes(
    log: Log, known_queries: pl.Series, prefix_selection: Prefixes, columns: Sequence[str]
) -> Keystrokes | None:
    """Use logged prefixes where a search has them, and otherwise rebuild them from its query."""
    rows = _number_sessions(log, columns)
    logged_prefixes = _extract_logged_prefixes(rows)
    if not (searches := rows.drop_nulls(TEXT)).height:
        return None
    if searches[SESSION_NUMBER].n_unique() < searches.height:
        searches = searches.unique([SESSION_NUMBER, TEXT], keep="first", maintain_order=True)
    target = lookup_codes(searches[TEXT], known_queries)
    search_hash = hashing.mix_hashes(searches[UNIQUE_SESSION_KEY].to_numpy()) >> 1
    lengths = known_queries.str.len_chars().to_numpy().astype(np.int64)

    # A case is a query, a query and one length, or a search with logged keystrokes of its own.
    case_variant = np.zeros(searches.height, np.int64)
    if logged_prefixes.height:
        search_indexes = searches.select(SESSION_NUMBER, TEXT).with_row_index("search")
        logged_prefixes = logged_prefixes.join(
            search_indexes, on=[SESSION_NUMBER, TEXT], maintain_order="left"
        )
        logged_searches = logged_prefixes["search"].to_numpy().astype(np.int64)
        case_variant[logged_searches] = -1 - logged_searches
    if prefix_selection == "one":
        hashed_length = search_hash.astype(np.int64) % lengths[target] + 1
        case_variant = np.where(case_variant, case_variant, hashed_length)
    variant_range = np.ptp(case_variant) + 1
    case_key = target * variant_range + case_variant % variant_range
    _, case_first_rows, case = np.unique(case_key, return_index=True, return_inverse=True)

    query, fixed_length = target[case_first_rows], case_variant[case_first_rows]
    keystroke_case, length = expand_ranges(
        np.maximum(fixed_length, 1), np.where(fixed_length, fixed_length > 0, lengths[query])
    )
    full_texts = pl.DataFrame({TEXT: known_queries.gather(query[keystroke_case]), "n": length})
    text = full_texts.select(pl.col(TEXT).str.head("n")).to_series()
    if logged_prefixes.height:
        if prefix_selection == "one":
            prefix_hash = pl.lit(pl.Series(search_hash).gather(logged_prefixes["search"]))
            is_selected = pl.int_range(pl.len()).over("search") == prefix_hash % pl.len().over(
                "search"
            )
            logged_prefixes = logged_prefixes.filter(is_selected)
        keystroke_case = np.append(keystroke_case, case[logged_prefixes["search"].to_numpy()])
        order = np.argsort(keystroke_case, kind="stable")
        keystroke_case = keystroke_case[order]
        text = text.append(logged_prefixes[PREFIX]).gather(order)
        length = text.str.len_chars().to_numpy().astype(np.int64)
    if not isinstance(prefix_selection, str):
        keep = np.isin(length, prefix_selection)
        keystroke_case, length, text = keystroke_case[keep], length[keep], text.filter(keep)

    sizes = np.bincount(keystroke_case, minlength=len(case_first_rows))
    replayed_rows = np.flatnonzero(sizes[case])
    if not len(replayed_rows):
        return None
    session, session_first_rows = factorize_rows(searches[SESSION_NUMBER].to_numpy()[replayed_rows])
    prefix, prefix_first_rows = factorize_rows(text)
    remaining_length = np.maximum(lengths[query][keystroke_case] - length, 0)
    sessions = searches.drop(PREFIX, strict=False)[replayed_rows[session_first_rows]]
    return Keystrokes(
        sessions,
        session,
        target[replayed_rows],
        case[replayed_rows],
        sizes,
        prefix,
        length,
        remaining_length,
        text.gather(prefix_first_rows),
    )


def build_interactions(
    log: Log, known_items: pl.Series, signals: Sequence[str], columns: Sequence[str]
) -> Keystrokes | None:
    """Return a search for each distinct session and item that has one of `signals`."""
    rows = _number_sessions(log, [USER, *columns])
    if signals:
        rows = rows.filter(pl.col(SIGNAL).is_in(signals))
    if not rows.height:
        return None
    rows = rows.unique([SESSION_NUMBER, ITEM], keep="first", maintain_order=True)
    target = lookup_codes(rows[ITEM], known_items)
    user, user_first_rows = factorize_rows(rows[USER])
    case, case_first_rows = factorize_rows(user, target)
    session, session_first_rows = factorize_rows(rows[SESSION_NUMBER].to_numpy())
    ones = np.ones(len(case_first_rows), np.int64)
    users = rows[USER].gather(user_first_rows)
    return Keystrokes(
        sessions=rows[session_first_rows],
        session=session,
        target=target,
        case=case,
        sizes=ones,
        prefix=user[case_first_rows],
        length=ones,
        remaining_length=ones,
        prefixes=users,
    )


def select_target_signals(name: str, logged: list[str], requested: Sequence[str]) -> list[str]:
    """Return the signals to predict. The default omits views, which the champion determined."""
    check_value_variants(name, "signals", logged)
    for signal in requested:
        if signal not in logged:
            raise InputError(
                t"{Parameter('signals')} names {quote_value(signal)}, but {name} has the signals "
                t"{quote_values(logged, 8) or '(none)'}.{suggest_close_match(signal, logged)}"
            )
    if requested or (len(logged) < 2 and logged != ["view"]):
        return list(requested or logged)
    if "click" not in logged:
        raise InputError(
            t"{name} has the signals {quote_values(logged, 8)}. Pass the ones to predict as "
            t"{Parameter('signals')}."
        )
    return ["click"]


def _number_sessions(log: Log, columns: Sequence[str]) -> pl.DataFrame:
    """Add SESSION_NUMBER and UNIQUE_SESSION_KEY, and broadcast `columns` over each session."""
    rows = log.rows.with_columns(
        log.get_session_values(column) for column in dict.fromkeys(columns)
    )
    key, lacks_id = rows[KEY].to_numpy(), ~rows[HAS_SESSION_ID].to_numpy()
    is_new_key = np.append(True, key[1:] != key[:-1])
    unique_key = key
    if lacks_id.any():
        unique_key = np.where(lacks_id, hashing.mix_hashes(key + count_prior_occurrences(key)), key)
    return rows.with_columns(
        pl.Series(SESSION_NUMBER, np.cumsum(is_new_key | lacks_id)),
        pl.Series(UNIQUE_SESSION_KEY, unique_key),
    )


def _extract_logged_prefixes(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each logged prefix with the query that followed it, if one did."""
    if PREFIX not in rows:
        return pl.DataFrame()
    rows = rows.select(SESSION_NUMBER, TIME, TEXT, PREFIX).sort(SESSION_NUMBER, TIME, TEXT, PREFIX)
    next_query = pl.col(TEXT).backward_fill().over(SESSION_NUMBER)
    return rows.with_columns(next_query).drop_nulls([TEXT, PREFIX])
