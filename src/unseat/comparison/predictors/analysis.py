"""`compare` for classifiers and regressors: from its arguments to a table of predictions."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from unseat.comparison.config import CompareConfig
from unseat.comparison.predictors.compare import compare_predictors
from unseat.comparison.predictors.options import parse_predictor_options
from unseat.comparison.predictors.rows import read_predictions
from unseat.comparison.result import Comparison
from unseat.context import RunContext
from unseat.datasets.query_attributes import QUERY_FIELD, require_unique_ids
from unseat.errors import InputError
from unseat.execution import Engine
from unseat.models.kinds.base import ModelSource
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.opening import check_renamed_columns, open_table
from unseat.tables.table import Field, Table
lazy from unseat.comparison.frozen_holdout import FrozenHoldout


def run_predictor_comparison(
    sources: Mapping[str, ModelSource],
    holdout: FrozenHoldout | None,
    config: CompareConfig,
    context: RunContext,
) -> Comparison:
    """Compare columns of `config.data`, or tables of predictions for the rows of `holdout`."""
    options = parse_predictor_options(config)
    inference = config.hypothesis.resolve_for_models(
        list(sources), options.metrics, holdout.margin if holdout else 0.0
    )
    values = {name: source.value for name, source in sources.items()}
    with context.open_engine([*values.values(), config.data]) as engine:
        table, columns = _open_prediction_table(values, holdout, config, engine)
        if options.global_sort_option and engine.name == "spark":
            raise InputError(
                t"{options.global_sort_option} sorts all rows, and cannot run on Spark. Use the "
                t"embedded engine, a metric such as log_loss, or {Parameter('threshold')}."
            )
        predictions = read_predictions(table, columns, config.population, options)
        return compare_predictors(predictions, next(iter(sources)), options, inference)


def _open_prediction_table(
    sources: Mapping[str, Any], holdout: FrozenHoldout | None, config: CompareConfig, engine: Engine
) -> tuple[Table, Mapping[str, str]]:
    """Return one table of labels and predictions, and each model's column in it."""
    data, renamed, task = config.data, config.renamed_columns, Parameter("task", config.task)
    if (data is None) == (holdout is None):
        raise InputError(
            t"{task} needs {Parameter('data')}, with a label and a column for each model; or "
            t"{Parameter('window')}."
        )
    if holdout:
        tables = {
            name: open_table(source, name, "table", renamed, engine)
            for name, source in sources.items()
        }
        data = _join_predictions(holdout.window.read_table("labels"), tables)
        sources, renamed = {name: name for name in sources}, {}
    table = open_table(data, "the data", "table", renamed, engine, map(str, sources.values()))
    check_renamed_columns(renamed, [table])
    if not all(isinstance(column, str) and column for column in sources.values()):
        raise InputError(t"With {task}, a model is a column of predictions in {Parameter('data')}.")
    return table, sources


def _join_predictions(labels: pl.DataFrame, predictions: Mapping[str, Table]) -> pl.DataFrame:
    """Join one score column per model to `labels`, on query_id."""
    for name, table in predictions.items():
        fields = {**QUERY_FIELD, name: Field("score", cells.parse_required_numbers)}
        rows = require_unique_ids(pl.concat(table.read_chunks(fields)), table)
        labels = labels.join(rows.select(*QUERY_FIELD, name), list(QUERY_FIELD), "left")
    return labels
