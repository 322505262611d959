"""Cutting a window: validating it against the ledger, freezing its tables and recording it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from secrets import token_hex
from tempfile import TemporaryDirectory

import polars as pl

from unseat.clock import now
from unseat.context import RunContext
from unseat.datasets.log import SEARCHES, USER, ShardedLog, detect_log_schema, read_log
from unseat.datasets.sessionization import DEFAULT_SESSION_GAP
from unseat.errors import InputError, quote_value
from unseat.parameters import Parameter
from unseat.results import format_slice
from unseat.tables import cells
from unseat.tables.columns import normalize_column_name
from unseat.tables.table import Table
from unseat.tables.times import parse_time_option
from unseat.windows.changes import append_drifts, compute_drifts
from unseat.windows.config import CutConfig, RecutConfig
from unseat.windows.contents import SessionSelection, freeze_sessions
from unseat.windows.events import CutEvent, RecutMetadata
from unseat.windows.holdout_contents import freeze_holdout
from unseat.windows.inputs import open_input_tables
from unseat.windows.recut import inherit_mapping, require_previous_inputs, validate_recut
from unseat.windows.result import Windows
from unseat.windows.state import Reserve, Window, WindowState
from unseat.windows.summary import summarize_windows
from unseat.workspace import frozen
from unseat.workspace.ledger import Event

UNRECORDED_CUT_ID = 0


@dataclass(frozen=True)
class _Draft:
    """A window whose files are written and whose event is not, and the log that it came from."""

    window: Window
    log: ShardedLog | None


def run_cut(state: WindowState, config: CutConfig, context: RunContext) -> Windows:
    """Freeze and record a window. On failure, delete its files."""
    with context.open_engine(config.sources.values()) as engine:
        tables = open_input_tables(config.sources, config.columns, engine)
        if isinstance(config, RecutConfig):
            tables = inherit_mapping(state.get_live_window(config.name), tables)
        log_name = detect_log_schema(tables["log"]).name if "log" in tables else None
        _validate_cut(state, config, log_name, _cast_segment_values(config))
        default_gap = DEFAULT_SESSION_GAP
        if isinstance(config, RecutConfig):
            previous = state.get_live_window(config.name)
            require_previous_inputs(previous, tables, config.drop)
            default_gap = previous.session_gap or default_gap
        engine.progress(f"freezing {config.name}")
        store = config.store or str(state.ledger.default_store)
        snapshots = frozen.SnapshotStore(store, f"{token_hex(8)}-")
        try:
            draft = _freeze_window(config, tables, state.reserve, snapshots, default_gap)
            _record_cut(state, config, draft)
        except BaseException:
            with suppress(InputError, OSError):  # an interrupt may have come just after the append
                windows = WindowState.from_ledger(state.ledger).windows
                if not any(window.definition.prefix == snapshots.prefix for window in windows):
                    snapshots.clear()
            raise
    return summarize_windows(WindowState.from_ledger(state.ledger), config.name)


@contextmanager
def open_temporary_window(config: CutConfig, context: RunContext) -> Iterator[Window]:
    """Yield a window that is in no ledger, and ignores any reserve. Its files are then deleted."""
    with TemporaryDirectory() as directory:
        with context.open_engine(config.sources.values()) as engine:
            tables = open_input_tables(config.sources, config.columns, engine)
            snapshots = frozen.SnapshotStore(directory, "")
            window = _freeze_window(config, tables, Reserve([], []), snapshots).window
        yield window


def _cast_segment_values(config: CutConfig) -> dict[str, str]:
    where = config.where or {}
    return {column: cells.cast_to_text(pl.Series([value]))[0] for column, value in where.items()}


def _normalize_segment(where: Mapping[str, str]) -> dict[str, str]:
    return {normalize_column_name(column): value for column, value in where.items()}


def _validate_cut(
    state: WindowState, config: CutConfig, log_name: str | None, where: Mapping[str, str]
) -> RecutMetadata | None:
    """Raise InputError if `state` forbids this cut."""
    if not (config.store or state.ledger.default_store):
        raise InputError(
            t"A database stores only the ledger. Pass {Parameter('store')} for the window's "
            t"files: s3://bucket/prefix, or a directory that every machine can access."
        )
    if isinstance(config, RecutConfig):
        return validate_recut(state.get_live_window(config.name), config, log_name)
    for other in state.live_windows.values():
        is_same_segment = _normalize_segment(other.where) == _normalize_segment(where)
        if other.name == config.name or (other.log == log_name and is_same_segment):
            raise InputError(
                t"The window {quote_value(other.name)} is live, for "
                t"{format_slice(other.where) or 'all traffic'}, and a segment has one window. "
                t"Replace it with unseat window recut, or pass another name and "
                t"{Parameter('where')}."
            )
    return None


def _resolve_session_gap(
    config: CutConfig, log: ShardedLog, default_gap: timedelta, *, has_row_reserve: bool
) -> timedelta | None:
    """Return the gap by which to sessionize `log`, or None. Refuse options that cannot apply."""
    has_users, gap = USER in log.empty_log.rows, config.parse_session_gap()
    if config.sample_by == "user" and not has_users:
        raise InputError(
            t"{log.name} has no user_id, which {Parameter('sample_by', 'user')} needs. Name it "
            t"with {Parameter('columns', {USER: 'NAME'})}, or pass "
            t"{Parameter('sample_by', 'session')}."
        )
    if log.empty_log.schema is not SEARCHES:
        cause = "it has interactions, which are sampled by user and item"
    elif log.has_session_ids:
        cause = "it has session_id"
    elif not has_users:
        cause = "it has no user_id"
    elif has_row_reserve:
        cause = "the reserve of that period is a hash of single rows"
    else:
        return gap or default_gap
    if gap:
        raise InputError(
            t"{log.name} cannot be sessionized: {cause}. Omit {Parameter('session_gap')}."
        )
    return None


def _freeze_window(
    config: CutConfig,
    tables: Mapping[str, Table],
    reserve: Reserve,
    snapshots: frozen.SnapshotStore,
    default_gap: timedelta = DEFAULT_SESSION_GAP,
) -> _Draft:
    where, log = _cast_segment_values(config), None
    if config.start is None or config.end is None:
        contents = freeze_holdout(tables["labels"], tables.get("queries"), where, snapshots)
    else:
        start = parse_time_option(Parameter("start"), config.start)
        end = parse_time_option(Parameter("end"), config.end)
        schema = detect_log_schema(tables["log"])
        has_row_reserve = reserve.splits_visits(start, end)
        log = read_log(tables["log"], schema, shard_by_user=schema is SEARCHES)
        gap = _resolve_session_gap(config, log, default_gap, has_row_reserve=has_row_reserve)
        selection = SessionSelection(
            start, end, where, config.sample, reserve, gap, config.sample_by
        )
        contents = freeze_sessions(log, selection, tables.get("catalogue"), snapshots)
    snapshots.check_shared(contents.tables)
    definition = CutEvent(
        format=frozen.FORMAT,
        name=config.name,
        reason=config.reason,
        margin=float(config.margin),
        life_seconds=config.lifetime.total_seconds(),
        fingerprint=frozen.compute_tables_fingerprint(contents.tables),
        files={name: manifest.digests for name, manifest in contents.tables.items()},
        store=config.store,
        prefix=snapshots.prefix,
        renamed=dict(next(iter(tables.values())).renamed),
        contents=contents.metadata,
    )
    event = Event(UNRECORDED_CUT_ID, now(), "cut", definition.to_body())
    return _Draft(Window(snapshots.store, event, definition), log)


def _record_cut(state: WindowState, config: CutConfig, draft: _Draft) -> None:
    window = draft.window
    other_windows = [other for other in state.live_windows.values() if other.name != config.name]
    drifts = compute_drifts([*other_windows, window], draft.log)
    with state.ledger.begin_append() as (events, append):
        # Another process may have cut a window while this one was being frozen.
        current_state = WindowState.from_ledger(state.ledger, events)
        recut = _validate_cut(current_state, config, window.log, window.where)
        cut = append("recut" if recut else "cut", replace(window.definition, recut=recut).to_body())
        if UNRECORDED_CUT_ID in drifts:
            drifts[cut.id] = drifts.pop(UNRECORDED_CUT_ID)
        append_drifts(append, drifts)
