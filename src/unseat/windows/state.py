"""The state of the windows and the reserve, derived from the ledger's events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unseat import hashing
from unseat.datasets.log import (
    HAS_SESSION_ID,
    INTERACTIONS,
    KEY,
    SEARCHES,
    START,
    USER,
    Log,
    LogSchema,
    ShardedLog,
)
from unseat.errors import InputError, quote_value, quote_values, suggest_close_match
from unseat.execution import Engine, Shards
from unseat.execution.embedded import EmbeddedEngine
from unseat.options import StrPath
from unseat.parameters import Parameter
from unseat.windows.events import (
    CutEvent,
    DriftEvent,
    EvaluationEvent,
    LabelsEvent,
    ReserveEvent,
    SessionMetadata,
    WindowKind,
)
from unseat.workspace import frozen
from unseat.workspace.ledger import Event, Ledger

SESSIONS, HISTORY, KNOWN = "sessions", "history", "known"  # the tables of a window of sessions
CATALOGUE = "catalogue"  # and one that a window of interactions may have
LABELS, QUERIES = "labels", "queries"  # those of a judged holdout
SAMPLE_SALT, RESERVE_SALT = 1, 2
NO_WINDOW_HINT = t"Create one with unseat window cut, or check {Parameter('workspace')}."


@dataclass(frozen=True)
class Window:
    """One cut. A recut makes another of the same name, and retires this one."""

    store: str  # the location of its files
    cut: Event
    definition: CutEvent  # the parsed body of `cut`
    events: list[Event] = field(default_factory=list)  # later events that refer to this cut

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def where(self) -> dict[str, str]:
        return self.definition.contents.where

    @property
    def renamed(self) -> dict[str, str]:
        """The `columns` mapping that it was cut with, where the ledger has it."""
        return self.definition.renamed

    @property
    def sessions(self) -> SessionMetadata:
        """The metadata of a window of sessions. A judged holdout has none."""
        if not isinstance(contents := self.definition.contents, SessionMetadata):
            raise TypeError(f"The window {self.name!r} is a judged holdout.")
        return contents

    @property
    def log(self) -> str | None:
        """The kind of log that it was cut from, or None for a judged holdout."""
        return None if self.definition.contents.kind == "holdout" else self.sessions.log

    @property
    def log_schema(self) -> LogSchema:
        return INTERACTIONS if self.log == INTERACTIONS.name else SEARCHES

    @property
    def start(self) -> datetime:
        return self.sessions.start

    @property
    def end(self) -> datetime:
        return self.sessions.end

    @property
    def session_gap(self) -> timedelta | None:
        """The inactivity gap by which its log was sessionized, or None if it was not."""
        seconds = self.sessions.session_gap_seconds if self.log else None
        return timedelta(seconds=seconds) if seconds else None

    @property
    def expires(self) -> datetime:
        return self.cut.at + timedelta(seconds=self.definition.life_seconds)

    @property
    def is_retired(self) -> bool:
        return any(event.kind == "recut" for event in self.events)

    @property
    def evaluations(self) -> list[tuple[datetime, EvaluationEvent]]:
        """Each evaluation on this cut with its time, oldest first."""
        return [
            (e.at, EvaluationEvent.from_body(e.body)) for e in self.events if e.kind == "judged"
        ]

    @property
    def drifts(self) -> list[DriftEvent]:
        return [DriftEvent.from_body(e.body) for e in self.events if e.kind == "drift"]

    @property
    def label_additions(self) -> list[tuple[datetime, LabelsEvent]]:
        """Each addition of labels to this cut with its time, oldest first."""
        return [(e.at, LabelsEvent.from_body(e.body)) for e in self.events if e.kind == "labels"]

    @property
    def fingerprint(self) -> str:
        """The hash of the current content. `definition.fingerprint` identifies the cut."""
        additions = self.label_additions
        return additions[-1][1].fingerprint if additions else self.definition.fingerprint

    @property
    def files(self) -> Mapping[str, str | list[str]]:
        """The current digests of each table."""
        files, additions = self.definition.files, self.label_additions
        return {**files, LABELS: additions[-1][1].digests} if additions else files

    def list_versions(self) -> list[Window]:
        """Return this window as it was before each addition of labels, and as it is now."""
        ends = [index for index, event in enumerate(self.events) if event.kind == "labels"]
        return [*(replace(self, events=self.events[:end]) for end in ends), self]

    @property
    def snapshot_store(self) -> frozen.SnapshotStore:
        return frozen.SnapshotStore(self.store, self.definition.prefix)

    def get_digests(self, name: str) -> list[str]:
        """Return the SHA-256 of each file of a table."""
        return [digests] if isinstance(digests := self.files[name], str) else digests

    def verify_files(self) -> None:
        """Raise InputError if any frozen file has changed."""
        for name in self.definition.files:
            for digest in self.get_digests(name):
                self.snapshot_store.read_verified(name, digest)

    def stream_table(
        self, engine: Engine, name: str, columns: list[str] | None = None
    ) -> Shards[pl.DataFrame]:
        """Return the table `name` with one shard per file. No session or query spans two files."""
        snapshots = self.snapshot_store
        return engine.parallelize(self.get_digests(name)).map(
            lambda digest: pl.read_parquet(snapshots.read_verified(name, digest), columns=columns)
        )

    def read_table(self, name: str, columns: list[str] | None = None) -> pl.DataFrame:
        """Read the frozen table `name` into one frame."""
        return pl.concat(
            self.stream_table(EmbeddedEngine(), name, columns).collect(lambda rows: rows)
        )


@dataclass(frozen=True)
class Reserve:
    """The reserved share of sessions in each period. A period ends when the next begins."""

    periods: list[tuple[datetime, float]]
    windows: list[Window]  # live session windows, whose logs determine the session key
    session_ids: bool = True  # whether the log has them, as configured; a window overrides it
    row_period_count: int = 0  # the number of initial periods whose event lacks `hashes_users`

    def __bool__(self) -> bool:
        return any(share for _, share in self.periods)

    def describe_key_mismatch(self, log: ShardedLog) -> str | None:
        """Return why reserved sessions cannot be identified in `log`, or None if they can."""
        schema = log.empty_log.schema
        if KEY not in log.empty_log.rows:
            return (
                f"it has neither session_id nor {schema.identity_description}. "
                "Use the rows before they were summed."
            )
        windows = [window for window in self.windows if window.log_schema is schema]
        if not windows and log.has_session_ids != self.session_ids:
            if log.has_session_ids:
                return "it has session_id, and the reserve was set with --no-session-ids."
            return (
                "it has no session_id, of which the reserve is a hash. Add that column or, if the "
                "log has none, run unseat window reserve again with --no-session-ids."
            )
        for window in windows:
            if window.sessions.has_session_ids != log.has_session_ids:
                column = "session_id"
            elif self.needs_users(log) and (USER in window.sessions.columns) != (
                USER in log.empty_log.rows
            ):
                column = USER
            else:
                continue
            return (
                f"only one of it and the log of {quote_value(window.name)} has {column}, "
                "so they would reserve different sessions. Export both alike."
            )
        return None

    def needs_users(self, log: ShardedLog) -> bool:
        """Return whether `log` has searches with no session id, which are hashed by their user."""
        has_missing_ids = log.has_partial_ids or not log.has_session_ids
        return has_missing_ids and self._hashes_users(log.empty_log.schema)

    def mark_user_hashed_rows(self, log: Log) -> pl.Series:
        """Return a mask of the searches of `log` whose user decides whether they are reserved."""
        periods = [
            (time, float(share > 0 and index >= self.row_period_count))
            for index, (time, share) in enumerate(self.periods)
        ]
        is_in_period = replace(self, periods=periods).is_reserved(log.rows[KEY], log.rows[START])
        return is_in_period & ~log.rows[HAS_SESSION_ID]

    def _hashes_users(self, schema: LogSchema) -> bool:
        periods = self.periods[self.row_period_count :]
        return schema is SEARCHES and any(share for _, share in periods)

    def mark_rows(self, log: Log, max_share: float | None = None) -> pl.Series:
        """Return a mask of the reserved rows of `log`, with each share capped at `max_share`.

        A search without a session id is hashed by its user, which is the same in every export.
        """
        keys, starts = log.sampling_keys, log.rows.get_column(START, default=None)
        if USER in log.rows and self._hashes_users(log.schema):
            keeps_key = log.rows[HAS_SESSION_ID]
            if self.row_period_count and starts is not None:
                keeps_key = keeps_key | (starts < self.periods[self.row_period_count][0])
            if not keeps_key.all():
                keys = keys.zip_with(keeps_key, log.hash_users(keys))
        is_reserved = self.is_reserved(keys, starts)
        if max_share:
            is_reserved &= is_in_hash_sample(keys, RESERVE_SALT, max_share)
        return is_reserved

    def splits_visits(self, start: datetime, end: datetime) -> bool:
        """Return whether a period between `start` and `end` hashes each row, and not its user."""
        periods = [
            (time, share if index < self.row_period_count else 0.0)
            for index, (time, share) in enumerate(self.periods)
        ]
        return replace(self, periods=periods).get_min_share(start, end) is not None

    def is_reserved(self, keys: pl.Series, starts: pl.Series | None) -> pl.Series:
        """Return a mask of reserved sessions. If `starts` is None, use the largest share."""
        shares = np.array([0, *(share for _, share in self.periods)])
        if starts is None:
            return is_in_hash_sample(keys, RESERVE_SALT, shares.max())
        period_starts = pl.Series([time for time, _ in self.periods], dtype=starts.dtype)
        period_index = period_starts.search_sorted(starts, side="right").to_numpy()
        return is_in_hash_sample(keys, RESERVE_SALT, shares[period_index])

    def get_min_share(self, start: datetime, end: datetime) -> float | None:
        """Return the smallest nonzero share reserved between `start` and `end`, or None."""
        ends = [time for time, _ in self.periods[1:]] + [end]
        shares = (
            share
            for (period_start, share), period_end in zip(self.periods, ends, strict=False)
            if share and max(period_start, start) < min(period_end, end)
        )
        return min(shares, default=None)


def is_in_hash_sample(keys: pl.Series, salt: int, share: Any) -> pl.Series:
    """Return a mask that samples `share` of `keys` by hash. Samples with one `salt` are nested."""
    return pl.Series((hashing.mix_hashes(keys.to_numpy() ^ np.uint64(salt)) >> 11) / 2**53 < share)


class HeldOutData(NamedTuple):
    """What training data must not contain."""

    windows: list[Window]
    reserve: Reserve | None


@dataclass(frozen=True)
class WindowState:
    """A workspace's windows, oldest first, and its reserve."""

    ledger: Ledger
    windows: list[Window]
    reserve: Reserve

    @classmethod
    def load(cls, workspace: StrPath) -> WindowState:
        """Read the state from the ledger of `workspace`."""
        return cls.from_ledger(Ledger(workspace))

    @classmethod
    def from_ledger(cls, ledger: Ledger, events: Sequence[Event] | None = None) -> WindowState:
        """Build the state from `events`, or from all of the ledger's events if that is None."""
        windows: dict[int, Window] = {}
        periods, session_ids, row_period_count = [], True, 0
        for event in ledger.read_events() if events is None else events:
            if (cut_id := event.body.get("window")) in windows:
                windows[cut_id].events.append(event)
            has_files = event.kind in ("cut", "recut", "labels")
            if has_files and event.body.get("format", 0) > frozen.FORMAT:  # before it is parsed
                raise InputError(f"{ledger} was written by a later unseat. Upgrade.")
            if event.kind in ("cut", "recut"):
                definition = CutEvent.from_body(event.body)
                store = definition.store or str(ledger.default_store)
                windows[event.id] = Window(store, event, definition)
            elif event.kind == "reserve":
                reserve = ReserveEvent.from_body(event.body)
                periods.append((reserve.start, reserve.share))
                if not reserve.hashes_users:
                    row_period_count = len(periods)
                if reserve.session_ids is not None:
                    session_ids = reserve.session_ids
        live = [window for window in windows.values() if window.log and not window.is_retired]
        return cls(
            ledger, list(windows.values()), Reserve(periods, live, session_ids, row_period_count)
        )

    @property
    def live_windows(self) -> dict[str, Window]:
        return {window.name: window for window in self.windows if not window.is_retired}

    def get_live_window(self, name: str) -> Window:
        """Return the live window called `name`, or raise InputError."""
        live_windows = self.live_windows
        if name in live_windows:
            return live_windows[name]
        names = quote_values(live_windows, 8)
        hint = f"It has {names}.{suggest_close_match(str(name), live_windows)}"
        raise InputError(
            t"The workspace {self.ledger} has no window {quote_value(name)}. "
            t"{hint if live_windows else NO_WINDOW_HINT}"
        )

    def select_held_out(self, names: Sequence[str]) -> HeldOutData:
        """Return the windows called `names` (all if empty), and the reserve if it applies."""
        for name in names:
            self.get_live_window(name)
        windows = [window for window in self.windows if not names or window.name in names]
        if not windows and not self.reserve:
            raise InputError(
                t"The workspace {self.ledger} has no window, so nothing is held out. "
                t"{NO_WINDOW_HINT}"
            )
        reserve_applies = self.reserve and (not names or any(window.log for window in windows))
        return HeldOutData(windows, self.reserve if reserve_applies else None)

    def get_verified_window(self, name: str, kind: WindowKind) -> Window:
        """Return the live window `name`, after checking its `kind` and its files' hashes."""
        window = self.get_live_window(name)
        if window.definition.contents.kind != kind:
            command = "unseat replay" if kind == "holdout" else "unseat compare --window"
            raise InputError(
                f"The window {quote_value(name)} is of another kind. Use it with {command}."
            )
        window.verify_files()
        return window
