"""Checks that exposures were logged alike in every arm, and that they fit the event log."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest.arm_resolution import UserArms
from unseat.abtest.checks import EXPOSURE_BALANCE_CHECK, EXPOSURE_IDS_CHECK, EXPOSURE_TIMES_CHECK
from unseat.abtest.exposure_index import HASH, LABEL, LAG, MAX_LAG, ExposureIndex, Mask, hash_keys
from unseat.abtest.exposure_table import ExposureTable, TimeFormat
from unseat.errors import NoDataError, quote_values
from unseat.parameters import Parameter
from unseat.results import Check, Status
from unseat.stats.outcomes import Floats
from unseat.tables.times import MICROSECONDS_PER_DAY

MINUTE = 60_000_000  # microseconds
LEAD_WINDOWS = {"minute": MINUTE, "hour": 60 * MINUTE, "15 hours": MAX_LAG}
BALANCE_P = 0.001
ZONE_STEP = 15 * MINUTE  # every time zone's offset is a multiple of this
ZERO_OFFSET_INDEX = MAX_LAG // ZONE_STEP
PEAK_WINDOW = 5 * MINUTE
MIN_PEAK_RATIO = 3
MIN_USER_COUNT = 10


class ExposureSummary(NamedTuple):
    """Shard-level counts of exposed users, which are merged over all shards."""

    entries: dict[tuple[str, int], int]  # by arm and day of first exposure
    activity: dict[str, NDArray[np.intp]]  # by arm: all users, and those with an event
    # By arm, a row per LEAD_WINDOWS: the count, sum and sum of squares of the users' log(1 + n),
    # where n is the number of events in that window before the exposure.
    lead_moments: dict[str, Floats]
    offset_counts: NDArray[np.intp]  # users with an event near each multiple of ZONE_STEP


def summarize_exposures(
    index: ExposureIndex, lags: pl.DataFrame, arms: UserArms, has_events: Mask
) -> ExposureSummary:
    """Summarize one shard. `has_events` has a value for each user of `arms`."""
    summary = ExposureSummary({}, {}, {}, _count_users_by_offset(lags))
    is_new = index.first_times >= index.rules.start_time
    is_sampled = is_new & index.rules.is_sampled(hash_keys(index.keys))
    lead_counts = (
        lags.filter(pl.col(LAG) < 0)
        .group_by(HASH, LABEL)
        .agg((pl.col(LAG) >= -length).sum().alias(name) for name, length in LEAD_WINDOWS.items())
    )
    for arm_index, arm in enumerate(arms.names):
        is_in_arm = arms.indices == arm_index
        summary.activity[arm] = np.array([is_in_arm.sum(), (is_in_arm & has_events).sum()])
        is_arm_label = np.array([label.arm == arm for label in index.labels])
        is_member = is_arm_label[index.label_codes]
        days = pl.Series(index.first_times[is_member & is_new] // MICROSECONDS_PER_DAY)
        summary.entries.update({(arm, day): count for day, count in days.value_counts().rows()})
        counts = lead_counts.filter(is_arm_label[lead_counts[LABEL].to_numpy()])
        values = np.log1p(counts.select(*LEAD_WINDOWS).cast(pl.Float64).to_numpy())
        user_counts = np.full(len(LEAD_WINDOWS), (is_member & is_sampled).sum())
        summary.lead_moments[arm] = np.column_stack(
            [user_counts, values.sum(axis=0), (values**2).sum(axis=0)]
        )
    return summary


def check_exposure_balance(summary: ExposureSummary, control: str) -> Check:
    """Fail if activity just before the exposure differs by arm, which no treatment can cause."""
    moments = summary.lead_moments
    tests = [
        (_compute_difference_p(control_moments, arm_moments), arm, window)
        for arm in sorted(moments.keys() - {control} if control in moments else ())
        for window, control_moments, arm_moments in zip(
            LEAD_WINDOWS, moments[control], moments[arm], strict=True
        )
    ]
    smallest_p, arm, window = min(tests, default=(1.0, "", ""))
    p_value = min(smallest_p * max(len(tests), 1), 1.0)
    values = {"p_value": p_value}
    if p_value >= BALANCE_P:
        reason = f"The arms' users were equally active just before exposure (p = {p_value:.2g})."
        return Check(EXPOSURE_BALANCE_CHECK, Status.PASS, reason, values=values)
    reason = (
        f"The users of {arm} and of {control} differ in their events in the {window} before "
        f"exposure (p = {p_value:.2g}). Log the exposure at one point in the code for all arms, "
        "before the model runs."
    )
    return Check(EXPOSURE_BALANCE_CHECK, Status.FAIL, reason, values=values)


def check_exposure_ids(summary: ExposureSummary, table: ExposureTable) -> Check:
    """Block a win if none of an arm's users are in the log. Raise if no arm's users are."""
    user_count, active_count = map(int, sum(summary.activity.values(), np.zeros(2, np.intp)))
    if not active_count:
        raise NoDataError(
            t"No user of {table.preview.name} has an event after their exposure. "
            t"{table.describe_ids()} Check the ids and the times, and name other columns with "
            t"{Parameter('columns', {'user_id': 'NAME'})}."
        )
    reason = f"Exposed users with an event: {active_count:,} of {user_count:,}."
    values = {"users": user_count, "users_with_events": active_count}
    silent_arms = [
        arm
        for arm, (arm_count, arm_active_count) in sorted(summary.activity.items())
        if not arm_active_count and arm_count * active_count >= MIN_USER_COUNT * user_count
    ]
    if not silent_arms:
        return Check(EXPOSURE_IDS_CHECK, Status.PASS, reason, values=values)
    reason += (
        f" None is in {quote_values(silent_arms)}. Check that every arm logs the same ids, and "
        "export a signal that all users log."
    )
    return Check(EXPOSURE_IDS_CHECK, Status.INCONCLUSIVE, reason, values=values)


def check_exposure_times(
    summary: ExposureSummary, table: ExposureTable, *, tests_non_inferiority: bool
) -> Iterator[Check]:
    """Yield a check for each sign that the exposures' times do not fit the log's.

    Exposures that are too early count events that no arm affected. That shrinks a gap, and so can
    only fake non-inferiority. Exposures that are too late drop the events that were most affected.
    """
    name, log_name = table.preview.name, table.log_preview.name
    dilution_status = Status.INCONCLUSIVE if tests_non_inferiority else Status.WARN
    formats: Sequence[TimeFormat] = table.preview.time_format, table.log_preview.time_format
    if formats[0] == TimeFormat.DATE:
        reason = (
            f"{name} has dates only, so a user's events count from the start of that UTC day. "
            "That makes the arms look more alike. Export the time of each exposure."
        )
        yield Check(EXPOSURE_TIMES_CHECK, dilution_status, reason)
    elif TimeFormat.NAIVE in formats and (hours := _find_offset_hours(summary.offset_counts)):
        reason = (
            f"Events of {log_name} peak {abs(hours):g} h {'after' if hours > 0 else 'before'} the "
            f"exposures of {name}, and times without a zone are read as UTC. Write the zone in "
            "both tables, as in 2026-01-31T14:30:00-05:00."
        )
        status = dilution_status if hours > 0 else Status.INCONCLUSIVE
        yield Check(EXPOSURE_TIMES_CHECK, status, reason, values={"offset_hours": hours})
    if count := table.late_row_count:
        reason = f"Exposures over a day after the last event of {log_name} are left out: {count:,}."
        yield Check(EXPOSURE_TIMES_CHECK, Status.WARN, reason, values={"rows": count})


def _count_users_by_offset(lags: pl.DataFrame) -> NDArray[np.intp]:
    # A lag of exactly one offset may be a scheduled event. A visit has events at other lags too.
    shifted = pl.col(LAG) + MAX_LAG + MINUTE
    near = lags.filter(shifted % ZONE_STEP < PEAK_WINDOW, pl.col(LAG) % ZONE_STEP != 0)
    indices = near.select(HASH, shifted // ZONE_STEP).unique()[LAG].to_numpy()
    return np.bincount(indices, minlength=2 * ZERO_OFFSET_INDEX + 1)


def _find_offset_hours(counts: NDArray[np.intp]) -> float:
    """Return the offset of a sharp peak of events from the exposure, or 0 if there is none."""
    peak = int(counts.argmax())
    # Activity may continue after the peak, but it must not build up gradually before it.
    baseline = max(counts[ZERO_OFFSET_INDEX], counts[max(peak - 1, 0)], np.median(counts))
    is_sharp = counts[peak] >= MIN_PEAK_RATIO * baseline + 2 * MIN_USER_COUNT
    return (peak - ZERO_OFFSET_INDEX) * ZONE_STEP / (60 * MINUTE) if is_sharp else 0.0


def _compute_difference_p(first: Floats, second: Floats) -> float:
    """Test two means, with the larger of Welch's variance and the pooled one for sparse counts."""
    counts, sums, squares = np.column_stack([first, second])
    if counts.min() < MIN_USER_COUNT:
        return 1.0
    means = sums / counts
    welch = ((squares / counts - means**2) / (counts - 1)).sum()
    pooled = (squares.sum() / counts.sum() - (sums.sum() / counts.sum()) ** 2) * (1 / counts).sum()
    variance = max(welch, pooled)
    return (
        math.erfc(abs(means[1] - means[0]) / math.sqrt(2 * variance)) if variance > 1e-15 else 1.0
    )
