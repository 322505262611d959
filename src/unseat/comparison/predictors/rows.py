"""Read labels and predictions, in an order that is independent of the input order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat import hashing
from unseat.comparison.predictors.options import PredictorOptions
from unseat.datasets.attributes import PREFIXES, Keys, select_attribute_fields
from unseat.datasets.population import UNIT, Population
from unseat.datasets.sampling_design import SamplingDesign, build_sampling_design
from unseat.datasets.time_blocks import TIME_NAMES, is_date
from unseat.errors import InputError, quote_value
from unseat.execution import Shards, Stream
from unseat.execution.partitions import LazyPayload
from unseat.execution.threads import map_in_threads
from unseat.parameters import Parameter
from unseat.results import Slice
from unseat.stats.outcomes import Floats
from unseat.tables import cells
from unseat.tables.batches import QUERY
from unseat.tables.distinct import count_prior_occurrences
from unseat.tables.part import ROW
from unseat.tables.table import Field, Table

LABEL, KEY = "label", "\0key"
ATTRIBUTE_COLUMNS = pl.selectors.starts_with(*PREFIXES)
NO_KEYS = np.zeros(0, np.uint64)
LABEL_NAMES = (LABEL, "y_true", "target", "actual", "y")
PERSON_ID_COLUMNS = [
    f"{role}_id" for role in ("customer", "account", "client", "member", "subscriber", "patient")
]
CLASS_LABEL_ALIASES = {"yes": "1", "no": "0", "y": "1", "n": "0", "t": "1", "f": "0"}


@dataclass(frozen=True)
class Predictions:
    """One shard's rows with nonzero weight, sorted by unit."""

    label: Floats
    scores: list[Floats]  # the champion's first
    query_attributes: LazyPayload  # where QUERY is the row's number
    unit: Keys
    weight: Floats
    slices: dict[Slice, NDArray[np.intp]]
    groupings: dict[str, Keys]


class PredictionHoldout(NamedTuple):
    """All rows, partitioned by unit."""

    shards: Shards[Predictions]
    sampling_design: SamplingDesign
    dropped_row_count: int


def read_predictions(
    table: Table, columns: Mapping[str, str], population: Population, options: PredictorOptions
) -> PredictionHoldout:
    """Read the label and each model's column, into one shard if `options` sort all rows."""
    is_unit_configured = bool(population.unit)
    population = _infer_default_unit(population, table, over_time=not options.is_classification)
    label = _find_label_column(table, columns)
    parse_labels = _parse_class_labels if options.is_classification else _parse_regression_labels
    parse_scores = partial(
        _parse_predictions, probabilities=options.needs_probabilities, sparse=options.drop_missing
    )
    scores = {f"score {name}": Field(column, parse_scores) for name, column in columns.items()}
    optional = {k: f for k, f in population.get_optional_fields().items() if table.has_column(k)}
    excluded = [label, *columns.values(), *optional, population.unit, population.weight]
    fields = {LABEL: Field(label, parse_labels), **scores} | select_attribute_fields(
        table, filter(None, excluded), units=not is_unit_configured, scan=False, per_query=False
    )
    chunks = table.read_chunks(fields | population.get_required_fields() | optional)
    engine, score_keys = table.engine, list(scores)
    id_keys = [key for key in (UNIT, *optional) if key in chunks.fields]
    if options.global_sort_option:
        input_shards: Shards[pl.DataFrame] = engine.parallelize([pl.concat(chunks, rechunk=True)])
    else:
        input_shards = _shuffle_by_key(chunks.map(partial(_add_partition_key, id_keys)).to_shards())
    tables = input_shards.map(lambda rows: rows.drop_nulls(score_keys).rename({ROW: QUERY}))
    row_count = _count_validated_rows(tables, table.name, options)
    if options.is_classification:
        tables = tables.map(lambda rows: rows.with_columns(pl.col(LABEL).clip(0)))
    design = build_sampling_design(population, tables)
    if design.blocks and len(tables) > 1:  # time blocks are known only after a full pass
        tables = _shuffle_by_key(tables.map(partial(_add_time_block_key, design)))
    shards = tables.map(partial(_build_predictions, design, id_keys, score_keys)).persist()
    dropped_row_count = input_shards.aggregate(len) - row_count if options.drop_missing else 0
    return PredictionHoldout(shards, design, dropped_row_count)


def _find_label_column(table: Table, model_columns: Mapping[str, str]) -> str:
    """Return the label's name in `table`. Raise if it is ambiguous, or also a model's column."""
    label, *others = [name for name in LABEL_NAMES if table.has_column(name)] or [LABEL]
    others = [name for name in others if name != "y" and name not in model_columns.values()]
    column = table.resolve_column(label)
    if others and LABEL not in table.renamed:
        raise InputError(
            t"{table.name} has both {column!r} and {table.resolve_column(others[0])!r}. "
            t"Select the label column with {Parameter('columns', {'label': 'NAME'})}."
        )
    if column in map(table.resolve_column, model_columns.values()):
        raise InputError(f"{column!r} is both the label and a model. Name another column.")
    return label


def _count_validated_rows(
    tables: Shards[pl.DataFrame], table_name: str, options: PredictorOptions
) -> int:
    """Return the row count. Raise if it is 0, or if class labels are not of two classes."""
    row_count, labels = tables.aggregate(
        lambda rows: (rows.height, {value for value in (-1, 0, 1) if (rows[LABEL] == value).any()})
    )
    if not row_count:
        raise InputError(
            t"No row has every model's prediction, so {Parameter('missing', 'drop')} leaves none."
        )
    if options.is_classification and labels not in ({0, 1}, {-1, 1}):
        raise InputError(
            f"The labels of {table_name} are {', '.join(map(str, sorted(labels)))}. "
            "Both classes are required: 1 for positive cases, and 0 for negative ones."
        )
    return row_count


