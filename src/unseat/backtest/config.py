"""The options of `replay`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Annotated, Literal

from unseat.datasets.log import SEARCHES, LogSchema
from unseat.datasets.population import Population
from unseat.errors import InputError, quote_value, validate_number
from unseat.inference.config import HypothesisConfig
from unseat.metrics.names import Metric, parse_metrics
from unseat.metrics.suggestion import RECOMMENDATION_METRICS, SUGGESTION_METRICS
from unseat.models.config import HttpClientConfig
from unseat.options import Config, Range, ensure_list
from unseat.parameters import Parameter
from unseat.tables.columns import check_roles
from unseat.tables.sources import TableSource
from unseat.tables.times import parse_duration_option

DEFAULT_K, MAX_K = 10, 1_000

type Prefixes = Literal["all", "one"] | Sequence[int]


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    """What a replay computes. `unseat.replay` documents each field."""

    hypothesis: HypothesisConfig
    http: HttpClientConfig
    population: Population
    log: TableSource | None = None
    metrics: tuple[str, ...] = ()
    prefixes: str | int | Sequence[int] = "all"
    signals: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    trained_through: Mapping[str, str | date] | None = None
    training_data: Mapping[str, TableSource] | None = None
    verified_cutoffs: tuple[str, ...] = ()  # set by the gate: models that predate the sessions
    hindsight_margin: Annotated[float, Range(0, 1_000)] | None = None
    missing: Literal["zero"] | None = None
    refresh: str | timedelta = "1d"
    half_life: str | timedelta = "7d"
    columns: Mapping[str, str] | None = None
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_roles(self.columns or {})
        # Parse these now, so that an invalid option fails before any model is called.
        _ = self.prefix_selection, self.refresh_period, self.decay_half_life

    @cached_property
    def refresh_period(self) -> timedelta:
        return parse_duration_option(Parameter("refresh"), self.refresh)

    @cached_property
    def decay_half_life(self) -> timedelta:
        return parse_duration_option(Parameter("half_life"), self.half_life)

    @cached_property
    def prefix_selection(self) -> Prefixes:
        value = self.prefixes
        if value in ("all", "one"):
            return "all" if value == "all" else "one"
        items = value.split(",") if isinstance(value, str) else ensure_list(value)
        lengths = [str(item).strip() for item in items]
        if not lengths or not all(n.isdecimal() and len(n) < 6 and int(n) > 0 for n in lengths):
            raise InputError(
                t"{Parameter('prefixes')} is {quote_value(value)}. "
                t"It must be all, one, or lengths such as 1,2,3."
            )
        return [int(length) for length in lengths]

    def resolve_metrics(self, schema: LogSchema) -> list[Metric]:
        """Parse `metrics` for a log of `schema`."""
        known_metrics = SUGGESTION_METRICS if schema is SEARCHES else RECOMMENDATION_METRICS
        metrics = parse_metrics(self.metrics or ["mrr@10"], known_metrics, DEFAULT_K)
        validate_number("metric's cut-off", get_max_cutoff(metrics), 1, MAX_K)
        return metrics

    def validate_for_schema(self, subject: str, schema: LogSchema) -> None:
        """Raise InputError if an option does not apply to `subject`, whose log is of `schema`."""
        if self.signals if schema is SEARCHES else self.prefixes != "all":
            option = Parameter("signals" if schema is SEARCHES else "prefixes")
            raise InputError(t"The log of {subject} is of {schema.name}. Omit {option}.")


def get_max_cutoff(metrics: Sequence[Metric]) -> int:
    """Return the list depth that `metrics` need."""
    return max(metric.k or DEFAULT_K for metric in metrics)
