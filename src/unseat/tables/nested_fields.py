"""Fields of objects and structs, which are named like `experiment.variant`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import polars as pl

type KeyPath = tuple[str, ...]


def find_nested_value(record: object, name: str) -> tuple[KeyPath, Any] | None:
    """Return the keys and the non-null leaf that `name` selects. A key may contain a dot."""
    if isinstance(record, pl.Struct):
        record = record.to_schema()
    if not isinstance(record, Mapping):
        return None
    if not isinstance(value := record.get(name), Mapping | pl.Struct | None):
        return (name,), value
    for index in (index for index, character in enumerate(name) if character == "."):
        if match := find_nested_value(record.get(name[:index]), name[index + 1 :]):
            return (name[:index], *match[0]), match[1]
    return None


def select_field(keys: Sequence[str]) -> pl.Expr:
    """Return the expression for the column `keys[0]`, or for a field in it."""
    column = pl.selectors.by_name(keys[0]).as_expr()
    return reduce(lambda parent, key: parent.struct.field(key), keys[1:], column)


def select_columns(schema: pl.Schema, names: Iterable[str]) -> list[pl.Expr]:
    """Return an expression per column or nested field. Extension types become their storage."""
    expressions = []
    for name in names:
        keys, dtype = find_nested_value(schema, name) or ((name,), None)
        field = select_field(keys)
        is_extension = isinstance(dtype, pl.BaseExtension)
        expressions.append((field.ext.storage() if is_extension else field).alias(name))
    return expressions


def build_nested_schema(leaves: Iterable[tuple[KeyPath, pl.DataType]]) -> dict[str, pl.DataType]:
    """Return the schema that has only `leaves` and the structs that contain them."""
    schema: dict[str, pl.DataType] = {}
    children: dict[str, list[tuple[KeyPath, pl.DataType]]] = {}
    for keys, dtype in leaves:
        if len(keys) == 1:
            schema[keys[0]] = dtype
        else:
            children.setdefault(keys[0], []).append((keys[1:], dtype))
    return schema | {key: pl.Struct(build_nested_schema(c)) for key, c in children.items()}
