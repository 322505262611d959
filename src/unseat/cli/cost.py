"""`unseat cost`."""

from pathlib import Path
from typing import Any

import click

import unseat
from unseat.cli import options
from unseat.cli.output import Output


@click.command(no_args_is_help=True)
@click.argument("costs", metavar="COSTS.toml")
@click.option("--from", "result", metavar="RESULT.json", help="Output of compare, replay or split.")
@click.option(
    "--gap", type=float, metavar="G", help="Or the gap itself: challenger minus champion."
)
@click.option("--low", type=float, metavar="L", help="The gap's lower confidence bound.")
@click.option("--high", type=float, metavar="H", help="The gap's upper confidence bound.")
@click.option(
    "-m",
    "--metric",
    metavar="METRIC",
    help="The metric to price; by default the result's first, or the only one in COSTS.toml.",
)
@click.option("--model", metavar="NAME", help="The challenger, if the result has several.")
@click.option(
    "--lower/--higher",
    default=None,
    help="The direction of the metric of --gap. Required unless it is built in.",
)
@click.option(
    "--shadow", metavar="RESULT.json", help="Output of shadow, for latency and throughput."
)
@click.option(
    "--margin", type=float, metavar="X", help="The required net value per 1,000 requests."
)
@options.output_formats
def cost(json: bool, markdown: bool, html: Path | None, **kwargs: Any) -> None:
    """Test whether a gain outweighs its hardware, latency and fixed costs.

    \b
        unseat cost costs.toml --from compare.json --shadow shadow.json
        unseat cost costs.toml --gap 0.006 --low 0.001 --high 0.011
    """
    output = Output(json, markdown, html)
    output.validate_targets([kwargs["costs"], kwargs["result"], kwargs["shadow"]])
    output.write_record(unseat.cost(**options.drop_unset_options(kwargs)))
