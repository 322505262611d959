"""`unseat.window`: the functions that create, extend and inspect windows. See docs/windows.md."""

from collections.abc import Mapping
from datetime import date, timedelta
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from unseat.clock import now
from unseat.context import EngineName, RunContext
from unseat.errors import parse_fraction_option, validate_number
from unseat.execution.embedded import EmbeddedEngine
from unseat.options import DEFAULT_WORKSPACE, OneOrMore, StrPath, ensure_list
from unseat.parameters import Parameter
from unseat.tables.remote import is_remote
from unseat.tables.sources import TableSource
from unseat.tables.times import parse_time_option
from unseat.windows.added_labels import run_label_addition
from unseat.windows.changes import record_reserve
from unseat.windows.config import CutConfig, RecutConfig, validate_reason
from unseat.windows.cutting import run_cut
from unseat.windows.events import ReserveEvent, SampleBy
from unseat.windows.inputs import TRAINING_DATA, open_input_tables
from unseat.windows.leaks import build_exclusion_keys
from unseat.windows.recut import inherit_options
from unseat.windows.result import Audit, Exclusion, LabelAddition, Windows
from unseat.windows.state import WindowState
from unseat.windows.summary import summarize_windows, summarize_with_log
from unseat.windows.training_data import run_audit, run_exclusion
from unseat.workspace.ledger import Ledger


def cut(
    name: str,
    *,
    reason: str,
    log: TableSource | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    labels: TableSource | None = None,
    queries: TableSource | None = None,
    margin: float = 0.0,
    life: str | timedelta = "26w",
    where: Mapping[str, Any] | None = None,
    sample: float | None = None,
    session_gap: str | timedelta | None = None,
    sample_by: SampleBy | None = None,
    catalogue: TableSource | None = None,
    store: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    workspace: StrPath = DEFAULT_WORKSPACE,
    engine: EngineName | None = None,
    database: StrPath | None = None,
    progress: bool = True,
) -> Windows:
    """Freeze a window of logged sessions, or of relevance judgments.

    Args:
        name: The window's name, of 1 to 100 printable characters.
        reason: Why the window is cut. It is recorded in the ledger.
        log: A query or interaction log. Requires `start` and `end`.
        start: Select sessions that begin at or after this time.
        end: Select sessions that begin before this time.
        labels: A table of labels to freeze, in place of `log`.
        queries: The table of queries for `labels`.
        margin: The default gain that a challenger must show on this window.
        life: How long from now the window may be used.
        where: The column values that select a segment.
        sample: The share of sessions to select, by hash.
        session_gap: The inactivity that ends a session, in a query log with `user_id` and no
            `session_id`; 30 minutes by default.
        sample_by: Whether `sample` selects each "session", the default, or each "user".
        catalogue: A table of queries or items that existed before they were logged.
        store: A directory or `s3://` prefix for the files, in place of the workspace.
        columns: The column name for each role.
        workspace: The workspace directory or database URL.
        engine: The execution engine, or None to choose it from the inputs.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to report progress.

    Returns:
        The new window's summary.

    Raises:
        InputError: If an input is invalid, or the name or segment has a live window.

    Example:
        unseat.window.cut("main", reason="Q1", log="log.csv", start="2026-02-01", end="2026-03-01")
    """
    config = CutConfig.from_arguments(locals() | {"store": _resolve_store(store)})
    return run_cut(WindowState.load(workspace), config, RunContext.from_arguments(locals()))


