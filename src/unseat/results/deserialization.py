"""Deserialization of the output of `to_dict`."""

import math
from annotationlib import Format
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import datetime
from enum import StrEnum
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from unseat.errors import InputError, quote_value

# By annotation, the types that its serialized value may have. NaN is null, and infinity a string.
JSON_TYPES: dict[Any, Any] = {
    bool: bool,
    dict: Mapping,
    float: int | float | str | None,
    int: int | float,
    str: str,
    tuple: list | tuple,
}


def deserialize[T](target_type: type[T], value: Any, *, strict: bool = False) -> T:
    """Invert `serialize`. A record's row-level data is not stored, so it is not restored.

    Args:
        target_type: The dataclass to build.
        value: Its serialized form.
        strict: Whether a missing key or a value of the wrong type is an error, as for user input.
            Otherwise a missing key is None, because a stored record may predate the field.

    Raises:
        InputError: For an invalid value. The message names its key.
    """
    return _deserialize_value(target_type, value, "", strict)  # type: ignore[no-any-return]


def _deserialize_value(target_type: Any, value: Any, path: str, strict: bool) -> Any:
    origin, arguments = get_origin(target_type) or target_type, get_args(target_type)
    if origin is UnionType:
        return None if value is None else _deserialize_value(arguments[0], value, path, strict)
    json_type = Mapping if is_dataclass(origin) else JSON_TYPES.get(origin, object)
    try:
        if strict and not isinstance(value, json_type):
            raise TypeError(f"It is not a valid {origin.__name__}")
        if is_dataclass(origin):
            return _deserialize_dataclass(origin, value, path, strict)
        if origin is tuple:
            if strict and arguments[-1] is not ... and len(value) != len(arguments):
                raise ValueError(f"It must have {len(arguments)} items")
            return tuple(
                _deserialize_value(arguments[0], item, f"{path}.{index}", strict)
                for index, item in enumerate(value)
            )
        if origin is dict:
            return {
                key: _deserialize_value(arguments[1], item, f"{path}.{key}", strict)
                for key, item in value.items()
            }
        return _deserialize_scalar(origin, value)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path[1:]} is {quote_value(value)}. {error!s:.200}.") from None


def _deserialize_dataclass(target_type: Any, value: Any, path: str, strict: bool) -> Any:
    field_types, arguments = _get_field_types(target_type), {}
    for field in fields(target_type):
        field_type, field_path = field_types[field.name], f"{path}.{field.name}"
        if field.name not in value:
            if not (field.default is field.default_factory is MISSING):
                continue
            if strict and not (field.name.startswith("_") or isinstance(field_type, UnionType)):
                raise InputError(f"{field_path[1:]} is missing.")
        field_value = value.get(field.name)
        arguments[field.name] = _deserialize_value(field_type, field_value, field_path, strict)
    return target_type(**arguments)


def _deserialize_scalar(target_type: Any, value: Any) -> Any:
    if target_type is float:
        return math.nan if value is None else float(value)
    if target_type is datetime:
        return datetime.fromisoformat(value)
    is_enum = isinstance(target_type, type) and issubclass(target_type, StrEnum)
    return target_type(value) if is_enum else value


@cache
def _get_field_types(target_type: type) -> dict[str, Any]:
    # Polars is imported only for typing, so its names stay forward references.
    return get_type_hints(target_type, format=Format.FORWARDREF)
