"""Reading a table of exposures so that its ids and times are comparable with an event log's."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import polars as pl

from unseat.abtest import counting
from unseat.abtest.arm_resolution import CellParser
from unseat.abtest.exposure_index import ExposureRules
from unseat.abtest.source import ReadOptions
from unseat.abtest.users import ARM, EXPERIMENT, TIME, USER, choose_id_parser
from unseat.errors import InputError, NoDataError, quote_value, quote_values
from unseat.execution import Shards
from unseat.parameters import Parameter
from unseat.stats.unpaired import compute_sample_ratio_p
from unseat.tables import cells
from unseat.tables.part import ROW
from unseat.tables.table import Field, Table
from unseat.tables.times import MICROSECONDS_PER_DAY, parse_time_cells

PREVIEW_ROWS = 50_000
MAX_SAMPLED_USERS = 50_000
MAX_EXPORT_DELAY = timedelta(days=1)  # from the log's last event to the last exposure that counts
MAX_MOVED_SHARE = 0.01  # of the users exposed before the start; above it, there was a ramp
RAMP_P = 0.001  # below it, those users were not assigned at the planned fraction
MIN_REFORMATTED_IDS, MAX_REFORMATTED_SHARE = 5, 0.01
MIN_CASELESS_ID_LENGTH = 12  # shorter ids may be distinct and differ only in letter case
MIN_MIDNIGHT_EVENTS = 1_000
ZONE_PATTERN = r"(?i):\d\d(\.\d+)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)$"
UNIX_TIME_PATTERN = r"^(\d{9,}(\.\d+)?|\d\.\d+e\+?\d+)$"
FORMAT = "time format"


class TimeFormat(Enum):
    """How much of an instant a time column states."""

    DATE = auto()
    NAIVE = auto()  # a time of day without a zone
    ZONED = auto()


class Preview(NamedTuple):
    """What the first rows of a table show."""

    name: str
    ids: pl.Series
    time_format: TimeFormat
    midnight_count: int  # the number of rows, if all their times are at midnight


@dataclass(frozen=True)
class ExposureTable:
    """The exposures of one experiment, in shards that each hold all the rows of their users."""

    shards: Shards[pl.DataFrame]
    rules: ExposureRules
    parse_log_ids: CellParser
    preview: Preview
    log_preview: Preview
    late_row_count: int  # exposures that are dropped for being after the log's end

    def collect_rows(self) -> pl.DataFrame:
        """Return all rows. Raise ShardingRequiredError if there are too many users."""
        if len(self.shards) == 1:
            return next(self.shards.collect(lambda rows: rows))
        frames, row_count = [], 0
        for frame in self.shards.collect(_keep_first_and_last):
            frames.append(frame)
            if (row_count := row_count + frame.height) > 2 * counting.MAX_USERS_IN_MEMORY:
                raise counting.ShardingRequiredError
        return pl.concat(frames)

    def describe_ids(self) -> str:
        """Return a sentence with example ids of both tables."""
        exposed, logged = (
            f"{preview.name} has {quote_values(preview.ids.head(2).cast(pl.String))}"
            for preview in (self.preview, self.log_preview)
        )
        return f"As {USER}, {exposed} and {logged}."


def read_exposure_table(
    table: Table, log: Table, options: ReadOptions, log_end: datetime
) -> ExposureTable:
    """Read the exposures up to `log_end`, with the attributes of `options` that `table` has."""
    preview, log_preview = _read_preview(table), _read_preview(log)
    _validate_time_formats(preview, log_preview)
    parse_ids, parse_log_ids = _choose_id_parsers(table, log, preview, log_preview)
    fields = options.arms.build_fields(parse_ids, cells.cast_to_text)
    fields[TIME] = Field(TIME, parse_time_cells)
    fields |= {
        f"slice {name}": Field(name, cells.parse_short_text)
        for name in options.attributes
        if table.has_column(name)
    }
    filters = [*options.arms.build_filters(), *([pl.col(ARM) != ""] if ARM in fields else [])]
    chunks = table.read_chunks(fields).map(
        lambda rows: rows.filter(*filters, True).drop(ROW, EXPERIMENT, strict=False)
    )
    shards = table.engine.shuffle(USER, {USER: chunks.to_shards()}).map(lambda shard: shard[USER])
    end, start = options.as_of or log_end + MAX_EXPORT_DELAY, options.start
    late_count = 0 if options.as_of else shards.aggregate(lambda rows: (rows[TIME] > end).sum())
    shards = shards.map(lambda rows: rows.filter(pl.col(TIME) <= end))
    user_count, earlier_count, moved_count = shards.aggregate(partial(_count_users, start))
    if not user_count:
        raise NoDataError(
            t"{table.name} has no exposures of this experiment by the end of {log.name}. "
            t"Check {Parameter('experiment')} and {Parameter('as_of')}."
        )
    has_ramped = moved_count > MAX_MOVED_SHARE * earlier_count or (
        earlier_count > 0 and _has_earlier_fraction(shards, options)
    )
    rules = ExposureRules(
        arms=options.arms,
        start=start,
        is_in_log=False,
        # After a ramp, a user who has not returned still has the arm of the earlier fraction.
        enrols_inactive_users=not has_ramped,
        sample_share=MAX_SAMPLED_USERS / user_count,
    )
    return ExposureTable(shards, rules, parse_log_ids, preview, log_preview, int(late_count))


def _count_users(start: datetime | None, rows: pl.DataFrame) -> tuple[int, int, int]:
    """Count all users, those exposed before `start`, and those of them with several arms."""
    if not start or ARM not in rows:
        return rows[USER].n_unique(), 0, 0
    users = rows.group_by(USER).agg(
        pl.col(TIME).min(), has_moved=pl.col(ARM).hash().min() != pl.col(ARM).hash().max()
    )
    earlier = users.filter(pl.col(TIME) < start)
    return users.height, earlier.height, int(earlier["has_moved"].sum())


def _has_earlier_fraction(shards: Shards[pl.DataFrame], options: ReadOptions) -> bool:
    """Return whether the two arms had other shares than planned before `options.start`.

    This detects a ramp after which too few users have returned to be seen changing arms.
    """
    start, fraction, control = options.start, options.fraction, options.arms.control

    def count_users(rows: pl.DataFrame) -> dict[str, int]:
        earlier = rows.filter(pl.col(TIME) < start)
        return dict(earlier.group_by(ARM).agg(pl.col(USER).n_unique()).rows())

    if fraction is None or not options.arms.is_logged:
        return False
    counts = shards.aggregate(count_users)
    user_counts = [counts.pop(control, 0), sum(counts.values())]
    return (
        len(counts) <= 1 and compute_sample_ratio_p(user_counts, [1 - fraction, fraction]) < RAMP_P
    )


def _keep_first_and_last(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop the repeats between the first and the last of each set of equal exposures."""
    groups = rows.group_by(pl.exclude(TIME)).agg(pl.col(TIME).min(), last=pl.col(TIME).max())
    last_rows = groups.filter(pl.col("last") > pl.col(TIME)).with_columns(
        pl.col("last").alias(TIME)
    )
    return pl.concat([groups, last_rows]).select(rows.columns)


