"""`unseat convert`."""

from typing import Any

import click

import unseat
from unseat.cli import options
from unseat.cli.output import Output


@click.group()
def convert() -> None:
    """Convert another system's logs to tables that unseat reads."""


@convert.command("ubi", no_args_is_help=True)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="DIRECTORY", help="The output directory.")
@click.option(
    "--attribute",
    "attributes",
    multiple=True,
    metavar="[COLUMN=]FIELD",
    help="A field of query_attributes or event_attributes to copy. Repeatable.",
)
@click.option(
    "--click-action",
    "click_actions",
    multiple=True,
    default=["click"],
    metavar="NAME",
    help="An action_name that is a click; click by default. Repeatable.",
)
@click.option(
    "--first-position",
    type=int,
    metavar="0|1",
    help="The ordinal of the first result, for requests with no hit list.",
)
@options.json
def convert_ubi(json: bool, **kwargs: Any) -> None:
    """Convert User Behavior Insights exports to click, query and event logs.

    \b
        unseat convert ubi queries.ndjson events.ndjson.gz --out logs
    """
    Output(json).write_record(unseat.convert_ubi(**kwargs, progress=True))
