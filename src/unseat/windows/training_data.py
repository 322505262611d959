"""Keeping held-out data out of training: `audit`, `exclude`, and what clears a model."""

from collections.abc import Callable, Sequence
from datetime import datetime
from enum import Enum, auto
from functools import partial
from pathlib import Path

from unseat.errors import InputError
from unseat.execution.embedded import EmbeddedEngine
from unseat.parameters import Parameter
from unseat.results import Check, Status, get_worst_status
from unseat.tables import copying
from unseat.tables.locations import PARQUET_SUFFIXES
from unseat.tables.table import Table
from unseat.tables.write import TABLE_SUFFIXES, check_output_path
from unseat.windows import changes, leaks, proximity
from unseat.windows.result import Audit, Exclusion
from unseat.windows.state import HeldOutData, Window, WindowState
from unseat.windows.summary import summarize_windows
lazy from unseat.tables import cluster, cluster_copying


class TrainingEvidence(Enum):
    """Whether a model trained on a window, and how that is known."""

    LEAK = auto()
    NO_TRAINING = auto()
    CLEAN_AUDIT = auto()
    EARLY_CUTOFF = auto()
    UNKNOWN = auto()  # it may have trained on the window


def classify_training(
    window: Window, audit: Check | None, cutoff: datetime | None, *, has_training: bool
) -> TrainingEvidence:
    """Return the strongest evidence on whether a model trained on `window`.

    Args:
        window: The window that the model is evaluated on.
        audit: The `held_out` check of its training data against `window`, if there is one.
        cutoff: Its training cutoff, if known. It clears only a window of sessions.
        has_training: False if it is untrained, or is trained by the replay.
    """
    if audit and audit.status == Status.FAIL:
        return TrainingEvidence.LEAK
    if not has_training:
        return TrainingEvidence.NO_TRAINING
    if audit and audit.passed:
        return TrainingEvidence.CLEAN_AUDIT
    if window.log and cutoff and cutoff <= window.start:
        return TrainingEvidence.EARLY_CUTOFF
    return TrainingEvidence.UNKNOWN


def run_audit(held_out: HeldOutData, table: Table) -> Audit:
    """Search `table` for each window of `held_out`, and for its reserve."""
    findings, log = leaks.find_leaks(*held_out, table)
    checks = tuple(finding.to_check(table) for finding in findings)
    checks += tuple(
        proximity.check_near_duplicates(window, log, table)
        for window, finding in zip(held_out.windows, findings, strict=False)
        if log and not finding.leaked_count and proximity.can_find_near_duplicates(window, log)
    )
    leaked_count = sum(finding.leaked_count for finding in findings)
    return Audit((), checks, table.name, get_worst_status(checks), leaked_count)


def run_exclusion(
    state: WindowState, names: Sequence[str], table: Table, out: str, input_paths: Sequence[str]
) -> Exclusion:
    """Copy `table` to `out` without the windows `names`, and record its drift from each window."""
    identity_columns = leaks.list_identity_columns(state.windows)
    table, write_copy = _prepare_copy(table, out, input_paths, identity_columns)
    held_out = state.select_held_out(names)
    findings, log = leaks.find_leaks(*held_out, table)
    for finding in findings:
        if finding.inconclusive_reason:
            raise InputError(
                t"{table.name} cannot be cleared of {finding.subject}: "
                t"{finding.inconclusive_reason} If that window is unrelated to this log, name the "
                t"related ones with {Parameter('windows', flag='--window')}."
            )
    drifts = changes.compute_drifts(state.live_windows.values(), log)
    dropped_rows = [rows for finding in findings for rows in finding.rows]
    dropped_rows += [  # a visit that exceeds MAX_SESSION_DURATION has them in its adjacent sessions
        proximity.find_near_duplicates(window, log)
        for window in held_out.windows
        if log and window.session_gap and proximity.can_find_near_duplicates(window, log)
    ]
    kept_count, dropped_count = write_copy(dropped_rows)
    changes.record_drifts(state.ledger, drifts)
    checks = summarize_windows(WindowState.from_ledger(state.ledger)).checks
    removed = {finding.subject: finding.leaked_count for finding in findings}
    return Exclusion((), checks, out, kept_count, dropped_count, removed)


def _prepare_copy(
    table: Table, out: str, input_paths: Sequence[str], identity_columns: Sequence[str]
) -> tuple[Table, Callable[..., tuple[int, int]]]:
    """Validate the output path `out`. Return the table to read and the function that copies it."""
    if isinstance(table.engine, EmbeddedEngine):
        check_output_path(Path(out), input_paths, is_table=True)
        return table, partial(copying.write_filtered_copy, table, out=Path(out))
    is_file_name = Path(out).name.lower().endswith(TABLE_SUFFIXES)
    if is_file_name and not out.lower().endswith(PARQUET_SUFFIXES):
        raise InputError(
            t"Spark writes a directory of Parquet, not {out}. Pass one as {Parameter('out')}."
        )
    if "://" not in out:
        check_output_path(
            Path(out), [*input_paths, *cluster.list_frame_files(table)], is_directory=True
        )
    table = cluster.add_row_ids(table, identity_columns)
    return table, partial(cluster_copying.write_filtered_spark_copy, table, out=out)
