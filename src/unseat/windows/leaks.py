"""Leak detection: finding a window's sessions in a file, or why that is inconclusive."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import polars as pl

from unseat.datasets.log import (
    HAS_SESSION_ID,
    ITEM,
    KEY,
    SESSION,
    START,
    TIME,
    USER,
    Log,
    ShardedLog,
    detect_log_schema,
    read_log,
)
from unseat.datasets.query_attributes import TEXT
from unseat.errors import quote_value
from unseat.execution import Frames, Shards
from unseat.tables.batches import QUERY
from unseat.tables.part import ROW
from unseat.tables.table import Table
from unseat.windows import matching, proximity, recognition
from unseat.windows.content_matching import match_by_content
from unseat.windows.finding import LeakFinding, get_first_row
from unseat.windows.holdout_leaks import find_judged_queries
from unseat.windows.matching import LOG, MATCH
from unseat.windows.state import LABELS, SESSIONS, Reserve, Window
from unseat.windows.user_overlap import describe_unknown_users, has_other_user_ids


def find_leaks(
    windows: Sequence[Window], reserve: Reserve | None, table: Table
) -> tuple[list[LeakFinding], ShardedLog | None]:
    """Search `table` for each window, then the reserve. Also return it, if parsed as a log."""
    session_windows = [window for window in windows if window.log]
    columns = [column for w in session_windows for column in (*w.where, *w.sessions.mix)]
    schemas = [window.log_schema for window in session_windows]
    if reserve and not schemas:
        schemas = [detect_log_schema(table)]
    logs = {
        schema: read_log(table, schema, columns, require_identity=False)
        for schema in dict.fromkeys(schemas)
    }
    log = logs.get(detect_log_schema(table)) or next(iter(logs.values()), None)
    findings = []
    for window in windows:
        window.verify_files()
        subject = f"the {'retired ' if window.is_retired else ''}window {quote_value(window.name)}"
        if window.log:
            findings.append(_find_sessions(subject, window, logs[window.log_schema], table))
        else:
            findings.append(find_judged_queries(subject, window, table))
    if reserve and log:
        is_reformatted = any(finding.is_reformatted for finding in findings)
        findings.append(_find_reserved_sessions(reserve, log, is_reformatted=is_reformatted))
    return findings, log


def audit_training_data(window: Window, table: Table) -> tuple[LeakFinding, datetime | None]:
    """Search `table` for `window`. Also return its last time, which is the training cutoff."""
    table = replace(table, renamed={**window.renamed, **table.renamed})
    (finding,), log = find_leaks([window], None, table)
    last_time = log.get_max_time() if log else None
    # Unrecognized times may be truncated: they can disprove an early cutoff, but not prove one.
    if finding.inconclusive_reason and last_time and last_time <= window.start:
        return finding, None
    return finding, last_time


def list_identity_columns(windows: Sequence[Window]) -> list[str]:
    """Return the roles and columns that decide whether a row is held out."""
    segments = (column for window in windows for column in window.where)
    return [SESSION, TIME, TEXT, USER, ITEM, QUERY, "label", *segments]


def build_exclusion_keys(windows: Sequence[Window]) -> pl.DataFrame:
    """Return what identifies the windows' sessions or queries, as another system would match it."""
    tables = []
    for window in windows:
        window.verify_files()
        if not window.log:
            tables.append(window.read_table(LABELS, [QUERY]))
            continue
        rows, user_columns = window.read_table(SESSIONS), []
        if window.session_gap:  # no other system has the keys of its sessions
            rows, user_columns = rows.with_columns(pl.lit(False).alias(HAS_SESSION_ID)), [USER]
        if window.sessions.has_session_ids:
            tables.append(rows.filter(HAS_SESSION_ID).select(SESSION))
        if not rows[HAS_SESSION_ID].all():
            identity_columns = window.log_schema.identity_columns[1:]
            key_columns = dict.fromkeys([*identity_columns, *user_columns, *window.where])
            timestamp = pl.col(TIME).dt.strftime("%Y-%m-%dT%H:%M:%SZ")
            tables.append(rows.filter(~pl.col(HAS_SESSION_ID)).select(timestamp, *key_columns))
    return pl.concat(tables, how="diagonal").unique().sort(pl.all(), nulls_last=True)