def recut(
    name: str,
    *,
    reason: str,
    margin: float,
    log: TableSource | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    labels: TableSource | None = None,
    queries: TableSource | None = None,
    override: bool = False,
    drop: OneOrMore[str] = (),
    life: str | timedelta | None = None,
    sample: float | None = None,
    session_gap: str | timedelta | None = None,
    sample_by: SampleBy | None = None,
    catalogue: TableSource | None = None,
    store: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    workspace: StrPath = DEFAULT_WORKSPACE,
    engine: EngineName | None = None,
    database: StrPath | None = None,
    progress: bool = True,
) -> Windows:
    """Retire a window and cut its successor, for the same segment.

    Args:
        name: The live window to replace.
        reason: Why the window is recut. It is recorded in the ledger.
        margin: The default gain that a challenger must show on the new window.
        log: A log of the same kind as the old window's. Requires `start` and `end`.
        start: Select sessions that begin at or after this time.
        end: Select sessions that begin before this time.
        labels: A table of labels, if the old window was cut from labels.
        queries: The table of queries for `labels`.
        override: Whether to recut before the old window expires. It is recorded.
        drop: The old window's optional column roles, or "catalogue", that may be missing.
        life: How long from now the window may be used; by default the old lifetime.
        sample: The share of sessions to select, by hash; by default the old share.
        session_gap: The inactivity that ends a session; by default the old gap, or 30 minutes.
        sample_by: Whether `sample` selects each "session" or "user"; by default as before.
        catalogue: A table of queries or items that existed before they were logged.
        store: A directory or `s3://` prefix for the files; by default the old one.
        columns: The column name for each role, which overrides the old window's mapping.
        workspace: The workspace directory or database URL.
        engine: The execution engine, or None to choose it from the inputs.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to report progress.

    Returns:
        The summaries of all windows called `name`, oldest first.

    Raises:
        InputError: If an input is invalid or missing, or the recut is early without `override`.

    Example:
        unseat.window.recut("judged", reason="New labels", margin=0.01, labels="labels.csv")
    """
    arguments = locals() | {"store": _resolve_store(store)}
    state = WindowState.load(workspace)
    config = RecutConfig.from_arguments(inherit_options(state.get_live_window(name), arguments))
    return run_cut(state, config, RunContext.from_arguments(arguments))


def add_labels(
    name: str,
    *,
    labels: TableSource,
    reason: str,
    columns: Mapping[str, str] | None = None,
    workspace: StrPath = DEFAULT_WORKSPACE,
    database: StrPath | None = None,
) -> LabelAddition:
    """Add labels for unlabelled pairs of a judged holdout's queries.

    The window keeps its life and its use count. Earlier offline evidence on it becomes stale.

    Args:
        name: The name of a live window of relevance judgments.
        labels: A table of labels, such as the gate's file of pairs. Empty labels are skipped.
        reason: Why the labels are added. It is recorded in the ledger.
        columns: The column name for each role.
        workspace: The workspace directory or database URL.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.

    Returns:
        The count of added labels, and of the skipped rows by cause.

    Raises:
        InputError: If an input is invalid, or a label conflicts with one of the window's.

    Example:
        unseat.window.add_labels("main", labels="to-label.csv", reason="New ranker's results")
    """
    validate_reason(reason)
    engine = EmbeddedEngine(database=database)
    (table,) = open_input_tables({"labels": labels}, columns, engine).values()
    return run_label_addition(Ledger(workspace), name, table, reason)


def reserve(
    share: float | str,
    *,
    start: str | date | None = None,
    session_ids: bool | None = None,
    workspace: StrPath = DEFAULT_WORKSPACE,
) -> Windows:
    """Reserve a share of sessions, selected by hash, for future windows.

    Args:
        share: From 0 to 0.5. A share of 0 ends the reserve.
        start: When the share takes effect; by default now.
        session_ids: Whether the log has session ids. None keeps the last value, initially True.
        workspace: The workspace directory or database URL.

    Returns:
        The workspace's windows and reserve periods.

    Raises:
        InputError: If `share` is out of range, or `start` precedes the last period's start.

    Example:
        unseat.window.reserve(0.05)
    """
    share, _ = parse_fraction_option("The share", share)
    validate_number("share", share, 0, 0.5)
    ledger = Ledger(workspace)
    start_time = now() if start is None else parse_time_option(Parameter("start"), start)
    event = ReserveEvent(share=share, start=start_time, session_ids=session_ids, hashes_users=True)
    record_reserve(ledger, event)
    return summarize_windows(WindowState.from_ledger(ledger))


