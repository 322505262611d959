"""The counting kernel: the number of events of each kind per user.

Grouping by user would cause a CPU cache miss on every row. Instead the user keys are partitioned
by event kind and each partition is sorted, so that a run's length is a user's count.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.execution.threads import map_in_threads
from unseat.stats.outcomes import find_run_starts

type Keys = NDArray[np.integer]

MAX_COMPARED_VALUES = 12
MAX_BUFFERED_KEY_BYTES = 448 << 20  # of buffered keys; counting them then keeps memory O(users)
MAX_USERS_IN_MEMORY = 6_000_000


class ShardingRequiredError(Exception):
    """A streamed log cannot be reduced in one pass in memory, and must be sharded by user."""


def compute_user_keys(ids: pl.Series) -> Keys:
    """Return an integer key per user: an integer id itself, or a hash that is never stored."""
    if not ids.dtype.is_integer():
        return ids.hash().to_numpy().view(np.int64)
    keys = ids.to_numpy()
    return keys.astype(
        np.uint32 if keys.min(initial=0) >= 0 and keys.max(initial=0) < 2**32 else np.int64,
        copy=False,
    )


def dictionary_encode(column: pl.Series) -> tuple[NDArray[np.integer], list[Any]]:
    """Dictionary-encode `column` as (codes, values). Comparison is fastest for few values."""
    sample = column.head(2_000).unique()
    if len(sample) <= MAX_COMPARED_VALUES:
        hashes, codes, matched_count = column.hash().to_numpy(), np.zeros(len(column), np.uint8), 0
        for code, value in enumerate(sample.hash().to_numpy()):
            is_equal = hashes == value
            matched_count += int(np.count_nonzero(is_equal))
            codes += is_equal.view(np.uint8) * np.uint8(code)
        if matched_count == len(column):
            return codes, sample.to_list()
    distinct = column.unique()
    distinct_codes = column.replace_strict(
        distinct, pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    )
    return distinct_codes.to_numpy(), distinct.to_list()


def partition_by_kind(keys: Keys, kind_codes: NDArray[np.integer]) -> dict[int, Keys]:
    """Partition `keys` by `kind_codes`, omitting empty partitions."""
    if (max_code := int(kind_codes.max(initial=0))) < 4 * MAX_COMPARED_VALUES:
        partitions = {
            code: keys.take(np.flatnonzero(kind_codes == code)) for code in range(max_code + 1)
        }
    else:
        sorted_keys = keys.take(np.argsort(kind_codes, kind="stable"))
        partitions = dict(enumerate(np.split(sorted_keys, np.cumsum(np.bincount(kind_codes)))))
    return {code: partition for code, partition in partitions.items() if len(partition)}


def count_events_by_user[Kind: Hashable](
    batches: Iterable[Iterable[tuple[Kind, Keys]]], is_bounded: bool
) -> tuple[Keys, Mapping[Kind, tuple[Keys, Keys]]]:
    """Return the sorted distinct keys, and for each kind its users' indices and event counts.

    With `is_bounded`, too many users for `MAX_USERS_IN_MEMORY` raise ShardingRequiredError.
    """
    partitions: dict[Kind, list[Keys]] = defaultdict(list)
    counts_by_kind: dict[Kind, tuple[Keys, Keys]] = {}

    def flush_partitions() -> None:
        kinds = sorted(partitions, key=lambda kind: -sum(map(len, partitions[kind])))
        merged_counts = map_in_threads(
            lambda kind: _merge_key_counts(
                _count_distinct_keys(partitions.pop(kind)), counts_by_kind.get(kind)
            ),
            kinds,
        )
        counts_by_kind.update(zip(kinds, merged_counts, strict=True))
        key_count = sum(len(keys) for keys, _ in counts_by_kind.values())
        if is_bounded and key_count > 8 * MAX_USERS_IN_MEMORY:
            raise ShardingRequiredError

    buffered_bytes = 0
    for batch in batches:
        for kind, keys in batch:
            partitions[kind].append(keys)
            buffered_bytes += keys.nbytes
        if buffered_bytes > MAX_BUFFERED_KEY_BYTES:
            flush_partitions()
            buffered_bytes = 0
    flush_partitions()
    user_keys, _ = _count_distinct_keys([keys for keys, _ in counts_by_kind.values()])
    if is_bounded and len(user_keys) > MAX_USERS_IN_MEMORY:
        raise ShardingRequiredError
    indexed_counts = map_in_threads(
        lambda pair: (np.searchsorted(user_keys, pair[0]).astype(np.uint32), pair[1]),
        counts_by_kind.values(),
    )
    return user_keys, dict(zip(counts_by_kind, indexed_counts, strict=True))


def _count_distinct_keys(partition: list[Keys]) -> tuple[Keys, Keys]:
    """Clear `partition`, and return its distinct keys with their counts."""
    keys = np.concatenate([np.zeros(0, np.uint32), *partition])
    partition.clear()
    keys.sort()
    starts = find_run_starts(keys)
    return keys.take(starts), np.diff(starts, append=len(keys)).astype(np.uint32)


def _merge_key_counts(new: tuple[Keys, Keys], old: tuple[Keys, Keys] | None) -> tuple[Keys, Keys]:
    if old is None:
        return new
    keys, _ = _count_distinct_keys([new[0], old[0]])
    counts = np.zeros(len(keys), np.uint32)
    for part_keys, part_counts in (new, old):
        counts[np.searchsorted(keys, part_keys)] += part_counts.astype(np.uint32, copy=False)
    return keys, counts
