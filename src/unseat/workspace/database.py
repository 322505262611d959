"""The ledger's database back ends, SQLite and PostgreSQL, and their write locking."""

import json
import re
import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from unseat.errors import InputError, import_extra
from unseat.options import StrPath
from unseat.parameters import Parameter
from unseat.results import serialize
from unseat.tables.write import create_directory
from unseat.workspace.locks import AdvisoryLock, FileLock

BUSY_TIMEOUT_SECONDS = 60  # for another process to finish writing
ENGINE_OPTIONS: dict[str, Any] = {
    "poolclass": sql.NullPool,
    "json_serializer": lambda body: json.dumps(serialize(body)),
}


@dataclass(frozen=True)
class SQLite:
    """The file `ledger.sqlite` in a workspace directory."""

    directory: Path

    def __str__(self) -> str:
        return str(self.directory)

    @property
    def exists(self) -> bool:
        return (self.directory / "ledger.sqlite").exists()

    def connect(self) -> sql.Connection:
        create_directory(self.directory)
        url = sql.URL.create("sqlite", database=str(self.directory / "ledger.sqlite"))
        options = {"timeout": BUSY_TIMEOUT_SECONDS, "isolation_level": None}
        engine = sql.create_engine(url, connect_args=options, **ENGINE_OPTIONS)
        # A commit deletes the journal, and only EXTRA syncs that deletion.
        pragmas = "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON"
        sql.event.listen(engine, "connect", lambda connection, _: connection.executescript(pragmas))
        return engine.connect()

    def begin(self, connection: sql.Connection, writing: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    def prepare(self, connection: sql.Connection) -> None:
        """Prepare the database for the first migration. SQLite needs nothing."""

    def open_lock(self) -> FileLock:
        create_directory(self.directory)
        return FileLock(self.directory / "lock.sqlite")

    def read_clock(self) -> float:
        return time.time()


@dataclass(frozen=True, repr=False)
class PostgreSQL:
    """A dedicated schema in a PostgreSQL database, to avoid conflicts with the user's tables."""

    url: sql.URL
    schema: str
    directory = None
    exists = True

    def __str__(self) -> str:
        url = self.url
        host = f"{url.host or ''}{f':{url.port}' if url.port else ''}"
        return f"postgresql://{host}/{url.database or ''}?schema={self.schema}"

    def connect(self) -> sql.Connection:
        import_extra("psycopg", "postgres")
        connection = sql.create_engine(
            self.url, isolation_level="READ COMMITTED", **ENGINE_OPTIONS
        ).connect()
        connection.exec_driver_sql(f'SET search_path TO "{self.schema}"')
        connection.commit()
        return connection

    def begin(self, connection: sql.Connection, writing: bool) -> None:
        if writing:
            connection.exec_driver_sql(
                "SELECT set_config('synchronous_commit', 'on', true) "
                "WHERE current_setting('synchronous_commit') = 'off'"
            )
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{BUSY_TIMEOUT_SECONDS}s'")
            connection.exec_driver_sql(
                f"SELECT pg_advisory_xact_lock({self._compute_lock_key('writing')})"
            )

    def prepare(self, connection: sql.Connection) -> None:
        if not sql.inspect(connection).has_schema(self.schema):  # needs no CREATE privilege
            connection.exec_driver_sql(f'CREATE SCHEMA "{self.schema}"')

    def open_lock(self) -> AdvisoryLock:
        return AdvisoryLock(self.connect(), self._compute_lock_key("turn"))

    def read_clock(self) -> float:
        with self.connect() as connection:
            query = "SELECT extract(epoch FROM clock_timestamp())"
            return float(connection.exec_driver_sql(query).scalar_one())

    def _compute_lock_key(self, purpose: str) -> int:
        return zlib.crc32(f"unseat {purpose} {self.schema}".encode())


type Database = SQLite | PostgreSQL


def resolve_database(workspace: StrPath) -> Database:
    """Return the database for a directory or a URL. Error messages never include the URL."""
    if not (
        isinstance(workspace, str) and re.search(r"://|\b(host|dbname|password) ?=", workspace)
    ):
        return SQLite(Path(workspace))
    try:
        url = sql.make_url(workspace)
    except sql.exc.ArgumentError, ValueError:
        url = None
    # An unescaped @ in a password would put the rest of the password in the host.
    if not url or not url.drivername.startswith("postgres") or workspace.count("@") > 1:
        raise InputError(
            t"{Parameter('workspace')} must be a directory, or a URL such as "
            t"postgresql://user@host/database. Escape any @ in a password as %40, or put the "
            t"password in PGPASSWORD."
        )
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema := str(url.query.get("schema", "unseat"))):
        raise InputError(
            "The workspace's schema may contain only lowercase letters, digits and _. Rename it."
        )
    return PostgreSQL(url.set("postgresql+psycopg").difference_update_query(["schema"]), schema)
