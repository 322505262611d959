"""Grouping of unordered chunks into batches of complete queries."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.execution.embedded import batch_by_key, drain_list
from unseat.execution.threads import map_in_threads
from unseat.tables.distinct import compute_start_offsets
from unseat.tables.part import CHUNK_ROWS

QUERY = "query_id"


@dataclass(frozen=True)
class Batch:
    """All the rows of some queries, contiguous by query."""

    rows: pl.DataFrame
    ids: pl.Series  # a query id per list
    sizes: NDArray[np.int64]

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """The index of the first row of each list."""
        return compute_start_offsets(self.sizes)

    @cached_property
    def list_indices(self) -> NDArray[np.int64]:
        """The list index of each row."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def filter(self, keep: NDArray[np.bool_]) -> Batch:
        """Return the same lists with only the rows in the mask `keep`. A list may be empty."""
        if keep.all():
            return self
        sizes = np.bincount(self.list_indices[keep], minlength=len(self.sizes))
        return Batch(self.rows.filter(keep), self.ids, sizes)


class _UngroupedQueryError(Exception):
    """A query's rows span more than one batch."""


def map_batches[Out, Gathered](
    function: Callable[[Batch], Out],
    chunks: Iterable[pl.DataFrame],
    gather: Callable[[Iterator[Out]], Gathered],
) -> Gathered:
    """Apply `function` to batches of complete queries on threads, and `gather` the results.

    Input that is grouped by query is streamed. Other input is partitioned by query hash. If that
    is detected late, `chunks` is read again, so `function` must have no side effects.
    """

    def process_batch(rows: pl.DataFrame) -> tuple[NDArray[np.uint64], Out]:
        batch = build_query_batch(rows)
        return batch.ids.hash().to_numpy(), function(batch)

    def stream_results() -> Iterator[Out]:
        seen_hashes = []
        for hashes, result in map_in_threads(process_batch, stream):
            seen_hashes.append(hashes)
            is_power_of_two = len(seen_hashes).bit_count() == 1
            if is_power_of_two and _has_duplicate_hashes(*seen_hashes):
                raise _UngroupedQueryError
            yield result
        if _has_duplicate_hashes(*seen_hashes):
            raise _UngroupedQueryError

    stream = _split_at_query_boundaries(chunks)
    first_chunks = list(islice(stream, 2))
    is_interleaved = (
        len(first_chunks) == 2
        and first_chunks[0][QUERY].is_in(first_chunks[1][QUERY][:1_000].implode()).any()
    )
    stream = chain(drain_list(first_chunks), stream)
    if not is_interleaved:
        with suppress(_UngroupedQueryError):
            return gather(stream_results())
        stream = iter(chunks)
    batches = batch_by_key(stream, QUERY, CHUNK_ROWS)
    return gather(result for _, result in map_in_threads(process_batch, batches))


def _has_duplicate_hashes(*hashes: NDArray[np.uint64]) -> bool:
    sorted_hashes = np.concatenate([np.zeros(0, np.uint64), *hashes])
    sorted_hashes.sort()
    return bool((sorted_hashes[1:] == sorted_hashes[:-1]).any())


def _split_at_query_boundaries(chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Merge small chunks, and move each chunk boundary forward to the next query boundary."""
    buffered: list[pl.DataFrame] = []
    row_count = 0
    for chunk in chunks:
        if row_count > CHUNK_ROWS // 2:
            is_new_query = chunk[QUERY] != buffered[-1][QUERY][-1]
            if is_new_query.any():
                boundary = is_new_query.arg_max() or 0
                yield pl.concat([*buffered, chunk[:boundary]])
                buffered, row_count, chunk = [], 0, chunk[boundary:]
        if chunk.height or not buffered:  # a shard with no rows still has columns
            buffered.append(chunk)
            row_count += chunk.height
    if buffered:
        yield pl.concat(buffered)


def build_query_batch(rows: pl.DataFrame) -> Batch:
    """Make each query's rows contiguous, preserving their order within the query."""
    index_bits = rows.height.bit_length()
    seed = 0
    while True:  # a sort by hash fails only if two ids collide, and is retried with a new seed
        leading_ids = rows[QUERY][:1_000].rle().struct.field("value")
        if not _has_duplicate_hashes(leading_ids.hash(seed).to_numpy()):
            sizes, ids = rows[QUERY].rle().struct.unnest()
            if not _has_duplicate_hashes(ids.hash(seed).to_numpy()):
                return Batch(rows, ids.alias(QUERY), sizes.to_numpy().astype(np.int64))
        sort_keys = rows[QUERY].hash(seed).to_numpy() << index_bits
        sort_keys |= np.arange(rows.height, dtype=np.uint32)
        rows = rows.rechunk()[(np.sort(sort_keys) & ((1 << index_bits) - 1)).astype(np.uint32)]
        seed += 1