def _add_time_block_key(design: SamplingDesign, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.Series(KEY, design.compute_unit_keys(rows, NO_KEYS)))


def _add_partition_key(id_keys: Sequence[str], rows: pl.DataFrame) -> pl.DataFrame:
    """Add KEY: the hash of the row's first non-null id, or else of its content."""
    hashes: list[pl.Expr | pl.Series] = [
        pl.when(pl.col(key).is_not_null()).then(pl.col(key).hash()) for key in id_keys
    ]
    if all(rows[key].has_nulls() for key in id_keys):
        hashes.append(rows.drop(ROW, *id_keys, ATTRIBUTE_COLUMNS).hash_rows())
    return rows.with_columns(pl.coalesce(*hashes).alias(KEY))


def _shuffle_by_key(keyed: Stream) -> Shards[pl.DataFrame]:
    shards = keyed.engine.shuffle(KEY, {KEY: keyed}, is_uniform=True)
    return shards.map(lambda shard: shard[KEY].drop(KEY))


def _build_predictions(
    design: SamplingDesign, id_keys: Sequence[str], score_keys: Sequence[str], rows: pl.DataFrame
) -> Predictions:
    attributes = rows.drop(LABEL, *score_keys)
    row_keys = hashing.compute_row_hashes(rows.drop(QUERY, *id_keys, ATTRIBUTE_COLUMNS))
    if QUERY in design.unit_columns:
        has_no_id = np.ones(rows.height, bool)
        for key in id_keys:
            has_no_id &= rows[key].is_null().to_numpy()
        row_keys = _disambiguate_keys(row_keys, has_no_id)
    unit, order = design.sort_by_unit(attributes, row_keys)
    if not (weight := design.compute_weights(attributes).take(order)).all():
        unit, order, weight = unit[weight > 0], order[weight > 0], weight[weight > 0]
    label, *scores = map_in_threads(
        lambda key: rows[key].to_numpy().take(order), [LABEL, *score_keys]
    )
    attributes = attributes[order]
    return Predictions(
        label=label,
        scores=scores,
        query_attributes=LazyPayload(attributes.drop(ATTRIBUTE_COLUMNS)),
        unit=unit,
        weight=weight,
        slices=design.find_slice_rows(attributes),
        groupings=design.attributes.compute_groupings(attributes, unit),
    )


def _infer_default_unit(population: Population, table: Table, over_time: bool) -> Population:
    """Default the unit to user or session, else time if `over_time`, else a person or query id."""
    if population.unit or any(map(table.has_column, population.get_optional_fields())):
        return population
    candidate_columns = chain(
        map(table.resolve_column, TIME_NAMES if over_time else ()),
        _find_date_columns(table) if over_time else (),
        map(table.resolve_column, [*PERSON_ID_COLUMNS, QUERY]),
    )
    return replace(population, unit=next(filter(None, candidate_columns), None))


def _find_date_columns(table: Table) -> Iterator[str]:
    fields = {
        column: Field(column, lambda stored: stored) for column in table.list_scalar_columns()
    }
    for column in table.read_chunks(fields).read_first_chunk():
        if is_date(cells.cast_scalars_to_text(column[:1])):
            yield column.name


def _disambiguate_keys(keys: Keys, has_no_id: NDArray[np.bool_]) -> Keys:
    """Give duplicate rows without an id distinct keys, because they are independent samples."""
    content_keys = keys if has_no_id.all() else keys[has_no_id]
    if np.diff(np.sort(content_keys)).all():
        return keys
    occurrence_indexes = count_prior_occurrences(content_keys)
    keys[has_no_id] = np.where(
        occurrence_indexes, hashing.mix_hashes(content_keys + occurrence_indexes), content_keys
    )
    return keys


def _parse_regression_labels(column: pl.Series) -> pl.Series:
    values = cells.parse_required_numbers(column)
    cells.reject_cells(column, values.abs() > 1e50, "is {}. Its magnitude must be at most 1e50.")
    return values


def _parse_predictions(column: pl.Series, probabilities: bool, sparse: bool) -> pl.Series:
    values = cells.parse_sparse_numbers(column)
    if not sparse:
        cells.require_non_null(
            values, t"Provide a number, or exclude such rows with {Parameter('missing', 'drop')}."
        )
    cells.reject_cells(column, values.abs() > 1e50, "is {}. Its magnitude must be at most 1e50.")
    if probabilities:
        message = "is {}, and log_loss and brier need probabilities. It must be from 0 to 1."
        cells.reject_cells(column, ~values.is_between(0, 1), message)
    return values


def _parse_class_labels(column: pl.Series) -> pl.Series:
    stored = column
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        stored = cells.cast_to_text(column).str.to_lowercase().replace(CLASS_LABEL_ALIASES)
    message = "is {}, and there are two classes. Write 1 for a positive case, and 0 for a negative."
    try:
        values = cells.parse_required_numbers(stored)
    except cells.InvalidCellError as error:
        cells.require_non_null(column)
        reason = message.format(quote_value(column[error.index]))
        raise cells.InvalidCellError(error.index, reason) from None
    cells.reject_cells(column, (values.abs() != 1) & (values != 0), message)
    return values
