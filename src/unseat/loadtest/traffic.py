"""One model's requests at one rate, from either a load test or a log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.results import Check
from unseat.stats.outcomes import Floats
from unseat.tables.slices import collect_slice_values, group_rows_by_slice, list_ordered_slices

LIST_DEPTH = 10  # lists are compared to this depth
TIMEOUT_ERROR = "time-out"


@dataclass(frozen=True)
class FirstPass:
    """A run's requests, split where the rows of the request file ran out and were sent again.

    Service times are in ms, without the generator's lag, and infinite for an error.
    """

    sent_count: int  # warm-up included
    measured_count: int  # how many measured requests came before that point
    first_times: Floats  # warm-up included
    repeat_times: Floats  # warm-up excluded


@dataclass(frozen=True)
class Traffic:
    """A row per request, in order of time."""

    rate: float  # per second
    latency: Floats  # ms
    error: pl.Series  # the error kind, or null for a success
    slices: pl.DataFrame
    lists: pl.DataFrame | None  # `request` and its top `items`, for those that were answered
    lag: Floats | None = None  # ms by which the generator was late
    unsent_count: int = 0  # because of `max_open`, or a resource limit of the generator
    resource_limit: str | None = None  # the operating system's message for that limit
    unfinished_count: int = 0  # calls that were still running when the run ended
    rate_uncertainty: float = 0.0  # two standard errors of a `rate` estimated from a log
    reports_errors: bool = True  # False for a log in which only timeouts are observable
    first_pass: FirstPass | None = None  # None for a log

    @cached_property
    def is_timeout(self) -> NDArray[np.bool_]:
        """Whether each request was abandoned, so that its latency is only a lower bound."""
        return self.error.eq_missing(TIMEOUT_ERROR).to_numpy()

    def take_first(self, request_count: int) -> Traffic:
        """Return the traffic of the first `request_count` requests."""
        return replace(
            self,
            latency=self.latency[:request_count],
            error=self.error.head(request_count),
            slices=self.slices.head(request_count),
        )

    @cached_property
    def slice_indices(self) -> Sequence[tuple[Mapping[str, str], NDArray[np.intp]]]:
        """Pairs of slice key and row indices. The first has the empty key and all rows."""
        attributes, names = self.slices.rename(lambda name: f"slice {name}"), self.slices.columns
        indices_by_slice = group_rows_by_slice(attributes, names)
        slices = [
            (dict([key]), indices_by_slice[key])
            for key in list_ordered_slices(collect_slice_values(attributes, names))
        ]
        return [({}, np.arange(len(self.latency))), *slices]


@dataclass(frozen=True)
class LoadTestData:
    """The input of `build_report`. Mappings are keyed by model, the champion first."""

    runs: Mapping[str, Sequence[Traffic]]  # at each rate
    checks: Sequence[Check]  # on the validity of the source
    whole_log: Mapping[str, Traffic] | None = None  # if `runs` holds only its busiest period
