"""Reading and validating a summary: a table with one row per arm."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import polars as pl

from unseat.abtest.arm_resolution import MAX_ARMS
from unseat.abtest.config import SplitConfig
from unseat.abtest.users import ARM, EXPERIMENT, TIME, parse_amounts
from unseat.errors import InputError, quote_value, quote_values
from unseat.metrics.live import LiveMetric
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.columns import normalize_column_name
from unseat.tables.part import ROW
from unseat.tables.table import Field, Table

USER_COUNT, VALUE = "users", "value"
MAX_USER_COUNT = 10**12
ROW_OPTIONS = (
    *("slices", "unit", "exposures", "experiment", "hash", "start", "as_of", "return_window"),
    *("cuped", "pre_period", "cap", "missing", "events"),
)
ROUNDING_SHARE = 0.05  # the relative error that rounding may leave in an exported value
MIN_REVENUE_VARIATION = 0.1  # the minimum coefficient of variation of revenue over all users
STATISTIC_SUFFIX = re.compile(r"(?<=.)[\s_-](mean|std|var)$", re.IGNORECASE)
# These match normalized names.
RATE_NAME = re.compile(r".*(rate|ratio|pct|percent|percentage|share|%)|ctr|cvr")
AMOUNT_NAME = re.compile(r"revenue|latency(ms)?")
TOTAL_NAME = re.compile(r"(grand)?totals?|all(users)?|overall|sum")
INTEGER_NAME = re.compile(r"converted|retention\d+|(click|view|purchase|conversion|timeout)s?")


class ArmMoments(NamedTuple):
    """One metric over the users of one arm."""

    user_count: int
    mean: float
    variance: float  # the sample variance, over `user_count` - 1


@dataclass(frozen=True)
class SummaryTable:
    """A table with one row per arm. Each list of values is in the order of `user_counts`."""

    table: Table
    config: SplitConfig
    user_counts: dict[str, int]  # by arm

    @classmethod
    def open_table(cls, table: Table, config: SplitConfig) -> Self:
        """Read the arms. Raise InputError for an option that needs rows, or for a repeated arm."""
        for name in ROW_OPTIONS:
            value = getattr(config, name)
            if bool(value) if isinstance(value, bool | tuple | Mapping) else value is not None:
                raise InputError(
                    t"{Parameter(name)} needs a row per user or per event, and "
                    t"{Parameter('summary')} reads a row per arm. Omit it, or export the rows."
                )
        if config.assignment == "hash":
            raise InputError(
                t"{Parameter('assignment', 'hash')} needs user ids, and {Parameter('summary')} "
                t"reads a row per arm. Omit it."
            )
        user_counts: dict[str, int] = {}
        for chunk in table.read_chunks(_build_arm_fields()):
            for arm, count, row in chunk.select(ARM, USER_COUNT, ROW).iter_rows():
                if arm in user_counts:
                    raise InputError(
                        t"{table.format_location(row)}: arm {quote_value(arm)} has an earlier "
                        t"row, and {Parameter('summary')} needs one row per arm. Rows by day or "
                        t"segment cannot be added up, since a user may be in several. Export "
                        t"totals over the whole test."
                    )
                user_counts[arm] = int(count)
                if len(user_counts) > MAX_ARMS:
                    raise InputError(f"{table.name} has over {MAX_ARMS} arms, which is the limit.")
        for arm, count in user_counts.items():
            is_sum = len(user_counts) > 2 and 2 * count == sum(user_counts.values())
            if is_sum and TOTAL_NAME.fullmatch(normalize_column_name(arm)):
                raise InputError(
                    f"{table.name}: arm {quote_value(arm)} is the sum of the other arms. "
                    "Remove its row."
                )
        return cls(table, config, user_counts)

    def list_default_metrics(self) -> list[str]:
        """Return the table's only metric. With several, the decision metric must be named."""
        if len(names := self._list_metric_names()) != 1:
            raise InputError(
                t"{self.table.name} has the metrics {quote_values(names, 12) or '(none)'}. "
                t"Name the one that decides with {Parameter('metrics')}."
            )
        return names

    def find_unit_candidates(self, input_names: Collection[str]) -> list[str]:
        """Return no column, since a summary does not show how its users are grouped."""
        return []

    def overrides_metric(self, name: str) -> bool:
        """Return True: a standard metric, too, is read from the columns of its name."""
        return True

    def read_moments(self, metric: LiveMetric, absolute_margin: float) -> list[ArmMoments]:
        """Return the moments of `metric` in each arm. `absolute_margin` is 0 if it is relative."""
        table = self.table
        if metric.kind != "total" or len(metric.numerator) != 1:
            raise InputError(
                t"The variance of {quote_value(metric.name)} needs a row per user. With "
                t"{Parameter('summary')}, name one of "
                t"{quote_values(self._list_metric_names(), 12)}."
            )
        (name,) = metric.numerator
        if table.has_column(f"{name}_mean"):
            return self._read_means(name)
        if table.has_column(name) and not STATISTIC_SUFFIX.search(name):
            moments = self._read_counts(name)
            if (size := abs(absolute_margin)) >= 1:
                raise InputError(
                    f"{table.name}: {quote_value(name)} is a proportion from 0 to 1, and its "
                    f"margin or tolerance has the magnitude {size:g}. Write {size:g}% for a share "
                    f"of the control, or {size / 100:g} for percentage points, with the same sign."
                )
            return moments
        raise InputError(
            t"{table.name} has no metric {quote_value(name)}; it has "
            t"{quote_values(self._list_metric_names(), 12) or '(none)'}. A metric M is a column M "
            t"that counts users, or M_mean with M_std or M_var."
        )

    def _list_metric_names(self) -> list[str]:
        reserved = set(map(self.table.resolve_column, (ARM, USER_COUNT, EXPERIMENT, TIME)))
        columns = (name for name in self.table.list_scalar_columns() if name not in reserved)
        return list(dict.fromkeys(STATISTIC_SUFFIX.sub("", name) for name in columns))

    def _read_values(self, column: str) -> list[float]:
        fields = _build_arm_fields() | {VALUE: Field(column, _parse_values)}
        rows = pl.concat(self.table.read_chunks(fields))
        # A query runs again for each column, and may return its rows in any order.
        if dict(rows.select(ARM, USER_COUNT).rows()) != self.user_counts:
            raise InputError(f"{self.table.name} changed while it was read. Export it to a file.")
        values_by_arm = dict(rows.select(ARM, VALUE).rows())
        return [values_by_arm[arm] for arm in self.user_counts]

    def _reject_values(self, column: str, is_invalid: Sequence[bool], message: str) -> None:
        """Raise InputError for the first arm that `is_invalid` marks."""
        if any(is_invalid):
            index = is_invalid.index(True)
            raise InputError(
                f"{self.table.name}, arm {quote_value(list(self.user_counts)[index])}: "
                f"{quote_value(column)} is {self._read_values(column)[index]:.12g}, {message}"
            )

    def _read_counts(self, name: str) -> list[ArmMoments]:
        counts, user_counts = self._read_values(name), list(self.user_counts.values())
        normalized_name = normalize_column_name(name)
        is_percentage = bool(RATE_NAME.fullmatch(normalized_name)) and max(counts) <= 100
        is_other_quantity = is_percentage or bool(AMOUNT_NAME.fullmatch(normalized_name))
        is_invalid = [
            is_other_quantity or not (count.is_integer() and 0 <= count <= user_count)
            for count, user_count in zip(counts, user_counts, strict=True)
        ]
        message = (
            f"and it must count users: a whole number from 0 to {USER_COUNT!r}. For a rate, an "
            f"amount or a number of events, export {name}_mean and {name}_std, over users."
        )
        self._reject_values(name, is_invalid, message)
        if normalized_name in ("click", "clicks"):
            message = (
                f"which exceeds {USER_COUNT!r}, so {quote_value(name)} probably counts events too. "
                f"Export {name}_mean and {name}_std over users or, if it counts users, rename it."
            )
            for column in filter(self.table.has_column, ("views", "impressions")):
                pairs = zip(self._read_values(column), user_counts, strict=True)
                exceeds_users = [view_count > user_count for view_count, user_count in pairs]
                self._reject_values(column, exceeds_users, message)
        return [
            ArmMoments(total, count / total, count * (1 - count / total) / max(total - 1, 1))
            for count, total in zip(counts, user_counts, strict=True)
        ]

    def _read_means(self, name: str) -> list[ArmMoments]:
        variances_by_column = {}
        for column, exponent in ((f"{name}_var", 1), (f"{name}_std", 2)):
            if self.table.has_column(column):
                values = self._read_values(column)
                message = "and it cannot be negative. Export it again."
                self._reject_values(column, [value < 0 for value in values], message)
                variances_by_column[column] = [value**exponent for value in values]
        if not variances_by_column:
            raise InputError(
                f"{self.table.name} has {name}_mean without {name}_std or {name}_var. Add the "
                "standard deviation or the variance over users, not the standard error."
            )
        (column, variances), *others = variances_by_column.items()
        for other_column, other_variances in others:
            differs = [
                not math.isclose(*pair, rel_tol=2 * ROUNDING_SHARE)
                for pair in zip(variances, other_variances, strict=True)
            ]
            message = f"which is not the square of {quote_value(other_column)}. Keep the right one."
            self._reject_values(column, differs, message)
        means = self._read_values(f"{name}_mean")
        arms = list(map(ArmMoments, self.user_counts.values(), means, variances, strict=True))
        self._validate_sample_sizes(name, arms)
        self._reject_values(
            column,
            [not arm.variance and arm.mean not in (0, 1) for arm in arms],
            "so every user would have the same value. Export it unrounded, with no 0 for a null.",
        )
        self._reject_values(
            column,
            _find_standard_errors(name, arms),
            f"which is too small for {name}_mean, as a standard error would be. Export the "
            f"standard deviation or the variance over users or, for a share, the count as {name}.",
        )
        return arms

    def _validate_sample_sizes(self, name: str, arms: Sequence[ArmMoments]) -> None:
        """Raise InputError if a count column shows that the mean's denominator is not the users."""
        message = (
            f"so {name}_mean may not be a mean over {USER_COUNT!r}. Export it over all users, with "
            "0 for those who have none. If it already is, remove this column."
        )
        for column in filter(self.table.has_column, (f"{name}_count", f"{name}_n")):
            differs = [
                count != arm.user_count
                # The column may instead be the metric's total, such as a number of clicks.
                and not math.isclose(count, arm.mean * arm.user_count, rel_tol=ROUNDING_SHARE)
                for count, arm in zip(self._read_values(column), arms, strict=True)
            ]
            self._reject_values(column, differs, message)


