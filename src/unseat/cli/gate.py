"""`unseat gate` and its related commands."""

from pathlib import Path
from typing import Any

import click

import unseat
from unseat.cli import options
from unseat.cli.output import ExitCode, Output
from unseat.render.page import escape_unprintable
lazy from unseat.promotion.checks import COMMAND_CHECK
lazy from unseat.results import Record

policy_option = click.option(
    "--policy", metavar="FILE", help="The policy file; unseat.toml by default."
)
reason_option = click.option(
    "--reason", required=True, metavar="TEXT", help="The reason, stored in the ledger."
)
model_options = options.combine_options(
    click.option("--name", metavar="NAME", help="The model's name, with which its tag begins."),
    click.option("--version", metavar="V", help="The version of a URL's or function's weights."),
    click.option("--artifact", metavar="PATH", help="Or the file or directory of those weights."),
    options.make_pairs_option("--config", "config", "KEY=VALUE", "A model configuration value."),
    click.option(
        "--serving", metavar="NAME", help="The policy's serving entry, if it has several."
    ),
    click.option("--trained-through", metavar="TIME", help="The model's training cutoff."),
    click.option("--training-data", metavar="PATH", help="Training data to audit for leakage."),
    click.option("--untrained", is_flag=True, help="The model was not trained on your data."),
    options.header_env,
    click.option(
        "--keep-query",
        multiple=True,
        metavar="NAME",
        help="A query parameter of its URL that is not secret, and may be stored.",
    ),
)


def _resolve_exit_code(record: Record, exit_code: ExitCode) -> ExitCode:
    """Return `exit_code`, or INTERNAL_ERROR if a hook command failed."""
    has_failed_hook = any(check.name == COMMAND_CHECK for check in record.checks)
    return ExitCode.INTERNAL_ERROR if has_failed_hook else exit_code


@click.command()
@click.argument("challenger", required=False)
@model_options
@click.option(
    "--through",
    metavar="STAGE",
    help="Stop after this stage of the policy, such as offline, and exit 0 if it is cleared.",
)
@options.combine_options(policy_option, options.workspace, options.database, options.output_formats)
def gate(json: bool, markdown: bool, html: Path | None, **kwargs: Any) -> ExitCode:
    """Evaluate CHALLENGER, or without one advance the pending challengers.

    It exits 0 only on promotion, or on clearing the stage that --through names; 1 on rejection; and
    3 while the result is inconclusive, or when a test ends as invalid.
    """
    output = Output(json, markdown, html)
    inputs = [kwargs[name] for name in ("challenger", "artifact", "training_data")]
    output.validate_targets([*inputs, kwargs["policy"] or "unseat.toml"])
    output.write_record(record := unseat.gate(**options.drop_unset_options(kwargs)))
    cleared_code = ExitCode.SUCCESS if kwargs["through"] else ExitCode.INCONCLUSIVE
    exit_codes = {
        "promoted": ExitCode.SUCCESS,
        "cleared": cleared_code,
        "rejected": ExitCode.REJECTED,
    }
    return _resolve_exit_code(record, exit_codes.get(record.outcome, ExitCode.INCONCLUSIVE))


@click.command(no_args_is_help=True)
@click.argument("model")
@options.combine_options(
    reason_option, model_options, policy_option, options.workspace, options.json
)
def promote(json: bool, **kwargs: Any) -> ExitCode:
    """Promote a model to champion manually. MODEL is a file, function, URL or ledger tag."""
    Output(json).write_record(record := unseat.promote(**options.drop_unset_options(kwargs)))
    return _resolve_exit_code(record, ExitCode.SUCCESS)


@click.command()
@click.argument("model", required=False)
@reason_option
@click.option("--to", metavar="MODEL", help="A tag, or baseline; the previous champion by default.")
@options.combine_options(policy_option, options.workspace, options.json)
def demote(json: bool, **kwargs: Any) -> ExitCode:
    """Demote the champion manually, or withdraw a challenger."""
    record = unseat.demote(**options.drop_unset_options(kwargs))
    model = escape_unprintable(kwargs["model"] or "The champion")
    click.echo(f"{model} has been removed.", err=True)
    Output(json).write_record(record)
    return _resolve_exit_code(record, ExitCode.SUCCESS)


@click.command()
@options.combine_options(policy_option, options.workspace, options.database, options.output_formats)
def monitor(json: bool, markdown: bool, html: Path | None, **kwargs: Any) -> ExitCode:
    """Check that the champion still beats the baseline.

    It exits 1 if it demotes, and 3 if a measurement is overdue.
    """
    (output := Output(json, markdown, html)).validate_targets([kwargs["policy"] or "unseat.toml"])
    output.write_record(record := unseat.monitor(**options.drop_unset_options(kwargs)))
    exit_code = ExitCode.INCONCLUSIVE if record.overdue else ExitCode.SUCCESS
    return _resolve_exit_code(record, ExitCode.REJECTED if record.demoted else exit_code)


@click.command()
@options.combine_options(options.workspace, options.output_formats)
def status(json: bool, markdown: bool, html: Path | None, **kwargs: Any) -> None:
    """Show the champion, and the state of each pending challenger."""
    (output := Output(json, markdown, html)).validate_targets([])
    output.write_record(unseat.status(**options.drop_unset_options(kwargs)))


@click.command()
@options.combine_options(options.workspace, options.output_formats)
def history(json: bool, markdown: bool, html: Path | None, **kwargs: Any) -> None:
    """List the ledger's events, and compare each offline gap with its live lift."""
    (output := Output(json, markdown, html)).validate_targets([])
    output.write_record(unseat.history(**options.drop_unset_options(kwargs)))


@click.command()
@click.argument("model", required=False)
@click.option(
    "--out",
    "--html",
    "out",
    type=options.OUTPUT_PATH,
    default="report.html",
    metavar="FILE",
    help="The output file; report.html by default.",
)
@options.combine_options(options.workspace, options.json)
def report(out: Path, json: bool, **kwargs: Any) -> None:
    """Write the latest decision, or the decision on MODEL, as one HTML file."""
    (output := Output(json, html=out)).validate_targets([kwargs["workspace"] or ".unseat"])
    output.write_record(unseat.report(**options.drop_unset_options(kwargs)))
    click.echo(f"Wrote {out}.", err=True)


@click.command()
@click.argument("kind", type=click.Choice(["search", "autocomplete", "feed"]), default="search")
@policy_option
def init(**kwargs: Any) -> None:
    """Write a short, commented policy, and its JSON Schema for editors."""
    path = unseat.init(**options.drop_unset_options(kwargs))
    click.echo(f"Wrote {path}. Its header comment lists the next steps.")
