"""Columns that no option names: alternative units, and slices for the default harm scan.

Their fields have keys with a prefix (`ID_PREFIX`, `DATE_PREFIX`, `SCAN_PREFIX`). To use alternative
units in an analysis:

    # Unless `unit` is set, add to `attributes` a text column `ID_PREFIX + name` for each id and
    # `DATE_PREFIX + name` for each date. For a Table, `select_attribute_fields` finds them.
    design = build_sampling_design(population, attributes)
    groupings = design.attributes.compute_groupings(attributes, outcomes.unit)
    SliceOutcomes(outcomes, groupings=groupings)

`attributes` must be in the order of `outcomes`. `evaluate_hypothesis` then adjusts `low` and adds
the `unit_choice` check.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat import hashing
from unseat.datasets import time_blocks
from unseat.errors import InputError
from unseat.results import Slice
from unseat.stats.power import MIN_UNIT_COUNT
from unseat.tables import cells
from unseat.tables.batches import QUERY
from unseat.tables.distinct import factorize_rows
from unseat.tables.slices import NO_VALUE
from unseat.tables.table import Field, Table

type Keys = NDArray[np.uint64]

ID_PREFIX, DATE_PREFIX, SCAN_PREFIX = PREFIXES = "\0id ", "\0date ", "\0scan "
VARIES = "\0varies"  # the value for a query whose rows differ, which rules the column out
MAX_SCANNED_VALUES = 20
MAX_DAYS = 20_000
SAMPLE_ROWS = 1_000

ID_NAME = re.compile(
    r"(^| )(id|uuid|guid|uid|key|hash)$|^id |^((user|visitor|customer|account|client|member|"
    r"subscriber|patient|session|visit|household|tenant|cookie|store|shop) ?(id|no|number|name)?|"
    r"email|ip|(device|anon|anonymous|org|group|item|product)id)$"
)
# Weights, labels, scores and free text. Slicing by an outcome would show regression to the mean.
UNSCANNED_NAME = re.compile(
    r"\b(weight|count|n|num|freq|frequency|traffic|volume|searches|impression|view|request|label|"
    r"relevance|relevant|rel|grade|rating|click|clicked|score|rank|position|ndcg|mrr|text|title|"
    r"description|narrative|accepted|selected|suggested|suggestion|autocomplete|typed)s?\b"
)


def select_attribute_fields(
    table: Table, excluded: Iterable[str], *, units: bool, scan: bool, per_query: bool
) -> dict[str, Field]:
    """Return the fields of the columns that may be alternative units or scanned slices.

    Args:
        table: Its first rows rule columns out. `Attributes` decides on the rest from all rows.
        excluded: The roles and columns that have another use.
        units: Whether to select id and date columns.
        scan: Whether to select columns with few values.
        per_query: Whether a column must be constant within each query.
    """
    used = set(map(table.resolve_column, excluded))
    columns = [column for column in table.list_scalar_columns() if column not in used]
    if not columns or not (units or scan):
        return {}
    fields = {f" {column}": Field(column, lambda stored: stored) for column in columns}
    if per_query:
        fields[QUERY] = Field(QUERY, cells.parse_ids)
    sample = table.read_chunks(fields).read_first_chunk().head(SAMPLE_ROWS)
    selected = {}
    for column in columns:
        values = _convert_to_text(sample[f" {column}"])
        if per_query and sample.select(QUERY, values).n_unique() > sample[QUERY].n_unique():
            continue
        prefix = classify_column(column, values.drop_nulls())
        if prefix and (scan if prefix == SCAN_PREFIX else units):
            selected[prefix + column] = Field(column, _convert_to_text)
    return selected


def classify_column(column: str, values: pl.Series) -> str | None:
    """Return the prefix for a column, from its name and some non-null text `values`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).lower().strip()
    if ID_NAME.search(words):
        return ID_PREFIX
    numbers = values.cast(pl.Float64, strict=False).drop_nulls()
    is_duration = words == "time" and (numbers.abs() < time_blocks.MIN_EPOCH_TIMESTAMP).any()
    has_time_name = time_blocks.is_time_name(column) and not is_duration
    if has_time_name or (len(values) and time_blocks.is_date(values[:1])):
        return DATE_PREFIX
    if UNSCANNED_NAME.search(words) or (numbers != numbers.floor()).any():
        return None
    return SCAN_PREFIX if values.n_unique() <= MAX_SCANNED_VALUES else None