def _find_standard_errors(name: str, arms: Sequence[ArmMoments]) -> list[bool]:
    """Return whether each arm's variance is that of its mean, and not of its users.

    Integers whose mean has the fractional part f have a variance of at least f (1 - f). Revenue
    is marked if it is nearly constant in every arm, and a metric of any other name only if every
    arm has exactly a proportion's standard error.
    """
    if normalize_column_name(name) == "revenue" and all(
        math.sqrt(arm.variance) < MIN_REVENUE_VARIATION * arm.mean for arm in arms
    ):
        return [True] * len(arms)
    if INTEGER_NAME.fullmatch(normalize_column_name(name)):
        return [arm.variance < (arm.mean % 1) * (1 - arm.mean % 1) / 2 for arm in arms]
    is_standard_error = all(
        0 < mean < 1
        and math.isclose(variance, mean * (1 - mean) / user_count, rel_tol=2 * ROUNDING_SHARE)
        for user_count, mean, variance in arms
    )
    return [is_standard_error] * len(arms)


def _build_arm_fields() -> dict[str, Field]:
    return {ARM: Field(ARM, cells.parse_ids), USER_COUNT: Field(USER_COUNT, _parse_users)}


def _parse_values(column: pl.Series) -> pl.Series:
    return cells.require_non_null(parse_amounts(column), "A summary needs it for every arm.")


def _parse_users(column: pl.Series) -> pl.Series:
    counts = _parse_values(column)
    is_invalid = (counts % 1 != 0) | ~counts.is_between(1, MAX_USER_COUNT)
    message = f"is {{}}. It must be a whole number from 1 to {MAX_USER_COUNT:,}."
    cells.reject_cells(column, is_invalid, message)
    return counts


def reject_undeclared_summary(table: Table) -> None:
    """Raise InputError if `table`, which has no user ids, has USER_COUNT and one row per arm."""
    if table.has_column(USER_COUNT):
        chunks = iter(table.read_chunks({ARM: Field(ARM, cells.parse_optional_ids)}))
        arms = next(chunks)[ARM]
        if arms.is_unique().all() and next(chunks, None) is None:
            raise InputError(
                t"{table.name} has one row per arm, so its rows are aggregates, not users. "
                t"Pass {Parameter('summary', True)}, or export a row per user."
            )
