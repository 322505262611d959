"""`unseat replay`."""

from pathlib import Path
from typing import Any

import click

import unseat
from unseat.cli import options
from unseat.cli.output import Output


@click.command(no_args_is_help=True)
@click.argument("models", nargs=-1, required=True, metavar="CHAMPION CHALLENGER...")
@click.option("--window", metavar="NAME", help="The frozen window to replay.")
@click.option(
    "--log",
    metavar="LOG",
    help="The log of a time range; with --window, a newer log, for first-seen times and "
    "trainable models.",
)
@click.option(
    "--from",
    "start",
    metavar="TIME",
    help="Instead of a window, replay the log's sessions that start at or after TIME.",
)
@click.option("--to", "end", metavar="TIME", help="The exclusive end of that time range.")
@click.option(
    "--session-gap",
    metavar="DURATION",
    help="The inactivity gap that ends a session of a time range, as in window cut.",
)
@click.option(
    "--catalogue",
    metavar="FILE",
    help="Queries or items of a time range that were known before they were logged.",
)
@options.make_metrics_option(
    "mrr@10", "Also success@k; for queries keystrokes_saved@k, and for items ndcg@k."
)
@click.option(
    "--prefixes", metavar="all|one|N,N...", help="The prefix lengths to evaluate; all by default."
)
@click.option(
    "--signal",
    "signals",
    multiple=True,
    metavar="KIND",
    help="The interaction type to predict; click by default. Repeatable.",
)
@click.option(
    "--context",
    multiple=True,
    metavar="COLUMN",
    help="An additional request field. Repeatable.",
)
@options.make_pairs_option(
    "--trained-through", "trained_through", "MODEL=TIME", "A model's training cutoff."
)
@options.make_pairs_option(
    "--training-data",
    "training_data",
    "MODEL=FILE",
    "A model's training data, to audit for leakage.",
)
@options.margin
@click.option(
    "--hindsight-margin",
    type=float,
    metavar="X",
    help="The additional margin for look-ahead bias. Without it, a challenger that may be trained "
    "past the sessions' start cannot win.",
)
@options.combine_options(options.unit, options.slices)
@click.option(
    "--scan/--no-scan",
    default=None,
    help="Whether other log columns with up to 20 values are scanned for harm; on by default.",
)
@click.option(
    "--missing",
    type=click.Choice(["zero"]),
    help="Score requests that the champion's file lacks as zero.",
)
@click.option(
    "--refresh", metavar="DURATION", help="The refit interval of trainable models; 1d by default."
)
@click.option(
    "--half-life", metavar="DURATION", help="The decay half-life of trending; 7d by default."
)
@options.comparison_options
@click.option(
    "--per-session",
    type=options.OUTPUT_PATH,
    metavar="FILE",
    help="Write per-session metric values, as .csv, .tsv, .jsonl or .parquet.",
)
@options.output_formats
def replay(
    models: tuple[str, ...],
    per_session: Path | None,
    json: bool,
    markdown: bool,
    html: Path | None,
    **kwargs: Any,
) -> None:
    """Replay suggesters or recommenders on a window or a time range, as of each session.

    Each model is path.py:name, package.module:name, a URL, a .toml model file, a file of lists,
    popular, trending or, for interactions, chronological or personalized. Slices are prefix_length,
    seen, and the log's columns.

    \b
        unseat replay popular trending --window january --slice prefix_length
        unseat replay popular trending --log log.csv --from 2026-02-05 --to 2026-02-12
        unseat replay old.py:suggest 'http://localhost:8000/suggest?q={prefix}' --window january
    """
    output = Output(json, markdown, html, per_session)
    tables = [kwargs["log"], kwargs["catalogue"], *kwargs["training_data"].values()]
    output.validate_targets([*models, *tables])
    record = unseat.replay(*models, **options.drop_unset_options(kwargs))
    output.write_record(record, record.per_session)
