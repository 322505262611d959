"""`unseat window`."""

import os
import stat
import sys
from contextlib import suppress
from typing import Any

import click

import unseat
from unseat.cli import options
from unseat.cli.gate import reason_option
from unseat.cli.output import ExitCode, Output
from unseat.render.page import UNPRINTABLE, escape_unprintable

common_options = options.combine_options(options.workspace, options.json)
input_options = options.combine_options(options.columns, options.database)
source_options = options.combine_options(
    click.argument("name"),
    click.option("--log", metavar="LOG", help="The query log."),
    click.option(
        "--from", "start", metavar="TIME", help="Select sessions that start at or after TIME."
    ),
    click.option("--to", "end", metavar="TIME", help="Select sessions that start before TIME."),
    click.option("--labels", metavar="FILE", help="Freeze a judged holdout, instead of a log."),
    click.option("--queries", metavar="FILE", help="The judged holdout's table of queries."),
    reason_option,
    click.option("--life", metavar="DURATION", help="The window's lifetime; initially 26w."),
    click.option(
        "--sample", type=float, metavar="SHARE", help="Sample this share of the sessions, by hash."
    ),
    click.option(
        "--session-gap",
        metavar="DURATION",
        help="The inactivity that ends a session, if the log has no session_id; initially 30m.",
    ),
    click.option(
        "--sample-by",
        type=click.Choice(["user", "session"]),
        help="The unit of --sample; initially session.",
    ),
    click.option(
        "--store",
        metavar="PATH",
        envvar="UNSEAT_STORE",
        help="A directory or s3:// prefix for the window's files.",
    ),
    click.option(
        "--catalogue", metavar="FILE", help="Queries that were known before they were logged."
    ),
)
window_filter_option = click.option(
    "--window",
    "windows",
    multiple=True,
    metavar="NAME",
    help="Only this window, and those it replaced. Repeatable.",
)
drift_log_option = click.option(
    "--log", metavar="LOG", help="Recompute drift, on this log's last week."
)
MARGIN_HELP = "The gain required of a challenger on this window"


@click.group()
def window() -> None:
    """Freeze held-out data, and keep it out of training."""


@window.command()
@source_options
@click.option("--margin", type=float, metavar="X", help=f"{MARGIN_HELP}; 0 by default.")
@options.make_pairs_option("--where", "where", "COLUMN=VALUE", "Select one segment.")
@options.combine_options(input_options, options.engine, common_options)
def cut(json: bool, **kwargs: Any) -> None:
    """Freeze whole sessions from a range of a log, or a judged holdout."""
    Output(json).write_record(unseat.window.cut(**options.drop_unset_options(kwargs)))


@window.command()
@source_options
@click.option("--margin", type=float, required=True, metavar="X", help=f"{MARGIN_HELP}, restated.")
@click.option("--override", is_flag=True, help="Recut before expiry. The ledger records this.")
@click.option(
    "--drop",
    multiple=True,
    metavar="NAME",
    help="A column role, or catalogue, that the old window had and this one lacks. Repeatable.",
)
@options.combine_options(input_options, options.engine, common_options)
def recut(json: bool, **kwargs: Any) -> None:
    """Retire a window, and cut its successor."""
    Output(json).write_record(unseat.window.recut(**options.drop_unset_options(kwargs)))


@window.command("add-labels")
@click.argument("name")
@click.option("--labels", required=True, metavar="FILE", help="The labels. Empty ones are skipped.")
@reason_option
@options.combine_options(input_options, common_options)
def add_labels(json: bool, **kwargs: Any) -> None:
    """Add labels for unlabelled pairs of a judged holdout's queries."""
    Output(json).write_record(unseat.window.add_labels(**options.drop_unset_options(kwargs)))


@window.command()
@click.argument("share")
@click.option("--from", "start", metavar="TIME", help="The start time; now by default.")
@click.option(
    "--session-ids/--no-session-ids",
    default=None,
    help="Whether the log has session ids; initially assumed true.",
)
@common_options
def reserve(json: bool, **kwargs: Any) -> None:
    """Reserve a hash-sampled share of all future sessions, such as 0.05 or 5%."""
    Output(json).write_record(unseat.window.reserve(**options.drop_unset_options(kwargs)))


@window.command()
@click.option("--log", required=True, metavar="LOG", help="The log to train on.")
@click.option(
    "--out",
    required=True,
    metavar="FILE",
    help="The output file: .parquet, .csv, .tsv or .jsonl.",
)
@options.combine_options(window_filter_option, input_options, options.engine, common_options)
def exclude(json: bool, **kwargs: Any) -> None:
    """Write a log without any held-out session."""
    Output(json).write_record(unseat.window.exclude(**options.drop_unset_options(kwargs)))


@window.command()
@click.argument("file")
@options.combine_options(window_filter_option, input_options, options.engine, common_options)
def audit(json: bool, **kwargs: Any) -> int:
    """Detect held-out sessions in training data.

    Exits 0 if it is clean, 1 on a leak, and 3 if the audit is inconclusive.
    """
    record = unseat.window.audit(**options.drop_unset_options(kwargs))
    Output(json).write_record(record)
    return {
        "pass": ExitCode.SUCCESS,
        "fail": ExitCode.REJECTED,
        "inconclusive": ExitCode.INCONCLUSIVE,
    }[record.status]


@window.command("list")
@options.combine_options(drift_log_option, input_options, common_options)
def list_windows(json: bool, **kwargs: Any) -> None:
    """List the windows, with their age, use and drift."""
    Output(json).write_record(unseat.window.list(**options.drop_unset_options(kwargs)))


@window.command()
@click.argument("name")
@click.option(
    "--ids", is_flag=True, help="Print, as CSV, the session ids to exclude from training."
)
@options.combine_options(drift_log_option, input_options, common_options)
def show(name: str, ids: bool, json: bool, **kwargs: Any) -> None:
    """Show one window, and the models evaluated on it."""
    if not ids:
        Output(json).write_record(unseat.window.show(name, **options.drop_unset_options(kwargs)))
        return
    rows = unseat.window.ids(name, **options.drop_unset_options({"workspace": kwargs["workspace"]}))
    if json:
        encoded = UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", rows.write_json())
        sys.stdout.write(f'{{"schema": 1, "ids": {encoded}}}\n')
    else:
        sys.stdout.write(_escape_unless_redirected(rows.write_csv()))


def _escape_unless_redirected(text: str) -> str:
    """Escape control characters, unless stdout is a file. A pipe may end at a terminal."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            return text
    escaped = UNPRINTABLE.sub(lambda m: m[0] if m[0] in "\t\n" else escape_unprintable(m[0]), text)
    if escaped != text:
        click.echo(
            "Some ids have control characters, which are escaped and will not match in a join. "
            "For the exact ids, redirect stdout to a file, or pass --json.",
            err=True,
        )
    return escaped
