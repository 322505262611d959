"""The replay kernel: the rank of each submitted query after future items are filtered out.

A session's time is its index among the distinct start times. An item is filtered from sessions
whose time is below its `first_seen_at`, which is 0 for an old or never logged item. Searches that
make the same requests form a group. Those of a group that also have the same items filtered form a
variant, which is scored once.
"""

from dataclasses import dataclass

import numpy as np

from unseat.tables.distinct import Int64Array, compute_start_offsets, expand_ranges, factorize_rows


@dataclass(frozen=True)
class Lookups:
    """The lookups of some searches, in group order. A lookup is one keystroke of one group."""

    search_group: Int64Array
    search_time: Int64Array
    group: Int64Array
    request: Int64Array
    target: Int64Array


@dataclass(frozen=True)
class Responses:
    """One list per request, concatenated. Equal items have equal codes."""

    sizes: Int64Array
    item: Int64Array
    first_seen_at: Int64Array


@dataclass(frozen=True)
class Hits:
    """Each occurrence of a variant's query in a list, unless it was filtered out."""

    search_variant: Int64Array
    variant: Int64Array
    lookup: Int64Array
    rank: Int64Array  # after future items are removed
    original_rank: Int64Array  # as the model gave it, from 1
    suggestion_count: int  # over every keystroke of every search
    filtered_count: int


def find_hits(lookups: Lookups, responses: Responses) -> Hits:
    """Find the submitted queries in the lists, as of each search's time."""
    sizes, first_seen_at, lookup, hit_index = _locate_targets(lookups, responses)
    list_starts = compute_start_offsets(sizes)
    time, group = lookups.search_time, lookups.search_group
    horizon = int(time.max()) + 1
    is_future = first_seen_at >= horizon
    is_new = (first_seen_at > time.min()) & (first_seen_at < horizon)
    future_before, new_before = (np.append(0, np.cumsum(mask)) for mask in (is_future, is_new))
    new_item_times = first_seen_at[is_new]

    lookup, hit_index = lookup[~is_future[hit_index]], hit_index[~is_future[hit_index]]
    list_start = list_starts[lookups.request[lookup]]
    original_rank = hit_index - list_start + 1
    rank = original_rank - (future_before[hit_index] - future_before[list_start])
    # Only an item first seen during these sessions, ranked at or above a hit, splits a group.
    first, count = new_before[list_start], new_before[hit_index + 1] - new_before[list_start]
    hit, item = expand_ranges(first, count)
    changes = np.sort(lookups.group[lookup][hit] * horizon + new_item_times[item])
    search_keys = group * horizon + time
    search_variant, variant_first_rows = factorize_rows(
        group + np.searchsorted(changes, search_keys, side="right")
    )

    search_counts = np.bincount(group)
    per_group = np.bincount(lookups.group[lookup], minlength=len(search_counts))
    variant_group = group[variant_first_rows]
    group_starts = compute_start_offsets(per_group)
    variant, hit = expand_ranges(group_starts[variant_group], per_group[variant_group])
    hit_time = time[variant_first_rows][variant]
    available = np.flatnonzero(first_seen_at[hit_index][hit] <= hit_time)
    variant, hit, hit_time = variant[available], hit[available], hit_time[available]
    row, item = expand_ranges(first[hit], count[hit])
    filtered_rank = rank[hit] - np.bincount(
        row[new_item_times[item] > hit_time[row]], minlength=len(hit)
    )

    request_counts = np.bincount(lookups.request, search_counts[lookups.group], len(sizes)).astype(
        np.int64
    )
    future_counts = future_before[list_starts + sizes] - future_before[list_starts]
    filtered_count = (request_counts * future_counts).sum()
    if len(new_item_times):
        first = new_before[list_starts]
        count = np.diff(new_before[np.append(list_starts, len(first_seen_at))])
        new_lookup, item = expand_ranges(first[lookups.request], count[lookups.request])
        new_group = lookups.group[new_lookup]
        until = np.searchsorted(np.sort(search_keys), new_group * horizon + new_item_times[item])
        filtered_count += (until - compute_start_offsets(search_counts)[new_group]).sum()
    suggestion_count = int((request_counts * sizes).sum())
    return Hits(
        search_variant,
        variant,
        lookup[hit],
        filtered_rank,
        original_rank[hit],
        suggestion_count,
        int(filtered_count),
    )


def _locate_targets(
    lookups: Lookups, responses: Responses
) -> tuple[Int64Array, Int64Array, Int64Array, Int64Array]:
    """Deduplicate each list, and locate each lookup's target in it.

    Return the list sizes, `first_seen_at`, the lookups whose target is listed, and its indexes.
    """
    sizes, first_seen_at = responses.sizes, responses.first_seen_at
    width = max(responses.item.max(initial=0), lookups.target.max()) + 1
    request = np.repeat(np.arange(len(sizes)), sizes)
    key = request * width + responses.item
    order = np.argsort(key, kind="stable")
    key = key.take(order)
    if not (is_first := np.diff(key, prepend=-1) > 0).all():
        keep = np.zeros(len(key), bool)
        keep[order[is_first]] = True
        key, order = key[is_first], (np.cumsum(keep) - 1)[order[is_first]]
        sizes, first_seen_at = np.bincount(request[keep], minlength=len(sizes)), first_seen_at[keep]
    target_key = lookups.request * width + lookups.target
    nearest = np.searchsorted(key, target_key)
    lookup = np.flatnonzero(np.append(key, -1).take(nearest) == target_key)
    return sizes, first_seen_at, lookup, order[nearest[lookup]]
