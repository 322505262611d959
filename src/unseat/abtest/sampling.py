"""A bounded sample of an event log's users, by hash, which screens it for defects in one pass."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import permutations
from operator import or_
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest.counting import Keys
from unseat.abtest.users import ARM, TIME, USER
from unseat.tables.times import MICROSECONDS_PER_DAY

MAX_ROWS = 15_000  # per signal, so that a rare signal is sampled at a higher rate
MAX_HASH = 2**32 - 1
HASH, VALUES = "hash", "values"
COLUMNS = HASH, USER, TIME, ARM, VALUES
MIN_REPEATING_USERS = 5
REPEAT_RATE_RATIO = 3

type Signal = str | None  # None stands for all signals that no metric reads


class CodedColumn(NamedTuple):
    """A column whose row i holds `names[codes[i]]`."""

    codes: NDArray[np.integer]
    names: Sequence[str | None]


class RepeatCounts(NamedTuple):
    """Sampled rows of one signal in one arm."""

    rows: int
    repeats: int
    repeating_users: int


class SignalSample(NamedTuple):
    """All the rows of one signal whose user's hash is under `limit`."""

    columns: NDArray[np.int64]  # COLUMNS by rows, with each arm as the hash of its name
    limit: int


class UserSampler:
    """Keeps the rows with the lowest user hashes. The result does not depend on the row order."""

    def __init__(self) -> None:
        self._blocks: dict[Signal, list[NDArray[np.int64]]] = defaultdict(list)
        self._limits: dict[Signal, int] = {}
        self._arm_names: dict[int, str] = {}

    def select_rows(
        self,
        keys: Keys,
        times: NDArray[np.int64],
        values: Sequence[pl.Series],
        arms: CodedColumn,
        signals: CodedColumn,
    ) -> dict[Signal, SignalSample]:
        """Sample one chunk, without the rows whose arm is None. It is thread-safe."""
        hashes = keys.astype(np.uint32)
        hashes += np.uint32(0x7F4A7C15)
        hashes *= np.uint32(0x9E3779B1)
        self._arm_names.update({hash(name): name for name in arms.names if name})
        arm_keys, samples = np.array([hash(name) if name else 0 for name in arms.names]), {}
        for signal in set(signals.names):
            limit = self._limits.get(signal, MAX_HASH)
            matches = (signals.codes == i for i, name in enumerate(signals.names) if name == signal)
            rows = np.flatnonzero((hashes < limit) & reduce(or_, matches))
            rows = rows[arm_keys.take(arms.codes.take(rows)) != 0]
            if not len(rows):
                continue
            limit = _compute_hash_limit(row_hashes := hashes.take(rows), limit)
            rows = rows[row_hashes < limit]
            columns = np.zeros((len(COLUMNS), len(rows)), np.int64)
            columns[0], columns[1], columns[2] = (
                array.take(rows) for array in (hashes, keys, times)
            )
            columns[3] = arm_keys.take(arms.codes.take(rows))
            if values:
                columns[4] = pl.DataFrame(values)[rows].hash_rows().to_numpy().view(np.int64)
            samples[signal] = SignalSample(columns, limit)
        return samples

    def add_rows(self, samples: Mapping[Signal, SignalSample]) -> None:
        """Merge the result of `select_rows`."""
        for signal, (columns, limit) in samples.items():
            self._limits[signal] = min(limit, self._limits.get(signal, MAX_HASH))
            self._blocks[signal].append(columns)
            if sum(block.shape[1] for block in self._blocks[signal]) > 1.5 * MAX_ROWS:
                self._compact_blocks(signal)

    def count_repeats(self) -> dict[tuple[Signal, str], RepeatCounts]:
        """Count the rows that repeat another in user, time and values, by signal and arm."""
        is_repeat = ~pl.struct(USER, TIME, VALUES).is_first_distinct()
        return {
            (signal, self._arm_names[arm]): RepeatCounts(*counts)
            for signal in self._blocks
            for arm, *counts in self._build_frame(signal)
            .with_columns(repeat=is_repeat)
            .group_by(ARM)
            .agg(pl.len(), pl.col("repeat").sum(), pl.col(USER).filter("repeat").n_unique())
            .rows()
        }

    def count_entries(self) -> dict[tuple[str, int], int]:
        """Count the users by arm and by the day of their first event."""
        if not self._blocks:
            return {}
        rows = pl.concat([self._build_frame(signal) for signal in self._blocks])
        entries = (
            rows.filter(pl.col(HASH) < min(self._limits.values()))
            .group_by(USER, ARM)
            .agg(pl.col(TIME).min() // MICROSECONDS_PER_DAY)
        )
        return {
            (self._arm_names[arm], day): count
            for arm, day, count in entries.group_by(ARM, TIME).len().rows()
        }

    def _compact_blocks(self, signal: Signal) -> NDArray[np.int64]:
        columns = np.concatenate(self._blocks[signal], axis=1)
        self._limits[signal] = _compute_hash_limit(columns[0], self._limits[signal])
        self._blocks[signal] = [columns.compress(columns[0] < self._limits[signal], axis=1)]
        return self._blocks[signal][0]

    def _build_frame(self, signal: Signal) -> pl.DataFrame:
        return pl.DataFrame(dict(zip(COLUMNS, self._compact_blocks(signal), strict=True)))


def find_repeated_signals(counts: Mapping[tuple[Signal, str], RepeatCounts]) -> set[Signal]:
    """Return the signals whose exact repeats are far more common in one arm than in another."""
    return {
        signal
        for ((signal, _), first), ((other_signal, _), second) in permutations(counts.items(), 2)
        if signal == other_signal
        and first.repeating_users >= MIN_REPEATING_USERS
        and first.repeats / first.rows > REPEAT_RATE_RATIO * second.repeats / second.rows + 0.001
    }


def _compute_hash_limit(hashes: NDArray[np.integer], limit: int) -> int:
    """Return the highest limit, up to `limit`, that at most MAX_ROWS of `hashes` are under."""
    if len(hashes) <= MAX_ROWS:
        return limit
    return min(limit, int(np.partition(hashes, MAX_ROWS)[MAX_ROWS]))
