"""The ranking pipeline of every profile: candidates, gates, sort, exploration, diversity."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice, zip_longest
from random import Random

from unseat.feed.cached_reader import CachedReader
from unseat.feed.scoring import Request
from unseat.feed.store import MIN_TIMESTAMP, ItemKey
from unseat.feed.values import MICROSECOND
from unseat.tables.times import MICROSECONDS_PER_DAY

TOP_CREATOR_COUNT = 10


def rank_items(request: Request, limit: int) -> list[int | str]:
    """Return the top `limit` item ids. No data later than `request.now` is read."""
    profile = request.profile
    pool_size = max(limit, profile.pool)
    since = MIN_TIMESTAMP
    if profile.max_age:
        since = max(request.now - profile.max_age // MICROSECOND, MIN_TIMESTAMP)
    excluded_ids = _find_excluded_ids(request) if profile.gates else ()
    keys: list[ItemKey] = []
    for source in profile.candidates:
        candidates = SOURCES[source](request, since)
        if excluded_ids or profile.blocked_tags:
            candidates = _apply_gates(request, candidates, excluded_ids)
        pool = islice(candidates, pool_size)
        keys = list({*keys, *pool} if keys else pool)
    keys.sort(reverse=True)  # newest first, and then the greater id; this also breaks score ties
    if profile.sort == "score":
        keys.sort(key=request.score_item, reverse=True)
    if profile.exploration:
        rng = Random(f"{request.now // MICROSECONDS_PER_DAY} {request.user}")
        _apply_exploration(keys, profile.exploration, limit, rng)
    if profile.max_per_creator:
        _apply_creator_limit(keys, profile.max_per_creator, request.reader)
    return [int(item_id) if is_integer else item_id for _, item_id, is_integer in keys[:limit]]


def _iter_newest_candidates(request: Request, since: int) -> Iterator[ItemKey]:
    return request.reader.store.iter_newest_items(since, request.now)


def _iter_boosted_candidates(request: Request, since: int) -> Iterator[ItemKey]:
    ordered = sorted(((boost, item_id) for item_id, boost in request.boosts.items() if boost > 0))
    return _iter_existing_keys(request, (item_id for _, item_id in reversed(ordered)), since)


def _iter_creator_candidates(request: Request, since: int) -> Iterator[ItemKey]:
    """Interleave the newest items of the creators with the user's highest affinity."""
    affinities = sorted(
        (share, creator) for creator, share in request.affinities[0].items() if share > 0
    )
    top_creators = [creator for _, creator in reversed(affinities[-TOP_CREATOR_COUNT:])]
    store = request.reader.store
    items_by_creator = [
        store.iter_creator_items(creator, since, request.now) for creator in top_creators
    ]
    return filter(None, chain.from_iterable(zip_longest(*items_by_creator)))


SOURCES = {
    "newest": _iter_newest_candidates,
    "boosted": _iter_boosted_candidates,
    "creators": _iter_creator_candidates,
}


def _iter_existing_keys(request: Request, item_ids: Iterable[str], since: int) -> Iterator[ItemKey]:
    items = (request.reader.find_existing_item(item_id, request.now) for item_id in item_ids)
    return (item.key for item in items if item and item.key[0] >= since)


def _find_excluded_ids(request: Request) -> set[str]:
    """Return the item ids that `profile.gates` exclude. `profile.memory` does not apply."""
    store, gates = request.reader.store, request.profile.gates
    return {
        item_id
        for kind in gates
        for _, item_id in store.get_latest_user_signals(request.user, kind, request.now, -1)
    }


def _apply_gates(
    request: Request, keys: Iterable[ItemKey], excluded_ids: Container[str]
) -> Iterator[ItemKey]:
    blocked_tags, get_item = set(request.profile.blocked_tags), request.reader.get_item
    for key in keys:
        if key[1] not in excluded_ids and (
            not blocked_tags or blocked_tags.isdisjoint(get_item(key[1]).tags)
        ):
            yield key


def _apply_exploration(keys: list[ItemKey], fraction: float, limit: int, rng: Random) -> None:
    """Fill an evenly spaced `fraction` of the ranks with random lower-ranked candidates."""
    for index in range(min(limit, len(keys))):
        if int((index + 1) * fraction) > int(index * fraction):
            keys.insert(index, keys.pop(index + int(rng.random() * (len(keys) - index))))


def _apply_creator_limit(keys: list[ItemKey], max_per_creator: int, reader: CachedReader) -> None:
    """Move each creator's items beyond `max_per_creator` after all items within that limit."""
    creator_counts: Counter[str] = Counter()

    def assign_round(key: ItemKey) -> int:
        if (creator := reader.get_item(key[1]).creator) is None:
            return 0
        creator_counts[creator] += 1
        return (creator_counts[creator] - 1) // max_per_creator

    keys.sort(key=assign_round)
