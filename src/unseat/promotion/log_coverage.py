"""Whether a live log covers a time range, with no gap in any arm."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest.assignment import ExperimentConfig
from unseat.abtest.users import ARM, EXPERIMENT, TIME
from unseat.formatting import format_timestamp
from unseat.promotion.checks import LOG_COVERAGE_CHECK
from unseat.results import Check, Status
from unseat.tables import cells
from unseat.tables.table import Chunks, Field, Table
from unseat.tables.times import parse_time_cells

HOURS_PER_DAY = 24
MAX_MISSING_SHARE = 0.05  # of the time range
GAP_RATIO = 0.1  # a bin with under this share of the mean for its time of day is a gap
WEEKEND_LOW_RATIO = 0.3  # a weekend bin under this share, over all arms, is weekly seasonality
WEEKEND_GAP_RATIO = 0.01  # replaces GAP_RATIO in such a bin
WEEKEND_HOURS = 72  # from Friday noon UTC, which covers the weekend in every time zone
FRIDAY_NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
MIN_ROWS_PER_BIN = 200  # bins widen to this mean row count, so that none is empty by chance
MIN_EXPECTED_ROWS = 50  # a time of day with fewer, such as the night, cannot show a gap


def check_log_coverage(
    table: Table,
    start: datetime,
    end: datetime,
    experiment_id: str | None = None,
    *,
    is_replayed: bool = False,
) -> Check:
    """Pass if gaps make up at most `MAX_MISSING_SHARE` of the range from `start` to `end`.

    A range of two days or more is compared hour by hour with the same hour of its other days. Rows
    of an experiment other than `experiment_id` do not count. If `is_replayed`, arms are ignored,
    and a day with no rows is a gap however sparse the log is.
    """
    day_count = (end - start) // timedelta(days=1)
    is_seasonal = day_count >= 2
    step = timedelta(hours=1) if is_seasonal else (end - start) / HOURS_PER_DAY
    bin_count = math.ceil(round((end - start) / step, 6))

    def count_rows(chunk: pl.DataFrame) -> dict[str, NDArray[np.intp]]:
        rows = chunk.select(
            arm=ARM if ARM in chunk and not is_replayed else pl.lit(""),
            index=(pl.col(TIME) - start).dt.total_microseconds() // (step // timedelta.resolution),
        )
        return {
            str(arm): np.bincount(group["index"].to_numpy(), minlength=bin_count + 1)[:bin_count]
            for (arm,), group in rows.drop_nulls().group_by("arm")
        }

    counts = _read_arm_times(table, start, end, experiment_id).aggregate(count_rows)
    total = sum(counts.values(), np.zeros(bin_count, np.intp))
    hour_index = (start - FRIDAY_NOON) // timedelta(hours=1) + np.arange(bin_count)
    is_weekend = is_seasonal & (hour_index % (7 * HOURS_PER_DAY) < WEEKEND_HOURS)
    is_low_season = is_weekend & _find_gaps(total, is_seasonal, WEEKEND_LOW_RATIO)
    ratios = np.where(is_low_season, WEEKEND_GAP_RATIO, GAP_RATIO)
    gap_masks = [_find_gaps(series, is_seasonal, ratios) for series in (total, *counts.values())]
    is_gap = max(gap_masks, key=np.count_nonzero) if total.any() else np.ones(bin_count, bool)
    if is_replayed and is_seasonal:
        day_index = np.minimum(np.arange(bin_count) // HOURS_PER_DAY, day_count - 1)
        is_gap = is_gap | (np.bincount(day_index, total) == 0)[day_index]
    missing_share = float(is_gap.mean())
    period = f"the time from {format_timestamp(start)} to {format_timestamp(end)}"
    if missing_share <= MAX_MISSING_SHARE:
        status, reason = Status.PASS, f"The log covers {1 - missing_share:.0%} of {period}."
    else:
        first_gap_at = start + int(is_gap.argmax()) * step
        status = Status.INCONCLUSIVE
        scope = "" if is_replayed else ", in one arm or in all,"
        alternative = ", or submit a new model if they are lost" if is_replayed else ""
        reason = (
            f"{table.name} has almost no rows{scope} "
            f"for {missing_share:.0%} of {period}, "
            f"first at {format_timestamp(first_gap_at)}. Supply the missing rows{alternative}."
        )
    return Check(LOG_COVERAGE_CHECK, status, reason, values={"missing_share": missing_share})


def read_first_time(table: Table) -> datetime:
    """Return the earliest timestamp of `table`, which must have a row."""
    chunks = read_experiment_rows(table, None, {})
    times: list[datetime] = chunks.aggregate(lambda rows: rows[TIME].bottom_k(1).to_list())
    return min(times)


def find_stalled_arm(
    table: Table, start: datetime, end: datetime, config: ExperimentConfig, control_arm: str
) -> str | None:
    """Return the arm with under `GAP_RATIO` of the rows that the other arm's row count implies."""
    if not table.has_column(ARM):
        return None

    def count_rows(chunk: pl.DataFrame) -> dict[str, int]:
        is_control = chunk[ARM].replace("", None) == control_arm
        return {"control": int(is_control.sum()), "treatment": int((~is_control).sum())}

    counts = _read_arm_times(table, start, end, config.experiment_id).aggregate(count_rows)
    odds = config.treatment_fraction / (1 - config.treatment_fraction)
    expected = {"control": counts["treatment"] / odds, "treatment": counts["control"] * odds}
    for arm, expected_count in expected.items():
        if expected_count >= MIN_EXPECTED_ROWS and counts[arm] < GAP_RATIO * expected_count:
            return arm
    return None


def _read_arm_times(
    table: Table, start: datetime, end: datetime, experiment_id: str | None
) -> Chunks:
    is_in_range = pl.col(TIME).is_between(start, end, closed="left")
    return read_experiment_rows(table, experiment_id, {}).map(lambda rows: rows.filter(is_in_range))


def read_experiment_rows(
    table: Table, experiment_id: str | None, extra_fields: Mapping[str, Field]
) -> Chunks:
    """Read the time, any arm and `extra_fields` of the rows that are of no other experiment."""
    fields, conditions = {TIME: Field(TIME, parse_time_cells), **extra_fields}, [pl.lit(True)]
    if table.has_column(ARM):
        fields[ARM] = Field(ARM, cells.cast_to_text)
    if experiment_id and table.has_column(EXPERIMENT):
        fields[EXPERIMENT] = Field(EXPERIMENT, cells.parse_optional_ids)
        conditions.append(pl.col(EXPERIMENT).fill_null(experiment_id) == experiment_id)
    return table.read_chunks(fields).map(lambda chunk: chunk.filter(conditions))


def _find_gaps(
    counts: NDArray[np.intp], is_seasonal: bool, ratio: float | NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return whether each step is in a gap. Steps are merged into bins where rows are few."""
    mean = counts.mean()
    width = next((w for w in (1, 2, 3, 4, 6, 8, 12) if mean * w >= MIN_ROWS_PER_BIN), HOURS_PER_DAY)
    bin_index = np.arange(len(counts)) // width
    rate = np.bincount(bin_index, counts) / np.bincount(bin_index)
    phase = np.arange(len(rate)) % (HOURS_PER_DAY // width if is_seasonal else 1)
    expected = (np.bincount(phase, rate) / np.bincount(phase))[phase][bin_index]
    is_gap = (rate[bin_index] < ratio * expected) & (expected * width >= MIN_EXPECTED_ROWS)
    return np.asarray(is_gap)
