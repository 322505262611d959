"""The options of `split`, resolved against its source: metrics, arms and the unit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from unseat.abtest.arm_resolution import ArmResolver, find_logged_experiment
from unseat.abtest.assignment import ExperimentConfig
from unseat.abtest.config import FRACTION_RANGE, METRIC_RANGE, SplitConfig
from unseat.abtest.estimation import MetricSpec
from unseat.abtest.source import ExperimentSource, ReadOptions, get_arm_table
from unseat.abtest.summary_table import SummaryTable
from unseat.abtest.users import USER
from unseat.errors import (
    InputError,
    NoDataError,
    join_messages,
    parse_fraction_option,
    quote_value,
    quote_values,
)
from unseat.metrics.live import Direction, LiveMetric, build_standard_metrics, parse_live_metrics
from unseat.options import OneOrMore, ensure_list, validate_choice
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.times import parse_duration_option, parse_time_option

MIN_SHARE, MAX_SHARE = 1e-6, 1e12
MAX_COVARIATES = 50  # for each metric


class Tolerance(NamedTuple):
    """The loss that a metric may show."""

    value: float
    is_relative: bool = False  # to the control's value


@dataclass(frozen=True, kw_only=True)
class ExperimentDesign:
    """What `split` measures and compares. `config` has the options that need no resolution."""

    config: SplitConfig
    experiment: ExperimentConfig  # with default values if no experiment is named
    arms: ArmResolver
    shares: Mapping[str, float]
    metrics: Mapping[str, LiveMetric]
    standard_metrics: dict[str, LiveMetric]
    margin: Tolerance  # of the decision metric; a required gain is a negative loss
    guardrails: Mapping[str, Tolerance]
    covariates: Mapping[str, Sequence[LiveMetric]]
    as_of: datetime | None
    unit: str | None  # the configured unit's column, unless that is the user's
    unit_columns: Sequence[str]  # `unit`, or the candidates for it
    has_user_ids: bool

    @property
    def decision_metric(self) -> LiveMetric:
        """The metric that decides the verdict."""
        return next(iter(self.metrics.values()))

    @property
    def deciding_metrics(self) -> set[str]:
        """The names of the decision metric and the guardrails."""
        return {self.decision_metric.name, *self.guardrails}

    def order_arms(self, arms: Sequence[str]) -> list[str]:
        """Return `arms` with the control first. Raise NoDataError without it and one other."""
        control = self.arms.control
        if control not in arms or len(arms) < 2:
            raise NoDataError(
                t"{self.arms.source_name} has the arms {quote_values(arms, 8) or '(none)'}. "
                t"A test needs two or more, and {Parameter('control')} must name the champion's."
            )
        return [control, *(arm for arm in arms if arm != control)]

    def build_metric_spec(self, metric: LiveMetric, *, is_ratio: bool) -> MetricSpec:
        """Return the specification of `metric`, with its direction and margin."""
        tolerances = {self.decision_metric.name: self.margin, **self.guardrails}
        tolerance = tolerances.get(metric.name, Tolerance(0.0))
        return MetricSpec(
            name=metric.name,
            is_ratio=is_ratio,
            quantile=metric.parameter if metric.kind == "quantile" else None,
            direction=metric.direction,
            margin=0 - tolerance.value,
            is_margin_relative=tolerance.is_relative,
        )

    def build_read_options(self) -> ReadOptions:
        """Return what the source must read."""
        return ReadOptions(
            metrics=[*self.metrics.values(), *chain(*self.covariates.values())],
            standard_metrics=list(self.standard_metrics.values()),
            slices=self.config.slices,
            arms=self.arms,
            start=self.experiment.started_at,
            as_of=self.as_of,
            return_window=self.experiment.return_window,
            pre_period=self.config.pre_period,
            unit_columns=self.unit_columns,
            fraction=None if self.shares else self.experiment.treatment_fraction,
        )

    def compute_planned_shares(self, arms: list[str]) -> list[float]:
        """Return the planned share of each of `arms`, of which the first is the control."""
        if self.shares:
            if set(self.shares) != set(arms):
                raise InputError(
                    t"{Parameter('shares')} names {quote_values(self.shares, 8)}, and the arms are "
                    t"{quote_values(arms, 8)}. Pass one share for each arm."
                )
            return [self.shares[name] / sum(self.shares.values()) for name in arms]
        is_even = self.config.fraction is None and self.experiment.treatment_fraction == 0.5
        if is_even and not self.arms.hash_config:
            return [1 / len(arms)] * len(arms)
        if len(arms) > 2:
            raise InputError(
                t"{Parameter('fraction')} and {Parameter('experiment')} are for two arms, and "
                t"there are {quote_values(arms, 8)}. "
                t"Pass {Parameter('shares', {'ARM': 'X'})} for each."
            )
        return [1 - self.experiment.treatment_fraction, self.experiment.treatment_fraction]


def build_design(source: ExperimentSource | SummaryTable) -> ExperimentDesign:
    """Resolve `source.config` against the columns of `source.table`."""
    table, config, as_of = source.table, source.config, source.config.as_of
    arm_table = get_arm_table(table, config)
    named_experiment = config.experiment or find_logged_experiment(arm_table)
    experiment = _build_experiment(named_experiment or "unnamed", config)
    standard_metrics = build_standard_metrics(
        experiment.click_signals, experiment.completion_signals
    )
    metrics = _parse_metrics(source, standard_metrics)
    guardrails = _parse_tolerances(config.guardrails or {}, metrics)
    _require_directions(metrics, guardrails, table.name)
    covariates = _parse_covariates(config.cuped or {}, metrics)
    unit = config.unit
    if unit and table.resolve_column(unit) == table.resolve_column(USER):
        unit = None
    unit_columns = [unit] if unit else []
    arms = ArmResolver.from_table(
        arm_table,
        _normalize_arm_name(config.control),
        experiment if named_experiment else None,
        config.assignment,
    )
    if config.unit is None and not arms.hash_config:  # the hash assigns users, so they are the unit
        measured = (*metrics.values(), *chain(*covariates.values()))
        inputs = [name for metric in measured for name in metric.numerator + metric.denominator]
        unit_columns = source.find_unit_candidates(inputs)
    return ExperimentDesign(
        config=config,
        experiment=experiment,
        arms=arms,
        shares=_parse_shares(config.shares or {}),
        metrics=metrics,
        standard_metrics=standard_metrics,
        margin=_parse_margin(config.margin),
        guardrails=guardrails,
        covariates=covariates,
        as_of=None if as_of is None else parse_time_option(Parameter("as_of"), as_of),
        unit=unit,
        unit_columns=unit_columns,
        has_user_ids=table.has_column(USER),
    )


def _build_experiment(experiment: str | ExperimentConfig, config: SplitConfig) -> ExperimentConfig:
    """Return `experiment` with the fields that `config` overrides."""
    if not isinstance(experiment, ExperimentConfig):
        experiment = ExperimentConfig(experiment)
    window = config.return_window
    overrides: dict[str, Any] = {
        "treatment_fraction": config.fraction,
        "hash": config.hash,
        "started_at": config.start and parse_time_option(Parameter("start"), config.start),
        "return_window": window and parse_duration_option(Parameter("return_window"), window),
    }
    overrides = {name: value for name, value in overrides.items() if value is not None}
    experiment = replace(experiment, **overrides)
    FRACTION_RANGE.validate_value("fraction", experiment.treatment_fraction)
    return experiment


def _normalize_arm_name(name: object) -> str:
    return str(cells.cast_to_text(pl.Series([name]))[0])


def _parse_shares(shares: Mapping[Any, float]) -> dict[str, float]:
    parsed = {}
    for arm, value in shares.items():
        share, _ = parse_fraction_option(Parameter("shares"), value)
        if not MIN_SHARE <= share <= MAX_SHARE:
            raise InputError(
                t"{Parameter('shares', {arm: value})} is out of range. "
                t"A share must be from {MIN_SHARE:g} to {MAX_SHARE:g}."
            )
        parsed[_normalize_arm_name(arm)] = share
    return parsed


def _parse_metrics(
    source: ExperimentSource | SummaryTable, standard_metrics: Mapping[str, LiveMetric]
) -> dict[str, LiveMetric]:
    """Return the metrics and then the guardrails, with the directions that the config states."""
    config = source.config
    available = {
        name: metric
        for name, metric in standard_metrics.items()
        if not source.overrides_metric(name)
    }
    expressions = [*(config.metrics or source.list_default_metrics()), *(config.guardrails or {})]
    metrics = dict(parse_live_metrics(expressions, available))
    for name in (*config.lower, *config.higher):
        direction: Direction = "lower" if name in config.lower else "higher"
        validate_choice(direction, name, list(metrics))
        metrics[name] = replace(metrics[name], direction=direction)
    return metrics


def _require_directions(
    metrics: Mapping[str, LiveMetric], guardrails: Collection[str], source_name: str
) -> None:
    """Raise InputError if the decision metric or a guardrail has no direction."""
    roles = {next(iter(metrics)): "metric"} | dict.fromkeys(guardrails, "guardrail")
    errors = [
        t"{source_name}: the direction of {role} {quote_value(name)} is unknown. "
        t"Pass {Parameter('lower', name)} or {Parameter('higher', name)}."
        for name, role in roles.items()
        if metrics[name].direction is None
    ]
    if errors:
        raise InputError(join_messages("\n", errors))


def _parse_margin(margin: float | str) -> Tolerance:
    gain, is_relative = parse_fraction_option(Parameter("margin"), margin)
    METRIC_RANGE.validate_value("margin", gain)
    return Tolerance(-gain, is_relative)


def _parse_tolerances(
    guardrails: Mapping[str, float | str], metrics: Mapping[str, LiveMetric]
) -> dict[str, Tolerance]:
    tolerances = {}
    for expression, tolerance in guardrails.items():
        (name,) = parse_live_metrics([expression], metrics)
        tolerances[name] = Tolerance(*parse_fraction_option(Parameter("guardrails"), tolerance))
        if tolerances[name].value <= 0 or name == next(iter(metrics)):
            raise InputError(
                t"The guardrail {quote_value(expression)} needs a tolerance above 0, and cannot "
                t"be the first metric. For that metric, pass a negative {Parameter('margin')}."
            )
    return tolerances


def _parse_covariates(
    cuped: Mapping[str, OneOrMore[str]], metrics: Mapping[str, LiveMetric]
) -> dict[str, list[LiveMetric]]:
    covariates = {}
    for name, expressions in cuped.items():
        validate_choice("cuped", name, list(metrics))
        covariates[name] = list(parse_live_metrics(ensure_list(expressions), {}).values())
        if not 1 <= len(covariates[name]) <= MAX_COVARIATES:
            raise InputError(
                t"{Parameter('cuped')} has {len(covariates[name])} covariates for "
                t"{quote_value(name)}. Name from 1 to {MAX_COVARIATES}."
            )
        for covariate in covariates[name]:
            parameter = Parameter("cuped", {name: covariate.name})
            if covariate.kind == "quantile":
                raise InputError(t"{parameter} is a quantile. Name a column or a ratio.")
            if set(covariate.numerator) & set(metrics[name].numerator):
                raise InputError(
                    t"{parameter} uses the metric itself. Name a column from before the test."
                )
    return covariates
