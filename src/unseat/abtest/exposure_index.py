"""Each exposed user's arm and first exposure time, in a hash table that events are matched with."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest.arm_resolution import ArmLabel, ArmResolver
from unseat.abtest.counting import Keys, compute_user_keys, partition_by_kind
from unseat.abtest.users import TIME, USER
from unseat.hashing import sort_hashes
from unseat.stats.outcomes import find_run_starts

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so distinct keys have distinct hashes
MAX_HASH = 2**64 - 1
LABEL_BITS = 8
MIN_TIME = -(2**54)  # microseconds; below any valid time, and it leaves room for LABEL_BITS
MIN_SLOTS_PER_USER = 3
MAX_LAG = 15 * 3_600_000_000  # microseconds; more than the offset of any time zone
HASH, LABEL, LAG = "hash", "label", "lag"

type Hashes = NDArray[np.uint64]
type Times = NDArray[np.int64]
type Mask = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class ExposureRules:
    """How exposures select users and events."""

    arms: ArmResolver
    start: datetime | None
    is_in_log: bool  # users without an exposure then count as having no arm
    enrols_inactive_users: bool = False  # those last exposed before `start`, with no later event
    sample_share: float = 1.0  # of users, whose lags are kept

    @property
    def start_time(self) -> int:
        """`start` in microseconds since 1970."""
        return int(pl.Series([self.start]).dt.epoch("us")[0]) if self.start else MIN_TIME

    def is_sampled(self, hashes: Hashes) -> Mask:
        """Return whether the lags of each user are kept."""
        return hashes <= np.uint64(min(int(self.sample_share * MAX_HASH), MAX_HASH))


class Matches(NamedTuple):
    """The exposure of each event's user."""

    label_codes: NDArray[np.uint8]  # into `ExposureIndex.labels`
    is_included: Mask  # whether the user is analyzed
    is_before: Mask  # whether the event precedes the user's first exposure
    lags: pl.DataFrame  # HASH, LABEL and LAG of the sampled users' events within MAX_LAG


