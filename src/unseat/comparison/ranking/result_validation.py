"""Checks that a model's results were interpreted correctly. Any failure blocks the verdict."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from unseat.comparison.checks import DIRECTION_CHECK, ORDER_CHECK
from unseat.comparison.predictors.direction import MIN_AUC
from unseat.datasets.lists import RANK, SCORE
from unseat.errors import quote_value
from unseat.metrics.ranked import Ranked
from unseat.results import Check, Status
from unseat.tables.batches import Batch
from unseat.tables.part import ROW

HEAD_ROWS = 100  # nearly always enough to show that scores are in order


def is_score_order_valid(batch: Batch, score_key: str = SCORE) -> bool | None:
    """Return whether the scores agree with their ranks, or None if `batch` cannot show it.

    With a rank column, some score must fall as the rank rises. Without one, the scores must not
    count up from 0 or 1 in file order, as ranks do.
    """
    has_ranks = RANK in batch.rows
    rank, score = (batch.rows[key].to_numpy() for key in (RANK if has_ranks else ROW, score_key))
    columns = [batch.list_indices, rank, score]
    query, rank, score = (column[:HEAD_ROWS] for column in columns)
    if ((query[1:] == query[:-1]) & (rank[1:] > rank[:-1]) & (score[1:] < score[:-1])).any():
        return True
    order = np.lexsort(columns[::-1])
    query, rank, score = (column[order] for column in columns)
    is_next_rank = (query[1:] == query[:-1]) & (rank[1:] > rank[:-1])
    if not is_next_rank.any():
        return None
    if has_ranks:
        return bool((is_next_rank & (score[1:] < score[:-1])).any())
    # Ranks may have gaps, where results were filtered after ranking.
    is_rising = (score[1:] > score[:-1])[is_next_rank].all() and (score == np.floor(score)).all()
    return not (
        is_rising and score.min() >= 0 and (score[1:] == score[:-1] + 1)[is_next_rank].any()
    )


def check_score_order(model: str, validities: Iterable[bool | None]) -> dict[str, str]:
    """Return the `order` message if no batch had scores in a valid order."""
    if set(validities) - {None} != {False}:
        return {}
    reason = (
        f"The scores of {model} never fall as its ranks rise, or count up in file order as ranks "
        "do. The highest score is ranked first. If lower is better, pass --ascending "
        f"{quote_value(model)}. To order by rank, give a rank column and no score."
    )
    return {ORDER_CHECK: reason}


class AucSums(NamedTuple):
    """Sums over the lists that have both relevant and other items. Mergeable across shards."""

    list_count: int = 0
    auc: float = 0.0
    null_variance: float = 0.0  # Mann-Whitney's


def sum_list_aucs(batch: Batch, score_key: str, ranked: Ranked) -> AucSums:
    """Sum each list's AUC, if the order comes from fractional scores and no rank confirms it."""
    scores = batch.rows[score_key].head(HEAD_ROWS).to_numpy()
    if RANK in batch.rows or (scores == np.floor(scores)).all():
        return AucSums()
    is_relevant = ranked.label > 0
    counts = np.bincount(ranked.query, is_relevant, len(ranked.depth))
    rank_sums = np.bincount(ranked.query, ranked.rank * is_relevant, len(ranked.depth))
    pair_counts = counts * (ranked.depth - counts)
    rows = np.flatnonzero(pair_counts)
    inversions = (rank_sums - counts * (counts + 1) / 2)[rows]
    return AucSums(
        len(rows),
        float((1 - inversions / pair_counts[rows]).sum()),
        float(((ranked.depth[rows] + 1) / (12 * pair_counts[rows])).sum()),
    )


def check_ranker_direction(champion: str, sums: AucSums) -> list[Check]:
    """Return a violated `direction` if the champion ranks its relevant items last."""
    if not sums.list_count:
        return []
    auc = round(sums.auc / sums.list_count, 6)
    if auc >= min(MIN_AUC, 0.5 - 3 * math.sqrt(sums.null_variance) / sums.list_count):
        return []
    reason = (
        f"{champion} ranks relevant items below the others in its own lists (mean AUC {auc:.2f}). "
        f"If its scores are distances, pass --ascending {quote_value(champion)}. If this order is "
        "intended, give ranks in place of scores."
    )
    return [Check(DIRECTION_CHECK, Status.INCONCLUSIVE, reason, values={"auc": auc})]
