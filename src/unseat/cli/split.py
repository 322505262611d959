"""`unseat assign`, `unseat split` and `unseat plan`."""

import json as json_module
from pathlib import Path
from typing import Any

import click

import unseat
from unseat.cli import options
from unseat.cli.output import Output
from unseat.render.page import escape_unprintable

fraction_option = click.option(
    "--fraction", type=float, metavar="X", help="The treatment's share of users; 0.5 by default."
)
hash_option = click.option(
    "--hash",
    type=click.Choice(["fnv1a-mixed", "fnv1a"]),
    help="The assignment hash; fnv1a-mixed by default.",
)
sequential_option = click.option(
    "--sequential", is_flag=True, help="Use anytime-valid intervals, for repeated looks."
)


def _parse_margin(text: str | None) -> float | str | None:
    return text if text is None or text.strip().endswith("%") else click.FLOAT(text)


def _parse_covariates(texts: tuple[str, ...]) -> dict[str, list[str]]:
    covariates: dict[str, list[str]] = {}
    for text in texts:
        ((metric, column),) = options.parse_pairs("--cuped", [text], "METRIC=COLUMN").items()
        covariates.setdefault(metric, []).append(column)
    return covariates


@click.command(no_args_is_help=True, context_settings={"ignore_unknown_options": True})
@click.argument("experiment")
@click.argument("users", nargs=-1, required=True, metavar="USER...")
@options.combine_options(fraction_option, hash_option, options.json)
def assign(
    experiment: str, users: tuple[str, ...], fraction: float | None, hash: str | None, json: bool
) -> None:
    """Print each user's bucket and arm."""
    # Click passes unknown options through, so that negative ids are accepted.
    for user in (experiment, *users):
        if user.startswith("--"):
            raise click.NoSuchOption(user)
    config = unseat.ExperimentConfig(
        experiment, **options.drop_unset_options({"treatment_fraction": fraction, "hash": hash})
    )
    rows = [
        {
            "user": user_id,
            "bucket": unseat.bucket_of(user_id, config),
            "arm": unseat.assign_group(user_id, config),
        }
        for user_id in users
    ]
    if json:
        print(json_module.dumps({"schema": 1, "assignments": rows}, indent=2))
    else:
        for row in rows:
            print(*(escape_unprintable(str(value)) for value in row.values()), sep="\t")


@click.command(no_args_is_help=True)
@click.argument("table")
@click.option("--control", metavar="ARM", help="The champion's arm; 'control' by default.")
@click.option(
    "-m",
    "--metric",
    "metrics",
    multiple=True,
    metavar="METRIC",
    help="A column or signal, ctr=click/view, any(signal), mean(column), p95(column), "
    "over(column,200) or retention_7. Repeatable; the first is the decision metric.",
)
@click.option(
    "--margin",
    metavar="X",
    callback=lambda _, __, text: _parse_margin(text),
    help="The required gain, such as 0.01, or -2% of the control; 0 by default.",
)
@options.make_pairs_option(
    "--guardrail",
    "guardrails",
    "METRIC=TOLERANCE",
    "A guardrail and its tolerated loss, such as 0.002 or 1%.",
)
@click.option("--lower", multiple=True, metavar="METRIC", help="Lower is better. Repeatable.")
@click.option("--higher", multiple=True, metavar="METRIC", help="Higher is better. Repeatable.")
@options.slices
@click.option("--unit", metavar="COLUMN", help="The randomization unit; the user by default.")
@click.option(
    "--exposures",
    metavar="TABLE",
    help="A table of user_id, arm and timestamp. Events count from a user's first exposure.",
)
@click.option(
    "--assignment",
    type=click.Choice(["hash", "logged"]),
    help="Recompute arms with the experiment's hash, or accept the logged arms.",
)
@click.option(
    "--experiment", metavar="ID", help="The experiment, which selects rows and seeds the hash."
)
@options.combine_options(
    fraction_option,
    hash_option,
    options.make_pairs_option("--share", "shares", "ARM=SHARE", "An arm's planned share."),
)
@click.option(
    "--from", "start", metavar="TIME", help="The start of the test, or of its current fraction."
)
@click.option("--as-of", metavar="TIME", help="The cutoff time; the last event's by default.")
@click.option(
    "--return-window", metavar="DURATION", help="The window of return_rate; 7d by default."
)
@sequential_option
@click.option(
    "--planned-users",
    type=int,
    metavar="N",
    help="The sample size that --sequential is tuned for; 20,000 by default.",
)
@click.option(
    "--cuped",
    multiple=True,
    metavar="METRIC=COLUMN",
    callback=lambda _, __, texts: _parse_covariates(texts),
    help="A pre-experiment covariate. Repeatable, also for one metric.",
)
@click.option(
    "--pre-period",
    is_flag=True,
    help="Use the events before --from, or before exposure, as covariates.",
)
@click.option(
    "--cap", type=float, metavar="QUANTILE", help="Winsorize users at this quantile, such as 0.99."
)
@click.option(
    "--missing",
    type=click.Choice(["zero", "drop"]),
    help="Treat a null value as zero, or drop it.",
)
@click.option("--events", is_flag=True, help="Treat rows as events, even without a signal column.")
@click.option("--summary", is_flag=True, help="TABLE has a row per arm, with counts or means.")
@click.option("--plan", metavar="LIFT", help="Also compute the sample size for a lift, such as 2%.")
@options.combine_options(
    options.columns, options.level, options.database, options.engine, options.output_formats
)
def split(table: str, json: bool, markdown: bool, html: Path | None, **kwargs: Any) -> None:
    """Test whether an A/B test's treatment arms beat its control.

    TABLE is an event log (user_id, timestamp, signal, arm), or has a row per user.

    \b
        unseat split events.parquet --control champion
        unseat split events.parquet --exposures exposures.parquet --assignment logged
        unseat split users.csv --control old -m revenue --guardrail retention_7=1%
    """
    output = Output(json, markdown, html)
    output.validate_targets([table, *filter(None, [kwargs["exposures"]])])
    output.write_record(unseat.split(table, **options.drop_unset_options(kwargs)))


@click.command(no_args_is_help=True)
@click.option(
    "--lift", required=True, metavar="LIFT", help="The relative lift to detect, such as 2%."
)
@click.option(
    "--baseline", type=float, required=True, metavar="X", help="The metric's current value."
)
@click.option(
    "--spread",
    type=float,
    metavar="X",
    help="Its standard deviation per user, unless it is a share of users.",
)
@click.option(
    "--users-per-day", type=float, metavar="N", help="New users that enter the test each day."
)
@click.option("--power", type=float, metavar="X", help="The statistical power; 0.8 by default.")
@options.combine_options(fraction_option, options.level, sequential_option, options.json)
def plan(json: bool, **kwargs: Any) -> None:
    """Compute the sample size and duration of an A/B test."""
    Output(json).write_record(unseat.plan(**options.drop_unset_options(kwargs)))
