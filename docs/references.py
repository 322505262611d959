"""Write the references for commands, the policy, metrics and checks. `make docs` runs it."""

import inspect
import json
import re
from pathlib import Path

import click

from unseat.cli import app
from unseat.economics.stored_checks import CHECK_MODULES
from unseat.metrics.names import get_option_defaults
from unseat.metrics.prediction import CLASSIFICATION, REGRESSION
from unseat.metrics.ranking import CATALOGUE
from unseat.promotion import checks as promotion_checks
from unseat.promotion import policy
from unseat.results import catalogue as check_catalogue

DOCS = Path(__file__).parent


def iterate_commands(group=app, command_line="unseat"):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from iterate_commands(command, f"{command_line} {name}")
        else:
            yield f"{command_line} {name}", command


def format_command_sections():
    for command_line, command in iterate_commands():
        context = click.Context(command)
        usage = " ".join([command_line, *command.collect_usage_pieces(context)[1:]])
        text = inspect.cleandoc(command.help).replace("\b\n", "")
        yield f"## {command_line}\n\n    {usage}\n\n{text}\n\n| Option | Meaning |\n|---|---|"
        for option in command.params:
            if record := isinstance(option, click.Option) and option.get_help_record(context):
                names, meaning = (part.replace("|", r"\|") for part in record)
                yield f"| `{names}` | {meaning.replace('  [required]', ' Required.')} |"
        yield ""


def format_policy_sections():
    for title in ("Offline", "Shadow", "Split", "Monitor", "Commands", "MLflow"):
        name, table = title.lower(), getattr(policy, title)
        yield f"## `[{name}]`\n\n{table.__doc__}\n\n| Key | Default | Meaning |\n|---|---|---|"
        for key, field in table.model_fields.items():
            default = "required" if field.is_required() else ""
            if not default and field.default not in (None, [], {}):
                default = f"`{json.dumps(field.default)}`"
            yield f"| `{key}` | {default} | {field.description} |"
        yield ""


def format_check_sections():
    for module in (*CHECK_MODULES, promotion_checks):
        title = module.__doc__.removesuffix(".")
        yield f"## {title}\n\n| Check | Effect | It does not pass when |\n|---|---|---|"
        for name in (value for key, value in vars(module).items() if key.endswith("_CHECK")):
            entry = check_catalogue.CATALOGUE[name]
            yield f"| `{name}` | {entry.effect} | {entry.condition} |"
        yield ""


def format_metric_rows(catalogue):
    for name, function in catalogue.items():
        defaults = get_option_defaults(function).items()
        options = ", ".join(f"`{key}={value}`" if value else f"`{key}`" for key, value in defaults)
        yield f"| `{name}` | {options} | {' '.join(inspect.getdoc(function).split())} |\n"


def render_pages():
    """Return each page's text by path, with only its generated sections replaced."""
    text_by_path = {}

    def replace_section(page, pattern, text):
        current_text = text_by_path.get(DOCS / page) or (DOCS / page).read_text(encoding="utf-8")
        text_by_path[DOCS / page], count = re.subn(pattern, lambda _: text, current_text, count=1)
        if not count:
            raise ValueError(f"{page} has no section that matches {pattern!r}")

    replace_section("commands.md", r"(?s)## unseat .*", "\n".join(format_command_sections()))
    replace_section("policy.md", r"(?s)## `\[offline\]`.*", "\n".join(format_policy_sections()))
    replace_section("checks.md", r"(?s)## The checks .*", "\n".join(format_check_sections()))
    tables = (
        ("metrics.md", CATALOGUE),
        ("predictors.md", CLASSIFICATION),
        ("predictors.md", REGRESSION),
    )
    for page, catalogue in tables:
        replace_section(
            page,
            rf"\| `{next(iter(catalogue))}` \|.*\n(\|.*\n)*",
            "".join(format_metric_rows(catalogue)),
        )
    return text_by_path


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text, encoding="utf-8")
