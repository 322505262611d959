"""Alternative units. Unless `unit` is set, a win must hold for each column that groups rows."""

from collections.abc import Mapping
from typing import NamedTuple

from unseat.errors import quote_value
from unseat.formatting import format_number
from unseat.inference.checks import UNIT_CHOICE_CHECK
from unseat.results import Check, Status
from unseat.stats.moments import Moments
from unseat.stats.paired import Intervals, estimate_t_intervals
from unseat.stats.power import MIN_UNIT_COUNT


class ClusterInterval(NamedTuple):
    """Student's t interval on each series' gain, with `column` as the unit."""

    column: str
    unit_count: int
    gains: Intervals


def estimate_cluster_intervals(
    moments_by_column: Mapping[str, Moments], row_count: int, level: float
) -> list[ClusterInterval]:
    """Return an interval for each column that groups the rows into at least 10 units."""
    return [
        ClusterInterval(column, moments.totals.unit_count, estimate_t_intervals(moments, level))
        for column, moments in sorted(moments_by_column.items())
        if MIN_UNIT_COUNT <= moments.totals.unit_count < row_count
    ]


def check_unit_choice(
    interval: ClusterInterval, low: float, model: str, metric: str, *, blocks_win: bool
) -> Check:
    """Report the alternative unit that gives the lowest bound, `low`, on the gain."""
    column = interval.column
    reason = (
        f"With {quote_value(column)} as the unit ({interval.unit_count:,} units), the lower bound "
        f"of the gain is {format_number(low)}."
    )
    if blocks_win:
        reason += f" State the independent unit, as in --unit {quote_value(column)}."
    status = Status.INCONCLUSIVE if blocks_win else Status.PASS
    values = {"column": column, "units": interval.unit_count, "low": low}
    return Check(UNIT_CHOICE_CHECK, status, reason, model, metric, values)
