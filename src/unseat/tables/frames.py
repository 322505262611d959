"""Tables that are already in memory: Polars, pandas and Arrow frames, records and nested dicts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

import polars as pl

from unseat.errors import InputError, quote_value
from unseat.tables.columns import ROLES, normalize_column_name
from unseat.tables.nested_fields import find_nested_value, select_columns
from unseat.tables.part import CHUNK_ROWS, Part, TableKind

MAX_DICT_COLUMNS = 200


def open_memory_part(source: Any, name: str, kind: TableKind) -> Part:
    """Open a frame, a list of records, a dict of columns or a nested dict."""
    value_column = "label" if kind in ("labels", "training") else "score"
    if isinstance(source, pl.LazyFrame):
        return open_lazy_part(source, name)
    if type(source).__module__.partition(".")[0] == "pandas" and hasattr(source, "columns"):
        return _open_pandas_part(source, name)
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype"):  # not a Series
        return _open_eager_part(pl.DataFrame(source), name)
    if isinstance(source, Mapping):
        if _is_column_mapping(source, kind):
            return _open_eager_part(_build_frame_from_columns(source, name), name)
        if kind == "queries" and all(isinstance(text, str) for text in source.values()):
            columns = {"query_id": list(source), "query": list(source.values())}
            return _open_eager_part(_build_frame_from_columns(columns, name), name, noun="entry")
        rows = _build_frame_from_nested(source, name, value_column)
        return _open_eager_part(rows, name, noun="entry")
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        records = [record._asdict() if hasattr(record, "_asdict") else record for record in source]
        if all(isinstance(record, Mapping) for record in records):
            return _open_records_part(records, name)
    raise InputError(
        f"{name} cannot be read from this {type(source).__name__}. Pass a path, a Polars, pandas "
        f"or Arrow frame, a list of records, or a dict of the form "
        f"{{query: {{item: {value_column}}}}}."
    )


def open_lazy_part(rows: pl.LazyFrame, name: str) -> Part:
    """Open a query plan, which is run a chunk at a time."""
    schema = rows.collect_schema()

    def read(columns: list[str]) -> Iterable[pl.DataFrame]:
        return rows.select(select_columns(schema, columns)).collect_batches()

    return replace(_build_typed_part(schema, name, read), plan=rows)


def _open_eager_part(frame: pl.DataFrame, name: str, noun: str = "row") -> Part:
    def read(columns: list[str]) -> Iterable[pl.DataFrame]:
        return frame.select(select_columns(frame.schema, columns)).iter_slices(CHUNK_ROWS)

    return replace(_build_typed_part(frame.schema, name, read), row_noun=noun)


def _build_typed_part(
    schema: pl.Schema, name: str, read: Callable[[list[str]], Iterable[pl.DataFrame]]
) -> Part:
    return Part(
        name,
        schema.names(),
        read,
        has_nested_field=lambda path: bool(find_nested_value(schema, path)),
    )


def _open_records_part(records: list[Any], name: str) -> Part:
    """Take nested fields from the records, since Polars infers a struct's fields from a sample."""
    keys = dict.fromkeys(chain.from_iterable(records))
    frame = _build_frame_from_columns({key: [r.get(key) for r in records] for key in keys}, name)

    @cache
    def get_column(path: str) -> pl.Series:
        if path in frame:
            return frame[path]
        matches = (find_nested_value(record, path) for record in records)
        return _build_series(path, [match[1] if match else None for match in matches])

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        return pl.DataFrame(list(map(get_column, columns))).iter_slices(CHUNK_ROWS)

    return Part(
        name,
        frame.columns,
        read,
        "record",
        has_nested_field=lambda path: get_column(path).count() > 0,
    )


