"""The lock that makes runs on one workspace exclusive. The death of its process releases it."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sql

if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _try_lock(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


class LockLostError(OSError):
    """A lock that was acquired is no longer held."""


class FileLock:
    """A `flock`. Unlike SQLite's record locks, it survives the closing of another descriptor."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._descriptor = self._open_file()

    def try_acquire(self) -> bool:
        """Return False only if another run holds the lock. Any other failure raises."""
        if not self._is_current_file():  # it was replaced during the wait
            stale_descriptor, self._descriptor = self._descriptor, self._open_file()
            os.close(stale_descriptor)
        return _try_lock(self._descriptor)

    def confirm_ownership(self) -> None:
        if not self._is_current_file():
            raise LockLostError(f"{self._path} was deleted or replaced")

    def release(self) -> None:
        with suppress(OSError):
            _unlock(self._descriptor)  # a forked child shares the descriptor
        os.close(self._descriptor)

    def _open_file(self) -> int:
        return os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)

    def _is_current_file(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._path.stat())
        except FileNotFoundError:
            return False


class AdvisoryLock:
    """A PostgreSQL advisory lock, held by the session of `connection`."""

    def __init__(self, connection: sql.Connection, key: int) -> None:
        self._connection, self._key = connection, key

    def try_acquire(self) -> bool:
        """Return False only if another run holds the lock. Any other failure raises."""
        # The session is idle for most of a run. PostgreSQL has this setting from version 14.
        self._query_value(
            "SELECT set_config(name, '0', false) FROM pg_settings "
            "WHERE name = 'idle_session_timeout'"
        )
        return bool(self._query_value(f"SELECT pg_try_advisory_lock({self._key})"))

    def confirm_ownership(self) -> None:
        # After a disconnect, SQLAlchemy reconnects, so a query that succeeds proves nothing.
        try:
            is_held = self._query_value(
                "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND granted AND classid = 0 "
                f"AND objid = {self._key} AND pid = pg_backend_pid()"
            )
        except sql.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise LockLostError(f"its PostgreSQL session ended ({cause})") from None
        if not is_held:
            raise LockLostError(
                "its PostgreSQL session changed, as it does behind a pool in transaction mode"
            )

    def release(self) -> None:
        with suppress(sql.exc.SQLAlchemyError):
            self._connection.close()

    def _query_value(self, statement: str) -> object:
        with self._connection.begin():
            return self._connection.exec_driver_sql(statement).scalar()


type RunLock = FileLock | AdvisoryLock
