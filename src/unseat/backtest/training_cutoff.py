"""Whether a model's suggestions contradict what is stated of its training.

A model that was trained without the window knows few of the queries that were first logged after
its training cutoff, or that only the window's sessions submitted.
"""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.backtest.checks import TRAINING_CUT_CHECK
from unseat.backtest.model_requests import ResponseCounts
from unseat.backtest.time_range import get_period_noun, is_time_range
from unseat.datasets.log import SEARCHES, TIME
from unseat.execution.embedded import EmbeddedEngine
from unseat.formatting import format_timestamp
from unseat.results import Check, Status
from unseat.tables.distinct import lookup_codes
from unseat.windows.state import HISTORY, Window

MIN_QUERY_COUNT = 10  # fewer are chance, or a few entries of a catalogue
MIN_PRECISION = 0.5  # of the suggestions that its training cannot explain, those that are logged
MIN_RECALL, MIN_SUGGESTION_SHARE = 0.25, 0.1  # with that precision, either contradicts the cut
CONCLUSIVE_RECALL = 0.9  # contradicts it at any precision
MIN_ITEM_HIT_RATE = 0.5
LOG_END_TOLERANCE = timedelta(days=1)


def check_training_cutoff(
    window: Window,
    known: pl.DataFrame,
    search_counts: NDArray[np.int64],
    counts: ResponseCounts,
    model: str,
    cutoff: datetime | None,
) -> Check | None:
    """Return a violated check if `model` suggests too much that its training data lacked.

    Args:
        window: The window that was replayed.
        known: Every query or item, with the time at which it was first logged or catalogued.
        search_counts: How many replayed searches submitted each of `known`.
        counts: What the model suggested.
        model: Its name.
        cutoff: Its training cutoff, if one is configured or was read from its training data.
    """
    first_logged = known[TIME]
    if not (first_logged < window.start).any():  # without history, every query looks new
        return None
    is_suggested = np.zeros(known.height, bool)
    is_suggested[np.concatenate(counts.known_indexes)] = True
    is_unavailable = np.zeros(known.height, bool)
    if cutoff and (first_logged <= cutoff).any():
        is_unavailable = (first_logged > cutoff).to_numpy()

    if window.log_schema is not SEARCHES:
        # A recommender may list any item of its catalogue, so only hits show what it knows.
        hit_targets = np.concatenate(counts.hit_targets)
        hit_targets = hit_targets[is_unavailable[hit_targets]]
        found_count = len(np.unique(hit_targets))
        recall = len(hit_targets) / max(int(search_counts[is_unavailable].sum()), 1)
        is_contradicted = recall >= MIN_ITEM_HIT_RATE
    else:
        # Training past the frozen log's end may hold any of the window's queries legitimately.
        if cutoff is None or window.start < cutoff <= window.sessions.log_end + LOG_END_TOLERANCE:
            is_new = (first_logged >= window.start).to_numpy() & (search_counts > 0)
            if (is_new & is_suggested).sum() >= MIN_QUERY_COUNT:
                is_unavailable = is_unavailable | (
                    is_new & (_count_logged(window, known, is_new) == search_counts)
                )
        found_count = int((is_unavailable & is_suggested).sum())
        submitted = is_unavailable & (search_counts > 0)
        recall = int((submitted & is_suggested).sum()) / max(int(submitted.sum()), 1)
        suggested_count = int(is_suggested.sum())
        unknown_count = pl.concat(counts.unknown).n_unique()
        is_contradicted = recall >= CONCLUSIVE_RECALL or (
            found_count >= MIN_PRECISION * (found_count + unknown_count)
            and (recall >= MIN_RECALL or found_count >= MIN_SUGGESTION_SHARE * suggested_count)
        )
    if found_count < MIN_QUERY_COUNT or not is_contradicted:
        return None
    noun = "queries" if window.log_schema is SEARCHES else "items"
    origins = (
        [f"were first logged after its training cut, {format_timestamp(cutoff)}"] if cutoff else []
    )
    if window.log_schema is SEARCHES and not (cutoff and cutoff <= window.start):
        origins.append(f"only the {get_period_noun(window)}'s sessions submitted")
    if is_time_range(window):
        training_fix, catalogue_fix = "earlier data", "pass that"
    else:
        training_fix = "what unseat window exclude writes"
        catalogue_fix = "recut the window with that"
    reason = (
        f"{model} suggests {found_count:,} {noun} that {', or that '.join(origins)}, so it may "
        f"have trained on this {get_period_noun(window)}. Retrain it on {training_fix}. If they "
        f"come from a catalogue or an older log, {catalogue_fix} as --catalogue."
    )
    values = {"unavailable_count": found_count, "recall": recall}
    return Check(TRAINING_CUT_CHECK, Status.INCONCLUSIVE, reason, model, values=values)


def _count_logged(
    window: Window, known: pl.DataFrame, selected: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Count the frozen log's searches for each `selected` query of `known`. The rest get 0."""
    target = window.log_schema.target
    queries = known[target].filter(selected)

    def count_searches(rows: pl.DataFrame) -> NDArray[np.int64]:
        submitted = rows[target].filter(rows[target].is_in(queries.implode()))
        return np.bincount(lookup_codes(submitted, known[target]), minlength=known.height)

    return window.stream_table(EmbeddedEngine(), HISTORY, [target]).aggregate(count_searches)
