"""The feed's SQLite file: its format, and every statement that is run on it.

Times are microseconds since 1970, and ids are text. The caller holds `lock` during each use.
"""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

from unseat.errors import InputError

APPLICATION_ID, FORMAT = int.from_bytes(b"feed"), 1
BUSY_TIMEOUT_SECONDS = 60  # for another process to finish writing
ROWS_PER_STATEMENT = 200  # a third faster than one statement per row
BULK_LOAD_ROWS = 50_000
MIN_TIMESTAMP = -(2**62)

TABLES = [
    """items (created_at INTEGER NOT NULL, id TEXT NOT NULL, is_integer INTEGER NOT NULL,
        creator TEXT, tags TEXT NOT NULL, PRIMARY KEY (created_at, id)) WITHOUT ROWID""",
    "signals (user TEXT NOT NULL, item TEXT NOT NULL, kind TEXT NOT NULL, at INTEGER NOT NULL)",
    """experiments (id TEXT NOT NULL, started_at INTEGER, began INTEGER NOT NULL,
        terms TEXT NOT NULL)""",
]
ITEM_INDEXES = [
    "UNIQUE INDEX items_by_id ON items (id)",
    "INDEX items_by_creator ON items (creator, created_at, id, is_integer) WHERE "
    "creator IS NOT NULL",
]
SIGNAL_INDEXES = {
    "signals_by_user": "signals (user, kind, at, item)",
    "signals_by_kind": "signals (kind, at, item)",
}

type ItemKey = tuple[int, str, int]  # the creation time, the id, and whether that is an integer
type Row = Sequence[Any]


class Period(NamedTuple):
    """A time range of an experiment in which no user changes arm."""

    started_at: int | None  # as configured
    start_time: int  # the column `began`
    config_json: str  # the column `terms`


