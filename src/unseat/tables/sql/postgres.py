"""PostgreSQL, through its ADBC driver, which decodes a binary COPY into Arrow."""

import math
import os
import re
from collections.abc import Generator
from itertools import compress
from typing import Any
from urllib.parse import unquote

import polars as pl

from unseat.errors import import_extra
from unseat.redaction import register_secret
from unseat.tables.sql.query import (
    Query,
    QueryError,
    add_casts,
    quote_identifier,
    validate_column_names,
)

CONNECT_TIMEOUT_SECONDS = 30
BATCH_BYTES = 8 << 20
MAX_STATEMENT_TIMEOUT_MS = 2**31 - 1
# libpq quotes a malformed URL's components in its errors, and they may be parts of the password.
VALID_LOCATION = re.compile(r"(?:[^@/?:]*(?::(?P<password>[^@/?]*))?@)?[^@]*")
INVALID_ESCAPE = re.compile(r"\s|%00|%(?![0-9A-Fa-f]{2})")
# The server casts other types to text. The driver would return most in their wire format.
NATIVE_TYPES = frozenset(
    {"smallint", "integer", "bigint", "real", "double precision", "boolean", "text", "bytea"}
    | {"character varying", "date", "timestamp with time zone", "timestamp without time zone"}
)


def fetch_batches(location: str, query: Query) -> Generator[pl.DataFrame]:
    """Yield the rows of `query`. `location` is the URL after its scheme."""
    url = _build_url(location)
    pyarrow = import_extra("pyarrow", "postgres")
    dbapi = import_extra("adbc_driver_postgresql.dbapi", "postgres")
    try:
        with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            query.cancel_callbacks.append(cursor.adbc_cancel)
            cursor.execute("BEGIN READ ONLY")
            if query.timeout_seconds:  # the server then stops even if it receives no cancellation
                timeout_ms = min(math.ceil(query.timeout_seconds * 1_000), MAX_STATEMENT_TIMEOUT_MS)
                cursor.execute(f"SET LOCAL statement_timeout = {timeout_ms}")
            # This prepares the text without executing it. The server prepares only one statement.
            names = cursor.adbc_execute_schema(query.text).names
            validate_column_names(names)
            type_names = _fetch_type_names(cursor, query.text, names)
            is_numeric = (type_name in ("numeric", "money") for type_name in type_names)
            query.numeric_columns.extend(compress(names, is_numeric))
            casts = list(map(_select_cast, type_names))
            cursor.adbc_statement.set_options(
                **{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)}
            )
            # The newline ends any comment before the parenthesis that the driver appends.
            cursor.execute(add_casts(query.text, names, casts) + "\n/**/")
            for batch in cursor.fetch_record_batch():
                columns = (getattr(column, "storage", column) for column in batch.columns)
                yield pl.DataFrame(pyarrow.record_batch(list(columns), names=names))
    except (dbapi.Error, pyarrow.ArrowException, OSError) as error:
        raise QueryError(_format_error(error)) from None


def _build_url(location: str) -> str:
    match = VALID_LOCATION.fullmatch(location)
    if not match or INVALID_ESCAPE.search(location):
        raise QueryError(
            "The database URL is malformed. Percent-encode each @, /, ?, % and space in its "
            "password and parameters, or put the password in PGPASSWORD."
        )
    for password in (match["password"] or "", *re.findall(r"password=([^&]*)", location)):
        register_secret(password)
        register_secret(unquote(password))
    if "connect_timeout=" not in location and "PGCONNECT_TIMEOUT" not in os.environ:
        separator = "&" if "?" in location else "?"
        location += f"{separator}connect_timeout={CONNECT_TIMEOUT_SECONDS}"
    return f"postgresql://{location}"


def _fetch_type_names(cursor: Any, text: str, names: list[str]) -> list[str]:
    """Return the columns' SQL types, which the Arrow schema does not always identify.

    The join's condition keeps `text` from running, and `coalesce` gives a domain's base type.
    """
    types = (f"pg_typeof(coalesce(q.{quote_identifier(name)}, NULL))::text" for name in names)
    cursor.execute(
        f"SELECT ARRAY[{', '.join(types)}] FROM (SELECT) AS t LEFT JOIN ({text}\n) AS q ON false"
    )
    return list(cursor.fetchall()[0][0])


def _select_cast(type_name: str) -> str | None:
    if type_name.endswith("[]"):
        return None if type_name.removesuffix("[]") in NATIVE_TYPES else "text[]"
    if type_name == "money":  # the driver returns a count of cents
        return "numeric"
    return None if type_name in NATIVE_TYPES or type_name == "numeric" else "text"


def _format_error(error: Exception) -> str:
    """Return the server's message, without the driver's prefix or its copy of the statement."""
    message = re.split(r"\n(?:LINE \d+:|Query was:)", str(error))[0]
    return re.sub(r"(?s)^.*?(?:ERROR:|\[libpq\](?!.*ERROR:))\s*", "", message)
