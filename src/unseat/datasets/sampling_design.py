"""The sampling design: statistics over all shards that determine each row's unit and weight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat import hashing
from unseat.datasets.attributes import Attributes, Keys, ValueSample, sample_attribute_values
from unseat.datasets.population import DEFAULT_UNITS, UNIT, WEIGHT, Population
from unseat.datasets.time_blocks import assign_time_blocks, extract_days
from unseat.errors import IdSummary, InputError, quote_value, quote_values
from unseat.execution import Shards
from unseat.parameters import Parameter
from unseat.results import Slice
from unseat.stats.outcomes import Floats
from unseat.tables.batches import QUERY
from unseat.tables.slices import collect_slice_values, group_rows_by_slice, list_ordered_slices


@dataclass(frozen=True)
class SamplingDesign:
    """The global state that a shard needs to assign units and weights to its rows."""

    population: Population
    unit_columns: Sequence[str]  # the columns that give some row its unit, in order of preference
    blocks: Mapping[str, int]  # the key of each day's unit, if the unit is time
    block_days: int
    mix_factors: Mapping[Slice, float]  # weight multipliers that give the configured mix
    slices: Sequence[Slice]
    attributes: Attributes

    @property
    def unit_name(self) -> str:
        unit = self.population.unit
        if self.blocks:
            return f"{unit}, in blocks of {self.block_days:,}"
        return unit or ", else ".join(self.unit_columns)

    def compute_unit_keys(self, attributes: pl.DataFrame, row_keys: Keys) -> Keys:
        """Return each row's unit key: its user, else its session, else its entry in `row_keys`."""
        if self.blocks:
            days = extract_days(str(self.population.unit), attributes[UNIT])
            days = attributes[UNIT] if days is None else days
            return days.replace_strict(self.blocks, return_dtype=pl.UInt64).to_numpy()
        key = row_keys
        for offset, name in reversed(list(enumerate(self.unit_columns))):
            ids = attributes[name]
            column_keys = row_keys if name == QUERY else hashing.hash_ids(ids.fill_null(""))
            if offset:  # distinguishes user 7, session 7 and query 7
                column_keys = np.add(column_keys, offset)
            key = np.where(ids.is_null(), key, column_keys) if ids.has_nulls() else column_keys
        return key

    def sort_by_unit(
        self, attributes: pl.DataFrame, row_keys: Keys
    ) -> tuple[Keys, NDArray[np.intp]]:
        """Return the sorted unit keys, and the permutation that sorts the rows."""
        key = self.compute_unit_keys(attributes, row_keys)
        order, row_keys = hashing.sort_hashes(row_keys)  # for reproducible sums within a unit
        if self.unit_columns == [QUERY]:
            return row_keys, order
        unit_order, key = hashing.sort_hashes(key.take(order))
        return key, order.take(unit_order)

    def compute_weights(self, attributes: pl.DataFrame) -> Floats:
        """Return each row's weight, scaled to the configured mix."""
        weight = _get_input_weights(self.population, attributes)
        for key, rows in group_rows_by_slice(attributes, list(self.population.mix)).items():
            weight[rows] *= self.mix_factors.get(key, 0)
        return weight

    def find_slice_rows(self, attributes: pl.DataFrame) -> dict[Slice, NDArray[np.intp]]:
        """Return the row indexes of each slice that has rows in `attributes`."""
        return group_rows_by_slice(attributes, self.population.slices)


class _DesignCounts(NamedTuple):
    missing_ids: dict[str, IdSummary]
    unit_columns: set[str]
    days: set[str] | None
    has_weight: bool
    mix_weights: dict[Slice, float]
    slices: dict[str, set[str]]
    attributes: dict[str, ValueSample]


def build_sampling_design(population: Population, shards: Shards[pl.DataFrame]) -> SamplingDesign:
    """Aggregate the query attributes in `shards`. Raise on an invalid unit, weight or mix."""
    counts = shards.aggregate(partial(_count_shard, population))
    for column, missing_ids in counts.missing_ids.items():
        if missing_ids:
            raise InputError(
                t"{quote_value(column)} is not given for {missing_ids.count:,} of the holdout's "
                t"queries ({missing_ids!s}). Add a row for each to {Parameter('queries')}."
            )
    if not counts.has_weight:
        raise InputError(
            f"Every {quote_value(population.weight)} is 0. At least one must be positive."
        )
    mix_factors = _compute_mix_factors(population, counts.mix_weights)
    unit_columns = [name for name in (UNIT, *DEFAULT_UNITS, QUERY) if name in counts.unit_columns]
    blocks, block_days = (
        assign_time_blocks(str(population.unit), counts.days) if counts.days else ({}, 0)
    )
    attributes = Attributes.from_samples(counts.attributes)
    slices = list_ordered_slices(counts.slices)
    return SamplingDesign(
        population, unit_columns, blocks, block_days, mix_factors, slices, attributes
    )


def _compute_mix_factors(
    population: Population, weights: Mapping[Slice, float]
) -> dict[Slice, float]:
    """Return the multipliers that scale the observed `weights` to the configured mix."""
    factors: dict[Slice, float] = {}
    for column, shares in population.shares.items():
        present = sorted(value for (_, value), weight in weights.items() if weight)
        if unconfigured := [value for value in present if value not in shares]:
            raise InputError(
                t"{Parameter('mix')} gives no share for {column} {quote_values(unconfigured)}, "
                t"which the holdout has. Set a share for every value; 0 excludes it."
            )
        if absent := [value for value in shares if shares[value] and value not in present]:
            raise InputError(
                t"{Parameter('mix')} gives a share to {column} {quote_values(absent)}, and the "
                t"holdout has no such queries; it has {quote_values(present, 8)}. "
                t"Label such queries, or omit the value."
            )
        factors |= {(column, value): shares[value] / weights[column, value] for value in present}
    return factors


def _count_shard(population: Population, attributes: pl.DataFrame) -> _DesignCounts:
    configured_columns = {UNIT: population.unit, WEIGHT: population.weight}
    missing_ids = {
        name: IdSummary.from_ids(attributes[QUERY].filter(attributes[key].is_null()))
        for key, name in configured_columns.items()
        if name
    }
    unit_columns, is_unassigned = set(), pl.repeat(True, attributes.height, eager=True)
    default_columns = [name for name in (*DEFAULT_UNITS, QUERY) if name in attributes]
    for name in [UNIT] if population.unit else default_columns:
        if (is_unassigned & attributes[name].is_not_null()).any():
            unit_columns.add(name)
            is_unassigned &= attributes[name].is_null()
    days = extract_days(population.unit, attributes[UNIT].drop_nulls()) if population.unit else None
    weight = _get_input_weights(population, attributes)
    mix_rows = group_rows_by_slice(attributes, list(population.mix))
    return _DesignCounts(
        missing_ids,
        unit_columns,
        None if days is None else set(days.unique()),
        bool(weight.any()),
        {key: float(np.sort(weight[rows]).sum()) for key, rows in mix_rows.items()},
        collect_slice_values(attributes, population.slices),
        sample_attribute_values(attributes),
    )


def _get_input_weights(population: Population, attributes: pl.DataFrame) -> Floats:
    if population.weight:
        return attributes[WEIGHT].to_numpy(writable=True)
    return np.ones(attributes.height)