class _KeyMatches(NamedTuple):
    """The rows of one shard that have the key of a window's session."""

    rows: pl.DataFrame  # the ROW of those to exclude
    leaked_count: int
    is_segment_missing: bool
    unknown_rows: pl.DataFrame  # those that may extend a session of a sessionized window


def _match_keys(window: Window, log: ShardedLog, shards: Shards[Frames]) -> Shards[_KeyMatches]:
    by_ids = matching.can_match_by_id(window, log.has_session_ids)
    has_segment_columns = all(map(log.empty_log.resolve_column, window.where))
    # Another session may have sent the same query in the same second.
    lacks_users = bool(window.session_gap) and USER not in log.empty_log.rows
    may_collide = not by_ids and (
        window.sessions.has_session_ids or lacks_users or not has_segment_columns
    )
    is_segmented = not by_ids and bool(window.where)
    by_user = matching.can_match_by_user(window, log.empty_log)

    def match_shard(shard: Frames) -> _KeyMatches:
        rows, is_match = shard[LOG], matching.is_held_out(shard)
        is_certain, is_segment_missing = is_match, False
        if may_collide:
            is_certain = recognition.exceeds_key_collisions(shard, rows[MATCH])
            is_segment_missing = is_match.any()
        elif is_segmented:
            unmatched_keys = rows[MATCH].filter(~is_match)
            is_segment_missing = recognition.exceeds_key_collisions(shard, unmatched_keys).any()
        leaked_count = rows[KEY].filter(is_certain).n_unique() if by_ids else int(is_certain.sum())
        excluded_rows = rows.filter(is_match | is_certain).select(ROW)
        unknown_rows = proximity.select_unknown_rows(window, shard) if by_user else pl.DataFrame()
        return _KeyMatches(excluded_rows, leaked_count, is_segment_missing, unknown_rows)

    return shards.map(match_shard).persist()


def _find_sessions(subject: str, window: Window, log: ShardedLog, table: Table) -> LeakFinding:
    schema, has_frozen_ids = window.log_schema, window.sessions.has_session_ids
    by_ids = matching.can_match_by_id(window, log.has_session_ids)
    if not by_ids and not schema.has_identity_columns(log.empty_log.rows):
        required_columns = "session_id" if has_frozen_ids else schema.identity_description
        reason = (
            f"sessions are known by their {required_columns}, which it lacks. Use the rows before "
            "they were summed."
        )
        return LeakFinding(subject, inconclusive_reason=reason)

    shards = matching.shuffle_by_match_key(window, log)
    recognized = recognition.recognize_rows(window, log, shards)
    key_matches = _match_keys(window, log, shards)
    first_rows, leaked_count, is_segment_missing = key_matches.aggregate(
        lambda m: (get_first_row(m.rows), m.leaked_count, m.is_segment_missing)
    )
    inconclusive_reason = recognized.inconclusive_reason
    rows = [key_matches.map(lambda matches: matches.rows)]
    if content_matches := match_by_content(window, log, recognized):
        if not content_matches.is_conclusive:
            inconclusive_reason = recognition.describe_mismatch(window)
        elif recognized.is_period_unknown:
            inconclusive_reason = None
            if by_ids:  # renumbered ids collide with the window's by chance
                leaked_count = content_matches.unchanged_count
                first_rows = first_rows if leaked_count else []
        rows.append(content_matches.rows)
        if content_matches.leaked_count:
            first_rows += content_matches.rows.aggregate(get_first_row)
            leaked_count += content_matches.leaked_count
    if not by_ids and not inconclusive_reason:
        inconclusive_reason = recognition.describe_aggregation(window, table.list_scalar_columns())
        if is_segment_missing and not inconclusive_reason:
            inconclusive_reason = recognition.describe_missing_segment(window)
    is_reformatted = bool(content_matches and content_matches.is_reformatted)
    inconclusive_reason = inconclusive_reason or _describe_unattributed_rows(
        window, log, key_matches, is_reformatted=is_reformatted
    )
    if (other_rows := _find_rows_with_other_keys(window, log, key_matches)) is not None:
        rows.append(other_rows)
        other_first_rows, other_count = other_rows.aggregate(
            lambda shard_rows: (get_first_row(shard_rows), shard_rows.height)
        )
        first_rows += other_first_rows
        leaked_count = leaked_count or other_count
    return LeakFinding(
        subject,
        "rows" if window.session_gap or (has_frozen_ids and not by_ids) else "sessions",
        inconclusive_reason,
        rows,
        min(first_rows, default=0),
        leaked_count,
        is_reformatted=is_reformatted,
    )


