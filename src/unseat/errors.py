"""The exceptions that unseat raises, and helpers for validation and error messages."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from importlib import import_module
from itertools import groupby, islice
from numbers import Real
from pathlib import Path
from string.templatelib import Template, convert
from traceback import extract_tb, format_exception
from typing import Any, NamedTuple

from unseat.parameters import Parameter
from unseat.redaction import redact

MAX_SECRET_LENGTH = 16_384  # how much of each end of a long value is searched before truncation


class UnseatError(Exception):
    """Base class of the errors that unseat raises. Secrets in its message are redacted."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(arg) if isinstance(arg, str) else arg for arg in args))

    @property
    def __cause__(self) -> BaseException | None:
        """The chained exception, or None if a traceback of it would print a secret."""
        cause: BaseException | None = super().__cause__
        text = "".join(format_exception(cause, limit=0)) if cause else ""
        return cause if redact(text) == text else None

    @__cause__.setter
    def __cause__(self, cause: BaseException | None) -> None:
        vars(BaseException)["__cause__"].__set__(self, cause)


class InputError(UnseatError, ValueError):
    """Invalid input or usage. The message names the location, the cause and the fix.

    A message that names a parameter is a template string with a `Parameter` in it, so that
    Python, the command line and the policy can each print their own spelling.

    Attributes:
        parameters: The parameters that the message names, each with its `name` and `value`.

    Example:
        try:
            unseat.compare("bm25.run", "rerank.run")
        except unseat.InputError as error:
            print(error, [parameter.name for parameter in error.parameters])
    """

    def __init__(self, message: str | Template) -> None:
        self.set_message(message)

    def set_message(self, message: str | Template) -> None:
        """Replace the message, which may interpolate this error to add context to it."""
        parts: list[str | Parameter] = []
        for is_text, group in groupby(_flatten_message(message), lambda p: isinstance(p, str)):
            run = list(group)
            parts += [redact("".join(map(str, run)))] if is_text else run
        self._parts = tuple(parts)
        self.parameters = tuple(part for part in parts if isinstance(part, Parameter))
        self.args = (self.format_message(str),)

    def format_message(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the redacted message, with each parameter spelled by `format_parameter`."""
        parts = (part if isinstance(part, str) else format_parameter(part) for part in self._parts)
        return redact("".join(parts))

    @property
    def cli_message(self) -> str:
        """The message, with each parameter spelled as its command-line flag."""
        return self.format_message(Parameter.format_flag)


def _flatten_message(message: object, format_spec: str = "") -> Iterator[str | Parameter]:
    """Yield the text and parameters of `message`, and of the templates and errors within it."""
    match message:
        case Template():
            for part in message:
                if isinstance(part, str):
                    yield part
                else:
                    value = convert(part.value, part.conversion)
                    yield from _flatten_message(value, part.format_spec)
        case InputError():
            yield from message._parts
        case Parameter():
            yield message
        case _:
            yield format(message, format_spec)


def join_messages(separator: str, messages: Iterable[object]) -> Template:
    """Join strings, template strings, parameters or errors, as `str.join` joins strings."""
    parts = [t"{separator if index else ''}{message}" for index, message in enumerate(messages)]
    return sum(parts, t"")


class NoDataError(InputError):
    """An input that has no data yet. A command fails on it, whereas the gate waits."""


class UserCodeError(UnseatError):
    """A function or service that the user supplied has failed."""

    @classmethod
    def from_exception(cls, subject: str, error: BaseException) -> UserCodeError:
        """Wrap `error`, with the last line that its traceback has in the user's entry file."""
        internal_prefixes = (str(Path(__file__).parent), "<frozen")
        frames = [
            f
            for f in extract_tb(error.__traceback__)
            if not f.filename.startswith(internal_prefixes)
        ]
        entry_file_frames = [frame for frame in frames if frame.filename == frames[0].filename]
        location = (
            f" at {entry_file_frames[-1].filename}, line {entry_file_frames[-1].lineno}"
            if entry_file_frames
            else ""
        )
        message = redact(str(error)[:MAX_SECRET_LENGTH])[:500]
        return cls(f"{subject} failed{location}: {type(error).__name__}: {message}")


def quote_value(value: object) -> str:
    """Quote `value` for a message: redacted, truncated, and with control characters escaped."""
    text = str(value)
    if len(text) > 2 * MAX_SECRET_LENGTH:
        text = f"{text[:MAX_SECRET_LENGTH]}...{text[-MAX_SECRET_LENGTH:]}"
    text = redact(text)
    return repr(text if len(text) <= 60 else f"{text[:37]}...{text[-20:]}")


def quote_values(values: Iterable[object], limit: int = 3) -> str:
    """Quote the first `limit` of `values` for a message."""
    first = [quote_value(value) for value in islice(values, limit + 1)]
    return ", ".join(first[:limit] + ["..."] * (len(first) > limit))


class IdSummary(NamedTuple):
    """A count of ids, and the smallest few for a message. Values from shards can be merged."""

    count: int  # type: ignore[assignment]
    first: list[str]

    @classmethod
    def from_ids(cls, ids: Any) -> IdSummary:
        """Summarize the Polars series `ids`."""
        return cls(len(ids), ids.bottom_k(4).to_list())

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        return quote_values(sorted(set(self.first)))


def suggest_close_match(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known` to `word`, or an empty string."""
    by_lowercase = {candidate.lower(): candidate for candidate in islice(known, 10_000)}
    nearest = get_close_matches(word[:100].lower(), by_lowercase, n=1)
    return f" Did you mean {quote_value(by_lowercase[nearest[0]])}?" if nearest else ""


def validate_number(option: str, value: object, minimum: float, maximum: float) -> None:
    """Raise `InputError` unless `value` is a number from `minimum` to `maximum`."""
    if not (isinstance(value, Real) and minimum <= float(value) <= maximum):
        bounds = f" from {minimum:,}" * (minimum > -1e99) + f" to {maximum:,}" * (maximum < 1e99)
        raise InputError(f"The {option} is {value!r:.60}. It must be a number{bounds}.")


def is_valid_name(value: object) -> bool:
    """Return whether `value` is a printable, non-blank string."""
    return isinstance(value, str) and bool(value.strip()) and value.isprintable()


def validate_fields(owner: object, rules: Mapping[str, tuple[bool, str]]) -> None:
    """Raise `InputError` for all invalid fields. `rules` maps each to (is_valid, requirement)."""
    errors = [
        f"{name} is {quote_value(getattr(owner, name))}. It must be {rule}."
        for name, (is_valid, rule) in rules.items()
        if not is_valid
    ]
    if errors:
        raise InputError("\n".join(errors))


def import_extra(module: str, name: str) -> Any:
    """Import `module`, or raise `InputError` with the command that installs the extra `name`."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"This needs {module}. Run: pip install 'unseat[{name}]', or in a clone pip "
            f"install '.[{name}]'"
        ) from None


def parse_fraction_option(option: str | Parameter, value: float | str) -> tuple[float, bool]:
    """Return a number, and whether it was written as a percentage."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            t"{option} cannot use {quote_value(value)}. Write a number such as 0.02, or 2%."
        )
    return (number / 100, True) if text.endswith("%") else (number, False)
