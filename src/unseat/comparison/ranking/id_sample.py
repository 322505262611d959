"""Guards on item ids. They read the top results of a sample of queries, chosen by hash."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.datasets.holdout import Holdout
from unseat.datasets.lists import ITEM, LABEL, SCORE
from unseat.errors import InputError, quote_value
from unseat.inference.checks import ITEM_IDS_CHECK
from unseat.metrics.ranked import Ints
from unseat.parameters import Parameter
from unseat.results import Check, Result, Status
from unseat.tables.altered_ids import KEY, LABELLED, find_altered_ids
from unseat.tables.batches import QUERY, Batch
from unseat.tables.distinct import expand_ranges

SAMPLE_DEPTH = 10
MIN_RESPELT_QUERIES, SYSTEMATIC_SHARE = 3, 0.05


class IdSample(NamedTuple):
    """Frames of KEY, QUERY and ITEM. Mergeable across shards."""

    keys: list[int]
    labels: list[pl.DataFrame]  # with LABEL too
    results: tuple[list[pl.DataFrame], ...]  # by model

    @classmethod
    def from_holdout(cls, holdout: Holdout, results: Sequence[pl.DataFrame]) -> IdSample:
        rows = np.flatnonzero(holdout.is_sampled[:-1])
        pairs, indexes = holdout.get_labelled_pairs(rows)
        labels = _identify_items(holdout, rows[pairs.query], pairs.item)
        labels = labels.with_columns(pl.Series(LABEL, holdout.label[indexes]))
        return cls(holdout.keys[rows].tolist(), [labels], tuple([frame] for frame in results))

    def truncate(self, max_key: int) -> IdSample:
        """Keep the queries with keys up to `max_key`, so that sharding does not change a sample."""
        keep = pl.col(KEY) <= pl.lit(max_key, pl.UInt64)
        labels, *results = (
            [pl.concat(frames).filter(keep)] for frames in (self.labels, *self.results)
        )
        return IdSample([key for key in self.keys if key <= max_key], labels, tuple(results))


def sample_top_items(batch: Batch, holdout_rows: Ints, holdout: Holdout) -> pl.DataFrame:
    """Return the top SAMPLE_DEPTH items of each sampled query in `batch`."""
    lists = np.flatnonzero(holdout.is_sampled[holdout_rows])
    list_indexes, rows = expand_ranges(batch.starts[lists], batch.sizes[lists])
    scores = batch.rows[SCORE].to_numpy()[rows]
    keep = _mark_top_scores(scores, batch.sizes[lists])
    query_rows = holdout_rows[lists][list_indexes[keep]]
    items = _identify_items(holdout, query_rows, batch.rows[ITEM][rows[keep]])
    ordered = items.sort(pl.Series(scores[keep]), ITEM, descending=True)
    return ordered.filter(pl.int_range(pl.len()).over(KEY) < SAMPLE_DEPTH)


def _mark_top_scores(scores: NDArray[np.float64], sizes: Ints) -> NDArray[np.bool_]:
    cutoffs, ends = np.full(len(sizes), -np.inf), np.cumsum(sizes)
    for index in np.flatnonzero(sizes > SAMPLE_DEPTH):
        list_scores = scores[ends[index] - sizes[index] : ends[index]]
        cutoffs[index] = np.partition(list_scores, -SAMPLE_DEPTH)[-SAMPLE_DEPTH]
    return scores >= cutoffs.repeat(sizes)


def _identify_items(holdout: Holdout, rows: Ints, items: pl.Series) -> pl.DataFrame:
    return pl.DataFrame(
        {KEY: holdout.keys[rows], QUERY: holdout.query_attributes[QUERY].gather(rows), ITEM: items}
    )


def validate_self_matches(names: Sequence[str], sample: IdSample) -> None:
    """Raise if one model returns the query's own id far more often than another."""
    results = [pl.concat(frames) for frames in sample.results]
    counts = [int((frame[QUERY] == frame[ITEM]).sum()) for frame in results]
    max_index, min_index = int(np.argmax(counts)), int(np.argmin(counts))
    max_count, min_count, frame = counts[max_index], counts[min_index], results[max_index]
    if max_count <= 2 * min_count or max_count - min_count <= 3 * math.sqrt(max_count + min_count):
        return
    # Where queries and items are both numbered from 1, some ids are equal by chance.
    query_count = frame[QUERY].n_unique()
    expected_count = int(frame[ITEM].is_in(frame[QUERY].implode()).sum()) / query_count
    standard_deviation = math.sqrt(expected_count * (1 - expected_count / query_count))
    if max_count - expected_count > 3 * standard_deviation:
        raise InputError(
            t"{names[max_index]} returns the query's own id in its top {SAMPLE_DEPTH} for "
            t"{max_count:,} of {len(sample.keys):,} queries, and {names[min_index]} for "
            t"{min_count:,}. Pass {Parameter('self_matches', 'drop')} to remove those results from "
            t"every model, or {Parameter('self_matches', 'keep')} to score them."
        )


class Respelling(NamedTuple):
    """The sampled queries for which a model returned a relevant item, or the query id, respelt."""

    model: str
    query_count: int
    share: float
    returned_id: str
    labelled_id: str
    check_name: str = ITEM_IDS_CHECK


def find_respellings(names: Sequence[str], sample: IdSample) -> list[Respelling | None]:
    """Return each model's respelling, or None if it is rare enough to be a stray row."""
    labels = pl.concat(sample.labels)
    results = [pl.concat(frames) for frames in sample.results]
    respellings: list[Respelling | None] = []
    for index, (name, frame) in enumerate(zip(names, results, strict=True)):
        others = pl.concat(other[ITEM] for other in results[:index] + results[index + 1 :])
        pairs = find_altered_ids(frame.select(KEY, ITEM), labels.select(KEY, ITEM, LABEL), others)
        pairs = pairs.sort(ITEM, LABELLED)
        count = pairs[KEY].n_unique()
        respellings.append(
            Respelling(name, count, count / len(sample.keys), pairs[ITEM][0], pairs[LABELLED][0])
            if count >= MIN_RESPELT_QUERIES
            else None
        )
    return respellings


def check_respelling(respelling: Respelling, result: Result) -> Check:
    """Block the verdict if the respelling is common, or if its queries could change the verdict."""
    low, high = result.gain_interval
    slack = max(low - result.margin, max(result.margin, 0) - high)
    max_shift = respelling.share * max(1, result.champion, result.challenger)
    blocks = respelling.share >= SYSTEMATIC_SHARE or max_shift >= slack
    subject = "a relevant item" if respelling.check_name == ITEM_IDS_CHECK else "the query's id"
    reason = (
        f"For {respelling.share:.1%} of the sampled queries, {respelling.model} returns {subject} "
        f"under another spelling, such as {quote_value(respelling.returned_id)} where the labels "
        f"have {quote_value(respelling.labelled_id)}. Use one spelling of ids."
    )
    values = {"respelt_by": respelling.model, "share": respelling.share}
    status = Status.INCONCLUSIVE if blocks else Status.WARN
    return Check(respelling.check_name, status, reason, result.model, values=values)
