"""Running a `.sql` input on its database, once."""

import os
import re
import weakref
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from threading import Event, Thread

import polars as pl

from unseat.errors import InputError, NoDataError
from unseat.options import StrPath
from unseat.parameters import Parameter
from unseat.tables.frames import open_lazy_part
from unseat.tables.part import Part
from unseat.tables.sql import duckdb, postgres, sqlite
from unseat.tables.sql.query import Query, QueryError, read_statement
from unseat.tables.sql.spool import BatchFile, scan_batches, write_batch
from unseat.tables.temporary_files import create_temporary_copy
from unseat.tables.times import parse_duration_option

URL_VARIABLE = "UNSEAT_DATABASE_URL"
TIMEOUT_VARIABLE = "UNSEAT_QUERY_TIMEOUT"
CANCEL_TIMEOUT_SECONDS = 2
DATABASE_URL = re.compile(r"(?P<scheme>[a-z]+)(?:\+\w+)?://(?P<location>.*)", re.DOTALL)
FILE_DRIVERS = {"sqlite": sqlite.fetch_batches, "duckdb": duckdb.fetch_batches}

type Driver = Callable[[Query], Generator[pl.DataFrame]]


def open_query_part(
    source: str, database: StrPath | None, default_timeout: timedelta | None = None
) -> Part:
    """Run the query in the file `source`, and open a temporary copy of its result.

    Raises:
        NoDataError: If the query returns no rows.
        InputError: If it fails or times out, even after returning rows.
    """
    text = read_statement(source)
    driver = _select_driver(source, os.fspath(database or os.environ.get(URL_VARIABLE, "")))
    configured = os.environ.get(TIMEOUT_VARIABLE)
    timeout = parse_duration_option(TIMEOUT_VARIABLE, configured) if configured else default_timeout
    directory = create_temporary_copy(source, "result")
    directory.mkdir()
    query = Query(text, Path(directory), timeout.total_seconds() if timeout else None)
    try:
        files = _run_query(driver, query)
        rows = scan_batches(files) if files else None
    except (QueryError, OSError, pl.exceptions.PolarsError) as error:
        cause = " ".join(str(error).split()).removesuffix(".")
        raise InputError(f"The query in {source} failed: {cause}.") from None
    if rows is None:
        raise NoDataError(f"{source} returned no rows. Check its filters and its database.")
    part = open_lazy_part(rows, source)
    weakref.finalize(part.read, id, directory)  # the files must exist for as long as `part.read`
    return part


def _select_driver(source: str, url: str) -> Driver:
    """No message quotes `url`, since the password of a malformed URL cannot be located."""
    parameter = Parameter("database")
    if not url:
        raise InputError(t"{source} needs a database. Pass {parameter}, or set {URL_VARIABLE}.")
    match = DATABASE_URL.fullmatch(url.strip())
    scheme, location = match.groups() if match else ("", "")
    if scheme in ("postgresql", "postgres"):
        return partial(postgres.fetch_batches, location)
    if scheme not in FILE_DRIVERS or not location.startswith("/"):
        raise InputError(
            t"The database of {source} is not a supported URL. Write {parameter} or {URL_VARIABLE} "
            t"as postgresql://USER@HOST/NAME, sqlite:///PATH or duckdb:///PATH."
        )
    path = Path(location[1:]).expanduser()
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(
            f"The database of {source}, {path}, is not a file. Check the path: an absolute one "
            f"follows four slashes, as in {scheme}:////data/events.db."
        )
    return partial(FILE_DRIVERS[scheme], path)


def _run_query(driver: Driver, query: Query) -> list[BatchFile]:
    """Spool the result in a daemon thread, since a driver may block in C indefinitely."""
    result: Future[list[BatchFile]] = Future()
    is_cancelled = Event()

    def spool_result() -> None:
        files: list[BatchFile] = []
        try:
            with closing(driver(query)) as batches:
                for batch in batches:
                    if is_cancelled.is_set():
                        raise QueryError("It was cancelled.")
                    if batch.height:
                        files.append(write_batch(batch, len(files), query))
            result.set_result(files)
        except BaseException as error:
            result.set_exception(error)

    def cancel_query() -> None:
        for callback in query.cancel_callbacks:
            with suppress(Exception):  # the connection may have closed
                callback()

    Thread(target=spool_result, daemon=True).start()
    try:
        if not wait([result], query.timeout_seconds).done:
            raise QueryError(
                f"It timed out after {query.timeout_seconds:g} s. Check the database, or increase "
                f"{TIMEOUT_VARIABLE}."
            )
        return result.result()
    finally:
        if not result.done():  # after the timeout, or Ctrl-C
            is_cancelled.set()
            Thread(target=cancel_query, daemon=True).start()  # it blocks if the server hangs
            wait([result], CANCEL_TIMEOUT_SECONDS)
