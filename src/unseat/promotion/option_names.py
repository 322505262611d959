"""Translating the options of `compare`, `replay`, `shadow`, `split` and `cost` to policy keys."""

import json
import re
from annotationlib import get_annotations
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import get_args

from unseat.errors import InputError
from unseat.parameters import Parameter
from unseat.promotion.policy import Policy

OPTION_PATTERN = re.compile(r"(?<![\w'\"/=-])(?:--([a-z][a-z-]*[a-z])|-(m)\b)")
ALTERNATIVE_PATTERN = re.compile(rf",? or {OPTION_PATTERN.pattern}(?=[,.])")
SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
POLICY_SYNTAX = {
    r"\.columns (\w+)=NAME": r'.columns.\1 = "NAME"',
    r"\bPass (?=\w+\.\w)": "Set ",
    r"\bpass (?=\w+\.\w)": "set ",
}
GATE_OPTIONS = {
    *("artifact", "config", "header-env", "keep-query", "policy", "reason", "serving", "through"),
    *("to", "trained-through", "training-data", "untrained", "version", "workspace"),
    "database",
}
KEY_BY_OPTION = {
    "m": "metric",
    "column": "columns",
    "slice": "slices",
    "guardrail": "guardrails",
    "signal": "signals",
    "not-pooled": "pooled",
}
KEYS_BY_TABLE = {  # for the tables of the stages and the monitor
    name: (get_args(annotation) or [annotation])[0].model_fields
    for name, annotation in get_annotations(Policy).items()
    if name not in ("costs", "serving", "mlflow", "commands")
}


def _find_policy_key(option: str, table: str) -> str | None:
    """Return the policy key that sets `option`, which is a flag without its dashes."""
    key = KEY_BY_OPTION.get(option, option.replace("-", "_"))
    tables = (table, *KEYS_BY_TABLE) if table == "monitor" else (table,)
    return next((f"{name}.{key}" for name in tables if key in KEYS_BY_TABLE.get(name, ())), None)


def format_policy_parameter(parameter: Parameter, table: str) -> str:
    """Spell `parameter` as its key in the policy's `table`, or as its flag if it has no key."""
    option = Parameter(parameter.name).format_flag().lstrip("-")
    if option in GATE_OPTIONS or not (key := _find_policy_key(option, table)):
        return parameter.format_flag()
    if isinstance(parameter.value, Mapping):
        return ", ".join(f"{key}.{name} = {json.dumps(v)}" for name, v in parameter.value.items())
    if isinstance(parameter.value, bool):
        return f"{key} = {json.dumps(parameter.value)}"
    return key if parameter.value is None else f"{key} {parameter.value}"


def translate_options(message: str, table: str) -> str:
    """Replace each option in `message` that `gate` lacks with its key in the policy's `table`.

    Advice that needs an option with no policy key cannot be followed, so it is removed.
    """

    def find_key(match: re.Match[str]) -> str | None:
        option = match[1] or match[2]
        if option in GATE_OPTIONS:
            return f"--{option}"
        if option == "control":  # the gate fixes this arm's name
            return "'baseline'" if table == "monitor" else "'control'"
        return _find_policy_key(option, table)

    def translate_line(line: str) -> str:
        line = ALTERNATIVE_PATTERN.sub(lambda match: match[0] if find_key(match) else "", line)
        first, *rest = SENTENCE_END.split(line)
        sentences = [first, *(s for s in rest if all(map(find_key, OPTION_PATTERN.finditer(s))))]
        return OPTION_PATTERN.sub(
            lambda m: find_key(m) or f"the {m[1] or 'metric'}", " ".join(sentences)
        )

    if not OPTION_PATTERN.search(message):
        return message
    return _apply_policy_syntax("\n".join(map(translate_line, message.split("\n"))))


def _apply_policy_syntax(message: str) -> str:
    for pattern, replacement in POLICY_SYNTAX.items():
        message = re.sub(pattern, replacement, message)
    return message


@contextmanager
def translate_option_errors(table: str) -> Iterator[None]:
    """Translate the options in any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        message = error.format_message(lambda parameter: format_policy_parameter(parameter, table))
        if error.parameters:
            message = _apply_policy_syntax(message)
        error.set_message(translate_options(message, table))
        raise
