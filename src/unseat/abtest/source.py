"""The interface between an A/B test's input and its analysis.

A new type of input is a subclass of `ExperimentSource`, listed in `analysis.SOURCE_TYPES`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from unseat.abtest.arm_resolution import ArmResolver
from unseat.abtest.config import SplitConfig
from unseat.abtest.users import Cohort
from unseat.metrics.live import LiveMetric
from unseat.tables.table import Table


@dataclass(frozen=True)
class ReadOptions:
    """What to read from the input."""

    metrics: Sequence[LiveMetric]
    standard_metrics: Sequence[LiveMetric]  # for the arms' totals, if the source has their inputs
    slices: Sequence[str]
    arms: ArmResolver
    start: datetime | None
    as_of: datetime | None
    return_window: timedelta
    pre_period: bool
    unit_columns: Sequence[str] = ()  # the configured unit, or the candidates for it
    fraction: float | None = None  # the treatment's planned share, if there are two arms

    @property
    def attributes(self) -> list[str]:
        """The columns of which each user has one value, in `Users.slices`."""
        return list(dict.fromkeys([*self.slices, *self.unit_columns]))

    @property
    def metrics_by_input(self) -> dict[str, LiveMetric]:
        """Each signal or column that a metric reads, with one that requires it if any does."""
        return {
            name: metric
            for metric in sorted(self.metrics, key=lambda metric: not metric.built_in)
            for name in metric.numerator + metric.denominator
        }

    @property
    def request_columns(self) -> set[str]:
        """The columns whose individual values a metric needs, and not only each user's total."""
        kinds = ("mean", "over", "quantile")
        return {metric.numerator[0] for metric in self.metrics if metric.kind in kinds}

    @property
    def has_retention_metric(self) -> bool:
        """Whether any metric is a day-N retention."""
        return any(metric.retention_day is not None for metric in self.metrics)


def get_arm_table(table: Table, config: SplitConfig) -> Table:
    """Return the table that has the arms and the experiment ids: the exposures, or `table`."""
    return config.exposures if isinstance(config.exposures, Table) else table


@dataclass(frozen=True)
class ExperimentSource(ABC):
    """A table in one layout, which is read as a `Cohort` with the arms of an `ArmResolver`."""

    table: Table
    config: SplitConfig

    @classmethod
    @abstractmethod
    def open_table(cls, table: Table, config: SplitConfig) -> Self | None:
        """Return the source, or None for another layout. Raise for an option that it rejects."""

    @abstractmethod
    def list_default_metrics(self) -> list[str]:
        """Return the metrics to analyze if `config.metrics` is empty."""

    @abstractmethod
    def find_unit_candidates(self, input_names: Collection[str]) -> list[str]:
        """Return the columns, other than `input_names`, that may be the randomization unit."""

    @abstractmethod
    def read_cohort(self, options: ReadOptions) -> Cohort:
        """Reduce the table to each user's arm and totals."""

    def overrides_metric(self, name: str) -> bool:
        """Return whether the table's own values replace the standard metric `name`."""
        return False
