"""Cached reads of a store, for ranking."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from unseat.feed.store import ItemKey, Store
from unseat.feed.values import MICROSECOND

ITEM_CACHE_SIZE, COUNTS_CACHE_SIZE = 200_000, 32

type DecayedCounts = Mapping[str, float]  # time-decayed signal count by item id


class Item(NamedTuple):
    """The attributes of an item that ranking uses."""

    key: ItemKey
    creator: str | None
    tags: tuple[str, ...]


class CachedReader:
    """A store with LRU caches of items and of decayed signal counts."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.get_item = lru_cache(ITEM_CACHE_SIZE)(self._load_item)
        self._get_cached_counts = lru_cache(COUNTS_CACHE_SIZE)(self._load_global_counts)

    def find_existing_item(self, item_id: str, until: int) -> Item | None:
        """Return the item if it was created by `until`. A signal may name an unknown item."""
        try:
            item = self.get_item(item_id)
        except LookupError:  # an exception, because lru_cache would cache None
            return None
        return item if item.key[0] <= until else None

    def get_global_counts(
        self, kind: str, limit: int, half_life: timedelta | None, now: int
    ) -> tuple[DecayedCounts, float]:
        """Return all users' counts of `kind` as of its last signal, and the decay until `now`."""
        for last_at, _ in self.store.get_latest_signals(kind, now, 1):
            counts = self._get_cached_counts(
                kind, limit, half_life, last_at, self.store.count_signals()
            )
            return counts, 2 ** (compute_decay_rate(half_life) * (last_at - now))
        return {}, 0.0

    def _load_item(self, item_id: str) -> Item:
        if not (row := self.store.get_item_row(item_id)):
            raise LookupError
        return Item(row[:3], row[3], tuple(json.loads(row[4])))

    def _load_global_counts(
        self, kind: str, limit: int, half_life: timedelta | None, last_at: int, _signal_count: int
    ) -> DecayedCounts:
        """Count the latest signals. `_signal_count` invalidates the cache after a write."""
        return count_with_decay(
            self.store.get_latest_signals(kind, last_at, limit), half_life, last_at
        )


def count_with_decay(
    signals: Iterable[tuple[int, str]], half_life: timedelta | None, now: int
) -> DecayedCounts:
    """Count `signals` by item, each weighted by 2^(-age / half_life)."""
    rate = compute_decay_rate(half_life)
    counts: dict[str, float] = defaultdict(float)
    for at, item in signals:
        counts[item] += 2 ** (rate * (at - now))
    return counts


def compute_decay_rate(half_life: timedelta | None) -> float:
    """Return the number of half-lives per microsecond, or 0 without a `half_life`."""
    return MICROSECOND / half_life if half_life else 0.0
