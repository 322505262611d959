"""Scoring models query by query, from files of results or from score columns of one table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.comparison.ranking.id_sample import sample_top_items
from unseat.comparison.ranking.ranks import compute_sorted_positions, reorder_ties
from unseat.comparison.ranking.result_validation import AucSums, is_score_order_valid, sum_list_aucs
from unseat.comparison.ranking.unjudged import LIST
from unseat.datasets.holdout import Holdout
from unseat.datasets.lists import ITEM, LABEL, POSITION, RANK, SCORE, build_validated_pairs
from unseat.datasets.query_attributes import Fields, extract_query_attributes
from unseat.errors import IdSummary
from unseat.execution import merge_results
from unseat.metrics.names import Metric
from unseat.metrics.ranked import Floats, Ints, Ranked
from unseat.tables.batches import Batch, map_batches
from unseat.tables.table import Table

MAX_UNMATCHED_ITEMS = 100


@dataclass(frozen=True)
class ModelScores:
    """One model's values for each query of the holdout. An unanswered query has depth 0."""

    values: Floats  # metrics x queries
    depth: Ints
    truncated_values: Floats | None = None  # with lists truncated to the champion's depth
    reordered_values: Floats | None = None  # the first metric per tie order, if any
    ranked_items: pl.DataFrame | None = None  # for `UnjudgedScenarios`
    diagnostics: ResultDiagnostics | None = None  # if the model has a separate table
    order_validities: frozenset[bool | None] = frozenset()  # by batch: `is_score_order_valid`
    top_items: pl.DataFrame | None = None  # of the sampled queries
    outside_ids: pl.Series | None = None  # of its queries that the holdout lacks
    auc_sums: AucSums = field(default_factory=AucSums)


class ResultDiagnostics(NamedTuple):
    """Statistics that reveal a misinterpreted results table. Mergeable across shards."""

    list_count: int
    outside: IdSummary  # the queries that the holdout lacks
    labelled_count: int  # results that have a label
    unmatched_items: list[str]  # sampled from batches with no labelled item


class _ScoredBatch(NamedTuple):
    rows: Ints  # in the holdout, or -1
    values: Floats
    truncated_values: Floats
    depth: Ints
    query_attributes: pl.DataFrame
    diagnostics: ResultDiagnostics
    reordered_values: Floats | None
    ranked_items: pl.DataFrame | None
    is_order_valid: bool | None
    top_items: pl.DataFrame
    outside_ids: pl.Series
    auc_sums: AucSums


def score_results(
    chunks: Iterable[pl.DataFrame],
    table: Table,
    holdout: Holdout,
    metrics: Sequence[Metric],
    attribute_fields: Fields,
    champion_depths: Ints | None,
    pool_depth: int | None,
) -> tuple[ModelScores, pl.DataFrame]:
    """Score a model against `holdout`, recording unlabelled results down to `pool_depth`.

    Also return the query attributes read from `table`.
    """

    def score_batch(batch: Batch) -> _ScoredBatch:
        attributes = extract_query_attributes(batch, table, attribute_fields)
        batch = _drop_null_scores(batch, SCORE)
        holdout_rows = holdout.find_rows(batch.ids)
        labelled_pairs, label_indexes = holdout.get_labelled_pairs(holdout_rows)
        labels = holdout.label[label_indexes]
        is_label_used = _mark_used_labels(labels, metrics) | bool(pool_depth)
        rows, matches = build_validated_pairs(batch, table).find_matches(labelled_pairs)
        label, selected = np.zeros(batch.rows.height), np.zeros(batch.rows.height, bool)
        label[rows], selected[rows] = labels[matches], is_label_used[matches]
        position = None
        if holdout.position is not None:
            position = np.zeros(batch.rows.height)
            position[rows] = holdout.position[label_indexes[matches]]
        ideal = _build_ideal_ranking(labelled_pairs.query, labels, is_label_used, len(holdout_rows))
        ranked, reordered_values = _rank_selected_rows(
            batch, SCORE, label, position, selected, ideal, metrics[0]
        )
        values = truncated_values = _compute_metric_values(ranked, metrics)
        if champion_depths is not None:
            limits = np.append(champion_depths, 0)[holdout_rows]
            limits = np.where(limits > 0, np.minimum(limits, batch.sizes), batch.sizes)
            if (limits < np.minimum(batch.sizes, max(m.k or np.inf for m in metrics))).any():
                truncated = ranked.where(ranked.rank <= limits[ranked.query])
                truncated_values = _compute_metric_values(replace(truncated, depth=limits), metrics)
        unmatched_items = (
            [] if len(rows) else batch.rows[ITEM].unique().bottom_k(MAX_UNMATCHED_ITEMS).to_list()
        )
        # Concatenation makes a copy, which frees the batch's buffers.
        outside_ids = batch.ids.filter(holdout_rows < 0) + ""
        diagnostics = ResultDiagnostics(
            len(holdout_rows), IdSummary.from_ids(outside_ids), len(rows), unmatched_items
        )
        ranked_items = None
        if pool_depth:
            top = ranked.top(metrics[0].k)
            ranked_items = _collect_ranked_items(batch, holdout_rows, top, selected, pool_depth)
        return _ScoredBatch(
            holdout_rows,
            values,
            truncated_values,
            batch.sizes,
            attributes,
            diagnostics,
            reordered_values,
            ranked_items,
            is_score_order_valid(batch),
            sample_top_items(batch, holdout_rows, holdout),
            outside_ids,
            sum_list_aucs(batch, SCORE, ranked),
        )

    batches = map_batches(score_batch, chunks, list)
    attributes = pl.concat(batch.query_attributes for batch in batches)
    return _merge_scored_batches(batches, len(metrics), len(holdout.sizes)), attributes


