"""A log that is still being written."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from unseat.errors import InputError, NoDataError
from unseat.execution.embedded import EmbeddedEngine
from unseat.execution.threads import map_in_threads
from unseat.options import StrPath
from unseat.results import Check
from unseat.tables import cells
from unseat.tables.files import translate_read_errors
from unseat.tables.frames import open_lazy_part
from unseat.tables.live_files import snapshot_parts
from unseat.tables.opening import build_column_matcher
from unseat.tables.part import ROW, Part
from unseat.tables.skipped_rows import PartCounts, RowGroup, SkipCounts, check_skip_counts
from unseat.tables.sql import is_query_file
from unseat.tables.table import PART_SHIFT, CellError, Field, Table
from unseat.tables.times import TIME_TYPE, parse_time_cells
lazy from unseat.tables.sql.opening import open_query_part

TIME = "timestamp"
TIME_KEY = "\0time"  # of the field that is added to a read which has no time
MAX_CLOCK_SKEW = timedelta(days=1)
QUERY_TIMEOUT = timedelta(minutes=10)


@dataclass(frozen=True, eq=False, kw_only=True)
class LiveTable(Table):
    """A table that skips and counts rows with an invalid cell, or a time after `max_time`."""

    max_time: datetime
    counts: SkipCounts

    def get_max_time(self, name: str) -> datetime:
        """Return the greatest time in a column, up to `max_time`."""
        parts = []
        for part in self.parts:
            column = self._require_column(name, part)
            if part.plan is not None and part.plan.collect_schema().get(column) == pl.Datetime:
                is_past = pl.selectors.by_name(column).as_expr().cast(TIME_TYPE) <= self.max_time
                part = open_lazy_part(part.plan.filter(is_past), part.name)
            parts.append(part)
        return Table.get_max_time(replace(self, parts=parts), name)

    def read_typed_part(
        self, index: int, part: Part, fields: Mapping[str, Field], columns: Mapping[str, str]
    ) -> Iterator[pl.DataFrame]:
        """Yield the valid rows of one part."""
        time_key = None
        if time_column := self._find_group_columns(part)[0]:
            time_keys = (key for key, field in fields.items() if field.convert is parse_time_cells)
            keys = (key for key in time_keys if columns[key] == time_column)
            if (time_key := next(keys, TIME_KEY)) == TIME_KEY:
                fields = {TIME_KEY: Field(TIME, parse_time_cells), **fields}
                columns = {TIME_KEY: time_column, **columns}
        total, max_time = PartCounts(field_count=len(fields)), self.max_time
        with translate_read_errors(part.name):
            raw = part.read_numbered_chunks(list(dict.fromkeys(columns.values())))
            convert = partial(self._convert_valid_rows, index, fields, columns)
            for chunk, counts in map_in_threads(convert, raw):
                total.row_count += counts.row_count
                total.invalid_counts.update(counts.invalid_counts)
                total.first_error = total.first_error or counts.first_error
                if time_key and chunk.height and (is_future := chunk[time_key] > max_time).any():
                    total.future_count += int(is_future.sum())
                    chunk = chunk.filter(~is_future)
                if chunk.height:
                    yield chunk.drop(TIME_KEY, strict=False)
        self.counts.merge_pass(index, total)

    def _convert_valid_rows(
        self, index: int, fields: Mapping[str, Field], columns: Mapping[str, str], raw: pl.DataFrame
    ) -> tuple[pl.DataFrame, PartCounts]:
        counts = PartCounts(raw.height)
        while True:  # each iteration removes all the rows that one validation rejects
            try:
                return self._convert_chunk(index, fields, columns, raw), counts
            except CellError as error:
                if error.rows is None:
                    raise
                row_numbers = (error.rows.cast(pl.Int64) % (1 << PART_SHIFT)).cast(raw[ROW].dtype)
                is_invalid = raw[ROW].is_in(row_numbers.implode())
                counts.invalid_counts += self._count_groups(index, raw.filter(is_invalid))
                counts.first_error = counts.first_error or error.cli_message
                raw = raw.filter(~is_invalid)

    def count_all_rows(self) -> Counter[RowGroup]:
        """Count the rows of every group, including those that are skipped."""
        counts: Counter[RowGroup] = Counter()
        for index, part in enumerate(self.parts):
            columns = list(dict.fromkeys(filter(None, self._find_group_columns(part))))
            with translate_read_errors(part.name):
                for raw in part.read_numbered_chunks(columns or part.columns[:1]):
                    counts.update(self._count_groups(index, raw))
        return counts

    def _find_group_columns(self, part: Part) -> tuple[str | None, str | None, str | None]:
        def find_role(role: str) -> str | None:
            with suppress(InputError):  # an ambiguous role is reported if it is read
                column = self._find_column(role, part)
                return None if column in part.nested_columns else column
            return None

        is_mirrored = not find_role("user_id")
        arm = (is_mirrored and find_role("model")) or find_role("arm") or find_role("model")
        return find_role(TIME), arm, find_role("signal")

    def _count_groups(self, index: int, raw: pl.DataFrame) -> Counter[RowGroup]:
        nulls = pl.repeat(None, raw.height, dtype=pl.String, eager=True)
        time, arm, signal = (
            raw[column] if column and column in raw else nulls
            for column in self._find_group_columns(self.parts[index])
        )
        groups = pl.select(
            hour=_parse_optional_times(time).dt.epoch("s") // 3_600,
            arm=cells.cast_scalars_to_text(arm).str.strip_chars(),
            signal=cells.cast_scalars_to_text(signal).str.strip_chars(),
        )
        sizes = groups.group_by(groups.columns).len()
        return Counter({RowGroup(*row[:3]): row[3] for row in sizes.iter_rows()})


def _parse_optional_times(column: pl.Series) -> pl.Series:
    """Parse times, with null for each invalid cell."""
    result = pl.repeat(None, len(column), dtype=TIME_TYPE, eager=True)
    column = cells.strip_whitespace(column) if column.dtype == pl.String else column
    indices = column.is_not_null().arg_true()
    while len(indices):
        try:
            return result.scatter(indices, parse_time_cells(column.gather(indices)))
        except cells.InvalidCellError as error:
            if error.indices is None:
                break
            indices = indices.filter(~indices.is_in(indices.gather(error.indices).implode()))
    return result


@dataclass(frozen=True)
class LiveLog:
    """The rows of a log that can be used now."""

    table: LiveTable

    def check_skipped_rows(self, since: datetime | None = None) -> list[Check]:
        """Return the check `log_rows`, if anything has been skipped in the reads so far.

        Args:
            since: The start of the time range in which the share of bad rows is measured.
        """
        table = self.table
        return check_skip_counts(table.name, table.counts, table.count_all_rows, since)


@contextmanager
def open_live_log(
    source: str, renamed: Mapping[str, str], now: datetime, database: StrPath | None = None
) -> Iterator[LiveLog]:
    """Open a log, skipping what is partly written, malformed or dated in the future.

    A `.sql` log runs once, on `database`.

    Raises:
        NoDataError: If no row is readable yet.
        InputError: If the log is unreadable, as when its query fails or times out.
    """
    counts = SkipCounts()
    with TemporaryDirectory(prefix="unseat-") as directory:
        if is_query_file(source):
            parts = [open_query_part(source, database, QUERY_TIMEOUT)]
        else:
            parts = snapshot_parts(source, Path(directory), build_column_matcher(renamed), counts)
        if not parts:
            raise NoDataError(
                f"{source} has no complete row yet. {counts.get_first_error() or ''}".strip()
            )
        table = LiveTable(
            source, parts, renamed, EmbeddedEngine(), max_time=now + MAX_CLOCK_SKEW, counts=counts
        )
        try:
            yield LiveLog(table)
        except NoDataError as error:
            if not (cause := counts.get_first_error()):
                raise
            raise NoDataError(t"{error} Rows were skipped. {cause}") from None
