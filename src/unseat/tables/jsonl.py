"""JSON Lines. Every value is read as text, so that long integer ids never pass through a float."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from unseat.errors import InputError, quote_value
from unseat.execution.threads import map_in_threads
from unseat.tables import limits, text
from unseat.tables.input_file import InputFile
from unseat.tables.nested_fields import (
    KeyPath,
    build_nested_schema,
    find_nested_value,
    select_field,
)
from unseat.tables.part import LINE, Part

FIRST_SAMPLE_BYTES = 1 << 20
MAX_PATTERN_KEYS = 500
MAX_PATTERN_DEPTH = 4
JSON_STRING = r'"(?:[^"\\]|\\.)*"'


def open_jsonl_file(file: InputFile) -> list[Part]:
    """Open a file with an object per line. Its columns are the keys of all its lines."""
    path = file.path
    key_values = [pair for _, record in _parse_records(path, file.head) for pair in record.items()]
    # A log's key may be rare, like `error`. In results and labels, only a query's attributes are
    # optional, and one that a sample misses is on too few rows to define the unit.
    blocks = _sample_blocks(path) if file.kind in ("run", "labels") else text.read_blocks(path)
    key_values += _find_other_keys(path, blocks, {key for key, _ in key_values}).items()
    list_keys = {key for key, value in key_values if isinstance(value, list)}
    object_keys = {key for key, value in key_values if _has_nested_values(value)}
    find_field = cache(partial(_find_nested_field, path))
    keys = list(dict(key_values))

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        if unsupported := object_keys.intersection(columns):
            raise InputError(
                f"{path} has objects in {quote_value(unsupported.pop())}. Write scalars or lists "
                'of scalars, as in {"query_id": "q1", "items": ["a", "b"]}.'
            )
        leaves: dict[str, tuple[KeyPath, pl.DataType]] = {}
        for name in columns:
            field = find_field(name) if "." in name and name not in keys else None
            is_list = isinstance(field[1], list) if field else name in list_keys
            leaves[name] = (
                field[0] if field else (name,),
                pl.List(pl.String) if is_list else pl.String(),
            )
        schema = build_nested_schema(leaves.values())
        fields = [select_field(key_path).alias(name) for name, (key_path, _) in leaves.items()]
        try:
            for block in text.read_blocks(path):
                yield pl.read_ndjson(block, schema=schema).select(fields)
        except pl.exceptions.PolarsError:
            _raise_for_non_list_value(path, list_keys.intersection(columns))
            raise

    def read_typed() -> Iterator[pl.DataFrame]:
        for block in text.read_blocks(path):
            limits.check_json_depth(path, [block])
            yield pl.read_ndjson(block, infer_schema_length=None)

    def read_lines() -> Iterator[pl.DataFrame]:
        for block in text.read_blocks(path):
            yield pl.read_lines(block, name=LINE).filter(pl.col(LINE).str.contains(r"\S"))

    part = Part(
        str(path),
        keys,
        read,
        row_noun="record",
        has_nested_field=lambda name: bool(find_field(name)),
    )
    nested_keys = frozenset(list_keys | object_keys)
    return [replace(part, nested_columns=nested_keys, read_typed=read_typed, read_lines=read_lines)]


def _find_nested_field(path: Path, name: str) -> tuple[KeyPath, Any] | None:
    """Return the keys and the first non-null value of a field, which may be on any line."""
    last_key = name.rpartition(".")[2]
    patterns = [f'{last_key}"', json.dumps(last_key)[1:]]
    for block in text.read_blocks(path):
        lines = pl.read_lines(block, name=LINE)[LINE]
        for line in lines.filter(lines.str.contains_any(patterns)):
            with suppress(ValueError, RecursionError):  # reported when the rows are read
                if match := find_nested_value(json.loads(line), name):
                    return match
    return None


def _raise_for_non_list_value(path: Path, list_keys: set[str]) -> None:
    for line_number, record in _parse_records(path, text.read_text_lines(path)):
        for key in list_keys:
            if not isinstance(record.get(key), list | None):
                raise InputError(
                    f"{path}, line {line_number}: {quote_value(key)} is not a list, as it is on "
                    "other lines. Write it as one."
                ) from None


def _sample_blocks(path: Path) -> Iterator[bytes]:
    """Yield the first lines of each block."""
    for index, block in enumerate(text.read_blocks(path)):
        size = text.HEAD_BYTES if index else FIRST_SAMPLE_BYTES
        yield block[: block.find(b"\n", size) + 1 or None]


def _find_other_keys(path: Path, blocks: Iterable[bytes], known_keys: set[str]) -> dict[str, Any]:
    """Return the other top-level keys, each with its first non-null value.

    A regular expression rejects the lines without a new key several times faster than a parser.
    """
    values: dict[str, Any] = {}

    def select_lines(block: bytes) -> pl.Series:
        lines = pl.read_lines(block, name=LINE)[LINE]
        keys = known_keys.union(values.copy())
        if len(keys) > MAX_PATTERN_KEYS:
            return lines
        return lines.filter(~lines.str.contains(_build_record_pattern(keys)))

    try:
        for lines in map_in_threads(select_lines, blocks):
            for line in lines:
                # An invalid line is reported, with its number, when the rows are read.
                with suppress(ValueError, RecursionError, AttributeError):
                    for key, value in json.loads(line).items():
                        if key not in known_keys and values.get(key) is None:
                            values[key] = value
    except pl.exceptions.PolarsError:
        for _ in text.read_text_lines(path):  # raises with the number of a line that is not UTF-8
            pass
        raise
    return values


def _build_record_pattern(keys: Collection[str]) -> str:
    """Match a JSON object all of whose top-level keys are in `keys`."""
    nested = rf'\{{(?:[^"{{}}]|{JSON_STRING})*\}}'
    for _ in range(MAX_PATTERN_DEPTH - 1):
        nested = rf'\{{(?:[^"{{}}]|{JSON_STRING}|{nested})*\}}'
    key = "|".join(pl.escape_regex(json.dumps(key)) for key in sorted(keys)) or '""'
    token = rf'[^"{{}}]|(?:{key}) *:|{JSON_STRING} *[,\]]|{nested}'
    return rf"^\s*\{{(?:{token})*(?:{JSON_STRING} *)?\}}\s*$"


def _has_nested_values(value: object) -> bool:
    return any(isinstance(v, dict | list) for v in (value if isinstance(value, list) else [value]))


def _parse_records(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_constant=_reject_constant)
            if not isinstance(record, dict):
                raise ValueError("it is not an object")
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, line {line_number} cannot be read as JSON "
                f"({getattr(error, 'msg', error)}): {quote_value(line)}. "
                "Write one complete object per line."
            ) from None
        yield line_number, record


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
