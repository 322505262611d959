"""DuckDB, through its Arrow stream."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import polars as pl

from unseat.errors import import_extra
from unseat.tables.sql.query import (
    BATCH_ROWS,
    Query,
    QueryError,
    add_casts,
    quote_identifier,
    validate_column_names,
)

# Polars cannot import these types, or imports only their internal encoding.
TEXT_TYPES = frozenset(
    {"bignum", "bit", "enum", "geometry", "interval", "time with time zone", "uhugeint", "union"}
    | {"variant"}
)


def fetch_batches(path: Path, query: Query) -> Generator[pl.DataFrame]:
    """Yield the rows of `query` on the database file `path`."""
    pyarrow = import_extra("pyarrow", "duckdb")
    duckdb = import_extra("duckdb", "duckdb")
    settings = {"temp_directory": str(query.directory), "autoinstall_known_extensions": False}
    try:
        # Each direct connection to a file shares one instance, and must have the same settings.
        with duckdb.connect(":memory:", config=settings) as connection:
            query.cancel_callbacks.append(connection.interrupt)
            statements = connection.extract_statements(query.text)
            # A read-only database still permits COPY TO, EXPORT and ATTACH, which write files.
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise QueryError("It must have exactly one statement, which is a SELECT.")
            _attach_database(connection, path)
            relation = connection.sql(query.text)
            validate_column_names(relation.columns)
            casts = ["text" if dtype.id in TEXT_TYPES else None for dtype in relation.types]
            relation = connection.sql(add_casts(query.text, relation.columns, casts))
            yield from map(pl.DataFrame, relation.to_arrow_reader(BATCH_ROWS))
    except (duckdb.Error, pyarrow.ArrowException, OSError) as error:
        raise QueryError(str(error).partition("\n\nLINE ")[0]) from None


def _attach_database(connection: Any, path: Path) -> None:
    literal, identifier = str(path).replace("'", "''"), path.stem
    if identifier.lower() in ("main", "memory", "system", "temp"):  # reserved catalog names
        identifier += "_db"
    connection.execute(
        f"ATTACH '{literal}' AS {quote_identifier(identifier)} (READ_ONLY, TYPE duckdb)"
    )
    connection.execute(f"USE {quote_identifier(identifier)}")
    connection.execute("SET enable_progress_bar = false")  # it would write to stdout
