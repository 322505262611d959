"""`convert ubi`: from User Behavior Insights exports to click, query and event logs."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from unseat.conversion.documents import read_documents
from unseat.conversion.result import Conversion, RecordCounts, drop_rows
from unseat.conversion.ubi_clicks import REQUEST, build_click_log
from unseat.conversion.ubi_records import build_schema, flatten_records, resolve_users
from unseat.errors import InputError, quote_value
from unseat.options import OneOrMore
from unseat.parameters import Parameter
from unseat.render.progress import open_progress_reporter
from unseat.tables.files import list_local_files, translate_read_errors
from unseat.tables.write import check_output_path, create_directory, replace_file_atomically

DEFAULT_ATTRIBUTES = ("arm", "variant", "experiment_id", "device")
OUTPUT_COLUMNS = {
    "clicks.parquet": (REQUEST, "user_id", "query", "item_id", "position", "click"),
    "searches.parquet": (REQUEST, "user_id", "timestamp", "query"),
    "events.parquet": ("user_id", "timestamp", "signal", REQUEST, "item_id"),
}
RESERVED_NAMES = frozenset().union(
    *OUTPUT_COLUMNS.values(),
    ("application", "client_id", "session_id", "object", "ordinal", "hits", "offset"),
)


def convert_ubi(
    files: OneOrMore[str | os.PathLike[str]],
    *,
    out: str | os.PathLike[str],
    attributes: OneOrMore[str] = (),
    click_actions: OneOrMore[str] = "click",
    first_position: int | None = None,
    progress: bool = False,
) -> Conversion:
    """Convert UBI queries and events to clicks.parquet, searches.parquet and events.parquet.

    Args:
        files: Paths or globs of exports: bulk format, JSON Lines or search hits, plain or gzip.
        out: The output directory. It is created if its parent exists.
        attributes: Fields of `query_attributes` or `event_attributes` to copy, each as `FIELD`
            or `COLUMN=FIELD`.
        click_actions: The values of `action_name` that are clicks in the click log.
        first_position: The ordinal of the first result, 0 or 1, for requests with no hit list.
        progress: Whether to print progress to standard error.

    Returns:
        The row count of each file, and the records dropped by cause.

    Example:
        ```python
        conversion = unseat.convert_ubi("ubi.ndjson.gz", out="logs", attributes="arm=ranker")
        print(conversion.counts["clicks"].dropped)
        ```
    """
    if first_position not in (None, 0, 1):
        raise InputError(t"{Parameter('first_position')} is {first_position!r}. Use 0 or 1.")
    configured = _parse_attributes(_list_strings(attributes))
    fields = {name: name for name in DEFAULT_ATTRIBUTES} | configured
    sources, output_directory = _list_strings(files), Path(out)
    _validate_output_directory(output_directory, sources)
    with open_progress_reporter(progress) as report_progress:
        records, record_counts = _read_records(sources, fields, report_progress)
        columns = [name for name in ("application", *fields) if records[name].count()]
        if missing := [field for column, field in configured.items() if column not in columns]:
            raise InputError(
                t"No record has {quote_value(missing[0])} in query_attributes or event_attributes. "
                t"Correct {Parameter('attributes', flag='--attribute')}."
            )
        report_progress(f"Joining {records.height:,} queries and events")
        records = resolve_users(records)
        searches, query_counts = _select_searches(records, columns)
        events, event_counts = _select_events(records)
        del records
        actions = [action.lower() for action in _list_strings(click_actions)]
        clicks, click_counts = build_click_log(searches, events, actions, first_position)
        tables = clicks, searches, _build_event_log(searches, events, columns)
        outputs = {
            output_directory / name: table.select(*required, *columns)
            for (name, required), table in zip(OUTPUT_COLUMNS.items(), tables, strict=True)
        }
        report_progress(f"Writing to {output_directory}")
        _write_tables(output_directory, outputs)
    return Conversion(
        files={str(path): table.height for path, table in outputs.items()},
        counts={
            "records": record_counts,
            "queries": query_counts,
            "events": event_counts,
            **click_counts,
        },
    )


def _list_strings(values: OneOrMore[str | os.PathLike[str]]) -> list[str]:
    paths = [values] if isinstance(values, str | os.PathLike) else values
    return [os.fspath(path) for path in paths]


def _parse_attributes(attributes: Sequence[str]) -> dict[str, str]:
    """Return the field of each output column."""
    fields = {}
    for attribute in attributes:
        column, _, field = attribute.partition("=")
        if not column or column in RESERVED_NAMES or field in ("object", "position"):
            raise InputError(
                t"{Parameter('attributes', attribute, '--attribute')} has an empty or reserved "
                t"name. Write COLUMN=FIELD, with another column name."
            )
        fields[column] = field or column
    return fields


def _validate_output_directory(directory: Path, sources: Sequence[str]) -> None:
    if directory.is_dir():
        for name in OUTPUT_COLUMNS:
            check_output_path(directory / name, sources)
    elif directory.exists():
        raise InputError(t"{directory} is a file. Pass a directory as {Parameter('out')}.")
    else:
        check_output_path(directory, sources)


def _read_records(
    sources: Sequence[str], fields: Mapping[str, str], report_progress: Callable[[str], None]
) -> tuple[pl.DataFrame, RecordCounts]:
    paths: list[Path] = []
    for source in sources:
        with translate_read_errors(source):
            paths += list_local_files(source)
    chunks, record_count, schema = [], 0, build_schema(fields)
    for path in paths:
        for documents in filter(len, read_documents(path, schema)):
            chunks.append(flatten_records(documents, fields))
            record_count += documents.height
            report_progress(f"{record_count:,} records read; reading {path}")
    if chunks:
        is_unrecognized = pl.all_horizontal(pl.col("signal", "query", REQUEST).is_null())
        records, counts = drop_rows(pl.concat(chunks), {"not_ubi": is_unrecognized})
        if records.height:
            return records, counts
    raise InputError(
        f"No record of {', '.join(sources) or 'the input'} has query_id, user_query or "
        "action_name. Export the indexes ubi_queries and ubi_events."
    )


def _select_searches(
    records: pl.DataFrame, attribute_columns: Sequence[str]
) -> tuple[pl.DataFrame, RecordCounts]:
    """Return a row per search. One search may log several records, such as one for its facets."""
    queries = records.filter(pl.col("signal").is_null()).sort("timestamp", maintain_order=True)
    # Without a query id, only records with equal timestamps are the same search.
    time_key = pl.when(pl.col(REQUEST).is_null()).then("timestamp")
    key = pl.struct(REQUEST, "user_id", "query", time_key)
    queries = queries.with_row_index("search_index")
    queries = queries.with_columns(pl.col("search_index").first().over(key))
    queries = queries.with_columns(
        pl.col(name).fill_null(pl.col(name).drop_nulls().first().over("search_index"))
        for name in attribute_columns
        if queries[name].has_nulls()
    )
    has_time, has_hits = pl.col("timestamp").is_not_null(), pl.col("hits").is_not_null()
    is_superseded = ~has_hits & (has_hits & has_time).any().over("search_index")
    hits_key = pl.col("hits").list.join("\0")
    is_repeated = ~pl.struct("search_index", hits_key, has_time).is_first_distinct()
    return drop_rows(
        queries,
        {
            "no_timestamp": ~has_time,
            "empty_query": pl.col("query").is_null(),
            "duplicate": is_superseded | is_repeated,
        },
    )


def _select_events(records: pl.DataFrame) -> tuple[pl.DataFrame, RecordCounts]:
    return drop_rows(
        records.drop("hits", "offset").drop_nulls("signal"),
        {
            "no_timestamp": pl.col("timestamp").is_null(),
            "duplicate": ~pl.struct(pl.all()).is_first_distinct(),
        },
    )


def _build_event_log(
    searches: pl.DataFrame, events: pl.DataFrame, attribute_columns: Sequence[str]
) -> pl.DataFrame:
    """Return the events, and a `request` per search so that users with no click are counted."""
    key = [REQUEST, "user_id"]
    attributes = searches.select(*key, *attribute_columns).unique().unique(key, keep="none")
    events = events.join(attributes, key, how="left", suffix="\0", maintain_order="left")
    events = events.with_columns(pl.coalesce(name, f"{name}\0") for name in attribute_columns)
    columns = [*OUTPUT_COLUMNS["events.parquet"], *attribute_columns]
    requests = searches.with_columns(signal=pl.lit("request"))
    log = pl.concat([requests.select(columns), events.select(columns)])
    return log.sort("timestamp", maintain_order=True)


def _write_tables(directory: Path, tables: Mapping[Path, pl.DataFrame]) -> None:
    """Write every table to a temporary file before any of them replaces its target."""
    try:
        create_directory(directory)
    except OSError as error:
        raise InputError(
            f"{directory} cannot be created: {error.strerror}. Write elsewhere."
        ) from error
    with ExitStack() as stack:
        for path, table in tables.items():
            table.write_parquet(stack.enter_context(replace_file_atomically(path)))
