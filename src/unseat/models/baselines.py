"""The built-in popularity baselines, with and without time decay."""

from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from unseat.models.model import (
    COUNT,
    DECAYED,
    PREFIX_ID,
    History,
    Model,
    RankedLists,
    RequestProgressCallback,
    TrainableModel,
)
from unseat.tables.distinct import compute_start_offsets, expand_ranges

BASELINE_NAMES = ("popular", "trending")


def build_baseline_model(
    length: int, half_life: timedelta | None, by_prefix: bool
) -> TrainableModel:
    """Rank by count. With `half_life`, each search is weighted by 2^(-age / half_life)."""

    def fit(history: History) -> Model:
        lexicon = history.lexicon
        is_counted = history.query >= 0
        query_indices = history.query if by_prefix else history.query[is_counted]

        def get_column(name: str) -> Any:
            values = history.rows[name].to_physical().to_numpy() if name in history.rows else None
            return values if by_prefix or values is None else values[is_counted]

        scores = np.bincount(query_indices, get_column(COUNT), len(lexicon.queries))
        searched = np.flatnonzero(scores)
        searched_before = np.append(0, np.cumsum(scores > 0))  # searched queries that sort earlier
        if half_life and len(searched):
            times, decayed = get_column("timestamp"), get_column(DECAYED)
            weights = np.exp2((times - times[-1]) / (half_life / timedelta(microseconds=1)))
            scores = np.bincount(query_indices, weights if decayed is None else weights * decayed)
        ranking = np.argsort(scores[searched], kind="stable")[::-1]  # ties go to the greater text
        ranks = np.empty_like(ranking)
        ranks[ranking] = np.arange(len(ranking))

        def predict_by_prefix(requests: pl.DataFrame, _: RequestProgressCallback) -> RankedLists:
            prefix_indices = requests[PREFIX_ID].to_numpy()
            starts, ends = (searched_before[bound[prefix_indices]] for bound in lexicon.completions)
            request, completion = expand_ranges(starts, ends - starts)
            key = request << 32 | ranks.take(completion)
            key.sort()
            sizes = np.minimum(ends - starts, length)
            top_indices = expand_ranges(compute_start_offsets(ends - starts), sizes)[1]
            top = key.take(top_indices) & 0xFFFFFFFF
            return RankedLists(sizes, searched[ranking].take(top), lexicon.queries)

        def predict_global(requests: pl.DataFrame, _: RequestProgressCallback) -> RankedLists:
            top = searched[ranking[:length]]
            sizes = np.full(requests.height, len(top))
            return RankedLists(sizes, np.tile(top, requests.height), lexicon.queries)

        return Model("fed", (PREFIX_ID,), predict_by_prefix if by_prefix else predict_global)

    return TrainableModel(fit, needs_rows=False, half_life=half_life)