def _merge_scored_batches(
    batches: Sequence[_ScoredBatch], metric_count: int, query_count: int
) -> ModelScores:
    """Scatter the values of `batches` to their rows in the holdout."""
    values, truncated_values = np.zeros((2, metric_count, query_count))
    depth = np.zeros(query_count, np.int64)
    has_ties = any(batch.reordered_values is not None for batch in batches)
    reordered_values = np.zeros((3, query_count)) if has_ties else None
    for batch in batches:
        in_holdout = np.flatnonzero(batch.rows >= 0)
        rows = batch.rows[in_holdout]
        values[:, rows] = batch.values[:, in_holdout]
        truncated_values[:, rows] = batch.truncated_values[:, in_holdout]
        depth[rows] = batch.depth[in_holdout]
        if reordered_values is not None:
            filled_values = _fill_reordered_values(batch.reordered_values, batch.values)
            reordered_values[:, rows] = filled_values[:, in_holdout]
    ranked_items = [batch.ranked_items for batch in batches if batch.ranked_items is not None]
    return ModelScores(
        values=values,
        depth=depth,
        truncated_values=truncated_values,
        reordered_values=reordered_values,
        ranked_items=pl.concat(ranked_items) if ranked_items else None,
        diagnostics=reduce(merge_results, (batch.diagnostics for batch in batches)),
        order_validities=frozenset(batch.is_order_valid for batch in batches),
        top_items=pl.concat(batch.top_items for batch in batches),
        outside_ids=pl.concat(batch.outside_ids for batch in batches),
        auc_sums=reduce(merge_results, (batch.auc_sums for batch in batches)),
    )


class ScoredColumns(NamedTuple):
    """The scores of some queries of a table that has both labels and score columns."""

    query_attributes: pl.DataFrame
    models: list[ModelScores]
    row_count: int
    click_count: int

    @classmethod
    def from_parts(cls, parts: Sequence[ScoredColumns]) -> ScoredColumns:
        attributes, by_part, row_counts, click_counts = zip(*parts, strict=True)
        models = [_concatenate_scores(model_parts) for model_parts in zip(*by_part, strict=True)]
        return cls(pl.concat(attributes, rechunk=True), models, sum(row_counts), sum(click_counts))


def _concatenate_scores(parts: Sequence[ModelScores]) -> ModelScores:
    reordered_values = None
    if any(part.reordered_values is not None for part in parts):
        filled_values = [_fill_reordered_values(p.reordered_values, p.values) for p in parts]
        reordered_values = np.hstack(filled_values)
    return ModelScores(
        values=np.hstack([part.values for part in parts]),
        depth=np.hstack([part.depth for part in parts]),
        reordered_values=reordered_values,
        order_validities=frozenset().union(*(part.order_validities for part in parts)),
        auc_sums=reduce(merge_results, (part.auc_sums for part in parts)),
    )