@dataclass(frozen=True)
class ExposureIndex:
    """The exposures of one shard. `keys`, `first_times` and `label_codes` have a value per user."""

    rules: ExposureRules
    rows: pl.DataFrame
    labels: list[ArmLabel]  # the last has no arm: it is for users in two arms, or in none
    keys: Keys
    first_times: Times
    label_codes: NDArray[np.uint8]
    # The user index and label code of each exposure that enrols its user.
    enrolments: tuple[NDArray[np.intp], NDArray[np.uint8]]
    slots: Hashes  # pairs of a hash, and the first time packed with the label code
    slot_shift: int

    def match_events(self, keys: Keys, times: Times) -> Matches:
        """Look up the user of each event."""
        hashes = hash_keys(keys)
        entries = self._probe_slots(hashes)
        is_exposed = entries[:, 0] == hashes
        default = self.rules.start_time << LABEL_BITS | len(self.labels) - 1
        packed = np.where(is_exposed, entries[:, 1].view(np.int64), default)
        label_codes = packed.astype(np.uint8)
        first_times = np.right_shift(packed, LABEL_BITS, out=packed)
        rows = np.flatnonzero(is_exposed & self.rules.is_sampled(hashes))
        lags = times[rows] - first_times[rows]
        is_near = (abs(lags) <= MAX_LAG) & (first_times[rows] >= self.rules.start_time)
        rows = rows[is_near]
        return Matches(
            label_codes,
            np.ones(len(keys), bool) if self.rules.is_in_log else is_exposed,
            times < first_times,
            pl.DataFrame({HASH: hashes[rows], LABEL: label_codes[rows], LAG: lags[is_near]}),
        )

    def iterate_enrolments(self, end: datetime) -> Iterator[tuple[ArmLabel, bool, Keys]]:
        """Yield user keys by label, and by whether they entered between the start and `end`."""
        users, label_codes = self.enrolments
        times = self.first_times[users]
        is_early = (times >= self.rules.start_time) & (times < pl.Series([end]).dt.epoch("us")[0])
        for code, keys in partition_by_kind(self.keys[users], 2 * label_codes + is_early).items():
            yield self.labels[code // 2], bool(code % 2), keys

    def _probe_slots(self, hashes: Hashes) -> Hashes:
        """Return the entry at which linear probing for each hash ends. Entries are sorted."""
        indices = (hashes >> np.uint64(self.slot_shift)).view(np.int64)
        pairs = self.slots.view(np.complex128).ravel()  # one gather reads both halves of a slot
        entries = pairs.take(indices)
        pending = np.flatnonzero(entries.view(np.uint64)[::2] < hashes)
        indices, hashes = indices.take(pending), hashes.take(pending)
        while len(pending):
            indices += 1
            entries[pending] = probed = pairs.take(indices)
            remaining = np.flatnonzero(probed.view(np.uint64)[::2] < hashes)
            pending, indices, hashes = pending[remaining], indices[remaining], hashes[remaining]
        return entries.view(np.uint64).reshape(-1, 2)


def hash_keys(keys: Keys) -> Hashes:
    """Return a distinct hash, uniform in its high bits, for each distinct key."""
    hashes: Hashes = np.multiply(keys, HASH_MULTIPLIER, dtype=np.uint64, casting="unsafe")
    return hashes


def build_exposure_index(rows: pl.DataFrame, rules: ExposureRules) -> ExposureIndex:
    """Index `rows`, which hold all the exposures of their users.

    A user's arms are those logged from the start on or, if there are none, the last before it.
    """
    keys = compute_user_keys(rows[USER])
    order, hashes = sort_hashes(hash_keys(keys))
    codes, labels = _encode_labels(rows, rules.arms)
    codes, times = codes.take(order), rows[TIME].to_physical().to_numpy().take(order)
    starts = find_run_starts(hashes)
    users = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(hashes)))
    first_times = np.minimum.reduceat(times, starts)
    if rules.start:
        last_times = np.maximum.reduceat(times, starts)
        is_current = times >= np.minimum(last_times, rules.start_time)[users]
        users, codes, times = users[is_current], codes[is_current], times[is_current]
    label_codes = np.empty(len(starts), np.uint8)
    label_codes[users] = codes
    label_codes[users[label_codes[users] != codes]] = len(labels)
    if rules.start and not rules.enrols_inactive_users:
        users, codes = users[times >= rules.start_time], codes[times >= rules.start_time]
    return ExposureIndex(
        rules,
        rows,
        [*labels, ArmLabel(None)],
        keys.take(order.take(starts)),
        first_times,
        label_codes,
        (users, codes),
        *_build_slots(hashes.take(starts), first_times << LABEL_BITS | label_codes),
    )


def _encode_labels(
    rows: pl.DataFrame, arms: ArmResolver
) -> tuple[NDArray[np.uint8], list[ArmLabel]]:
    """Encode the rows' arms with only the labels in use, since each adds kinds of event."""
    if rows.is_empty():
        return np.zeros(0, np.uint8), []
    codes, labels = arms.encode_rows(rows, arms.compute_treated(rows[USER]))
    is_used = np.bincount(codes) > 0
    new_codes = (np.cumsum(is_used) - 1).astype(np.uint8)
    return new_codes.take(codes), [labels[code] for code in np.flatnonzero(is_used)]


def _build_slots(sorted_hashes: Hashes, values: Times) -> tuple[Hashes, int]:
    """Return an open-addressing table, and the shift from a hash to its first slot."""
    shift = 64 - (MIN_SLOTS_PER_USER * len(values) + 1).bit_length()
    ranks = np.arange(len(values))
    indices = (sorted_hashes >> np.uint64(shift)).view(np.int64)
    indices = np.maximum.accumulate(indices - ranks) + ranks
    slot_count = max(1 << 64 - shift, int(indices.max(initial=0)) + 1) + 1  # the last stays empty
    slots = np.full((slot_count, 2), MAX_HASH, np.uint64)
    slots[indices, 0], slots[indices, 1] = sorted_hashes, values.view(np.uint64)
    return slots, shift