def _describe_unattributed_rows(
    window: Window, log: ShardedLog, key_matches: Shards[_KeyMatches], *, is_reformatted: bool
) -> str | None:
    """Return a message if reformatted user ids may hide rows that extend a held-out session."""
    if not (
        key_matches.aggregate(lambda matches: matches.unknown_rows.height)
        and has_other_user_ids(window, log, has_frozen_rows=is_reformatted)
        and (row_count := proximity.count_possible_late_rows(window, log))
    ):
        return None
    return (
        f"its user_id values are not those of the log that was frozen, so {row_count:,} rows that "
        "this log lacks may belong to held-out sessions. Export user_id as it was then."
    )


def _find_rows_with_other_keys(
    window: Window, log: ShardedLog, key_matches: Shards[_KeyMatches]
) -> Shards[pl.DataFrame] | None:
    """Return the ROW of held-out rows that MATCH misses, or None if there can be none."""
    if matching.needs_cross_matching(window, log):
        return matching.find_cross_matched_rows(window, log)
    if matching.can_match_by_user(window, log.empty_log):
        return proximity.find_late_rows(window, key_matches.map(lambda m: m.unknown_rows))
    return None


def _find_reserved_sessions(
    reserve: Reserve, log: ShardedLog, *, is_reformatted: bool
) -> LeakFinding:
    subject, empty_log, by_id = "the reserve", log.empty_log, log.has_session_ids
    if (last_start := log.get_max_time(START)) and last_start < reserve.periods[0][0]:
        return LeakFinding(subject)
    if reason := reserve.describe_key_mismatch(log):
        return LeakFinding(subject, inconclusive_reason=reason)
    if is_reformatted:
        reason = "its ids or queries were respelt, and the reserve is a hash of them. Restore them."
        return LeakFinding(subject, inconclusive_reason=reason)
    if reason := describe_unknown_users(reserve, log):
        return LeakFinding(subject, inconclusive_reason=reason)

    def select_reserved_rows(shard_log: Log) -> pl.DataFrame:
        return shard_log.rows.select(ROW, KEY).filter(reserve.mark_rows(shard_log))

    reserved_rows = log.shards.map(select_reserved_rows)
    first_rows, leaked_count = reserved_rows.aggregate(
        lambda rows: (get_first_row(rows), rows[KEY].n_unique() if by_id else len(rows))
    )
    rows = [reserved_rows.map(lambda shard_rows: shard_rows.select(ROW))]
    if START not in empty_log.rows:
        reason = "it has no timestamp. Add that column." if leaked_count else None
        return LeakFinding(subject, inconclusive_reason=reason, rows=rows)
    caveat = "if windows will be cut from a log with these session ids"
    return LeakFinding(
        subject,
        rows=rows,
        first_row=min(first_rows, default=0),
        leaked_count=leaked_count,
        caveat=caveat if by_id and not reserve.windows else None,
    )
