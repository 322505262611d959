"""SQLite, through the standard library.

A value's type is independent of its column. The ADBC driver fixes each column's type from the
first batch, and fails on a later value of another type, so it is not used.
"""

import sqlite3
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from types import NoneType
from typing import Any

import polars as pl

from unseat.errors import quote_value
from unseat.tables.sql.query import BATCH_ROWS, Query, QueryError, validate_column_names

BUSY_TIMEOUT_SECONDS = 30


def fetch_batches(path: Path, query: Query) -> Generator[pl.DataFrame]:
    """Yield the rows of `query` on the database file `path`. Each batch has its own dtypes."""
    uri = f"{path.resolve().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS)) as connection:
            query.cancel_callbacks.append(connection.interrupt)
            # A read-only connection still permits ATTACH and VACUUM INTO, which create files.
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            cursor = connection.execute(query.text)
            names = [column[0] for column in cursor.description or ()]
            validate_column_names(names)
            while rows := cursor.fetchmany(BATCH_ROWS):
                columns = zip(*rows, strict=True)
                yield pl.DataFrame(list(map(_build_column, names, columns, strict=True)))
    except sqlite3.Error as error:
        raise QueryError(str(error)) from None


def _build_column(name: str, values: Sequence[Any]) -> pl.Series:
    types = set(map(type, values)) - {NoneType}
    if len(types) < 2:
        return pl.Series(name, values)
    if bytes in types:
        raise QueryError(f"{quote_value(name)} mixes BLOBs with other types. CAST it to one type.")
    if str not in types and all(value is None or float(value) == value for value in values):
        return pl.Series(name, values, pl.Float64)
    texts = (str(v).removesuffix(".0") if isinstance(v, int | float) else v for v in values)
    return pl.Series(name, texts, pl.String)
