"""`unseat.replay`, and the replay of a time range that is in no ledger."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any, Literal

from unseat.backtest.config import ReplayConfig, get_max_cutoff
from unseat.backtest.models import open_replay_models
from unseat.backtest.result import Replay
from unseat.backtest.run import replay_window
from unseat.backtest.time_partitions import ReplayInputs
from unseat.backtest.time_range import describe_period, is_time_range
from unseat.context import RunContext
from unseat.datasets.log import read_log
from unseat.errors import InputError
from unseat.execution.embedded import EmbeddedEngine
from unseat.inference.verdicts import enforce_checks
from unseat.models.kinds.base import ModelSource
from unseat.models.sources import resolve_named_sources
from unseat.options import DEFAULT_WORKSPACE, OneOrMore, StrPath
from unseat.parameters import Parameter
from unseat.render.progress import open_progress_reporter
from unseat.stats.paired import Method
from unseat.tables.opening import check_renamed_columns, open_table
from unseat.tables.sources import TableSource
from unseat.windows.changes import record_evaluations
from unseat.windows.config import CutConfig
from unseat.windows.state import HeldOutData, Window, WindowState
lazy from unseat.windows.cutting import open_temporary_window

LIST_FILE_ROLES = ("items", "rank", "score")  # of a model's file, and never of a log


def replay(
    champion: Any,
    *challengers: Any,
    window: str | None = None,
    log: TableSource | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    session_gap: str | timedelta | None = None,
    catalogue: TableSource | None = None,
    metrics: OneOrMore[str] = (),
    prefixes: str | OneOrMore[int] = "all",
    signals: OneOrMore[str] = (),
    context: OneOrMore[str] = (),
    trained_through: Mapping[str, str | date] | None = None,
    training_data: Mapping[str, TableSource] | None = None,
    margin: float | None = None,
    hindsight_margin: float | None = None,
    unit: str | None = None,
    slices: OneOrMore[str] = (),
    scan: bool = True,
    protected: Mapping[str, float] | None = None,
    missing: Literal["zero"] | None = None,
    refresh: str | timedelta = "1d",
    half_life: str | timedelta = "7d",
    concurrency: int = 8,
    timeout_ms: float = 10_000,
    retries: int = 2,
    headers: Mapping[str, str] | None = None,
    header_env: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    names: Sequence[str] | None = None,
    level: float = 0.95,
    method: Method = "dirichlet",
    workspace: StrPath = DEFAULT_WORKSPACE,
    database: StrPath | None = None,
    progress: bool = True,
) -> Replay:
    """Replay suggesters or recommenders on a window or a time range, and test each gain.

    A model is a function, `"path.py:name"`, a URL, a `.toml` model file, a table of lists, a
    `fit(history)` function, `"popular"`, `"trending"` or a feed's profile. See docs/replay.md.

    Args:
        champion: The model in production.
        *challengers: The models to compare with it.
        window: The name of a live session window, on which the result is recorded.
        log: The log of a time range. With `window`, a newer log, for first-seen times and for
            the history of trainable models.
        start: Instead of `window`, replay the sessions of `log` that start at or after this
            time. No workspace is read or written.
        end: The exclusive end of that time range.
        session_gap: The inactivity gap that ends a session of a time range, as in `window.cut`.
        catalogue: The queries or items of a time range that were known before they were logged.
        metrics: Metric names, of which the first decides; by default `mrr@10`.
        prefixes: `"all"`, `"one"` (chosen by hash) or the prefix lengths to replay.
        signals: The kinds of interaction to predict; by default clicks.
        context: Log columns to add to each request.
        trained_through: The training cutoff, by model name.
        training_data: The training data to audit against the sessions, by model name.
        margin: The gain that a challenger must show; by default the window's, or 0.
        hindsight_margin: The extra gain required of a challenger that may be trained past the
            sessions' start. Without it, such a challenger cannot win.
        unit: The column that identifies independent units.
        slices: Log columns, `"prefix_length"` or `"seen"`, to report results by.
        scan: Whether to scan the log's other columns for harm.
        protected: The tolerated loss for each protected slice.
        missing: `"zero"` if the champion's file is complete, so that absent lists score 0.
        refresh: How often trainable models are refitted.
        half_life: The decay half-life of `"trending"`.
        concurrency: The maximum number of concurrent requests to a service.
        timeout_ms: The timeout of each request to a service.
        retries: How many times a failed request is retried.
        headers: HTTP headers for services.
        header_env: The environment variable that holds each secret HTTP header.
        columns: The column name for each role.
        names: The models' names, champion first.
        level: The confidence level.
        method: The bootstrap method.
        workspace: The workspace directory or database URL.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to report progress.

    Returns:
        Each challenger's intervals and verdict, and each model's look-ahead bias checks.

    Raises:
        InputError: For bad input or options. The message names the location, cause and fix.
        UserCodeError: When a model fails. That is never scored as an empty list.

    Example:
        result = unseat.replay("popular", "trending", window="main", metrics="mrr@10")
    """
    config = ReplayConfig.from_arguments(locals())
    run_context = RunContext.from_arguments(locals())
    range_options = {"start": start, "end": end, "session_gap": session_gap, "catalogue": catalogue}
    range_options = {key: value for key, value in range_options.items() if value is not None}
    _validate_period(window, log, range_options)
    if window is None:
        cut_options: dict[str, Any] = {"name": "range", "reason": "replay", "log": log}
        cut_options["columns"] = _select_log_columns(columns or {})
        time_range = CutConfig.from_arguments(cut_options | range_options)
        config = replace(config, log=None)
        return replay_time_range([champion, *challengers], time_range, config, run_context)
    sources = resolve_named_sources(champion, challengers, names)
    state = WindowState.load(workspace)
    frozen_window = state.get_verified_window(window, "sessions")
    record = run_replay(sources, frozen_window, state.select_held_out([]), config, run_context)
    record_evaluations(state.ledger, frozen_window, record)
    return record


def _select_log_columns(columns: Mapping[str, str]) -> dict[str, str]:
    return {role: name for role, name in columns.items() if role not in LIST_FILE_ROLES}


def _validate_period(
    window: str | None, log: TableSource | None, range_options: Mapping[str, object]
) -> None:
    """Raise InputError unless the options select either a window or a complete time range."""
    if window is not None and range_options:
        option = Parameter(next(iter(range_options)))
        raise InputError(
            t"{option} applies to a time range, and a window is frozen. "
            t"Omit it or {Parameter('window')}."
        )
    if window is None and (log is None or not {"start", "end"} <= range_options.keys()):
        raise InputError(
            t"Pass {Parameter('window')}, or {Parameter('log')}, {Parameter('start')} and "
            t"{Parameter('end')} for a time range."
        )


def replay_time_range(
    models: Sequence[Any], time_range: CutConfig, config: ReplayConfig, context: RunContext
) -> Replay:
    """Replay `models`, champion first, on the sessions of `time_range`, without any ledger.

    The results are those of a cut and a replay in an empty workspace. The record has
    `time_range` instead of `window`.
    """
    sources = resolve_named_sources(models[0], models[1:], config.names)
    with open_temporary_window(time_range, context) as window:
        return run_replay(sources, window, HeldOutData([window], None), config, context)


def run_replay(
    sources: Mapping[str, ModelSource],
    window: Window,
    held_out: HeldOutData,
    config: ReplayConfig,
    context: RunContext,
) -> Replay:
    """Open the inputs and replay `window`. Trainable models never receive `held_out`."""
    schema, renamed = window.log_schema, config.columns or {}
    config.validate_for_schema(describe_period(window), schema)
    metrics = config.resolve_metrics(schema)
    with open_progress_reporter(context.progress) as report_progress:
        engine = EmbeddedEngine(report_progress, database=context.database)
        models, tables = open_replay_models(
            sources, window, config, get_max_cutoff(metrics), engine
        )
        if config.log is not None:
            log_columns = {**window.renamed, **renamed}
            tables.append(open_table(config.log, "the log", "table", log_columns, engine))
        # The log of a time range has already been read with its own mapping.
        log_mapping = window.renamed if is_time_range(window) else {}
        check_renamed_columns({k: v for k, v in renamed.items() if k not in log_mapping}, tables)
        log = None if config.log is None else read_log(tables[-1], schema)
        inputs = ReplayInputs(window, held_out, models, metrics, log, engine)
        return enforce_checks(replay_window(inputs, config))