class Store:
    """One connection to a feed."""

    def __init__(self, path: Path | None) -> None:
        self.lock, self.name = RLock(), f"The feed {path or 'in memory'}"
        try:
            self._db = sqlite3.connect(
                path.absolute() if path else ":memory:",
                timeout=BUSY_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise self.convert_error(error) from error
        try:
            self._initialize_database()
        except BaseException:
            self._db.close()
            raise

    def _initialize_database(self) -> None:
        execute = self._db.execute
        # Each commit is synced. EXTRA equals FULL in WAL mode, and also covers the file's creation.
        for setting in ("synchronous = EXTRA", "fullfsync = ON", "cache_size = -65536"):
            self._set_pragma(setting)
        with self.begin_write():
            file_header = [
                execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version")
            ]
            if file_header == [0, 0] and not execute("SELECT 1 FROM sqlite_master").fetchall():
                for definition in (*(f"TABLE {table}" for table in TABLES), *ITEM_INDEXES):
                    execute(f"CREATE {definition}")
                self._index_signals()
                execute(f"PRAGMA application_id = {APPLICATION_ID}")
                execute(f"PRAGMA user_version = {FORMAT}")
            elif file_header[0] != APPLICATION_ID:
                raise InputError(
                    f"{self.name} is a database of another application. Pass another path."
                )
            elif file_header[1] > FORMAT:
                raise InputError(
                    f"{self.name} was written by a later unseat version. Upgrade unseat."
                )
        self._set_pragma("journal_mode = WAL")

    def _set_pragma(self, setting: str) -> None:
        """Retry while the file is busy: a change of `journal_mode` ignores the busy timeout."""
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        with self.lock_for_read():
            while True:
                try:
                    self._db.execute(f"PRAGMA {setting}")
                    return
                except sqlite3.OperationalError as error:
                    is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                    if not is_busy or time.monotonic() > deadline:
                        raise
                time.sleep(0.01)

    def close(self) -> None:
        self._db.close()

    def convert_error(self, error: sqlite3.Error) -> InputError:
        """Convert an SQLite error to an `InputError`."""
        if "closed" in str(error):
            return InputError(f"{self.name} is closed. Open it again.")
        return InputError(
            f"{self.name} cannot be used: {error}. Check the path, its directory's permissions "
            "and the free disk space."
        )

    @contextmanager
    def lock_for_read(self) -> Iterator[None]:
        """Hold the thread lock, and convert SQLite errors."""
        try:
            with self.lock:
                yield
        except sqlite3.Error as error:
            raise self.convert_error(error) from error

    @contextmanager
    def begin_write(self) -> Iterator[None]:
        """Run an atomic write transaction, which also excludes other processes' writes."""
        with self.lock_for_read(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def add_items(self, rows: Sequence[Row]) -> bool:
        """Insert the items whose ids are new, and return whether all were new."""
        return self._insert_rows("OR IGNORE INTO items", rows) == len(rows)

    def add_signals(self, chunks: Iterable[Sequence[Row]]) -> int:
        """Append signals. Once a load doubles the table, rebuilding its indexes is faster."""
        row_count, has_indexes = 0, True
        for rows in chunks:
            row_count += len(rows)
            if (
                has_indexes
                and row_count >= BULK_LOAD_ROWS
                and 2 * row_count > self.count_signals() + len(rows)
            ):
                has_indexes = False
                for name in SIGNAL_INDEXES:
                    self._db.execute(f"DROP INDEX {name}")
            self._insert_rows("INTO signals", rows)
        if not has_indexes:
            self._index_signals()
        return row_count

    def _insert_rows(self, into: str, rows: Sequence[Row]) -> int:
        row_count = 0
        for offset in range(0, len(rows), ROWS_PER_STATEMENT):
            batch = rows[offset : offset + ROWS_PER_STATEMENT]
            values = ",".join([f"({','.join('?' * len(batch[0]))})"] * len(batch))
            statement = f"INSERT {into} VALUES {values}"
            row_count += self._db.execute(statement, list(chain.from_iterable(batch))).rowcount
        return row_count

    def _index_signals(self) -> None:
        for name, columns in SIGNAL_INDEXES.items():
            self._db.execute(f"CREATE INDEX {name} ON {columns}")

    def get_item_row(self, item_id: str) -> Any:
        """Return an item's row, or None."""
        return self._db.execute("SELECT * FROM items WHERE id = ?", (item_id,)).fetchone()

    def iter_newest_items(self, since: int, until: int) -> Iterator[ItemKey]:
        """Yield items, newest first. Ties go to the greater id."""
        return self._db.execute(
            "SELECT created_at, id, is_integer FROM items WHERE created_at BETWEEN ? AND ? "
            "ORDER BY created_at DESC, id DESC",
            (since, until),
        )

    def iter_creator_items(self, creator: str, since: int, until: int) -> Iterator[ItemKey]:
        """Yield a creator's items, in the same order."""
        return self._db.execute(
            "SELECT created_at, id, is_integer FROM items WHERE creator = ? AND created_at "
            "BETWEEN ? AND ? ORDER BY created_at DESC, id DESC",
            (creator, since, until),
        )

    def count_signals(self) -> int:
        return self._db.execute("SELECT max(rowid) FROM signals").fetchone()[0] or 0

    def get_latest_signals(self, kind: str, until: int, limit: int) -> list[tuple[int, str]]:
        """Return the time and item of all users' latest `limit` signals of `kind`, newest first."""
        return self._db.execute(
            "SELECT at, item FROM signals WHERE kind = ? AND at <= ? "
            "ORDER BY at DESC, item DESC LIMIT ?",
            (kind, until, limit),
        ).fetchall()

    def get_latest_user_signals(
        self, user: str, kind: str, until: int, limit: int
    ) -> list[tuple[int, str]]:
        """Return one user's latest signals of `kind`, newest first. A `limit` of -1 returns all."""
        return self._db.execute(
            "SELECT at, item FROM signals WHERE user = ? AND kind = ? AND at <= ? "
            "ORDER BY at DESC, item DESC LIMIT ?",
            (user, kind, until, limit),
        ).fetchall()

    def get_last_signal_time(self, until: int) -> int | None:
        """Return the time of the last signal up to `until`, with index seeks for each kind."""
        return self._db.execute(  # type: ignore[no-any-return]
            "WITH RECURSIVE kinds (name) AS (SELECT min(kind) FROM signals UNION ALL SELECT "
            "(SELECT min(kind) FROM signals WHERE kind > name) FROM kinds WHERE name IS NOT NULL) "
            "SELECT max((SELECT max(at) FROM signals WHERE kind = name AND at <= ?)) FROM kinds",
            (until,),
        ).fetchone()[0]

    def get_user_signals(self, users: Sequence[str], since: int, until: int) -> list[Row]:
        """Return the user, kind and time of each signal of `users` from `since` to `until`."""
        return self._db.execute(
            f"SELECT user, kind, at FROM signals WHERE user IN ({','.join('?' * len(users))}) "
            "AND at BETWEEN ? AND ?",
            (*users, since, until),
        ).fetchall()

    def get_periods(self, experiment: str) -> list[Period]:
        """Return the periods of `experiment`, ordered by start time."""
        rows = self._db.execute(
            "SELECT started_at, began, terms FROM experiments WHERE id = ? ORDER BY began, rowid",
            (experiment,),
        )
        return [Period(*row) for row in rows]

    def add_period(self, experiment: str, period: Period) -> None:
        self._insert_rows("INTO experiments", [(experiment, *period)])
