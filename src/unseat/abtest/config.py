"""The options of `split` and `plan`. The functions' docstrings describe each one."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Annotated, Any, Literal

from unseat.abtest.assignment import ExperimentConfig, HashName
from unseat.errors import InputError, quote_values
from unseat.options import Config, Level, OneOrMore, Range
from unseat.parameters import Parameter
from unseat.tables.sources import TableSource

FRACTION_RANGE = Range(0.0001, 0.9999)
METRIC_RANGE = Range(-1e100, 1e100)

type Assignment = Literal["hash", "logged"]
type MetricValue = Annotated[float, METRIC_RANGE]
type MissingPolicy = Literal["zero", "drop"]


@dataclass(frozen=True, kw_only=True)
class SplitConfig(Config):
    """The options of `split`, validated as far as is possible without the table."""

    control: str | int
    metrics: tuple[str, ...]
    margin: float | str
    guardrails: Mapping[str, float | str] | None
    lower: tuple[str, ...]
    higher: tuple[str, ...]
    slices: tuple[str, ...]
    unit: str | None
    experiment: str | ExperimentConfig | None
    fraction: Annotated[float, FRACTION_RANGE] | None
    shares: Mapping[Any, float] | None
    hash: HashName | None
    start: str | date | None
    as_of: str | date | None
    return_window: str | timedelta | None
    sequential: bool
    planned_users: Annotated[int, Range(10, 10**12)]
    cuped: Mapping[str, OneOrMore[str]] | None
    pre_period: bool
    cap: Annotated[float, Range(0.5, 1)] | None
    missing: MissingPolicy | None
    events: bool
    plan: float | str | None
    columns: Mapping[str, str] | None
    level: Level
    exposures: TableSource | None = None
    assignment: Assignment | None = None
    summary: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "slices", tuple(dict.fromkeys(self.slices)))
        if not isinstance(self.margin, str):
            METRIC_RANGE.validate_value("margin", self.margin)
        for name in ("guardrails", "cuped", "shares"):
            if not isinstance(value := getattr(self, name), Mapping | None):
                raise InputError(
                    t"{Parameter(name)} takes a dict, by metric or by arm, "
                    t"not a {type(value).__name__}."
                )
        if self.assignment == "logged" and self.hash:
            raise InputError(
                t"{Parameter('assignment', 'logged')} computes no hash. Omit {Parameter('hash')}."
            )
        if conflicting := sorted(set(self.lower) & set(self.higher)):
            raise InputError(
                t"{Parameter('lower')} and {Parameter('higher')} both name "
                t"{quote_values(conflicting)}. Pass only one."
            )


@dataclass(frozen=True, kw_only=True)
class PlanConfig(Config):
    """The options of `plan`."""

    lift: float | str
    baseline: MetricValue
    spread: Annotated[float, Range(1e-100, 1e100)] | None
    users_per_day: Annotated[float, Range(0.001, 1e12)] | None
    fraction: Annotated[float, FRACTION_RANGE]
    power: Level
    level: Level
    sequential: bool
