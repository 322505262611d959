"""A parameter of a public function, and its spelling in Python and on the command line."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

FLAG_BY_PARAMETER = {
    "columns": "--column",
    "end": "--to",
    "guardrails": "--guardrail",
    "headers": "--header",
    "metrics": "-m",
    "names": "--name",
    "shares": "--share",
    "signals": "--signal",
    "slices": "--slice",
    "start": "--from",
}
PLACEHOLDER = re.compile(r"[A-Z]+")


@dataclass(frozen=True)
class Parameter:
    """A reference to a parameter, for an error message. `str` gives its Python spelling.

    Attributes:
        name: The Python keyword.
        value: A value to print with it, or None. A word in capitals is a placeholder.
        flag: The command-line flag, if it follows neither from `name` nor `FLAG_BY_PARAMETER`.
    """

    name: str
    value: object = None
    flag: str | None = None

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is None else f"{self.name}={_format(self.value)}"

    def format_flag(self) -> str:
        """Return the command-line spelling, such as `--column query_id=NAME`, shell-quoted."""
        flag = self.flag or FLAG_BY_PARAMETER.get(self.name, f"--{self.name.replace('_', '-')}")
        if self.value is False and not self.flag:
            return f"--no{flag[1:]}"
        if self.value is None or isinstance(self.value, bool):
            return flag
        if isinstance(self.value, Mapping):
            arguments = [f"{key}={value}" for key, value in self.value.items()]
        else:
            arguments = [str(self.value)]
        return " ".join(f"{flag} {shlex.quote(argument)}" for argument in arguments)


def _format(value: object) -> str:
    """Format `value` as a Python literal, with placeholders unquoted."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_format(k)}: {_format(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str) and not PLACEHOLDER.fullmatch(value):
        return json.dumps(value, ensure_ascii=False)
    return str(value)
