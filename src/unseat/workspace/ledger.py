"""The ledger: an ordered, append-only log of events."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sql
lazy from alembic import command, config, util

from unseat.clock import now
from unseat.errors import InputError
from unseat.options import StrPath
from unseat.parameters import Parameter
from unseat.workspace.database import resolve_database
from unseat.workspace.locks import LockLostError, RunLock

INITIAL_REVISION = "1"  # in migrations/versions
# A ledger is upgraded by the first event that an earlier release would misread, and no sooner.
REVISION_BY_KIND = {"labels": "2"}
REVISION_BY_BODY_KEY = {"session_gap_seconds": "3", "hashes_users": "3"}
KNOWN_REVISIONS = {INITIAL_REVISION, *REVISION_BY_KIND.values(), *REVISION_BY_BODY_KEY.values()}
LOCK_TIMEOUT_SECONDS, LOCK_POLL_SECONDS = 3_600, 0.1

EVENTS = sql.table(
    "events", sql.column("id"), sql.column("at"), sql.column("kind"), sql.column("body", sql.JSON)
)


@dataclass(frozen=True)
class Event:
    """A ledger entry. Events are ordered by `id`."""

    id: int
    at: datetime
    kind: str
    body: dict[str, Any]


type Append = Callable[[str, dict[str, Any]], Event]


class Ledger:
    """The ledger of a workspace, which is a directory or a PostgreSQL URL. It is created lazily."""

    def __init__(self, workspace: StrPath) -> None:
        self.workspace, self._database = workspace, resolve_database(workspace)
        self._lock: RunLock | None = None

    def __str__(self) -> str:
        """Return the workspace's location, without any password."""
        return str(self._database)

    @property
    def exists(self) -> bool:
        """Whether its database has been created."""
        return self._database.exists

    @property
    def default_store(self) -> str | None:
        """The default directory for frozen files. None for PostgreSQL."""
        directory = self._database.directory
        return str(directory / "windows") if directory else None

    def read_events(self) -> list[Event]:
        """Return every event, oldest first."""
        if not self._database.exists:
            return []
        with self._begin_transaction(writing=False) as connection:
            return _select_events(connection)

    @contextmanager
    def begin_append(self) -> Iterator[tuple[list[Event], Append]]:
        """Yield the events and an append function, within an exclusive write transaction."""
        with self._begin_transaction(writing=True) as connection:

            def append(kind: str, body: dict[str, Any]) -> Event:
                self.confirm_lock()
                revisions = {REVISION_BY_KIND.get(kind), *map(REVISION_BY_BODY_KEY.get, body)}
                for revision in filter(None, revisions):
                    _upgrade_schema(connection, str(self), revision)
                at = now()
                insert = EVENTS.insert().values(at=at.isoformat(), kind=kind, body=body)
                event_id = connection.execute(insert.returning(EVENTS.c.id)).scalar_one()
                return Event(event_id, at, kind, body)

            yield _select_events(connection), append

    @contextmanager
    def hold_run_lock(self) -> Iterator[None]:
        """Hold the workspace's run lock, waiting up to `LOCK_TIMEOUT_SECONDS` to acquire it."""
        with self._convert_errors():
            lock = self._database.open_lock()
        try:
            deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
            with self._convert_errors():
                while not lock.try_acquire():
                    if time.monotonic() > deadline:
                        raise InputError(f"Another run has held {self} for an hour. End it first.")
                    time.sleep(LOCK_POLL_SECONDS)
            self._lock = lock
            if self.exists:  # a run that has just lost the lock may have an append in progress
                with self._begin_transaction(writing=True):
                    self.confirm_lock()
            yield
        finally:
            self._lock = None
            lock.release()

    def confirm_lock(self) -> None:
        """Raise `InputError` if the lock that `hold_run_lock` acquired has been lost."""
        if self._lock:
            with self._convert_errors():
                self._lock.confirm_ownership()

    def read_clock(self) -> float:
        """Return the database's real time in epoch seconds, on which all machines agree."""
        with self._convert_errors():
            return self._database.read_clock()

    @contextmanager
    def _begin_transaction(self, writing: bool) -> Iterator[sql.Connection]:
        database = self._database
        with self._convert_errors(), database.connect() as connection:
            if _read_revision(connection) not in KNOWN_REVISIONS:
                database.begin(connection, writing=True)
                database.prepare(connection)
                _upgrade_schema(connection, str(self), INITIAL_REVISION)
                connection.commit()
            database.begin(connection, writing)
            yield connection
            connection.commit()

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except LockLostError as error:
            raise InputError(
                f"This run lost its lock on {self}: {error}. It has stopped, as another run may "
                "hold the lock now. Run it again."
            ) from None
        except (OSError, sqlite3.Error, sql.exc.DBAPIError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise InputError(
                t"The ledger of {self} cannot be used: {cause}. Check {Parameter('workspace')}, "
                t"its permissions and its free space; if it is corrupt, restore it from a backup."
            ) from None


def _select_events(connection: sql.Connection) -> list[Event]:
    rows = connection.execute(EVENTS.select().order_by(EVENTS.c.id))
    return [Event(row.id, datetime.fromisoformat(row.at), row.kind, row.body) for row in rows]


def _read_revision(connection: sql.Connection) -> str | None:
    if not sql.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _upgrade_schema(connection: sql.Connection, name: str, revision: str) -> None:
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "unseat.workspace:migrations")
    try:
        command.upgrade(settings, revision)
    except util.CommandError:
        raise InputError(f"{name} was written by a later unseat. Upgrade to open it.") from None
