"""The ranking kernel: positions of selected rows in their lists, by score and then item id."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.metrics.ranked import Ranked
from unseat.tables.distinct import Int64Array

type Mask = NDArray[np.bool_]

SORT_BLOCK_ROWS = 16_384


def compute_sorted_positions(
    query: Int64Array, score: NDArray[np.float64], item: pl.Series, selected: Mask
) -> tuple[Int64Array, Int64Array, tuple[Int64Array, Int64Array] | None]:
    """Return the `selected` rows in rank order, and their positions in the fully sorted input.

    If any is tied, also return the first and last position of each row's score. `query` must be
    ascending. Rows are sorted by descending `score`, then by descending `item` as text.
    """
    same_list = query[1:] == query[:-1]
    if (same_list & (score[1:] > score[:-1])).any():
        order, is_near_tie = _sort_approximately(query, score)
        marked = selected.take(order)
    else:
        order, is_near_tie = np.arange(len(query)), same_list & (score[1:] == score[:-1])
        marked = selected.copy()

    tie_positions, group = _find_near_tie_groups(is_near_tie, marked)
    if not len(tie_positions):
        positions = np.flatnonzero(marked)
        return order[positions], positions, None
    rows = order[tie_positions]
    ties = pl.DataFrame({"group": -group, "score": score[rows] + 0.0, "item": item.gather(rows)})
    keys = ties.to_struct()
    exact_orders = [
        keys[start:end].arg_sort(descending=True).to_numpy() + start
        for start, end in _split_into_blocks(group)
    ]
    order[tie_positions] = rows = rows[np.concatenate(exact_orders)]
    marked[tie_positions] = selected[rows]
    positions = np.flatnonzero(marked)

    is_run_start = np.append(True, (np.diff(group) > 0) | (score[rows[1:]] != score[rows[:-1]]))
    run = (np.cumsum(is_run_start) - 1)[marked[tie_positions]]
    output_indexes = np.searchsorted(positions, tie_positions[marked[tie_positions]])
    first, last = positions.copy(), positions.copy()
    first[output_indexes] = tie_positions[is_run_start][run]
    last[output_indexes] = tie_positions[np.append(is_run_start[1:], True)][run]
    return order[positions], positions, (first, last) if (first < last).any() else None


def _sort_approximately(query: Int64Array, score: NDArray[np.float64]) -> tuple[Int64Array, Mask]:
    """Sort a packed key of (list, leading score bits, row), several times faster than argsort.

    Return the order, and a mask of the adjacent pairs with equal list and leading bits.
    """
    row_bits, list_bits = len(query).bit_length(), int(query[-1]).bit_length() + 1
    key = (score + 0.0).view(np.uint64)  # adding zero makes -0.0 equal to 0.0
    # Inverting the non-sign bits of positive floats makes the key decrease with the score.
    buffer = key >> 63
    buffer -= 1
    buffer >>= 1
    key ^= buffer
    key >>= list_bits + row_bits
    key <<= row_bits
    key |= np.left_shift(query.view(np.uint64), 64 - list_bits, out=buffer)
    key |= np.arange(len(query), dtype=np.uint32)
    for start, end in _split_into_blocks(query):
        key.view(np.int64)[start:end].sort()
    order = np.bitwise_and(key, (1 << row_bits) - 1, out=buffer).view(np.int64)
    key >>= row_bits
    return order, key[1:] == key[:-1]


def _split_into_blocks(group: Int64Array) -> Iterator[tuple[int, int]]:
    """Split ascending `group` into short row ranges of complete groups, which sort faster."""
    return pairwise([*np.searchsorted(group, group[::SORT_BLOCK_ROWS]).tolist(), len(group)])


def _find_near_tie_groups(is_near_tie: Mask, marked: Mask) -> tuple[Int64Array, Int64Array]:
    """Return the positions and group ids of the near-tie runs that contain a `marked` row."""
    ties_previous, ties_next = np.append(False, is_near_tie), np.append(is_near_tie, False)
    positions = np.flatnonzero(ties_previous | ties_next) if len(marked) else np.zeros(0, np.int64)
    group = np.cumsum(~ties_previous[positions])
    keep = np.bincount(group, marked[positions])[group] > 0
    return positions[keep], group[keep]


def reorder_ties(ranked: Ranked, first: Int64Array, last: Int64Array) -> list[Ranked]:
    """Return the lists with ties reversed, sorted by descending label, and by ascending label.

    Each item is tied with those from rank `first` to rank `last`.
    """
    tied = np.flatnonzero(first < last)
    first, last = first[tied], last[tied]
    tie_group = ranked.query[tied] * (int(last.max(initial=0)) + 1) + first
    label_order = np.empty_like(tie_group)
    index_in_group = np.arange(len(tie_group)) - np.searchsorted(tie_group, tie_group)
    label_order[np.lexsort((-ranked.label[tied], tie_group))] = index_in_group
    reorderings = []
    for new_ranks in (first + last - ranked.rank[tied], first + label_order, last - label_order):
        rank, order = ranked.rank.copy(), np.arange(len(ranked.rank))
        rank[tied], order[tied] = new_ranks, tied[np.lexsort((new_ranks, tie_group))]
        reorderings.append(replace(ranked, rank=rank).take_items(order))
    return reorderings
