"""The holdout: the queries that the labels name, and each one's labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat import hashing
from unseat.datasets.lists import ITEM, LABEL, POSITION, RATER, raise_duplicate_item
from unseat.datasets.query_attributes import Fields, extract_query_attributes
from unseat.tables.batches import QUERY, Batch, map_batches
from unseat.tables.distinct import Int64Array, compute_start_offsets, expand_ranges
from unseat.tables.pairs import Pairs
from unseat.tables.table import Table

SAMPLED_QUERIES = 1_000


@dataclass(frozen=True)
class Holdout:
    """Labels, query by query."""

    query_attributes: pl.DataFrame  # a row per query
    sizes: Int64Array  # how many labels each query has
    item: pl.Series
    label: NDArray[np.float64]
    position: NDArray[np.float64] | None  # of a click log

    def find_rows(self, ids: pl.Series) -> Int64Array:
        """Return each query's row in the holdout, or -1."""
        if not len(self.sizes):
            return np.full(len(ids), -1)
        seed, hashes, rows = self._index
        nearest = np.searchsorted(hashes[:-1], ids.hash(seed).to_numpy())
        candidate_rows = rows[nearest]
        is_match = self.query_attributes[QUERY].gather(candidate_rows) == ids
        matched: Int64Array = np.where(is_match.to_numpy(), candidate_rows, -1)
        return matched

    def get_labelled_pairs(self, rows: Int64Array) -> tuple[Pairs, Int64Array]:
        """Return the labelled pairs of the queries at `rows`, and their indexes in `label`."""
        starts, sizes = self._spans
        query, label_indexes = expand_ranges(starts[rows], sizes[rows])
        return Pairs(query, self.item.gather(label_indexes)), label_indexes

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        """The hash of each query's id."""
        return hashing.hash_ids(self.query_attributes[QUERY])

    @cached_property
    def is_sampled(self) -> NDArray[np.bool_]:
        """A mask of the SAMPLED_QUERIES lowest keys, with a last False for the row -1."""
        keys = self.keys
        if len(keys) > SAMPLED_QUERIES:
            keys = np.partition(keys, SAMPLED_QUERIES)[:SAMPLED_QUERIES]
        return np.append(self.keys <= keys.max(initial=0), False)

    @cached_property
    def _spans(self) -> tuple[Int64Array, Int64Array]:
        sizes = np.append(self.sizes, 0)  # for -1
        return compute_start_offsets(sizes), sizes

    @cached_property
    def _index(self) -> tuple[int, NDArray[np.uint64], Int64Array]:
        seed = 0
        while (hashes := self.query_attributes[QUERY].hash(seed)).n_unique() < len(hashes):
            seed += 1
        rows = np.argsort(hashes.to_numpy())
        return seed, hashes.to_numpy()[rows], rows


def read_holdout(
    chunks: Iterable[pl.DataFrame], table: Table, attribute_fields: Fields, clicks: bool = False
) -> Holdout:
    """Read labels. Equal duplicates count once, except for `clicks`; conflicting ones raise.

    With a RATER column, that applies to each rater's rows, and the raters are then averaged.
    """

    def deduplicate_batch(batch: Batch) -> tuple[pl.DataFrame, Int64Array, pl.DataFrame]:
        label = batch.rows[LABEL].to_numpy()
        keys = batch.rows[ITEM]
        if RATER in batch.rows:
            keys = keys + "\0" + batch.rows[RATER].fill_null("")
        rows, first_rows = Pairs(batch.list_indices, keys).find_duplicates()
        if clicks and len(rows):
            fix = "Give each request its own query id."
            raise_duplicate_item(batch, table, int(rows[0]), int(first_rows[0]), "comes twice", fix)
        for conflict in np.flatnonzero(label[rows] != label[first_rows])[:1]:
            row, first = int(rows[conflict]), int(first_rows[conflict])
            problem = f"is labelled both {label[first]:g} and {label[row]:g}"
            raise_duplicate_item(batch, table, row, first, problem, "Keep one label for each pair.")
        keep = batch.rows[ITEM].is_not_null().to_numpy(writable=True)
        keep[rows] = False
        unique_batch = batch.filter(keep)
        if RATER in batch.rows:
            unique_batch = _average_raters(unique_batch)
        return (
            extract_query_attributes(batch, table, attribute_fields),
            unique_batch.sizes,
            unique_batch.rows.select([ITEM, LABEL, POSITION] if clicks else [ITEM, LABEL]),
        )

    attributes, sizes, labels = zip(*map_batches(deduplicate_batch, chunks, list), strict=True)
    rows = pl.concat(labels, rechunk=True)
    queries = pl.concat(attributes, rechunk=True)
    position = rows[POSITION].to_numpy() if clicks else None
    return Holdout(queries, np.concatenate(sizes), rows[ITEM], rows[LABEL].to_numpy(), position)


def _average_raters(batch: Batch) -> Batch:
    # Sorting makes the floating-point sum independent of the order of the rows.
    rows = batch.rows.with_columns(pl.col(LABEL).sort().mean().over(QUERY, ITEM))
    is_first = rows.select(pl.struct(QUERY, ITEM).is_first_distinct()).to_series()
    return replace(batch, rows=rows).filter(is_first.to_numpy())
