"""The options of `shadow`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated, Literal

import numpy as np

from unseat.errors import InputError
from unseat.options import Config, Level, Range, validate_choice
from unseat.parameters import Parameter
from unseat.tables.columns import check_roles
from unseat.tables.sources import TableSource
from unseat.tables.times import parse_duration_option, parse_time_option

PERCENTILES = (50, 95, 99)
DEFAULT_ERROR_BUDGET = 0.01
DEFAULT_WARM_UP_SECONDS = 2.0
MAX_RUN_SECONDS = 86_400
MAX_REQUEST_COUNT = 10_000_000  # per model and rate
MAX_RATE = 10**6

type LatencyUnit = Literal["s", "ms", "us"]


@dataclass(frozen=True, kw_only=True)
class SloConfig(Config):
    """The latency and error budgets, and the confidence level at which they are tested."""

    budget_ms: Annotated[float, Range(0.001, 10**9)] | None
    percentile: int
    error_budget: Annotated[float, Range(1e-9, 0.5)] | None
    level: Level
    sequential: bool = False  # whether the bounds must hold over repeated reads of a growing log

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_choice("percentile", str(self.percentile), list(map(str, PERCENTILES)))
        object.__setattr__(self, "percentile", int(self.percentile))
        object.__setattr__(self, "sequential", bool(self.sequential))

    @property
    def max_error_rate(self) -> float:
        return DEFAULT_ERROR_BUDGET if self.error_budget is None else self.error_budget


@dataclass(frozen=True, kw_only=True)
class ShadowConfig(Config):
    """The parameters of `unseat.shadow`, with times and durations parsed."""

    slo: SloConfig
    instances: tuple[Annotated[int, Range(1, 10**6)], ...]
    peak_rps: Annotated[float, Range(0.001, 10**9)] | None
    warm_up: Annotated[float, Range(0, MAX_RUN_SECONDS)] | None
    timeout_ms: Annotated[float, Range(1, 3_600_000)]
    slices: tuple[str, ...]
    columns: Mapping[str, str] | None

    # For a load test.
    requests: TableSource | None = field(repr=False)
    rate: Annotated[float, Range(0.001, MAX_RATE)] | None
    seconds: Annotated[float, Range(0.1, MAX_RUN_SECONDS)] | None
    step_to: float | None
    steps: Annotated[int, Range(1, 50)]
    max_open: Annotated[int, Range(1, 100_000)]
    header_env: Mapping[str, str] | None = field(repr=False)
    names: Sequence[str] | None

    # For a log of mirrored traffic.
    log: TableSource | None = field(repr=False)
    start: datetime | None
    end: datetime | None
    as_of: datetime | None
    busiest: timedelta | None
    sampled: bool
    latency_unit: LatencyUnit | None

    def __post_init__(self) -> None:
        self._validate_mode()
        super().__post_init__()
        check_roles(self.columns or {})
        if len(self.instances) not in (1, 2):
            raise InputError(
                t"{Parameter('instances')} has {len(self.instances)} values. Pass one number of "
                t"instances, or the champion's and then the challenger's."
            )
        object.__setattr__(self, "slices", tuple(dict.fromkeys(self.slices)))
        for name in ("start", "end", "as_of"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, parse_time_option(Parameter(name), value))
        busiest = self.busiest and parse_duration_option(Parameter("busiest"), self.busiest)
        object.__setattr__(self, "busiest", busiest or None)
        if self.rate and self.seconds:
            self._validate_load(self.rate, self.seconds)

    @property
    def warm_up_seconds(self) -> float:
        if self.warm_up is not None:
            return self.warm_up
        return DEFAULT_WARM_UP_SECONDS if self.log is None else 0

    @property
    def instance_counts(self) -> list[int]:
        """The champion's and the challenger's number of instances."""
        return [int(self.instances[0]), int(self.instances[-1])]

    @property
    def step_rates(self) -> list[float]:
        """`rate`, then `steps` geometrically spaced rates up to `step_to`. Empty for a log."""
        if self.rate is None:
            return []
        if self.step_to is None:
            return [float(self.rate)]
        rates = np.geomspace(self.rate, self.step_to, int(self.steps) + 1).round(3)
        return [float(rate) for rate in rates]

    def _validate_mode(self) -> None:
        required = (self.requests, self.rate, self.seconds)
        if self.log is None:
            log_options = (self.start, self.end, self.as_of, self.busiest, self.latency_unit)
            has_log_option = any(log_options) or self.sampled or self.slo.sequential
            is_valid = all(value is not None for value in required) and not has_log_option
        else:
            is_valid = all(value is None for value in (*required, self.step_to))
        if not is_valid:
            raise InputError(
                t"Pass two models with {Parameter('requests')}, {Parameter('rate')} and "
                t"{Parameter('seconds')}; or else {Parameter('log')}, with any of "
                t"{Parameter('start')}, {Parameter('end')}, {Parameter('busiest')}, "
                t"{Parameter('sampled')}, {Parameter('latency_unit')} and "
                t"{Parameter('sequential')}."
            )

    def _validate_load(self, rate: float, seconds: float) -> None:
        if self.slo.budget_ms is not None:
            Range(0.001, self.timeout_ms).validate_value("budget_ms", self.slo.budget_ms)
        if self.step_to is not None:
            if self.slo.budget_ms is None:
                raise InputError(
                    t"{Parameter('step_to')} finds the highest rate that is within a latency "
                    t"budget. Pass {Parameter('budget_ms')}."
                )
            Range(round(rate * 1.01, 3), MAX_RATE).validate_value("step_to", self.step_to)
        rates = self.step_rates
        for request_count in (rates[0] * seconds, rates[-1] * (self.warm_up_seconds + seconds)):
            if not 1 <= request_count <= MAX_REQUEST_COUNT:
                raise InputError(
                    t"{Parameter('rate')} times {Parameter('seconds')} is {request_count:,.10g} "
                    t"requests. It must be from 1 to {MAX_REQUEST_COUNT:,}."
                )
