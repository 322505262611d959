"""`unseat compare`."""

from pathlib import Path
from typing import Any

import click

import unseat
from unseat.cli import options
from unseat.cli.output import Output

MIX_METAVAR = "COLUMN=VALUE:SHARE,..."


@click.command(no_args_is_help=True)
@click.argument("models", nargs=-1, required=True, metavar="CHAMPION CHALLENGER...")
@click.option("--labels", metavar="FILE", help="TREC qrels or a table. It defines the holdout.")
@click.option("--data", metavar="TABLE", help="One table with labels and a score column per model.")
@click.option("--queries", metavar="FILE", help="Query attributes: text, unit, slices and weight.")
@click.option(
    "--window", metavar="NAME", help="A frozen holdout, instead of --labels and --queries."
)
@options.make_metrics_option(
    "By task, ndcg@10, auc or mae",
    "Pass parameters as in 'map(rel=2)@100', and a custom metric as path.py:name.",
)
@options.combine_options(options.margin, options.unit, options.slices)
@click.option(
    "--scan/--no-scan",
    default=None,
    help="Whether other query columns with up to 20 values are scanned for harm; on by default.",
)
@click.option("--weight", metavar="COLUMN", help="The column with each query's traffic weight.")
@click.option(
    "--mix",
    multiple=True,
    metavar=MIX_METAVAR,
    help="Reweight to the production traffic mix, such as device=mobile:0.6,desktop:0.4.",
)
@click.option(
    "--missing",
    type=click.Choice(["zero", "drop"]),
    help="Score a query without results as zero, or drop it.",
)
@click.option(
    "--self-matches",
    type=click.Choice(["keep", "drop"]),
    help="Whether a result with the query's own id is scored. Required if models differ in that.",
)
@click.option(
    "--ascending",
    multiple=True,
    metavar="MODEL",
    help="A model whose scores sort ascending, such as ranks or distances. Repeatable.",
)
@options.combine_options(
    options.comparison_options,
    options.engine,
)
@click.option(
    "--task",
    type=click.Choice(["ranking", "classification", "regression"]),
    help="The task type; ranking by default.",
)
@click.option(
    "--threshold", type=float, metavar="X", help="The decision threshold: scores >= X are positive."
)
@click.option(
    "--flag", metavar="N|SHARE", help="Or predict each model's top N or SHARE as positive."
)
@click.option(
    "--position-bias",
    metavar="P|FILE",
    help="For a click log: the examination propensity of position n, as 1/n^P or from a file.",
)
@click.option(
    "--clip", type=float, metavar="X", help="The maximum inverse propensity weight of a click."
)
@click.option(
    "--pooled/--not-pooled",
    default=None,
    help="Whether an unjudged result may be relevant. By default, if any label is 0.",
)
@click.option(
    "--per-query",
    type=options.OUTPUT_PATH,
    metavar="FILE",
    help="Write per-query metric values, as .csv, .tsv, .jsonl or .parquet.",
)
@options.output_formats
def compare(
    models: tuple[str, ...],
    mix: tuple[str, ...],
    per_query: Path | None,
    json: bool,
    markdown: bool,
    html: Path | None,
    **kwargs: Any,
) -> None:
    """Test whether a challenger is significantly better than the champion.

    A model is a results file, directory or glob, a column of --data, path.py:name, a URL or a
    .toml model file.

    \b
        unseat compare bm25.run neural.run --labels qrels.txt
        unseat compare gbdt neural --data scored.parquet --slice device
        unseat compare old new --data churn.csv --task classification
    """
    output = Output(json, markdown, html, per_query)
    output.validate_targets([*models, kwargs["labels"], kwargs["queries"], kwargs["data"]])
    kwargs["mix"] = {
        column: options.parse_pairs("--mix", shares.split(","), "VALUE:SHARE", ":")
        for column, shares in options.parse_pairs("--mix", mix, MIX_METAVAR).items()
    }
    record = unseat.compare(*models, **options.drop_unset_options(kwargs))
    output.write_record(record, record.per_query)