def score_columns(
    batch: Batch,
    table: Table,
    score_keys: Sequence[str],
    metrics: Sequence[Metric],
    attribute_fields: Fields,
) -> ScoredColumns:
    """Score several columns in one pass."""
    attributes = extract_query_attributes(batch, table, attribute_fields)
    build_validated_pairs(batch, table)
    label = batch.rows[LABEL].to_numpy()
    is_label_used = _mark_used_labels(label, metrics)
    ideal = _build_ideal_ranking(batch.list_indices, label, is_label_used, len(batch.ids))
    models = []
    for key in score_keys:
        answered = _drop_null_scores(batch, key)
        answered_labels = answered.rows[LABEL].to_numpy()
        position = answered.rows[POSITION].to_numpy() if POSITION in batch.rows else None
        selected = (
            is_label_used if answered is batch else _mark_used_labels(answered_labels, metrics)
        )
        ranked, reordered_values = _rank_selected_rows(
            answered, key, answered_labels, position, selected, ideal, metrics[0]
        )
        auc_sums = sum_list_aucs(answered, key, ranked) if key == score_keys[0] else AucSums()
        models.append(
            ModelScores(
                values=_compute_metric_values(ranked, metrics),
                depth=ranked.depth,
                reordered_values=reordered_values,
                order_validities=frozenset([is_score_order_valid(answered, key)]),
                auc_sums=auc_sums,
            )
        )
    return ScoredColumns(attributes, models, len(label), int(np.count_nonzero(label > 0)))


def _drop_null_scores(batch: Batch, score_key: str) -> Batch:
    scores = batch.rows[score_key]
    return batch.filter(scores.is_not_null().to_numpy()) if scores.has_nulls() else batch


def _mark_used_labels(label: Floats, metrics: Sequence[Metric]) -> NDArray[np.bool_]:
    """Mark the labels that some metric reads."""
    return label > (-np.inf if any(metric.reads_every_label for metric in metrics) else 0)


def _build_ideal_ranking(
    query: Ints, label: Floats, is_label_used: NDArray[np.bool_], list_count: int
) -> Ranked:
    rows = np.flatnonzero(is_label_used)
    return Ranked.from_labels(query[rows], label[rows], list_count)


def _rank_selected_rows(
    batch: Batch,
    score_key: str,
    label: Floats,
    position: Floats | None,
    selected: NDArray[np.bool_],
    ideal: Ranked,
    decision_metric: Metric,
) -> tuple[Ranked, Floats | None]:
    """Rank the `selected` rows. With ties, also return `decision_metric` for each tie order."""
    rows, positions, tie_bounds = compute_sorted_positions(
        batch.list_indices, batch.rows[score_key].to_numpy(), batch.rows[ITEM], selected
    )
    query = batch.list_indices[positions]
    offsets = batch.starts[query] - 1
    logged_positions = None if position is None else position[rows]
    ranked = Ranked(
        query, positions - offsets, label[rows], batch.sizes, None, logged_positions, ideal
    )
    if tie_bounds is None:
        return ranked, None
    first, last = (bound - offsets for bound in tie_bounds)
    within_cutoff = first <= (decision_metric.k or np.inf)
    if not (within_cutoff & (first < last)).any():
        return ranked, None
    top = ranked.where(within_cutoff)
    reorderings = reorder_ties(top, first[within_cutoff], last[within_cutoff])
    return ranked, np.vstack([_compute_metric_values(r, [decision_metric]) for r in reorderings])


def _fill_reordered_values(reordered_values: Floats | None, values: Floats) -> Floats:
    return np.tile(values[0], (3, 1)) if reordered_values is None else reordered_values


def _collect_ranked_items(
    batch: Batch, holdout_rows: Ints, ranked: Ranked, labelled: NDArray[np.bool_], depth: int
) -> pl.DataFrame:
    """Return the labelled results, and unlabelled ones down to `depth`, of holdout queries."""
    rows, positions, _ = compute_sorted_positions(
        batch.list_indices, batch.rows[SCORE].to_numpy(), batch.rows[ITEM], ~labelled
    )
    rank = positions - batch.starts[batch.list_indices[positions]] + 1
    rows, rank = rows[rank <= depth], rank[rank <= depth]
    lists, items = holdout_rows[batch.list_indices[rows]], batch.rows[ITEM].gather(rows)
    unjudged = pl.DataFrame({LIST: lists, RANK: rank, ITEM: items})
    judged = pl.DataFrame(
        {LIST: holdout_rows[ranked.query], RANK: ranked.rank, LABEL: ranked.label}
    )
    return pl.concat([judged, unjudged], how="diagonal").filter(pl.col(LIST) >= 0)


def _compute_metric_values(ranked: Ranked, metrics: Sequence[Metric]) -> Floats:
    """Return metrics x lists. An empty list scores 0, even under a user-defined metric."""
    values = np.array([metric(ranked) for metric in metrics])
    values[:, ranked.depth == 0] = 0
    return values
