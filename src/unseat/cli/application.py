"""The command group, and the exit code of each kind of error."""

import io
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout

import click

from unseat.cli.compare import compare
from unseat.cli.convert import convert
from unseat.cli.cost import cost
from unseat.cli.demo import demo
from unseat.cli.gate import demote, gate, history, init, monitor, promote, report, status
from unseat.cli.output import ExitCode, GuardedStream, print_error
from unseat.cli.replay import replay
from unseat.cli.shadow import shadow
from unseat.cli.split import assign, plan, split
from unseat.cli.window import window
from unseat.errors import InputError, UserCodeError
from unseat.redaction import redact


@click.group(
    commands=[
        compare,
        window,
        replay,
        cost,
        shadow,
        assign,
        split,
        plan,
        init,
        gate,
        status,
        history,
        report,
        monitor,
        promote,
        demote,
        convert,
        demo,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="unseat", message="%(prog)s %(version)s")
def app() -> None:
    """Decide whether a challenger model should replace the champion."""


def run(arguments: list[str]) -> int:
    """Run a command and return its exit code."""
    stdout = GuardedStream(sys.stdout)
    with redirect_stdout(stdout), redirect_stderr(GuardedStream(sys.stderr)):
        exit_code = _run_command(arguments)
        stdout.flush()
        if stdout.error is None:
            return exit_code
        if isinstance(stdout.error, BrokenPipeError):  # as with `| head`
            return ExitCode.INTERRUPTED
        print_error(
            f"Standard output cannot be written ({stdout.error.strerror or stdout.error}). "
            f"Free disk space, or redirect it elsewhere. The command itself ended with exit code "
            f"{exit_code:d}, and its changes are kept."
        )
        return ExitCode.INTERNAL_ERROR


def _run_command(arguments: list[str]) -> int:
    try:
        return app.main(arguments, "unseat", standalone_mode=False) or ExitCode.SUCCESS
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        print(redact(usage.getvalue()), end="", file=sys.stderr)
        return ExitCode.BAD_INPUT
    except click.Abort, SystemExit:  # Click raises SystemExit on any broken pipe
        return ExitCode.INTERRUPTED
    except InputError as error:
        print_error(error.cli_message)
        return ExitCode.BAD_INPUT
    except UserCodeError as error:
        print_error(str(error))
        return ExitCode.INTERNAL_ERROR
    except BaseException:  # includes Polars panics; Python's default exit code 1 means "rejected"
        print(redact(traceback.format_exc()), end="", file=sys.stderr)
        print_error("Internal error in unseat. Please report it, with the traceback above.")
        return ExitCode.INTERNAL_ERROR
