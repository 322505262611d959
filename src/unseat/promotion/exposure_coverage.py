"""Finding the periods for which an exposures table lacks rows that the event log implies.

A count of exposures cannot show this, since a closed population stops having first exposures. The
evidence is a long run of users who are new to the log and have no exposure.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from unseat.abtest.users import TIME, USER
from unseat.formatting import format_timestamp
from unseat.promotion.checks import LOG_COVERAGE_CHECK
from unseat.promotion.log_coverage import MAX_MISSING_SHARE, read_experiment_rows
from unseat.results import Check, Status
from unseat.tables import cells
from unseat.tables.table import Field, Table

MAX_EXPOSURE_DELAY = timedelta(hours=1)  # after a user's first event; later ones may follow a gap
GAP_P = 1e-8  # for each run of unexposed users
REFERENCE_USERS, BASELINE_USERS = 20, 200  # the exposed users that give the recent and prior rates
MIN_DECAY_RATIO = 3  # of those rates; above it, the eligible population is nearly exhausted
EXPOSED_AT = "exposed_at"


class ExposureGap(NamedTuple):
    """A period in which no new user of the log has an exposure."""

    start: datetime
    end: datetime | None  # None if the exposures have not resumed


def find_exposure_gaps(
    log: Table, exposures: Table, experiment_id: str, start: datetime, end: datetime
) -> list[ExposureGap]:
    """Return the gaps from `start` to `end`, oldest first."""
    users = _read_first_times(log, None, pl.col(TIME).is_between(start, end))
    exposed = _read_first_times(exposures, experiment_id, pl.lit(True)).rename({TIME: EXPOSED_AT})
    users = users.join(exposed, USER, "left").sort(TIME, pl.col(USER).hash())
    is_exposed = (users[EXPOSED_AT] - users[TIME] <= MAX_EXPOSURE_DELAY).fill_null(False)
    ranks, times = np.flatnonzero(is_exposed.to_numpy()), users[TIME]
    run_lengths = np.diff(ranks, append=len(users)) - 1
    indices = np.arange(len(ranks))
    reference = np.maximum(indices - REFERENCE_USERS, 0)
    spans = np.maximum(ranks - ranks[reference], 1)
    # The probability of so long a run, at a constant rate that is estimated from `spans`.
    p_values = (spans / (spans + run_lengths)) ** (indices - reference)
    gaps = []
    for index in np.flatnonzero(p_values < GAP_P).tolist():
        first, baseline = int(reference[index]), max(index - BASELINE_USERS, 0)
        last_exposed_at = times[int(ranks[index])]
        prior_spacing = (ranks[first] - ranks[baseline]) / max(first - baseline, 1)
        is_slow = last_exposed_at - times[int(ranks[first])] > MAX_EXPOSURE_DELAY
        if not (is_slow and 0 < MIN_DECAY_RATIO * prior_spacing < spans[index] / REFERENCE_USERS):
            resumed_at = times[int(ranks[index + 1])] if index + 1 < len(ranks) else None
            gaps.append(ExposureGap(last_exposed_at, resumed_at))
    return gaps


def check_exposure_coverage(
    name: str, gaps: Sequence[ExposureGap], start: datetime, end: datetime
) -> Check | None:
    """Return an unmet check if `gaps` exceed `MAX_MISSING_SHARE` of the range, or else None."""
    periods = [(max(gap.start, start), min(gap.end or end, end)) for gap in gaps]
    periods = [(first, last) for first, last in periods if first < last]
    missing_share = sum((last - first) / (end - start) for first, last in periods)
    if missing_share <= MAX_MISSING_SHARE:
        return None
    reason = (
        f"{name} has none of the log's new users for {missing_share:.0%} of the time from "
        f"{format_timestamp(start)} to {format_timestamp(end)}, first at "
        f"{format_timestamp(periods[0][0])}. Supply the missing exposures, or limit the log to "
        "eligible users."
    )
    values = {"missing_share": missing_share}
    return Check(LOG_COVERAGE_CHECK, Status.INCONCLUSIVE, reason, values=values)


def _read_first_times(table: Table, experiment_id: str | None, condition: pl.Expr) -> pl.DataFrame:
    def keep_first(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(condition).group_by(USER).agg(pl.col(TIME).min())

    chunks = read_experiment_rows(table, experiment_id, {USER: Field(USER, cells.parse_ids)})
    frames: list[pl.DataFrame] = []
    for frame in chunks.map(keep_first):
        frames.append(frame)
        if sum(map(len, frames)) > 2 * len(frames[0]):  # keeps memory linear in the user count
            frames = [keep_first(pl.concat(frames))]
    return keep_first(pl.concat(frames))
