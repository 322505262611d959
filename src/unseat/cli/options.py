"""Options shared by commands. Each has the name of its Python parameter."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from unseat.errors import InputError, quote_value

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

OUTPUT_PATH = click.Path(path_type=Path)


def combine_options(*options: Decorator) -> Decorator:
    """Compose `options` into one decorator, preserving their order in the help."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def parse_pairs(
    option: str, texts: Iterable[str], metavar: str, separator: str = "="
) -> dict[str, str]:
    """Parse the values of an option such as `--column ROLE=NAME` into a dict."""
    splits_at_last = metavar.endswith(("TIME", "SHARE", "TOLERANCE"))  # keys may contain it
    parsed: dict[str, str] = {}
    for text in texts:
        key, _, value = text.rpartition(separator) if splits_at_last else text.partition(separator)
        key, value = key.strip(), value.strip()
        if not key or not value:
            # A header value may be a secret.
            displayed = "its value" if option.startswith("--header") else quote_value(text)
            raise InputError(f"{option} cannot use {displayed}. Write it as {metavar}.")
        if key in parsed:
            raise InputError(f"{option} names {quote_value(key)} twice. Keep one.")
        parsed[key] = value
    return parsed


def make_pairs_option(option: str, name: str, metavar: str, help: str) -> Decorator:
    """Make a repeatable `KEY=VALUE` option, whose value is a dict."""
    return click.option(
        option,
        name,
        multiple=True,
        metavar=metavar,
        help=f"{help} Repeatable.",
        callback=lambda _, __, texts: parse_pairs(option, texts, metavar),
    )


def make_metrics_option(default: str, others: str) -> Decorator:
    """Make the `-m` option."""
    return click.option(
        "-m",
        "--metric",
        "metrics",
        multiple=True,
        metavar="METRIC",
        help=f"{default} by default. {others} Repeatable; the first is the decision metric.",
    )


margin = click.option(
    "--margin",
    type=float,
    metavar="X",
    help="The required gain; by default the window's, or 0. A negative margin tests "
    "non-inferiority.",
)
unit = click.option(
    "--unit",
    metavar="COLUMN",
    help="The independent unit. By default the user, else the session, else the query.",
)
slices = click.option(
    "--slice",
    "slices",
    multiple=True,
    metavar="COLUMN",
    help="Report results for each value of COLUMN, and scan them for harm. Repeatable.",
)
columns = make_pairs_option(
    "--column", "columns", "ROLE=NAME", "Map a column role to a column name."
)
names = click.option(
    "--name",
    "names",
    multiple=True,
    metavar="NAME",
    help="The display name of each model, the champion first. Repeatable.",
)
level = click.option(
    "--level",
    type=float,
    metavar="X",
    help="The confidence level, shared by challengers and slices; 0.95 by default.",
)
method = click.option(
    "--method",
    type=click.Choice(["dirichlet", "studentized", "percentile"]),
    help="The interval; dirichlet by default, or studentized for predictors and time blocks.",
)
workspace = click.option(
    "--workspace",
    metavar="DIRECTORY",
    envvar="UNSEAT_WORKSPACE",
    help="The ledger's directory, or a PostgreSQL URL; .unseat by default.",
)
database = click.option(
    "--database",
    metavar="URL",
    help="The database on which .sql inputs run; UNSEAT_DATABASE_URL by default.",
)
engine = click.option(
    "--engine",
    type=click.Choice(["embedded", "spark"]),
    help="The execution engine; embedded, on this machine, by default.",
)
timeout = click.option(
    "--timeout-ms", type=float, metavar="N", help="The timeout per call; 10,000 by default."
)
header_env = make_pairs_option(
    "--header-env", "header_env", "NAME=VARIABLE", "An HTTP header from an environment variable."
)
http_options = combine_options(
    click.option(
        "--concurrency", type=int, metavar="N", help="Concurrent requests per URL; 8 by default."
    ),
    timeout,
    click.option("--retries", type=int, metavar="N", help="Retries per failed call; 2 by default."),
    make_pairs_option("--header", "headers", "NAME=VALUE", "An HTTP header for every request."),
    header_env,
)
comparison_options = combine_options(
    http_options, columns, names, level, method, workspace, database
)
json = click.option("--json", is_flag=True, help="Print one JSON object.")
output_formats = combine_options(
    json,
    click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request."),
    click.option("--html", type=OUTPUT_PATH, metavar="FILE", help="Also write one HTML page."),
)


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that are None, so that the function's defaults apply."""
    return {name: value for name, value in options.items() if value is not None}
