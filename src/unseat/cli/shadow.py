"""`unseat shadow`."""

from pathlib import Path
from typing import Any

import click

import unseat
from unseat.cli import options
from unseat.cli.output import Output


def _make_number_option(
    option: str, help: str, value_type: type = float, metavar: str = "N"
) -> options.Decorator:
    return click.option(option, type=value_type, metavar=metavar, help=help)


@click.command(no_args_is_help=True)
@click.argument("champion", required=False)
@click.argument("challenger", required=False)
@click.option("--requests", metavar="FILE", help="The requests to send, one per row.")
@_make_number_option("--rate", "The mean request rate.", metavar="PER_SECOND")
@_make_number_option("--seconds", "The measurement duration per model, after the warm-up.")
@_make_number_option(
    "--warm-up", "The unmeasured warm-up; 2 by default, and 0 in a log.", metavar="SECONDS"
)
@options.timeout
@_make_number_option("--max-open", "The maximum number of in-flight requests; 500 by default.", int)
@_make_number_option(
    "--step-to", "Ramp up to this rate, to measure an instance's capacity.", metavar="RATE"
)
@_make_number_option("--steps", "The number of rate steps; 4 by default.", int)
@click.option("--log", metavar="FILE", help="Analyze a log of mirrored traffic instead.")
@click.option("--from", "start", metavar="TIME", help="Read the log from this time.")
@click.option("--to", "end", metavar="TIME", help="Read the log up to this time, exclusive.")
@click.option(
    "--busiest",
    metavar="DURATION",
    help="Measure the load in the champion's busiest period of this length.",
)
@click.option("--sampled", is_flag=True, help="Only a share of the log's requests was mirrored.")
@click.option(
    "--latency-unit",
    metavar="s|ms|us",
    help="The unit of the log's latencies. Required unless the column's name ends in it.",
)
@click.option(
    "--sequential", is_flag=True, help="Use anytime-valid bounds, for repeated reads of a log."
)
@click.option(
    "--instances",
    type=int,
    multiple=True,
    default=[1],
    metavar="N",
    help="The instance count; 1 by default. Pass it twice if the challenger's count differs.",
)
@_make_number_option("--peak-rps", "The peak production request rate per challenger instance.")
@_make_number_option("--budget-ms", "The challenger's tail latency budget.")
@_make_number_option("--percentile", "The latency percentile: 50, 95 or, by default, 99.", int)
@_make_number_option(
    "--error-budget",
    "The error rate allowed; by default 0.01, and no more than the champion's.",
    metavar="X",
)
@options.combine_options(
    options.slices, options.header_env, options.columns, options.names, options.level
)
@options.database
@options.output_formats
def shadow(json: bool, markdown: bool, html: Path | None, **kwargs: Any) -> None:
    """Measure both models' latency and errors under production's load.

    A model is a URL, a .toml model file or path.py:name. With --log, it is a value of the log's
    model column.

    \b
        unseat shadow 'http://old/search?q={query}' 'http://new/search?q={query}' \\
            --requests queries.csv --rate 60 --seconds 60 --peak-rps 60 --budget-ms 150
        unseat shadow --log mirror.parquet --instances 4 --peak-rps 60 --budget-ms 150
    """
    output = Output(json, markdown, html)
    output.validate_targets(
        [kwargs[name] for name in ("champion", "challenger", "requests", "log")]
    )
    output.write_record(unseat.shadow(**options.drop_unset_options(kwargs)))
