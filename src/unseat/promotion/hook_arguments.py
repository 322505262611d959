"""Filling in a hook's placeholders, so that no value becomes one of its options."""

import re
from collections.abc import Mapping, Sequence

from unseat.errors import InputError
from unseat.promotion.policy import PLACEHOLDER

PATH_PLACEHOLDERS = ("source", "artifact")
NEGATIVE_NUMBER = re.compile(r"-[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?")


def expand_arguments(templates: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Substitute `values`. A relative path that would begin an argument with a dash gets `./`.

    Raises:
        InputError: If another value would, unless it is a number or follows the argument `--`.
    """
    arguments = []
    for index, template in enumerate(templates):
        argument = PLACEHOLDER.sub(lambda match: values.get(match[1], ""), template)
        name = _find_leading_placeholder(template, values)
        if name and argument.startswith("-"):
            if name in PATH_PLACEHOLDERS:
                argument = f"./{argument}"
            elif not (NEGATIVE_NUMBER.fullmatch(argument) or "--" in templates[:index]):
                raise InputError(
                    f"The value of {{{name}}} begins with a dash, so a command would read it as an "
                    f'option. In [commands], write "--KEY={{{name}}}", or put "--" before it.'
                )
        arguments.append(argument)
    return arguments


def _find_leading_placeholder(template: str, values: Mapping[str, str]) -> str | None:
    """Return the placeholder that supplies the first character of `template`, if one does."""
    offset = 0
    while match := PLACEHOLDER.match(template, offset):
        if values.get(match[1]):
            return match[1]
        offset = match.end()
    return None