def _convert_to_text(stored: pl.Series) -> pl.Series:
    """Convert without validation: a column that no option names must not cause an error."""
    values = cells.cast_scalars_to_text(stored.dt.date() if stored.dtype == pl.Datetime else stored)
    return values.replace("", None) if values.str.len_bytes().min() == 0 else values


def _get_values(key: str, attributes: pl.DataFrame) -> pl.Series:
    """Return an attribute's values, with timestamps reduced to days."""
    values = attributes[key]
    if key.startswith(DATE_PREFIX) and not (values == VARIES).any():
        days = time_blocks.extract_days("timestamp", values.drop_nulls())
        if days is not None:
            return values.clone().scatter(values.is_not_null().arg_true(), days)
    return values.fill_null(NO_VALUE) if key.startswith(SCAN_PREFIX) else values


class ValueSample(NamedTuple):
    """Enough of an attribute's distinct values to classify it. Mergeable across shards."""

    values: set[str]
    varying_shards: int


def sample_attribute_values(attributes: pl.DataFrame) -> dict[str, ValueSample]:
    """Return one shard's sample of each prefixed column of `attributes`."""
    samples = {}
    for key in attributes.columns:
        if key.startswith(PREFIXES):
            values = _get_values(key, attributes).drop_nulls()
            limit = 1 + (MAX_DAYS if key.startswith(DATE_PREFIX) else MAX_SCANNED_VALUES)
            unique = values.head(SAMPLE_ROWS).unique()
            unique = unique if len(unique) >= limit else values.unique()
            samples[key] = ValueSample(set(unique.head(limit)), int((values == VARIES).any()))
    return samples


@dataclass(frozen=True)
class Attributes:
    """The attributes that qualify over all shards."""

    groupings: Mapping[str, Mapping[str, int]]  # by key: each day's block, or empty for no blocks
    scanned: tuple[Slice, ...]

    @classmethod
    def from_samples(cls, samples: Mapping[str, ValueSample]) -> Attributes:
        groupings: dict[str, Mapping[str, int]] = {}
        scanned: list[Slice] = []
        for key, (values, varying_shards) in samples.items():
            if varying_shards:
                continue
            if key.startswith(SCAN_PREFIX):
                if 1 < len(values) <= MAX_SCANNED_VALUES:
                    scanned += [(key.removeprefix(SCAN_PREFIX), value) for value in sorted(values)]
            elif len(values) >= MIN_UNIT_COUNT:
                groupings[key] = _assign_blocks(values) if key.startswith(DATE_PREFIX) else {}
        return cls(groupings, tuple(scanned))

    def compute_groupings(self, attributes: pl.DataFrame, default_unit: Keys) -> dict[str, Keys]:
        """Return each row's key under each alternative unit. A null keeps its `default_unit`."""
        groupings = {}
        for key, blocks in self.groupings.items():
            values = _get_values(key, attributes)
            if blocks:
                keys = values.replace_strict(blocks, default=0, return_dtype=pl.UInt64).to_numpy()
            else:
                # Mixing makes them distinct from the default keys.
                keys = hashing.mix_hashes(hashing.hash_ids(values.fill_null("")))
            groupings[key.partition(" ")[2]] = np.where(values.is_null(), default_unit, keys)
        return groupings

    def find_scanned_rows(self, attributes: pl.DataFrame) -> dict[Slice, NDArray[np.intp]]:
        """Return the rows of each scanned slice that has any in this shard."""
        rows: dict[Slice, NDArray[np.intp]] = {}
        for column in dict(self.scanned):
            values = _get_values(SCAN_PREFIX + column, attributes)
            codes, first_rows = factorize_rows(values)
            for code, value in enumerate(values.gather(first_rows)):
                rows[column, value] = np.flatnonzero(codes == code)
        return rows


def _assign_blocks(days: set[str]) -> Mapping[str, int]:
    """Return blocks of consecutive days, as `--unit` does, if they make at least 10 units."""
    if len(days) <= MAX_DAYS and round(len(days) ** 0.5) >= MIN_UNIT_COUNT:
        with suppress(InputError):  # days that cannot be ordered are units themselves
            return time_blocks.assign_time_blocks("", days)[0]
    return {}
