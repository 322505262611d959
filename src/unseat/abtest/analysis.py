"""`unseat.split`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from unseat.abtest.assignment import ExperimentConfig, HashName
from unseat.abtest.checks import GUARDRAIL_CHECK
from unseat.abtest.config import Assignment, MissingPolicy, PlanConfig, SplitConfig
from unseat.abtest.design import build_design
from unseat.abtest.evaluation import evaluate_experiment
from unseat.abtest.events import EventLogSource
from unseat.abtest.per_user import PerUserSource
from unseat.abtest.planning import DEFAULT_POWER, run_plan
from unseat.abtest.result import ExperimentReport, Plan
from unseat.abtest.source import ExperimentSource
from unseat.abtest.summary_evaluation import evaluate_summary
from unseat.abtest.summary_table import SummaryTable
from unseat.abtest.users import Cohort
from unseat.abtest.validity import check_guardrail_tolerance
from unseat.context import EngineName, RunContext
from unseat.execution import Engine
from unseat.inference.verdicts import apply_checks, enforce_checks
from unseat.options import OneOrMore, StrPath, validate_choice
from unseat.tables.columns import check_roles
from unseat.tables.opening import check_renamed_columns, open_table
from unseat.tables.sources import TableSource

# The first type that accepts the table reads it. The last accepts any table.
SOURCE_TYPES: tuple[type[ExperimentSource], ...] = (EventLogSource, PerUserSource)


def split(
    table: TableSource,
    *,
    control: str | int = "control",
    metrics: OneOrMore[str] = (),
    margin: float | str = 0.0,
    guardrails: Mapping[str, float | str] | None = None,
    lower: OneOrMore[str] = (),
    higher: OneOrMore[str] = (),
    slices: OneOrMore[str] = (),
    unit: str | None = None,
    exposures: TableSource | None = None,
    assignment: Assignment | None = None,
    experiment: str | ExperimentConfig | None = None,
    fraction: float | None = None,
    shares: Mapping[Any, float] | None = None,
    hash: HashName | None = None,
    start: str | date | None = None,
    as_of: str | date | None = None,
    return_window: str | timedelta | None = None,
    sequential: bool = False,
    planned_users: int = 20_000,
    cuped: Mapping[str, OneOrMore[str]] | None = None,
    pre_period: bool = False,
    cap: float | None = None,
    missing: MissingPolicy | None = None,
    events: bool = False,
    summary: bool = False,
    plan: float | str | None = None,
    columns: Mapping[str, str] | None = None,
    level: float = 0.95,
    database: StrPath | None = None,
    engine: EngineName | None = None,
    progress: bool = True,
) -> ExperimentReport:
    """Test whether each arm of an A/B test is better than the control. See docs/split.md.

    Args:
        table: An event log, a table with one row per user, or a summary of each arm.
        control: The champion's arm.
        metrics: Metric expressions, such as `"click/view"`. The first decides the verdict.
        margin: The gain that the first metric must show, in its own units, or relative to the
            control, such as `"-2%"`.
        guardrails: The tolerated loss by metric, in its units or relative, such as `"1%"`.
        lower: The metrics for which lower is better.
        higher: The metrics for which higher is better.
        slices: The columns whose values are also analyzed separately.
        unit: The column of the randomization unit, if that is not the user.
        exposures: A table of `user_id`, `arm` and `timestamp`. Only its users are analyzed, each
            from their first exposure.
        assignment: `"hash"` derives or checks arms with the hash of `experiment`. `"logged"`
            accepts the logged arms. The default is `"hash"` if an experiment is known.
        experiment: An experiment id or config, which selects rows and seeds the hash.
        fraction: The treatment's planned share of users. Arms are equal by default.
        shares: The planned share by arm, for three or more arms.
        hash: The assignment hash of `experiment`.
        start: When the test, or its current fraction, began.
        as_of: Later events are ignored. The default is the time of the last event.
        return_window: The period before `as_of` for `return_rate`; 7 days by default.
        sequential: Whether to use anytime-valid intervals.
        planned_users: The user count, in two arms, to which sequential intervals are tuned.
        cuped: One or more pre-experiment columns or ratios by metric, for a per-user table.
        pre_period: Whether to use a log's events before `start`, or before each user's
            exposure, as covariates.
        cap: The quantile of the positive per-user totals at which they are capped.
        missing: Whether an empty cell of a per-user table is 0 or unknown. None raises.
        events: Whether rows are events, even without a `signal` column.
        summary: Whether `table` has one row per arm: `arm`, `users`, and for metric M either `M`
            (a count of users) or `M_mean` with `M_std` or `M_var`.
        plan: A relative lift, such as `"2%"`, for which to also compute the sample size.
        columns: The table's column names by role, such as `{"arm": "variant"}`.
        level: The confidence level.
        database: The URL of the database that runs `.sql` inputs; `UNSEAT_DATABASE_URL` by default.
        engine: The execution engine. By default it is chosen from the input.
        progress: Whether to show progress.

    Returns:
        A result per arm, metric and slice, with each arm's totals and the checks.

    Raises:
        InputError: For invalid input or options. The message names the location and the fix.

    Example:
        report = unseat.split("events.parquet", metrics="ctr", guardrails={"revenue": "1%"})
        print(report.verdict, report.lifts["ctr"].lift)
    """
    config = SplitConfig.from_arguments(locals())
    context = RunContext.from_arguments(locals())
    return run_split(table, config, context)


def run_split(table: TableSource, config: SplitConfig, context: RunContext) -> ExperimentReport:
    """Read `table`, and compare each arm with the control."""
    with context.open_engine([table, config.exposures]) as engine:
        source = _open_source(table, config, engine)
        design = build_design(source)
        if isinstance(source, SummaryTable):
            report, span = evaluate_summary(source, design), None
        else:
            cohort = source.read_cohort(design.build_read_options())
            report = _add_input_checks(evaluate_experiment(cohort, design), cohort)
            report, span = _drop_metrics(report, cohort.unsupported_metrics), cohort.span
    report = enforce_checks(report)
    if config.plan is None:
        return report
    return replace(report, plan=_plan_from_report(config.plan, report, span))


def _open_source(
    table_source: TableSource, config: SplitConfig, engine: Engine
) -> ExperimentSource | SummaryTable:
    check_roles(renamed := config.columns or {})
    table = open_table(table_source, "the table", "table", renamed, engine)
    tables = [table]
    if config.exposures is not None:
        tables.append(open_table(config.exposures, "the exposure table", "table", renamed, engine))
        config = replace(config, exposures=tables[1])  # a Table is sent to executors without rows
    check_renamed_columns(renamed, tables)
    if config.summary:
        return SummaryTable.open_table(table, config)
    if config.unit is not None:
        unit_table = tables[-1] if tables[-1].has_column(config.unit) else table
        column = unit_table.resolve_column(config.unit) or config.unit
        validate_choice("unit", column, unit_table.list_scalar_columns())
    return next(filter(None, (type_.open_table(table, config) for type_ in SOURCE_TYPES)))


def _add_input_checks(report: ExperimentReport, cohort: Cohort) -> ExperimentReport:
    """Decide every result and guardrail again under the checks of the input."""
    if not cohort.checks:
        return report
    results = tuple(apply_checks(result, cohort.checks) for result in report.results)
    overall = {(result.model, result.metric): result for result in results if not result.slice}
    checks = (
        check_guardrail_tolerance(overall[str(check.model), check.values["metric"]])
        if check.name == GUARDRAIL_CHECK
        else check
        for check in report.checks
    )
    return replace(report, results=results, checks=(*checks, *cohort.checks))


def _drop_metrics(report: ExperimentReport, names: Collection[str]) -> ExperimentReport:
    """Remove the results of the standard metrics `names`, and set their totals to None."""
    totals = {"completion_rate": "completions", "return_rate": "returned"}
    nulls: dict[str, Any] = dict.fromkeys([*names, *(totals[name] for name in names)])
    return replace(
        report,
        results=tuple(result for result in report.results if result.metric not in names),
        groups=tuple(replace(group, **nulls) for group in report.groups),
        adjusted=tuple(name for name in report.adjusted if name not in names),
    )


def _plan_from_report(lift: float | str, report: ExperimentReport, span: timedelta | None) -> Plan:
    """Compute the sample size for `lift`, from the decision metric and the traffic in `span`."""
    result = report.results[0]
    user_count = report.control.users + report.treatment.users
    unit_count = result.units if report.unit else user_count
    config = PlanConfig(
        lift=lift,
        baseline=result.champion,
        spread=result.spread,
        users_per_day=unit_count / (span / timedelta(days=1)) if span else None,
        fraction=report.treatment.users / user_count,
        power=DEFAULT_POWER,
        level=result.level,
        sequential=report.sequential,
    )
    return run_plan(config)
