"""Unjudged results: their effect on the verdict, and which to label next."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unseat import hashing
from unseat.comparison.checks import UNJUDGED_CHECK
from unseat.comparison.ranking.sensitivity import PairedValues, SensitivityAnalysis
from unseat.comparison.result import UnjudgedItem
from unseat.datasets.holdout import Holdout
from unseat.datasets.lists import ITEM, LABEL, RANK
from unseat.metrics.names import Metric
from unseat.metrics.ranked import Floats, Ints, Ranked
from unseat.results import Check
from unseat.tables.batches import QUERY

LIST = "list"  # a query's row in the holdout
DEFAULT_POOL_DEPTH = 10  # for a metric with no cutoff
MAX_LISTED_ITEMS, MAX_REQUESTED_ITEMS = 100, 5_000  # in a report, and in the gate's file to label
MIN_SHARE_RATIO = 1.25  # between the models' unjudged shares, from which the pool favours one
RANK_COLUMNS = RANK, f"{RANK} new"  # in the champion's list and in the challenger's

_is_requesting_labels = ContextVar("is_requesting_labels", default=False)


@contextmanager
def list_all_unjudged_items() -> Iterator[None]:
    """Make comparisons in this block list up to `MAX_REQUESTED_ITEMS` pairs in `to_label`."""
    with _is_requesting_labels.set(True):
        yield


class UnjudgedCounts(NamedTuple):
    """Counts of judged and unjudged top results. Mergeable across shards."""

    unjudged_counts: Ints  # for each model
    result_counts: Ints
    top_label_counts: dict[float, int]  # top results by label
    holdout_label_counts: dict[float, int]  # all holdout rows by label
    priority_items: list[tuple[Any, ...]]  # the most influential items, sort key first

    @property
    def shares(self) -> Floats:
        """The unjudged share of each model's top results."""
        return self.unjudged_counts / np.maximum(self.result_counts, 1)

    @property
    def is_asymmetric(self) -> bool:
        """Whether one model has markedly more unjudged results than the other."""
        return bool(self.shares.max() >= MIN_SHARE_RATIO * self.shares.min())


