"""The replayed sessions as a population: their units, their slices, and their queries."""

import numpy as np
import polars as pl

from unseat.backtest.keystrokes import SESSION_NUMBER, Keystrokes
from unseat.datasets import per_query
from unseat.datasets.attributes import DATE_PREFIX, ID_PREFIX, SCAN_PREFIX, classify_column
from unseat.datasets.log import (
    HAS_SESSION_ID,
    KEY,
    SEARCHES,
    SESSION,
    START,
    TIME,
    USER,
    Log,
    LogSchema,
    require_log_column,
)
from unseat.datasets.population import UNIT, Population
from unseat.parameters import Parameter
from unseat.results import QueryDelta, Slice
from unseat.stats.inference_config import InferenceConfig
from unseat.stats.outcomes import Floats, Outcomes, sum_by_group
from unseat.tables.batches import QUERY
from unseat.tables.distinct import Int64Array

SUBMITTED = "_submitted"  # a session's first query, as an index into the known queries
SEEN, PREFIX_LENGTH = "seen", "prefix_length"
MAX_SLICED_PREFIX_LENGTH = 10  # longer prefixes share one slice


def resolve_attribute_columns(population: Population, log: Log) -> dict[str, str]:
    """Return the log's column for each attribute that units and slices need.

    `log` is a sample of the window, which rules columns out of the harm scan.
    """
    option = t"{Parameter('unit')} or {Parameter('slices')}"
    derived_slices = (SEEN, PREFIX_LENGTH) if log.schema is SEARCHES else (SEEN,)
    columns = {
        key: require_log_column(log, field.name, option)
        for key, field in population.get_required_fields().items()
        if field.name not in derived_slices
    }
    sliced = {column for key, column in columns.items() if key != UNIT}
    for column in sorted({*log.rows.columns} - {*log.schema.fields, KEY, START, HAS_SESSION_ID}):
        prefix = classify_column(column, log.rows[column].drop_nulls().cast(pl.String))
        if prefix == ID_PREFIX and not population.unit:
            columns[ID_PREFIX + column] = column
        elif prefix == SCAN_PREFIX and population.scan and column not in sliced:
            columns[SCAN_PREFIX + column] = column
    if USER in population.get_optional_fields() and USER in log.rows:
        columns[USER] = USER
    return columns


def build_session_attributes(
    schema: LogSchema,
    keystrokes: Keystrokes,
    columns: dict[str, str],
    seen: pl.Series | None,
    session_offset: int,
) -> pl.DataFrame:
    """Return a row per session of a time partition, numbered after `session_offset`.

    `seen` marks the known queries that were logged before the window began.
    """
    rows, number = keystrokes.sessions, pl.format("#{}", pl.col(SESSION_NUMBER) + session_offset)
    query = keystrokes.target[np.flatnonzero(np.diff(keystrokes.session, prepend=-1))]
    attributes = rows.select(
        (pl.coalesce(SESSION, number) if SESSION in rows else number).alias(QUERY),
        pl.col(START).alias(TIME),
        schema.target,
        pl.Series(SUBMITTED, query),
        *(pl.col(column).cast(pl.String).alias(key) for key, column in columns.items()),
    )
    if seen is None:
        return attributes
    seen_labels = pl.Series(f"slice {SEEN}", ["unseen", "seen"])
    return attributes.with_columns(seen_labels.gather(seen.gather(query).cast(pl.UInt32)))


def add_day_attribute(attributes: pl.DataFrame) -> pl.DataFrame:
    """Add each session's day, in days since 1970, as an alternative unit."""
    return attributes.with_columns(
        pl.col(TIME).dt.epoch("d").cast(pl.String).alias(DATE_PREFIX + TIME)
    )


def build_per_session_table(
    config: InferenceConfig, population: Population, attributes: pl.DataFrame, outcomes: Outcomes
) -> pl.DataFrame:
    """Return a row per challenger, metric and session."""
    named = population.restore_column_names(attributes.drop(SUBMITTED)).drop(SESSION, strict=False)
    return per_query.build_per_query_frame(config, named, outcomes).drop("weight")


def sum_by_query(attributes: pl.DataFrame, outcomes: Outcomes, query_count: int) -> Floats:
    """Return each known query's session count, and each model's sum on the first metric."""
    query = attributes[SUBMITTED].to_numpy()
    return np.array(
        [sum_by_group(query, values, query_count) for values in (None, *outcomes.values[:, 0])]
    )


def find_largest_query_deltas(
    config: InferenceConfig, known_queries: pl.Series, sums: Floats
) -> tuple[tuple[QueryDelta, ...], tuple[QueryDelta, ...]]:
    """Return the queries with the largest total losses and gains over their sessions."""
    count, *totals = sums[:, (submitted := np.flatnonzero(sums[0]))]
    means = Outcomes(submitted.view(np.uint64), count, (totals / count)[:, None])
    queries = known_queries.gather(submitted).to_frame(QUERY)
    candidates = per_query.find_delta_candidates(config.challengers, queries, means, count)
    return per_query.select_largest_deltas(candidates)


def compute_length_bands(keystrokes: Keystrokes) -> Int64Array:
    """Return each keystroke's band of prefix length."""
    return np.minimum(keystrokes.length, MAX_SLICED_PREFIX_LENGTH + 1)


def get_band_slice(band: int) -> Slice:
    """Return the slice of a band."""
    return PREFIX_LENGTH, f"{band}+" if band > MAX_SLICED_PREFIX_LENGTH else str(band)
