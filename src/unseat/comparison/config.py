"""The options and inputs of `compare`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, Literal, override

from unseat.datasets.population import Population
from unseat.errors import InputError
from unseat.inference.config import HypothesisConfig
from unseat.metrics.names import MetricFunction
from unseat.models.config import HttpClientConfig
from unseat.options import Config, FiniteNumber, Range, validate_choice
from unseat.parameters import Parameter
from unseat.tables.columns import check_roles
from unseat.tables.sources import TableSource

type Task = Literal["ranking", "classification", "regression"]
type Missing = Literal["zero", "drop"]
type SelfMatches = Literal["keep", "drop"]

BIAS_EXPONENT_RANGE = Range(0, 5)
TASK_BY_OPTION = {
    "threshold": "classification",
    "flag": "classification",
    "labels": "ranking",
    "queries": "ranking",
    "ascending": "ranking",
    "position_bias": "ranking",
    "clip": "ranking",
    "pooled": "ranking",
    "self_matches": "ranking",
}


@dataclass(frozen=True, kw_only=True)
class CompareConfig(Config):
    """The arguments of `compare`, other than its models and its `RunContext`."""

    task: Task = "ranking"
    labels: TableSource | None = None
    data: TableSource | None = None
    queries: TableSource | None = None
    window: str | None = None
    columns: Mapping[str, str] | None = None
    metrics: tuple[str | MetricFunction, ...] = ()
    missing: Missing | None = None
    hypothesis: HypothesisConfig
    population: Population
    http: HttpClientConfig
    ascending: tuple[str, ...] = ()
    self_matches: SelfMatches | None = None
    pooled: bool | None = None
    position_bias: Any = None  # an exponent, or a table of propensities
    clip: Annotated[float, Range(minimum=1)] | None = None
    threshold: FiniteNumber | None = None
    flag: float | str | None = None

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        check_roles(self.renamed_columns)
        if self.window is not None and (self.labels is not None or self.queries is not None):
            raise InputError(
                t"A window has its own labels and queries. "
                t"Omit {Parameter('labels')} and {Parameter('queries')}."
            )
        self._reject_options_of_other_tasks()
        if self.task == "ranking":
            self._validate_ranking_options()
        elif self.missing is not None:
            validate_choice("missing", self.missing, ["drop"])

    @property
    def renamed_columns(self) -> Mapping[str, str]:
        """The column names by role."""
        return self.columns or {}

    @property
    def bias_exponent(self) -> float | None:
        """`position_bias` if it is a number or numeric text, and otherwise None."""
        if isinstance(self.position_bias, Real | str):
            with suppress(ValueError):
                return float(self.position_bias)
        return None

    def _reject_options_of_other_tasks(self) -> None:
        for name, task in TASK_BY_OPTION.items():
            value = getattr(self, name)
            is_empty = isinstance(value, str | list | tuple) and not value
            if task == self.task or value is None or is_empty:
                continue
            if self.task == "ranking":
                fix = t"Pass {Parameter('task', task)}"
            elif name in ("labels", "queries"):
                fix = t"Omit it, and join its columns into {Parameter('data')}"
            else:
                fix = t"Omit it"
            raise InputError(t"{Parameter(name)} is not for {Parameter('task', self.task)}. {fix}.")

    def _validate_ranking_options(self) -> None:
        if self.labels is None and self.data is None and self.window is None:
            raise InputError(
                t"There are no labels. Pass {Parameter('labels', 'FILE')}, "
                t"{Parameter('data', 'TABLE')} or {Parameter('window', 'NAME')}."
            )
        if self.clip is not None and self.position_bias is None:
            raise InputError(
                t"{Parameter('clip')} limits the weights of {Parameter('position_bias')}. "
                t"Pass both, or neither."
            )
        if self.bias_exponent is not None:
            BIAS_EXPONENT_RANGE.validate_value("position_bias", self.bias_exponent)