def exclude(
    *,
    log: TableSource,
    out: StrPath,
    windows: OneOrMore[str] = (),
    columns: Mapping[str, str] | None = None,
    workspace: StrPath = DEFAULT_WORKSPACE,
    engine: EngineName | None = None,
    database: StrPath | None = None,
    progress: bool = True,
) -> Exclusion:
    """Write a copy of `log` without the held-out and reserved sessions.

    Args:
        log: The training data to filter.
        out: The output file or, on Spark, the output directory.
        windows: The names of the windows to exclude, with their predecessors; by default all.
        columns: The column name for each role.
        workspace: The workspace directory or database URL.
        engine: The execution engine, or None to choose it from the inputs.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to report progress.

    Returns:
        The counts of kept and dropped rows, and of the matches for each window.

    Raises:
        InputError: If an input is invalid, or held-out rows cannot be identified in `log`.

    Example:
        unseat.window.exclude(log="log.csv", out="train.parquet")
    """
    state = WindowState.load(workspace)
    input_paths = [str(path) for path in (log, workspace) if isinstance(path, str | PathLike)]
    with RunContext.from_arguments(locals()).open_engine([log]) as active_engine:
        (table,) = open_input_tables({TRAINING_DATA: log}, columns, active_engine).values()
        return run_exclusion(state, ensure_list(windows), table, str(out), input_paths)


def audit(
    file: TableSource,
    *,
    windows: OneOrMore[str] = (),
    columns: Mapping[str, str] | None = None,
    workspace: StrPath = DEFAULT_WORKSPACE,
    engine: EngineName | None = None,
    database: StrPath | None = None,
    progress: bool = True,
) -> Audit:
    """Search training data for held-out sessions and queries.

    Args:
        file: The training data.
        windows: The names of the windows to search for, with their predecessors; by default all.
        columns: The column name for each role.
        workspace: The workspace directory or database URL.
        engine: The execution engine, or None to choose it from the inputs.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to report progress.

    Returns:
        A check for each window and the reserve. `status` is `pass` only if there is no leak.

    Raises:
        InputError: If an input is invalid, or the workspace has no window and no reserve.

    Example:
        assert unseat.window.audit("train.parquet").status == "pass"
    """
    held_out = WindowState.load(workspace).select_held_out(ensure_list(windows))
    with RunContext.from_arguments(locals()).open_engine([file]) as active_engine:
        (table,) = open_input_tables({TRAINING_DATA: file}, columns, active_engine).values()
        return run_audit(held_out, table)


def list(
    *,
    log: TableSource | None = None,
    columns: Mapping[str, str] | None = None,
    workspace: StrPath = DEFAULT_WORKSPACE,
    database: StrPath | None = None,
    progress: bool = True,
) -> Windows:
    """Summarize every window, including retired ones.

    Args:
        log: A log on whose last week drift is measured; by default the recorded drift is used.
        columns: The column name for each role in `log`.
        workspace: The workspace directory or database URL.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to report progress.

    Returns:
        The windows, oldest first, and the reserve periods.

    Raises:
        InputError: If `log` is invalid, or a frozen file has changed.

    Example:
        unseat.window.list().to_frame()
    """
    context = RunContext.from_arguments(locals())
    return summarize_with_log(WindowState.load(workspace), None, log, columns, context)


def show(
    name: str,
    *,
    log: TableSource | None = None,
    columns: Mapping[str, str] | None = None,
    workspace: StrPath = DEFAULT_WORKSPACE,
    database: StrPath | None = None,
    progress: bool = True,
) -> Windows:
    """Summarize one window and the evaluations made on it.

    Args:
        name: The name of a live window.
        log: A log on whose last week drift is measured; by default the recorded drift is used.
        columns: The column name for each role in `log`.
        workspace: The workspace directory or database URL.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to report progress.

    Returns:
        The windows called `name`, oldest first, and the live one's evaluations.

    Raises:
        InputError: If `name` is unknown, `log` is invalid, or a frozen file has changed.

    Example:
        unseat.window.show("main", log="log.csv")
    """
    context = RunContext.from_arguments(locals())
    state = WindowState.load(workspace)
    return summarize_with_log(state, state.get_live_window(name).name, log, columns, context)


def ids(name: str, *, workspace: StrPath = DEFAULT_WORKSPACE) -> pl.DataFrame:
    """Return the keys that a warehouse must exclude for a window and its predecessors.

    Args:
        name: The name of a live window.
        workspace: The workspace directory or database URL.

    Returns:
        Session or query ids and, for sessions without ids, their identifying columns.

    Raises:
        InputError: If `name` is unknown, or a frozen file has changed.

    Example:
        unseat.window.ids("main").write_csv("held_out.csv")
    """
    return build_exclusion_keys(WindowState.load(workspace).select_held_out([name]).windows)


def _resolve_store(location: StrPath | None) -> str | None:
    if location is None:
        return None
    return str(location if is_remote(location) else Path(location).resolve())
