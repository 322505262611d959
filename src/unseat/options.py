"""The base class of each analysis' config, which validates options by their annotations.

Pydantic validates files. It is not used here, because importing it would add about a third to the
time of a small `compare`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from os import PathLike
from types import NoneType
from typing import Annotated, Any, Literal, Self, TypeAliasType, Union, get_args, get_origin

from unseat.errors import InputError, quote_value
from unseat.parameters import Parameter

DEFAULT_WORKSPACE = ".unseat"

type StrPath = str | PathLike[str]
type OneOrMore[T] = T | Sequence[T]


@dataclass(frozen=True)
class Range:
    """The bounds of a finite number, as the metadata of `Annotated`."""

    minimum: float = -math.inf
    maximum: float = math.inf
    is_open: bool = False  # whether the bounds themselves are invalid

    def validate_value(self, name: str, value: object) -> None:
        """Raise `InputError` unless `value`, of the parameter `name`, is within the bounds."""
        number = float(value) if isinstance(value, Real) else math.nan
        is_excluded = self.is_open and number in (self.minimum, self.maximum)
        if math.isfinite(number) and self.minimum <= number <= self.maximum and not is_excluded:
            return
        words = ("above", "below") if self.is_open else ("at least", "at most")
        bounds = zip(words, (self.minimum, self.maximum), strict=True)
        limits = " and ".join(f"{word} {bound:,}" for word, bound in bounds if math.isfinite(bound))
        requirement = f"a number that is {limits}" if limits else "a finite number"
        raise InputError(t"{Parameter(name)} is {quote_value(value)}. It must be {requirement}.")


type Level = Annotated[float, Range(0.5, 0.9999)]
type FiniteNumber = Annotated[float, Range()]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Options, each validated by its field's annotation.

    A `Literal` must be one of its values, `Annotated[float, Range(...)]` must be within its bounds,
    and a `tuple` accepts one value or several. Put rules across fields in `__post_init__`.
    """

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _validate_option(field.name, field.type, getattr(self, field.name))
            object.__setattr__(self, field.name, value)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Build the config, and each config within it, from a public function's `locals()`."""
        values = {}
        for field in fields(cls):
            if isinstance(field.type, type) and issubclass(field.type, Config):
                values[field.name] = field.type.from_arguments(arguments)
            elif field.name in arguments:
                values[field.name] = arguments[field.name]
        return cls(**values)


def _validate_option(name: str, annotation: Any, value: Any) -> Any:
    if isinstance(annotation, TypeAliasType):
        return _validate_option(name, annotation.__value__, value)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union and len(arguments) == 2 and arguments[1] is NoneType:
        return None if value is None else _validate_option(name, arguments[0], value)
    if origin is tuple:
        return tuple(_validate_option(name, arguments[0], item) for item in ensure_list(value))
    if origin is Literal:
        validate_choice(name, value, arguments)
    elif origin is Annotated:
        arguments[1].validate_value(name, value)
    return value


def ensure_list(one_or_more: Any) -> list[Any]:
    """Convert an iterable, a single value or None to a list. A string is a single value."""
    is_iterable = isinstance(one_or_more, Iterable) and not isinstance(one_or_more, str)
    return list(one_or_more) if is_iterable else [] if one_or_more is None else [one_or_more]


def validate_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise `InputError` unless `value`, of the parameter `name`, is one of `choices`."""
    if value not in choices:
        raise InputError(
            t"{Parameter(name)} is {quote_value(value)}. It must be {' or '.join(choices)}."
        )
