"""Item scores for one request: global boosts, and the user's affinity and penalties."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from math import log1p

from unseat.feed.cached_reader import (
    CachedReader,
    DecayedCounts,
    compute_decay_rate,
    count_with_decay,
)
from unseat.feed.profiles import RankingProfile
from unseat.feed.store import ItemKey


@dataclass
class Request:
    """One user's request at time `now`. Each score component is computed lazily."""

    reader: CachedReader
    profile: RankingProfile
    user: str
    now: int

    def score_item(self, key: ItemKey) -> float:
        """Return an item's score, by the formula in docs/feed.md."""
        created_at, item_id, _ = key
        score = self.boosts.get(item_id, 0.0) - self._penalties.get(item_id, 0.0)
        if self.profile.freshness:
            score += self.profile.freshness * 2 ** (self._decay_rate * (created_at - self.now))
        creators, tags = self.affinities
        if creators or tags:
            _, creator, item_tags = self.reader.get_item(item_id)
            affinity = creators.get(creator, 0.0) if creator else 0.0
            for tag in item_tags:
                affinity += tags.get(tag, 0.0) / len(item_tags)
            score += self.profile.affinity_weight * affinity
        return score

    @cached_property
    def boosts(self) -> DecayedCounts:
        """The score that all users' latest signals add to each item."""
        profile = self.profile
        boosts: dict[str, float] = defaultdict(float)
        for kind, weight in profile.boosts.items():
            counts, decay = self.reader.get_global_counts(
                kind, profile.memory, profile.half_life, self.now
            )
            for item, count in counts.items():
                boosts[item] += weight * log1p(count * decay)
        return boosts

    @cached_property
    def affinities(self) -> tuple[DecayedCounts, DecayedCounts]:
        """Each creator's and each tag's share of the user's signals."""
        creators: dict[str, float] = defaultdict(float)
        tags: dict[str, float] = defaultdict(float)
        total_weight = 1.0  # smoothing, so that one click does not give a share of 1
        for item_id, weight in self._iter_weighted_user_counts(
            self.profile.affinity, self.profile.affinity_half_life
        ):
            if item := self.reader.find_existing_item(item_id, self.now):
                total_weight += abs(weight)
                if item.creator:
                    creators[item.creator] += weight
                for tag in item.tags:
                    tags[tag] += weight
        return (
            {creator: weight / total_weight for creator, weight in creators.items()},
            {tag: weight / total_weight for tag, weight in tags.items()},
        )

    @cached_property
    def _penalties(self) -> DecayedCounts:
        penalties: dict[str, float] = defaultdict(float)
        for item_id, weight in self._iter_weighted_user_counts(
            self.profile.penalties, self.profile.half_life
        ):
            penalties[item_id] += weight
        return penalties

    @cached_property
    def _decay_rate(self) -> float:
        return compute_decay_rate(self.profile.half_life)

    def _iter_weighted_user_counts(
        self, weights: Mapping[str, float], half_life: timedelta | None
    ) -> Iterator[tuple[str, float]]:
        for kind, weight in weights.items():
            signals = self.reader.store.get_latest_user_signals(
                self.user, kind, self.now, self.profile.memory
            )
            for item_id, count in count_with_decay(signals, half_life, self.now).items():
                yield item_id, weight * count