@dataclass(frozen=True)
class UnjudgedScenarios:
    """Both models' labelled results and top unlabelled ones, as LIST, RANK, LABEL and ITEM."""

    holdout: Holdout
    metric: Metric
    ranked_items: Sequence[pl.DataFrame]
    depths: Sequence[Ints]
    rows: Ints  # of the holdout, in the order of the outcomes
    weight: Floats  # of each of `rows`

    @cached_property
    def _top_and_unjudged_items(self) -> tuple[list[pl.DataFrame], pl.DataFrame]:
        """Each model's top results, and the union of their unjudged items."""
        weights = pl.DataFrame({LIST: self.rows, "weight": self.weight})
        weighted_lists = weights.filter(pl.col("weight") > 0)
        is_top = pl.col(RANK) <= (self.metric.k or DEFAULT_POOL_DEPTH)
        top_results = [
            items.join(weighted_lists, LIST, "semi").filter(is_top) for items in self.ranked_items
        ]
        champion_items, challenger_items = (
            top.filter(pl.col(LABEL).is_null()).drop(LABEL) for top in top_results
        )
        unjudged = champion_items.join(
            challenger_items, [LIST, ITEM], "full", coalesce=True, suffix=" new"
        ).join(weights, LIST)
        discounts = [(1 / (pl.col(rank) + 1).log(2)).fill_null(0) for rank in RANK_COLUMNS]
        return top_results, unjudged.with_columns(
            self.holdout.query_attributes[QUERY].gather(unjudged[LIST]),
            discount_gap=(discounts[1] - discounts[0]) * pl.col("weight"),
        )

    def compute_totals(self) -> UnjudgedCounts:
        top_results, unjudged = self._top_and_unjudged_items
        sort_key = -pl.col("discount_gap").abs()
        priority_items = unjudged.lazy().select(sort_key, QUERY, ITEM, *RANK_COLUMNS)
        priority_items = priority_items.sort("discount_gap", QUERY, ITEM)
        return UnjudgedCounts(
            np.array([top[LABEL].null_count() for top in top_results]),
            np.array([top.height for top in top_results]),
            _count_labels(pl.concat(top[LABEL].drop_nulls() for top in top_results)),
            _count_labels(pl.Series(self.holdout.label)),
            priority_items.head(MAX_REQUESTED_ITEMS).collect().rows(),
        )

    def build_scenarios(self, totals: UnjudgedCounts) -> list[PairedValues]:
        """Impute labels from the judged distribution, and then in each model's favour."""
        _, unjudged = self._top_and_unjudged_items
        label_counts = totals.top_label_counts or totals.holdout_label_counts
        labels, counts = zip(*sorted(label_counts.items()), strict=True)
        keys = hashing.mix_hashes(hashing.hash_ids(unjudged[QUERY]) ^ hashing.fnv1a(unjudged[ITEM]))
        draws = keys % sum(counts)
        likely = np.take(labels, np.searchsorted(np.cumsum(counts), draws.view(np.int64), "right"))
        max_label = max(totals.holdout_label_counts)
        discount_gap = unjudged["discount_gap"].to_numpy()
        indexed_results = [
            _index_unjudged_results(items, unjudged, rank)
            for items, rank in zip(self.ranked_items, RANK_COLUMNS, strict=True)
        ]
        imputations = [likely, max_label * (discount_gap < 0), max_label * (discount_gap > 0)]
        return [self._score_with_labels(indexed_results, imputed) for imputed in imputations]

    def _score_with_labels(
        self, indexed_results: Sequence[pl.DataFrame], imputed_labels: Floats
    ) -> PairedValues:
        """Score both models with `imputed_labels` for the unjudged items."""
        _, unjudged = self._top_and_unjudged_items
        holdout, list_count = self.holdout, len(self.holdout.sizes)
        query = np.append(np.arange(list_count).repeat(holdout.sizes), unjudged[LIST].to_numpy())
        label = np.append(holdout.label, imputed_labels)
        used_rows = np.flatnonzero(label > (-np.inf if self.metric.reads_every_label else 0))
        ideal = Ranked.from_labels(query[used_rows], label[used_rows], list_count)
        model_values = []
        for results, depth in zip(indexed_results, self.depths, strict=True):
            query, ranks, label, unjudged_index = (column.to_numpy() for column in results)
            imputed = np.append(imputed_labels, 0).take(unjudged_index)
            label = np.where(unjudged_index < 0, label, imputed)
            values = self.metric(Ranked(query, ranks, label, depth, _ideal=ideal)) * (depth > 0)
            model_values.append(values.take(self.rows))
        return model_values[0], model_values[1]


def check_unjudged(
    analysis: SensitivityAnalysis, counts: UnjudgedCounts, metric: Metric
) -> tuple[Check, list[UnjudgedItem]]:
    """Return the `unjudged` check, and the results to label next."""
    model, shares = analysis.result.model, counts.shares
    observation = (
        f"There is no label for {shares[1]:.1%} of the top {metric.k or DEFAULT_POOL_DEPTH} "
        f"results of {model}, and {shares[0]:.1%} of the champion's"
    )
    check = analysis.build_check(UNJUDGED_CHECK, observation, "if they are like the labelled ones")
    items = sorted(counts.priority_items)
    influential = [item for item in items if item[0]]
    priority_items = influential[:MAX_LISTED_ITEMS]
    if _is_requesting_labels.get():
        # An item that both models rank equally still affects a metric that is not a sum over items.
        priority_items = (influential or items)[:MAX_REQUESTED_ITEMS]
    return check, [UnjudgedItem(model, *row) for _, *row in priority_items]


def _count_labels(labels: pl.Series) -> dict[float, int]:
    return dict(labels.alias(LABEL).value_counts().iter_rows())


def _index_unjudged_results(
    ranked_items: pl.DataFrame, unjudged: pl.DataFrame, rank_column: str
) -> pl.DataFrame:
    """Return a model's results in rank order, each with its label or its index in `unjudged`."""
    judged_rows = ranked_items.select(LIST, RANK, LABEL, unjudged_index=pl.lit(-1, pl.Int64))
    rank, label = pl.col(rank_column).alias(RANK), pl.lit(0.0).alias(LABEL)
    unjudged_rows = unjudged.select(LIST, rank, label, unjudged_index=pl.int_range(pl.len()))
    rows = pl.concat([judged_rows.drop_nulls(), unjudged_rows.drop_nulls()])
    return rows.sort(pl.col(LIST) * 2**32 + pl.col(RANK))