def _read_preview(table: Table) -> Preview:
    fields = {
        USER: Field(USER, choose_id_parser(table)),
        TIME: Field(TIME, parse_time_cells),
        FORMAT: Field(TIME, _classify_times),
    }
    rows = table.read_chunks(fields).read_first_chunk().head(PREVIEW_ROWS)
    is_midnight = (rows[TIME].to_physical() % MICROSECONDS_PER_DAY == 0).all()
    time_format = TimeFormat(rows[FORMAT][0])
    if time_format == TimeFormat.DATE and not is_midnight:  # such as 20260301T100000
        time_format = TimeFormat.NAIVE
    return Preview(table.name, rows[USER], time_format, rows.height if is_midnight else 0)


def _classify_times(column: pl.Series) -> pl.Series:
    text = cells.cast_to_text(column.head(100))
    if isinstance(column.dtype, pl.Datetime):
        time_format = TimeFormat.ZONED if column.dtype.time_zone else TimeFormat.NAIVE
    elif text.str.contains(ZONE_PATTERN).all() or text.str.contains(UNIX_TIME_PATTERN).all():
        time_format = TimeFormat.ZONED
    else:
        time_format = TimeFormat.NAIVE if text.str.contains(":").any() else TimeFormat.DATE
    return pl.repeat(time_format.value, len(column), eager=True)


def _validate_time_formats(exposures: Preview, log: Preview) -> None:
    has_dates = log.time_format == TimeFormat.DATE or log.midnight_count >= MIN_MIDNIGHT_EVENTS
    if has_dates and not exposures.midnight_count:
        raise InputError(
            f"{log.name} has dates and {exposures.name} has times of day, so the events of a "
            "user's first day would all precede the exposure. Export the events' times, or "
            "truncate the exposures' to dates."
        )


def _choose_id_parsers(
    table: Table, log: Table, preview: Preview, log_preview: Preview
) -> tuple[CellParser, CellParser]:
    """Return parsers for `table` and `log` that give one type: the log's, if it holds every id."""
    dtype = log_preview.ids.dtype
    if dtype.is_integer():
        if preview.ids.dtype == dtype:
            return choose_id_parser(table), choose_id_parser(log)
        chunks = table.read_chunks({USER: Field(USER, cells.parse_ids)})
        round_trip = pl.col(USER).cast(dtype, strict=False).cast(pl.String)
        if not chunks.aggregate(lambda rows: len(rows.filter(round_trip.ne_missing(pl.col(USER))))):
            return lambda ids: cells.parse_ids(ids).cast(dtype), choose_id_parser(log)
    _reject_reformatted_ids(preview, log_preview)
    return cells.parse_ids, cells.parse_ids


def _reject_reformatted_ids(preview: Preview, log_preview: Preview) -> None:
    """Raise InputError if ids match only after normalization, such as `007` and `7`."""
    exposed, logged = (side.ids.cast(pl.String).unique() for side in (preview, log_preview))
    unmatched = exposed.filter(~exposed.is_in(logged.implode()))
    pairs = _normalize_ids(unmatched).join(
        _normalize_ids(logged.filter(~logged.is_in(exposed.implode()))), "normalized"
    )
    match_count = len(exposed) - len(unmatched)
    if pairs.height >= max(MIN_REFORMATTED_IDS, MAX_REFORMATTED_SHARE * match_count):
        _, exposed_id, logged_id = min(pairs.rows())
        raise InputError(
            f"{preview.name} has the {USER} {quote_value(exposed_id)} where {log_preview.name} has "
            f"{quote_value(logged_id)}, so that user's events would not count. Export the ids in "
            "one format."
        )


def _normalize_ids(ids: pl.Series) -> pl.DataFrame:
    text = cells.normalize_numeric_ids(ids.str.strip_chars())
    caseless = text.str.to_lowercase().str.replace_all("-", "", literal=True)
    is_long = text.str.len_bytes() >= MIN_CASELESS_ID_LENGTH
    return pl.DataFrame({"normalized": caseless.zip_with(is_long, text), USER: ids})
