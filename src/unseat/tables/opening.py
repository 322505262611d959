"""Opening a path, URL, frame or in-memory object as a `Table`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from unseat.errors import InputError, NoDataError, quote_values
from unseat.execution import Engine
from unseat.execution.embedded import EmbeddedEngine
from unseat.parameters import Parameter
from unseat.tables.columns import ROLES, get_column_aliases, normalize_column_name
from unseat.tables.decoding import STDIN, STDIN_NAME
from unseat.tables.files import open_file_parts, translate_read_errors
from unseat.tables.frames import open_memory_part
from unseat.tables.part import TableKind
from unseat.tables.remote import is_remote
from unseat.tables.sql import is_query_file
from unseat.tables.table import Table
lazy from unseat.tables.spark_frames import open_spark_part
lazy from unseat.tables.sql.opening import open_query_part


def open_table(
    source: Any,
    name: str,
    kind: TableKind,
    renamed: Mapping[str, str],
    engine: Engine,
    expected: Iterable[str] = (),
) -> Table:
    """Open `source`. Messages call it `name` unless it is a path.

    A header is recognized by the roles' aliases and by the column names in `expected`.
    """
    if isinstance(source, Table):
        return replace(source, renamed={**source.renamed, **renamed}, engine=engine)
    if is_query_file(source):
        name = os.fspath(source)
        engine.progress(f"running {name}")
        parts = [open_query_part(name, engine.database)]
    elif is_spark_frame(source) or (engine.name == "spark" and _is_hadoop_url(source)):
        if isinstance(engine, EmbeddedEngine):
            raise InputError(
                f"{name} is a Spark DataFrame, which only compare, split, and window cut, exclude "
                "and audit take. Write it to Parquet, or pass its toArrow()."
            )
        name = source if isinstance(source, str) else name
        parts = [open_spark_part(source, name, engine)]
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        parts = open_file_parts(name, kind, build_column_matcher(renamed, expected))
        name = STDIN_NAME if name == STDIN else name
    else:
        with translate_read_errors(name):
            parts = [open_memory_part(source, name, kind)]
    if not any(part.columns for part in parts):
        raise NoDataError(f"{name} is empty. Check that it was written in full.")
    return Table(name, parts, renamed, engine)


def build_column_matcher(
    renamed: Mapping[str, str], expected: Iterable[str] = ()
) -> Callable[[str], bool]:
    """Return a predicate for the column names by which a header is recognized."""
    aliases = (alias for role in ROLES for alias in get_column_aliases(role))
    known_names = {*map(normalize_column_name, [*renamed.values(), *expected]), *aliases}
    return lambda column: normalize_column_name(column) in known_names


def is_spark_frame(source: object) -> bool:
    """Return whether `source` is a Spark DataFrame, without importing Spark."""
    return type(source).__module__.startswith("pyspark.sql.") and hasattr(source, "sparkSession")


def _is_hadoop_url(source: object) -> bool:
    return isinstance(source, str) and "://" in source[:20] and not is_remote(source)


def check_renamed_columns(renamed: Mapping[str, str], tables: Sequence[Table]) -> None:
    """Raise if no table has a renamed column, instead of falling back to the role's aliases."""
    parts = (part for table in tables for part in table.parts)
    columns = dict.fromkeys(c for part in parts for c in part.list_columns(renamed.values()))
    for role, name in renamed.items():
        if normalize_column_name(name) not in map(normalize_column_name, columns):
            raise InputError(
                t"{Parameter('columns', {role: name})} names a column that no input has; they "
                t"have {quote_values(columns, 12)}."
            )
