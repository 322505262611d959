"""`unseat.shadow`."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta

from unseat.context import RunContext
from unseat.errors import InputError
from unseat.execution import Engine
from unseat.loadtest.config import LatencyUnit, ShadowConfig
from unseat.loadtest.evaluation import build_report
from unseat.loadtest.mirror import read_mirror
from unseat.loadtest.result import Shadow
from unseat.loadtest.traffic import LoadTestData
from unseat.options import OneOrMore, StrPath
from unseat.tables.opening import check_renamed_columns, open_table
from unseat.tables.sources import TableSource
lazy from unseat.loadtest.runner import run_load_test

type ShadowModel = StrPath | Callable[..., object]


def shadow(
    champion: ShadowModel = "champion",
    challenger: ShadowModel = "challenger",
    *,
    requests: TableSource | None = None,
    rate: float | None = None,
    seconds: float | None = None,
    warm_up: float | None = None,
    timeout_ms: float = 10_000,
    max_open: int = 500,
    step_to: float | None = None,
    steps: int = 4,
    log: TableSource | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    sampled: bool = False,
    busiest: str | timedelta | None = None,
    latency_unit: LatencyUnit | None = None,
    sequential: bool = False,
    as_of: str | date | None = None,
    instances: OneOrMore[int] = 1,
    peak_rps: float | None = None,
    budget_ms: float | None = None,
    percentile: int = 99,
    error_budget: float | None = None,
    slices: OneOrMore[str] = (),
    header_env: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    names: Sequence[str] | None = None,
    level: float = 0.95,
    database: StrPath | None = None,
    progress: bool = True,
) -> Shadow:
    """Measure both models' latency and errors under load. See docs/shadow.md.

    Either send `requests` to two URLs or functions, at `rate` for `seconds`, or analyze a `log` of
    mirrored traffic. A failed request counts as an error, and raises nothing.

    Args:
        champion: A URL, `.toml` model file, function or `path.py:name`. With `log`, a value of
            its model column.
        challenger: The same, for the challenger.
        requests: A table with one row per request.
        rate: The mean request rate, per second.
        seconds: The measured duration for each model, after the warm-up.
        warm_up: Seconds of unmeasured load; by default 2, or 0 with `log`.
        timeout_ms: The request timeout, from the scheduled send time.
        max_open: The maximum number of concurrent requests. Excess requests are not sent.
        step_to: The final rate of a step load test. Requires `budget_ms`.
        steps: The number of geometric steps from `rate` to `step_to`.
        log: A table of mirrored traffic, with one row per request and model.
        start: The start of the period to read from `log`, inclusive.
        end: The end of that period, exclusive.
        sampled: Whether only a sample of the requests was mirrored.
        busiest: Measure the load in the champion's busiest period of this duration.
        latency_unit: "s", "ms" or "us"; by default inferred from the latency column's name.
        sequential: Whether the bounds must stay valid over repeated reads of a growing `log`.
        as_of: Skip the rows of `log` that are later than this time.
        instances: The instance count that shares the load, or one count per model.
        peak_rps: Production's peak requests per second on one instance of the challenger.
        budget_ms: The challenger's tail latency budget.
        percentile: The percentile that `budget_ms` applies to: 50, 95 or 99.
        error_budget: The maximum error rate; by default 0.01, and no worse than the champion's.
        slices: Columns whose values are also measured separately.
        header_env: HTTP header names, mapped to the environment variables with their values.
        columns: Column roles, mapped to the input's column names.
        names: Display names of the models, the champion first.
        level: The confidence level.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to report progress.

    Returns:
        The latency and error estimates, the checks, and their worst `status`.

    Raises:
        InputError: For invalid input or options. The message names the location, cause and fix.

    Example:
        result = unseat.shadow(log="mirror.parquet", instances=4, peak_rps=60, budget_ms=150)
        print(result.status)
    """
    config = ShadowConfig.from_arguments(locals())
    context = RunContext.from_arguments(locals())
    return run_shadow(champion, challenger, config, context)


def run_shadow(
    champion: ShadowModel, challenger: ShadowModel, config: ShadowConfig, context: RunContext
) -> Shadow:
    """Collect both models' traffic, from a load test or a log, and evaluate it."""
    with context.open_engine([]) as engine:  # always embedded
        if config.log is None:
            data = run_load_test(champion, challenger, config, engine)
        else:
            data = _read_log([str(champion), str(challenger)], config, engine)
    return build_report(data, config.instance_counts, config.peak_rps, config.slo)


def _read_log(models: Sequence[str], config: ShadowConfig, engine: Engine) -> LoadTestData:
    table = open_table(config.log, "the log", "table", config.columns or {}, engine)
    check_renamed_columns(config.columns or {}, [table])
    if models[0] == models[1]:
        raise InputError("The champion and the challenger have the same name. Pass two models.")
    return read_mirror(table, models, config)
