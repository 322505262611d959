"""`compare` for rankers: from its arguments to opened tables and models."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from unseat.comparison.config import CompareConfig
from unseat.comparison.ranking import live
from unseat.comparison.ranking.click_log import read_propensities
from unseat.comparison.ranking.compare import compare_rankers
from unseat.comparison.ranking.inputs import HoldoutTables, RankingInputs
from unseat.comparison.ranking.text_join import join_on_query_text
from unseat.comparison.result import Comparison
from unseat.context import RunContext
from unseat.datasets.lists import ResultSource
from unseat.errors import InputError
from unseat.execution import Engine
from unseat.execution.embedded import EmbeddedEngine
from unseat.metrics.clicks import PositionBias
from unseat.metrics.names import Metric
from unseat.models.kinds.base import ModelContext, ModelSource
from unseat.models.model import TrainableModel
from unseat.models.sources import resolve_metrics
from unseat.options import validate_choice
from unseat.parameters import Parameter
from unseat.tables.opening import check_renamed_columns, open_table
from unseat.tables.table import Table
lazy from unseat.comparison.frozen_holdout import FrozenHoldout


def run_ranking_comparison(
    sources: Mapping[str, ModelSource],
    holdout: FrozenHoldout | None,
    config: CompareConfig,
    context: RunContext,
) -> Comparison:
    """Compare the rankers `sources` on `holdout`, or else on the tables of `config`."""
    _validate_sources(sources, config)
    bias = _read_position_bias(config, context)
    metrics = resolve_metrics(config.metrics or ("clicks@10" if bias and bias.power else "ndcg@10"))
    inference = config.hypothesis.resolve_for_models(
        list(sources), metrics, holdout.margin if holdout else 0.0
    )
    values = [source.value for source in sources.values()]
    with context.open_engine([*values, config.labels, config.data, config.queries]) as engine:
        tables = _open_holdout_tables(holdout, config, engine)
        models = _open_models(sources, tables, metrics, config)
        if not tables.data:
            _validate_labels_path(config.labels, tables.labels, sources)
        inputs = RankingInputs(
            models, tables.labels, tables.queries, bias, config.pooled, config.self_matches
        )
        all_tables = [*inputs.tables, *filter(None, [tables.data])]
        check_renamed_columns(config.renamed_columns, all_tables)
        return compare_rankers(inputs, metrics, inference, config.population, config.missing)


def _validate_sources(sources: Mapping[str, ModelSource], config: CompareConfig) -> None:
    if config.data is not None and not all(
        source.is_live or (isinstance(source.value, str) and source.value)
        for source in sources.values()
    ):
        raise InputError(
            t"With {Parameter('data')}, a model is one of its score columns, a function or a URL."
        )
    for name in config.ascending:
        validate_choice("ascending", name, list(sources))


def _read_position_bias(config: CompareConfig, context: RunContext) -> PositionBias | None:
    if config.position_bias is None:
        return None
    if config.bias_exponent is not None:
        return PositionBias(config.bias_exponent, clip=config.clip)
    engine = EmbeddedEngine(database=context.database)
    table = open_table(config.position_bias, "the propensities", "table", {}, engine)
    return PositionBias(1, read_propensities(table), config.clip)


def _open_holdout_tables(
    holdout: FrozenHoldout | None, config: CompareConfig, engine: Engine
) -> HoldoutTables:
    renamed = config.renamed_columns
    data = queries = None
    if config.data is not None:
        data = open_table(config.data, "the data", "table", renamed, engine)
        if not (data.has_column("query_id") or data.has_column("item_id")):
            raise InputError(
                t"{data.name} has no query_id or item_id. Name yours with "
                t"{Parameter('columns', {'ROLE': 'NAME'})} or, if the models do not rank, pass "
                t"{Parameter('task', 'classification')} or regression."
            )
    if holdout:
        return HoldoutTables(*holdout.open_tables(engine), data)
    if data and config.labels is None:
        labels = data
    else:
        labels = open_table(config.labels, "the labels", "labels", renamed, engine)
    if config.queries is not None:
        queries = open_table(config.queries, "the queries", "queries", renamed, engine)
    return HoldoutTables(labels, queries, data)


def _open_models(
    sources: Mapping[str, ModelSource],
    tables: HoldoutTables,
    metrics: Sequence[Metric],
    config: CompareConfig,
) -> list[ResultSource]:
    """Return each model's results. A live model is queried for the whole holdout."""
    data, engine = tables.data, tables.labels.engine
    # A column takes precedence over a function or service of the same name.
    score_columns = {
        name: source.value
        for name, source in sources.items()
        if data
        and isinstance(source.value, str)
        and (not source.is_live or data.has_column(source.value))
    }
    cutoff = max((metric.k for metric in metrics if metric.k), default=ModelContext.depth)
    context = ModelContext(
        request_fields=live.list_request_fields(tables),
        depth=cutoff + 1 if config.self_matches == "drop" else cutoff,
        unbounded_metric=next((metric.name for metric in metrics if not metric.k), None),
        http=config.http,
    )

    def open_results(name: str, source: ModelSource) -> ResultSource:
        ascending = name in config.ascending
        if data and name in score_columns:
            is_sparse = config.missing is not None
            return ResultSource(name, data, score_columns[name], ascending, is_sparse)
        if not source.is_live:
            table = open_table(source.value, name, "run", config.renamed_columns, engine)
            return join_on_query_text(ResultSource(name, table, ascending=ascending), tables)
        model = source.open_model(name, context)
        if isinstance(model, TrainableModel):
            raise InputError(f"{name} asks for history, which only unseat replay provides.")
        rankings = live.fetch_rankings(name, model, tables, list(score_columns.values()))
        return ResultSource(name, open_table(rankings, name, "run", {}, engine))

    return [open_results(name, source) for name, source in sources.items()]


def _validate_labels_path(labels: object, table: Table, sources: Mapping[str, ModelSource]) -> None:
    """Raise if `labels` is a model's results file, unless it has both labels and scores."""
    if not isinstance(labels, str | PathLike) or (
        table.has_column("label") and (table.has_column("score") or table.has_column("rank"))
    ):
        return
    for name, source in sources.items():
        if isinstance(source.value, str | PathLike) and Path(source.value) == Path(labels):
            raise InputError(
                t"{Parameter('labels', str(labels))} is also the results of {name}. "
                t"Pass the labels."
            )
