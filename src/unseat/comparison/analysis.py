"""`unseat.compare`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unseat.comparison.config import CompareConfig, Missing, SelfMatches, Task
from unseat.comparison.result import Comparison
from unseat.context import EngineName, RunContext
from unseat.inference.verdicts import enforce_checks
from unseat.models.kinds.base import ModelSource
from unseat.models.sources import Metrics, resolve_named_sources
from unseat.options import DEFAULT_WORKSPACE, OneOrMore, StrPath
from unseat.stats.paired import Method
from unseat.tables.sources import TableSource
lazy from unseat.comparison.frozen_holdout import FrozenHoldout
lazy from unseat.comparison.predictors.analysis import run_predictor_comparison
lazy from unseat.comparison.ranking.analysis import run_ranking_comparison

type ModelArgument = TableSource | Callable[..., object]


def compare(
    champion: ModelArgument,
    *challengers: ModelArgument,
    labels: TableSource | None = None,
    data: TableSource | None = None,
    queries: TableSource | None = None,
    window: str | None = None,
    metrics: Metrics = (),
    margin: float | None = None,
    unit: str | None = None,
    slices: OneOrMore[str] = (),
    scan: bool = True,
    protected: Mapping[str, float] | None = None,
    weight: str | None = None,
    mix: Mapping[str, Mapping[Any, float]] | None = None,
    missing: Missing | None = None,
    self_matches: SelfMatches | None = None,
    ascending: OneOrMore[str] = (),
    columns: Mapping[str, str] | None = None,
    names: Sequence[str] | None = None,
    level: float = 0.95,
    method: Method = "dirichlet",
    task: Task = "ranking",
    threshold: float | None = None,
    flag: float | str | None = None,
    position_bias: float | TableSource | None = None,
    clip: float | None = None,
    pooled: bool | None = None,
    concurrency: int = 8,
    timeout_ms: float = 10_000,
    retries: int = 2,
    headers: Mapping[str, str] | None = None,
    header_env: Mapping[str, str] | None = None,
    workspace: StrPath = DEFAULT_WORKSPACE,
    engine: EngineName | None = None,
    database: StrPath | None = None,
    progress: bool = True,
) -> Comparison:
    """Test whether each challenger is significantly better than the champion.

    A model is a table of results, a score column of `data`, a function, a URL or a `.toml` model
    file. A table is a file, directory or glob, a Polars, pandas or Arrow frame, a list of records,
    or a nested dict. See docs/compare.md for ranking and docs/predictors.md for the other tasks.

    Args:
        champion: The current model.
        *challengers: The candidate models.
        labels: The table of relevance labels. Its queries are the holdout.
        data: One table with a score column per model, and the labels unless `labels` is given.
        queries: A table with one row per query: its text, unit, slices or weight.
        window: The name of a frozen holdout, used instead of `labels` and `queries`.
        metrics: Metric names, or functions for ranking. The first determines the verdict.
        margin: The required gain on the first metric. Defaults to the window's margin, or 0.
        unit: The column of the independent unit. For ranking, defaults to user, session or query.
        slices: Columns for whose values results are also reported and tested for harm.
        scan: Whether to also test other low-cardinality columns for harm, in ranking.
        protected: The tolerated loss on the first metric, by slice.
        weight: The column of query weights. Queries of weight 0 are excluded.
        mix: Target shares of one column's values, as `{column: {value: share}}`.
        missing: Whether unanswered queries score "zero", or are excluded for all with "drop".
        self_matches: Whether to "keep" or "drop" results whose item id equals the query id.
        ascending: The names of the models whose lower scores rank first.
        columns: Column names by role, such as `{"query_id": "request"}`.
        names: Model names, the champion's first.
        level: The confidence level.
        method: The bootstrap method: "dirichlet", "studentized" or "percentile".
        task: "ranking", "classification" or "regression".
        threshold: For classification, the minimum score of a flagged case.
        flag: For classification, the number or share of top-scoring cases to flag.
        position_bias: For click labels, the bias exponent or a table of propensities.
        clip: The maximum inverse propensity weight. Requires `position_bias`.
        pooled: Whether unlabelled results are unjudged. By default, true if any label is <= 0.
        concurrency: The maximum number of concurrent requests to a service.
        timeout_ms: The timeout of each request to a service.
        retries: The maximum number of retries of a failed request.
        headers: HTTP headers to send to services.
        header_env: For each HTTP header, the environment variable that holds its value.
        workspace: The workspace that contains `window`.
        engine: "embedded" or "spark". By default, chosen from the inputs.
        database: The URL on which `.sql` inputs run; `UNSEAT_DATABASE_URL` by default.
        progress: Whether to show progress.

    Returns:
        The estimates, verdicts and checks for each challenger, metric and slice.

    Raises:
        InputError: If an input or option is invalid. The message gives the location and fix.
        UserCodeError: If a user-defined model or metric fails.

    Example:
        comparison = unseat.compare("bm25.run", "rerank.run", labels="qrels.txt", margin=0.01)
        print(comparison.results[0].verdict)
    """
    config = CompareConfig.from_arguments(locals())
    context = RunContext.from_arguments(locals())
    sources = resolve_named_sources(champion, challengers, names, columns=data is not None)
    return run_comparison(sources, config, context)


def run_comparison(
    sources: Mapping[str, ModelSource], config: CompareConfig, context: RunContext
) -> Comparison:
    """Compare `sources`, the champion first, and record the use of `config.window`."""
    window = config.window
    holdout = None if window is None else FrozenHoldout.open(context.workspace, window)
    run_task = run_ranking_comparison if config.task == "ranking" else run_predictor_comparison
    comparison = enforce_checks(run_task(sources, holdout, config, context))
    return holdout.record_comparison(comparison) if holdout else comparison
