"""Parsing a TOML file into a Pydantic model, with all validation errors reported together."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from unseat.errors import InputError, quote_value, suggest_close_match
from unseat.redaction import has_url_secret, redact

MAX_SETTINGS_LENGTH = 1 << 20


class Settings(BaseModel):
    """A TOML table. Unknown keys are errors, and strings are not coerced to numbers."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )


def read_settings[Model: BaseModel](
    model: type[Model],
    source: Any,
    description: str,
    find_cross_key_errors: Callable[[Any], Iterable[str]] = lambda _: (),
) -> tuple[Model, str]:
    """Parse a TOML file or a dict into `model`. Also return the source's name for messages.

    `find_cross_key_errors` returns a file's cross-key errors, to report them with the others.
    """
    if isinstance(source, model):
        return source, description
    if isinstance(source, Mapping):
        return validate_settings(model, dict(source), description), description
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"Pass {description} as a TOML file or a dict, not a {type(source).__name__}."
        )
    try:
        content = tomllib.loads(read_text_file(source, MAX_SETTINGS_LENGTH))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{source} is not TOML: {error}. Fix the syntax.") from None
    errors = [*find_cross_key_errors(content), *_find_secret_urls(content)]
    return validate_settings(model, content, str(source), errors), str(source)


def _find_secret_urls(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield an error for each URL with a secret. Paths are stored in the ledger and in reports."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _find_secret_urls(value, f"{prefix}{key}.")
        elif isinstance(value, str) and re.match(r"[\w+.-]+://", value) and has_url_secret(value):
            yield f"{prefix}{key} is a URL with a secret. Pass credentials in the environment."


def read_text_file(path: str | PathLike[str], max_length: int) -> str:
    """Return the text of a UTF-8 file of at most `max_length` characters."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(max_length + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the file as UTF-8.") from None
    if len(text) > max_length:
        raise InputError(
            f"{path} is over {max_length >> 20} MB, which is the limit. Check the path."
        )
    return text


def validate_settings[Model: BaseModel](
    model: type[Model], content: Any, location: str, extra_errors: Iterable[str] = ()
) -> Model:
    """Validate `content` as `model`, or raise `InputError` that names each invalid key."""
    errors = list(extra_errors)
    try:
        instance = model.model_validate(content)
    except ValidationError as error:
        errors[:0] = [_format_validation_error(model, detail) for detail in error.errors()[:50]]
    if errors:
        raise InputError("\n".join(f"{location}: {message}" for message in errors))
    return instance


def _format_validation_error(model: type[BaseModel], error: Mapping[str, Any]) -> str:
    key, kind = ".".join(map(str, error["loc"])) or "it", error["type"]
    if kind == "missing":
        return f"{key} is missing. Add it."
    if kind == "extra_forbidden":
        hint = suggest_close_match(str(error["loc"][-1]), _list_model_keys(model))
        if str(error["loc"][-1]) in _list_model_keys(model):
            hint = " It belongs under another [heading], or above them all."
        return f"{key} is not a known key.{hint or ' Remove it.'}"
    if kind in ("model_type", "dict_type"):
        return f"{key} is {quote_value(error['input'])}. It must be a table of keys."
    rule = (
        error["msg"]
        .removeprefix("Value error, ")
        .replace("Input should", "It must")
        .removesuffix(".")
    )
    sentence = rule if rule.endswith("?") else f"{rule}."
    if rule.startswith("Metric "):
        return f"{key}: {sentence}"
    value = error["input"]
    if isinstance(value, dict):
        return f"{key}: {rule}." if error["loc"] else f"{rule}."
    has_strings = isinstance(value, list) and any(isinstance(item, str) for item in value)
    if has_strings or kind == "list_type":  # it may be a command, and any argument a secret
        return f"{key} is not valid. {sentence}"
    return f"{key} is {redact(repr(value)):.60}. {sentence}"


def _list_model_keys(annotation: Any) -> list[str]:
    """Return every key of a model, and of the models within it."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [key for inner in get_args(annotation) for key in _list_model_keys(inner)]
    fields = annotation.model_fields
    return [key for name in fields for key in (name, *_list_model_keys(fields[name].annotation))]
