"""The ranking metrics. Each docstring's first paragraph is its entry in docs/metrics.md."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from unseat.errors import InputError
from unseat.metrics.ranked import Floats, Ranked


def ndcg(ranked: Ranked, gain: str = "linear") -> Floats:
    """`dcg` over that of the ideal list, cut at the same k."""
    return _divide_or_zero(dcg(ranked, gain), dcg(ranked.ideal.top(ranked.k), gain))


def dcg(ranked: Ranked, gain: str = "linear") -> Floats:
    """Sum of gain / log2(rank + 1). The gain is the label, or 2^label - 1 with `gain=exp`."""
    hits = ranked.relevant()
    gains = np.exp2(hits.label) - 1 if gain == "exp" else hits.label
    return hits.sum(gains / np.log2(np.arange(hits.rank.max(initial=0) + 1) + 1).take(hits.rank))


def average_precision(ranked: Ranked, rel: float | None = None) -> Floats:
    """Sum of the precision at each relevant result, over all the query's relevant items."""
    hits = ranked.relevant(rel)
    return _divide_or_zero(hits.sum(hits.place / hits.rank), ranked.ideal.relevant(rel).count)


def mrr(ranked: Ranked, rel: float | None = None) -> Floats:
    """1 / rank of the first relevant result."""
    hits = ranked.relevant(rel)
    return hits.sum((hits.place == 1) / hits.rank)


def precision(ranked: Ranked, rel: float | None = None) -> Floats:
    """Relevant results over k, however short the list. It needs a cut-off."""
    return np.divide(ranked.relevant(rel).count, ranked.k or np.nan)


def recall(ranked: Ranked, rel: float | None = None) -> Floats:
    """Relevant results over all the query's relevant items."""
    return _divide_or_zero(ranked.relevant(rel).count, ranked.ideal.relevant(rel).count)


def success(ranked: Ranked, rel: float | None = None) -> Floats:
    """1 if any result is relevant."""
    return (ranked.relevant(rel).count > 0).astype(np.float64)


def rprec(ranked: Ranked, rel: float | None = None) -> Floats:
    """Precision at rank R, where the query has R relevant items."""
    hits, total = ranked.relevant(rel), ranked.ideal.relevant(rel).count
    return _divide_or_zero(hits.sum(hits.rank <= total[hits.query]), total)


def bpref(ranked: Ranked, rel: float | None = None) -> Floats:
    """Sum over relevant results of 1 - min(n, R) / min(N, R), over R. The query has R relevant
    and N other labelled items, and n of those others rank above the result.
    """
    hits, total = ranked.relevant(rel), ranked.ideal.relevant(rel).count
    nonrelevant_count = ranked.ideal.count - total
    is_relevant = ranked.label > 0 if rel is None else ranked.label >= rel
    nonrelevant_above = ranked.place[is_relevant] - hits.place
    penalty = _divide_or_zero(
        np.minimum(nonrelevant_above, total[hits.query]),
        np.minimum(nonrelevant_count, total)[hits.query],
    )
    return _divide_or_zero(hits.sum(1 - penalty), total)


def judged(ranked: Ranked) -> Floats:
    """Share of the results that have a label of any value."""
    return _divide_or_zero(ranked.count, ranked.depth)


def err(ranked: Ranked, max: float = 4) -> Floats:
    """Expected 1 / rank at which a reader stops, who stops at each result with probability
    (2^label - 1) / 2^max. `max` is the top of the label scale, as in the TREC Web track.
    """
    if (ranked.ideal.label > max).any():
        raise InputError(
            f"err takes labels up to {max:g}, and there is one of {ranked.ideal.label.max():g}. "
            "State the top of your scale, as in err(max=5)@20."
        )
    hits = ranked.relevant()
    stop = (np.exp2(hits.label) - 1) / np.exp2(max)
    reached = np.where(hits.place > 1, np.roll(1 - stop, 1), 1.0)
    step = 1
    while (later := hits.place > step).any():  # a running product within each list, by doubling
        reached = np.where(later, reached * np.roll(reached, step), reached)
        step *= 2
    return hits.sum(reached * stop / hits.rank)


def rbp(ranked: Ranked, p: float = 0.9, rel: float | None = None) -> Floats:
    """(1 - p) x sum of gain x p^(rank - 1). The gain is the label, over the query's highest if
    that is above 1; with `rel` it is 1 for a relevant result.
    """
    hits, ideal = ranked.relevant(rel), ranked.ideal
    highest = np.maximum(ideal.sum(ideal.label * (ideal.rank == 1)), 1)
    gains = hits.label / highest[hits.query] if rel is None else 1.0
    return (1 - p) * hits.sum(gains * p ** (hits.rank - 1))


def clicks(ranked: Ranked) -> Floats:
    """Sum of the positive labels, weighted for any stated [position bias](clicks.md)."""
    hits = ranked.relevant()
    return hits.sum(hits.label)


def _divide_or_zero(numerator: NDArray[np.number], denominator: NDArray[np.number]) -> Floats:
    """Divide elementwise, with 0 where `denominator` is 0."""
    ratio: Floats = np.divide(
        numerator, denominator, out=np.zeros(len(numerator)), where=denominator != 0
    )
    return ratio


CATALOGUE: dict[str, Callable[..., Floats]] = {
    "ndcg": ndcg,
    "dcg": dcg,
    "map": average_precision,
    "mrr": mrr,
    "precision": precision,
    "recall": recall,
    "success": success,
    "rprec": rprec,
    "bpref": bpref,
    "judged": judged,
    "err": err,
    "rbp": rbp,
    "clicks": clicks,
}
# Other metrics skip ranking the items labelled 0 or less, which are usually the majority.
METRICS_USING_ALL_LABELS = (bpref, judged)