def _open_pandas_part(frame: Any, name: str) -> Part:
    """Convert only the columns that are read: the others may hold anything."""
    columns = [(level, frame.index.get_level_values(level)) for level in frame.index.names if level]
    columns = [pair for pair in columns if pair[0] not in frame.columns] + list(frame.items())
    cells = {str(key): column for key, column in columns}

    def convert_column(key: str) -> pl.Series:
        column = cells[key]
        has_intervals = "interval" in str(getattr(column.dtype, "categories", column).dtype)
        with suppress(ImportError, OverflowError, TypeError, ValueError):  # no PyArrow, or mixed
            series = None if has_intervals else pl.Series(key, column, nan_to_null=True)
            if series is not None and series.dtype != pl.Object:
                return series
        pairs = zip(column, column.isna(), strict=True)
        return _build_series(key, [None if is_missing else value for value, is_missing in pairs])

    def read(names: list[str]) -> Iterator[pl.DataFrame]:
        return pl.DataFrame([convert_column(key) for key in names]).iter_slices(CHUNK_ROWS)

    return Part(name, [str(key) for key, _ in columns], read)


def _is_column_mapping(source: Mapping[Any, Any], kind: TableKind) -> bool:
    """Return whether the keys are column names, not queries or prefixes, which may be any text."""
    if len(source) > MAX_DICT_COLUMNS:
        return False
    keys = {normalize_column_name(str(key)) for key in source}
    roles = {role for role, names in ROLES.items() if keys.intersection(names)}
    query_id_keys = keys.intersection(ROLES["query_id"]) - {"query"}
    return (
        bool(query_id_keys)
        or (kind == "table" and bool(roles & {"arm", "user_id"}))
        or (kind == "table" and bool(keys & {"itemid", "label", "ytrue", "propensity"}))
        or {"query", "timestamp"} <= roles
        or ("prefix" in roles and len(roles) > 1)
    )


def _build_frame_from_columns(columns: Mapping[Any, Any], name: str) -> pl.DataFrame:
    try:
        if any(isinstance(values, str | Mapping) for values in columns.values()):
            raise TypeError
        return pl.DataFrame([_build_series(str(key), values) for key, values in columns.items()])
    except TypeError, pl.exceptions.ShapeError:
        raise InputError(
            f"{name} names columns, but they are not lists of equal length. "
            "From pandas, write JSON with orient='records'."
        ) from None


def _build_frame_from_nested(
    nested: Mapping[Any, Any], name: str, value_column: str
) -> pl.DataFrame:
    lists = list(nested.values())
    has_scores = any(isinstance(items, Mapping) and items for items in lists)
    # A set has no order, so it is valid for labels but not for a ranking.
    invalid_types = (str, bytes) if value_column == "label" else (str, bytes, set, frozenset)
    for query, items in nested.items():
        is_valid = hasattr(items, "__len__") and not isinstance(items, invalid_types)
        if not is_valid or (len(items) and isinstance(items, Mapping) != has_scores):
            raise InputError(
                f"{name} has a {type(items).__name__} for query {quote_value(query)}. Give every "
                f"query a dict of the form {{item: {value_column}}}, or every query a list of "
                "items."
            )
        if not has_scores and any(isinstance(item, list | tuple | dict) for item in items):
            raise InputError(
                f"{name} has more than item ids in the list of query {quote_value(query)}. List "
                f"only ids, or give a dict of the form {{item: {value_column}}}."
            )
    queries = _build_series("query_id", list(nested))
    if not has_scores:
        return pl.DataFrame([queries, _build_series("items", [list(items) for items in lists])])
    rows = pl.DataFrame({"query_id": queries, "size": [len(items) for items in lists]})
    values = list(chain.from_iterable(items.values() for items in lists if items))
    return rows.select(pl.col("query_id").repeat_by("size").explode()).with_columns(
        _build_series("item_id", list(chain.from_iterable(lists))),
        _build_series(value_column, values),
    )


def _build_series(name: str, values: Any) -> pl.Series:
    """Build a column. Values of mixed types become text, which loses no digit of an id."""
    try:
        series = pl.Series(name, values)
        if series.dtype != pl.Object and series.dtype != pl.List(pl.Object):
            return series
    except TypeError, OverflowError, pl.exceptions.PolarsError:
        pass
    texts = [_stringify_value(value) for value in values]
    if len({type(text) for text in texts} - {type(None)}) > 1:  # lists mixed with scalars
        texts = [None if text is None else str(text) for text in texts]
    return pl.Series(name, texts)


def _stringify_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [None if element is None else str(element) for element in value]
    return None if value is None else str(value)
