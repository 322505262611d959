"""`unseat demo`."""

from pathlib import Path

import click

from unseat.cli import options
from unseat.cli.output import Output
lazy from unseat.demo.demo import run_demo


@click.command()
@click.argument("scenario", type=click.Choice(["search", "autocomplete", "feed"]), default="search")
@click.option(
    "--out",
    type=options.OUTPUT_PATH,
    default="unseat-demo",
    metavar="DIRECTORY",
    help="The project's output directory; unseat-demo by default.",
)
@options.output_formats
def demo(scenario: str, out: Path, json: bool, markdown: bool, html: Path | None) -> None:
    """Run the gate on simulated traffic, and write the resulting project."""
    output = Output(json, markdown, html)
    output.validate_targets([])
    click.echo(
        f"Running the gate on simulated traffic, and writing the project to {out}.\n", err=True
    )
    output.write_record(run_demo(scenario, out))
