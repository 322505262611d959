"""A query, as a database driver receives it."""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unseat.errors import InputError, quote_value
from unseat.tables.locations import check_local_path

BATCH_ROWS = 100_000
MAX_QUERY_BYTES = 16 << 20
TERMINATOR = re.compile(r";(?=(?:\s|--[^\n]*+|/\*.*?\*/)*+\Z)", re.DOTALL)


class QueryError(Exception):
    """A failure of a query or its database. The caller adds the file's name to the message."""


@dataclass(frozen=True)
class Query:
    """One execution of a statement.

    Attributes:
        directory: A temporary directory for the result.
        timeout_seconds: The limit on connecting, executing and fetching together, or None.
        cancel_callbacks: Functions that interrupt the execution. The driver appends them.
        numeric_columns: The columns that hold numbers as text. The driver appends them.
    """

    text: str
    directory: Path
    timeout_seconds: float | None
    cancel_callbacks: list[Callable[[], object]] = field(default_factory=list)
    numeric_columns: list[str] = field(default_factory=list)


def read_statement(path: str) -> str:
    """Return the text of a `.sql` file without its final semicolon, so that it can be nested."""
    check_local_path(path, "A .sql input", "Use a local file.")
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_QUERY_BYTES + 1)
        if len(content) > MAX_QUERY_BYTES:
            raise InputError(f"{path} is over {MAX_QUERY_BYTES >> 20} MB. Write one SELECT in it.")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # a C driver would truncate the statement there
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    for match in TERMINATOR.finditer(text):
        if sqlite3.complete_statement(text[: match.end()]):  # not in a string or a comment
            return text[: match.start()]
    return text


def validate_column_names(names: Sequence[str]) -> None:
    """Raise unless the statement's result has columns, with distinct names."""
    if not names:
        raise QueryError("The statement is not a query. Write one SELECT.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise QueryError(f"{count} columns are named {quote_value(name)}. Rename them with AS.")


def quote_identifier(name: str) -> str:
    """Quote `name` for use in a statement."""
    return '"{}"'.format(name.replace('"', '""'))


def add_casts(text: str, names: Sequence[str], sql_types: Sequence[str | None]) -> str:
    """Return a query that casts each column of `text` to its entry in `sql_types`, if not None."""
    if not any(sql_types):
        return text
    identifiers = map(quote_identifier, names)
    columns = (
        f"CAST({identifier} AS {sql_type}) AS {identifier}" if sql_type else identifier
        for identifier, sql_type in zip(identifiers, sql_types, strict=True)
    )
    return f"SELECT {', '.join(columns)} FROM ({text}\n) AS unseat_query"
