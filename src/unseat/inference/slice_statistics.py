"""Aggregation of paired outcomes into the sufficient statistics of each slice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unseat.execution import Shards
from unseat.inference.verdicts import check_unit_count
from unseat.results import Check, Slice
from unseat.stats.inference_config import (
    REPORTED,
    InferenceConfig,
    RobustnessReasons,
    SliceOutcomes,
)
from unseat.stats.moments import Moments, compute_moments
from unseat.stats.outcomes import Floats, UnitSums

GROUPING_PREFIX = "unit "  # the prefix of the sums by an alternative unit


class RowTotals(NamedTuple):
    """Row-level counts and sums of one slice."""

    row_count: int
    values: Floats  # weighted sums, models x metrics
    wins: NDArray[np.int64]  # by series
    losses: NDArray[np.int64]
    max_losses: list[Floats]  # by shard, if the values are not scores


@dataclass(frozen=True)
class SliceStatistics:
    """The aggregated statistics of one slice."""

    slice: Slice
    row_totals: RowTotals
    moments: Mapping[str, Moments]  # reported and by robustness check, if they have units
    robustness_reasons: RobustnessReasons
    support: Sequence[int | None]
    groupings: Mapping[str, Moments]  # by column

    @property
    def unit_count(self) -> int:
        return self.moments[REPORTED].totals.unit_count

    def check_units(self, metric_index: int) -> Check:
        """Check the unit count, or that of the rarest class if the metric depends on one."""
        if self.support and (rarest := self.support[metric_index]) is not None:
            return check_unit_count(rarest, "independent units with the rarest kind of case")
        return check_unit_count(self.unit_count)


def aggregate_slices(
    config: InferenceConfig,
    shards: Shards[Mapping[Slice, SliceOutcomes]],
    slices: Sequence[Slice],
    robustness_reasons: RobustnessReasons,
    support: Mapping[Slice, Sequence[int | None]],
) -> list[SliceStatistics]:
    """Return the statistics of each distinct one of `slices` that has rows, in order."""
    shard_sums = shards.map(partial(_sum_outcomes, config)).persist()
    row_totals = shard_sums.aggregate(lambda shard: shard[0])
    moments = compute_moments(shard_sums.map(lambda shard: shard[1]))
    outcome_names = (REPORTED, *robustness_reasons)
    grouping_names = {name for _, name in moments if name.startswith(GROUPING_PREFIX)}
    return [
        SliceStatistics(
            slice=key,
            row_totals=row_totals[key],
            moments={name: moments[key, name] for name in outcome_names if (key, name) in moments},
            robustness_reasons=robustness_reasons,
            support=support.get(key, ()),
            groupings={
                name.removeprefix(GROUPING_PREFIX): moments[key, name]
                for name in grouping_names
                if (key, name) in moments
            },
        )
        for key in dict.fromkeys(slices)
        if key in row_totals
    ]


def _sum_outcomes(
    config: InferenceConfig, parts: Mapping[Slice, SliceOutcomes]
) -> tuple[dict[Slice, RowTotals], dict[tuple[Slice, str], UnitSums]]:
    row_totals, sums = {}, {}
    for key, part in parts.items():
        outcomes = part.outcomes.drop_zero_weights()
        if not len(outcomes.unit):
            continue
        gaps = config.compute_gains(outcomes)
        row_totals[key] = RowTotals(
            len(outcomes.unit),
            np.einsum("ijk,k", outcomes.values, outcomes.weight),
            np.array([np.count_nonzero(series > 0) for series in gaps]),
            np.array([np.count_nonzero(series < 0) for series in gaps]),
            [] if part.max_loss is None else [part.max_loss],
        )
        sums[key, REPORTED] = outcomes.sum_by_unit(gaps)
        for column, keys in part.groupings.items():
            rows_as_units = UnitSums(
                keys[part.outcomes.weight != 0], outcomes.weight, gaps * outcomes.weight
            )
            sums[key, GROUPING_PREFIX + column] = UnitSums.from_parts([rows_as_units])
        for name, robustness_outcomes in part.robustness_outcomes.items():
            rows = robustness_outcomes.drop_zero_weights()
            sums[key, name] = rows.sum_by_unit(config.compute_gains(rows))
    return row_totals, sums
