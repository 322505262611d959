"""One shard of an A/B test: the numerator and denominator of each user, by subgroup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unseat.results import Slice
from unseat.stats.inference_config import OVERALL_SLICE
from unseat.stats.outcomes import Floats, sum_by_group

type UserIndices = NDArray[np.intp]
NUMERATOR, DENOMINATOR = 0, 1  # indices into a Measure
NO_ARM, TWO_ARMS = -1, -2  # the arm indices of users who are in no arm, or in several


class SubgroupKey(NamedTuple):
    """A subgroup of users, and the metric to estimate on it."""

    metric: str
    slice: Slice
    arms: tuple[int, ...]
    upper_limit: tuple[int, float] | None = None  # NUMERATOR or DENOMINATOR, and its maximum
    pseudo_observation: tuple[float, float] | None = None  # its numerator and denominator
    numerator_only: bool = False  # every unit's denominator is then 1


class UserSums(NamedTuple):
    """Each user's numerator and denominator. For a mean, `weight` is 1, or 0 if undefined."""

    total: Floats
    weight: Floats

    def get_cappable_values(self, is_ratio: bool) -> list[Floats]:
        """Return the absolute numerators, and the denominators too if `is_ratio`."""
        return [np.abs(self.total), self.weight] if is_ratio else [np.abs(self.total)]

    def apply_caps(self, caps: Sequence[float | None]) -> UserSums:
        """Scale users down to `caps`. Both terms of a ratio scale alike, preserving its value."""
        scale, is_ratio = np.ones(len(self.total)), len(caps) > 1
        for values, cap in zip(self.get_cappable_values(is_ratio), caps, strict=True):
            if cap:
                scale = np.minimum(scale, cap / np.maximum(values, cap))
        return UserSums(self.total * scale, self.weight * scale if is_ratio else self.weight)


class RequestValues(NamedTuple):
    """The per-request values of a quantile metric, sorted by user."""

    values: Floats
    weight: Floats  # the request count of each user

    @classmethod
    def from_values(
        cls, values: Floats, user_indices: UserIndices, user_count: int
    ) -> RequestValues:
        return cls(
            values.take(np.argsort(user_indices)), sum_by_group(user_indices, None, user_count)
        )


type Measure = UserSums | RequestValues


@dataclass(frozen=True)
class UserSample:
    """The users of one shard."""

    arm: NDArray[np.integer]  # each user's arm index; the champion's is 0
    measures: Mapping[str, Sequence[Measure]]  # each metric's, and then any covariate's
    slices: Mapping[Slice, UserIndices] = field(default_factory=dict)
    ids: Any = None  # user IDs, for messages
    clusters: NDArray[np.int64] | None = None  # each user's unit, if that is not the user

    def get_members(self, key: Slice, arm: int) -> UserIndices:
        """Return the indices of the users of `arm` in the slice `key`."""
        if (key, arm) not in self._member_cache:
            if key == OVERALL_SLICE:
                self._member_cache[key, arm] = np.flatnonzero(self.arm == arm)
            else:
                rows = self.slices.get(key, np.zeros(0, np.intp))
                self._member_cache[key, arm] = rows[self.arm[rows] == arm]
        return self._member_cache[key, arm]

    def get_request_values(self, subgroup: SubgroupKey) -> Floats:
        """Return the request values of `subgroup`, ordered by user."""
        requests, users = self.measures[subgroup.metric][0], self._select_users(subgroup)
        assert isinstance(requests, RequestValues)
        counts = requests.weight.take(users).astype(np.intp)
        offsets = self._request_offsets[subgroup.metric].take(users) - np.cumsum(counts) + counts
        rows: UserIndices = np.arange(counts.sum()) + offsets.repeat(counts)
        return requests.values.take(rows)

    def compute_outcomes(self, subgroup: SubgroupKey, threshold: float | None) -> list[UserSums]:
        """Return the sums by unit of `subgroup`. Requests under `threshold` are counted."""
        users, outcomes = self._select_users(subgroup), []
        for measure in self.measures[subgroup.metric]:
            weight = measure.weight.take(users)
            if isinstance(measure, UserSums):
                outcomes.append(UserSums(measure.total.take(users), weight))
            elif threshold is None:
                outcomes.append(UserSums(weight * 0, weight * 0))
            else:
                user_indices = np.repeat(np.arange(len(users)), weight.astype(np.intp))
                is_below = self.get_request_values(subgroup) < threshold
                outcomes.append(UserSums(sum_by_group(user_indices, is_below, len(users)), weight))
        if self.clusters is not None:
            keys, unit = np.unique(self.clusters.take(users), return_inverse=True)
            outcomes = [
                UserSums(*(sum_by_group(unit, values, len(keys)) for values in sums))
                for sums in outcomes
            ]
        if subgroup.numerator_only:
            return [UserSums(outcomes[0].total, np.ones(len(outcomes[0].total)))]
        return outcomes

    def _select_users(self, subgroup: SubgroupKey) -> UserIndices:
        first, *others = (self.get_members(subgroup.slice, arm) for arm in subgroup.arms)
        users = np.concatenate([first, *others]) if others else first
        if subgroup.upper_limit is None:
            return users
        term_index, maximum = subgroup.upper_limit
        return users[np.abs(self.measures[subgroup.metric][0][term_index].take(users)) <= maximum]

    @cached_property
    def _member_cache(self) -> dict[tuple[Slice, int], UserIndices]:
        return {}

    @cached_property
    def _request_offsets(self) -> dict[str, UserIndices]:
        return {
            name: (np.cumsum(first.weight) - first.weight).astype(np.intp)
            for name, (first, *_) in self.measures.items()
            if isinstance(first, RequestValues)
        }
