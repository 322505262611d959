"""Sufficient statistics of a paired interval, as sums that merge across shards.

The first pass computes the estimate, and the second each unit's influence on it.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unseat.execution import Shards
from unseat.stats.influence import InfluenceProducts, Ratio
from unseat.stats.outcomes import (
    ROUNDING_TOLERANCE,
    Floats,
    RowSums,
    UnitSums,
    dot,
    find_run_starts,
)

GROUP_BITS = 11  # above 2,048 units, 2,048 hashed groups are resampled instead


class Totals(NamedTuple):
    """The sums of the first pass."""

    unit_count: int
    weight: float
    total: Floats  # by series

    @classmethod
    def from_unit_sums(cls, sums: UnitSums) -> Totals:
        return cls(len(sums), float(sums.weight.sum()), sums.total.sum(axis=1))


class InfluenceSums(NamedTuple):
    """The sums of the second pass. Each array has an element per series."""

    groups: list[UnitSums]  # each group's share of the weight, and its influence
    deviating_count: NDArray[np.int64]  # the number of units that differ from the estimate
    products: InfluenceProducts  # of one ratio per series
    share_squares: float
    share_cubes: float

    @classmethod
    def from_unit_sums(cls, sums: UnitSums, totals: Totals) -> InfluenceSums:
        # Grouping the units preserves the skewness of their sum.
        key = sums.key >> np.uint64(64 - GROUP_BITS if totals.unit_count > 1 << GROUP_BITS else 0)
        group_starts, share = find_run_starts(key), sums.weight / totals.weight
        influence = np.zeros((len(sums.total), len(group_starts)))
        series_count = len(sums.total)
        deviating_count = np.zeros(series_count, np.int64)
        shape = (series_count, 1, 1)
        products = InfluenceProducts(np.zeros(shape), np.zeros(shape), np.zeros(shape[:2]))
        for series, total in enumerate(sums.total):
            ratio = Ratio(total, sums.weight, totals.total[series], totals.weight)
            influence[series] = np.add.reduceat(ratio.influence, group_starts)
            is_deviating = np.abs(ratio.influence) > share * ROUNDING_TOLERANCE
            deviating_count[series] = np.count_nonzero(is_deviating)
            for stacked, part in zip(products, InfluenceProducts.from_ratios([ratio]), strict=True):
                stacked[series] = part
        grouped = UnitSums(key[group_starts], np.add.reduceat(share, group_starts), influence)
        squares = share**2
        return cls([grouped], deviating_count, products, float(squares.sum()), dot(squares, share))

    @property
    def delta_variance(self) -> Floats:
        """Each series' variance by the delta method."""
        return self.products.delta_covariance[:, 0, 0]


class Moments(NamedTuple):
    """The sums of both passes, and the row-level sums."""

    totals: Totals
    influence_sums: InfluenceSums
    rows: RowSums | None


def compute_moments[Key: Hashable](shards: Shards[Mapping[Key, UnitSums]]) -> dict[Key, Moments]:
    """Return the moments of each key whose `UnitSums` is not empty."""
    metadata = shards.aggregate(
        lambda sums_by_key: {k: ({len(s.total)}, s.rows) for k, s in sums_by_key.items()}
    )
    if len(shards) > 1:
        shards = _shuffle_by_unit(
            shards, {key: max(counts) for key, (counts, _) in metadata.items()}
        )
    totals = shards.aggregate(
        lambda sums_by_key: {
            k: Totals.from_unit_sums(sums) for k, sums in sums_by_key.items() if len(sums)
        }
    )
    influence_by_key = shards.aggregate(
        lambda sums_by_key: {
            k: InfluenceSums.from_unit_sums(sums, totals[k])
            for k, sums in sums_by_key.items()
            if len(sums)
        }
    )
    return {
        key: Moments(totals[key], influence_sums, metadata[key][1])
        for key, influence_sums in influence_by_key.items()
    }


def _shuffle_by_unit[Key: Hashable](
    shards: Shards[Mapping[Key, UnitSums]], series: Mapping[Key, int]
) -> Shards[Mapping[Key, UnitSums]]:
    """Shuffle the partial sums of each unit into one shard, and merge them."""
    # Not a lazy import, because Spark pickles the nested functions with the globals that they use.
    import polars as pl

    layout = {key: (index, width) for index, (key, width) in enumerate(series.items())}
    max_series_count = max(series.values(), default=1)

    def to_frame(sums_by_key: Mapping[Key, UnitSums]) -> pl.DataFrame:
        empty = UnitSums(np.zeros(0, np.uint64), np.zeros(0), np.zeros((max_series_count, 0)))
        all_sums = [empty, *sums_by_key.values()]
        padded = [
            np.pad(sums.total, ((0, max_series_count - len(sums.total)), (0, 0)))
            for sums in all_sums
        ]
        return pl.DataFrame(
            {
                "set": np.repeat(
                    [0, *(layout[key][0] for key in sums_by_key)], list(map(len, all_sums))
                ),
                "unit": np.concatenate([sums.key for sums in all_sums]),
                "weight": np.concatenate([sums.weight for sums in all_sums]),
                **{f"total {n}": series for n, series in enumerate(np.hstack(padded))},
            }
        )

    def from_frames(frames: Mapping[str, pl.DataFrame]) -> dict[Key, UnitSums]:
        rows = frames["sums"]
        set_index, unit, weight = (column.to_numpy() for column in rows[:, :3])
        total, order = rows[:, 3:].to_numpy().T, np.argsort(set_index, kind="stable")
        rows_by_set = np.split(order, np.cumsum(np.bincount(set_index, minlength=len(layout))))
        return {
            key: UnitSums.from_parts(
                [UnitSums(unit[indices], weight[indices], total[:width].take(indices, axis=1))]
            )
            for key, (index, width) in layout.items()
            if len(indices := rows_by_set[index])
        }

    streams = {"sums": shards.map(to_frame)}
    return shards.engine.shuffle("unit", streams, is_uniform=True).map(from_frames).persist()
