"""What a recut inherits from the old window, and when it is allowed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from unseat.clock import now
from unseat.datasets.log import PREFIX, SESSION, SIGNAL, USER
from unseat.datasets.query_attributes import TEXT
from unseat.errors import InputError, quote_value, quote_values
from unseat.formatting import format_timestamp
from unseat.parameters import Parameter
from unseat.tables.columns import normalize_column_name
from unseat.tables.table import Table
from unseat.windows.config import RecutConfig
from unseat.windows.events import RecutMetadata
from unseat.windows.state import CATALOGUE, Window

OPTIONAL_INPUTS = (USER, SESSION, PREFIX, SIGNAL, TEXT, CATALOGUE)


def inherit_options(old: Window, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `arguments` of `recut`, with the old window's value for each that is not set."""
    inherited = {
        "life": old.expires - old.cut.at,
        "store": old.definition.store,
        "sample": old.sessions.sample if old.log else None,
        "sample_by": old.sessions.sample_by if old.log else None,
        "where": old.where,
    }
    return {**arguments, **{k: v for k, v in inherited.items() if arguments.get(k) is None}}


def validate_recut(old: Window, config: RecutConfig, log_name: str | None) -> RecutMetadata:
    """Raise InputError if the new input is of another kind, or `old` may not be replaced yet."""
    if old.log != log_name:
        source = t"a {Parameter('log')} of {old.log}" if old.log else Parameter("labels")
        raise InputError(
            t"The window {quote_value(old.name)} was cut from {source}. "
            t"Recut it from the same kind of input."
        )
    is_early = now() < old.expires
    if is_early and not config.override:
        raise InputError(
            t"The window {quote_value(old.name)} is valid until {format_timestamp(old.expires)}, "
            t"and an early recut biases the test. To recut it anyway, pass "
            t"{Parameter('override', True)}, which is recorded."
        )
    follows_rejection = any(not evaluation.passed for _, evaluation in old.evaluations[-1:])
    return RecutMetadata(cut_id=old.cut.id, override=is_early, follows_rejection=follows_rejection)


def inherit_mapping(old: Window, tables: Mapping[str, Table]) -> dict[str, Table]:
    """Add the old window's `columns` mapping for each role that is not restated."""
    parts = (part for table in tables.values() for part in table.parts)
    names = {normalize_column_name(column) for part in parts for column in part.columns}
    inherited = {
        role: name for role, name in old.renamed.items() if normalize_column_name(name) in names
    }
    return {k: replace(t, renamed={**inherited, **t.renamed}) for k, t in tables.items()}


def require_previous_inputs(
    old: Window, tables: Mapping[str, Table], dropped: Sequence[str]
) -> None:
    """Raise InputError if `tables` lack an optional input of `old` that is not in `dropped`."""
    if unknown := [name for name in dropped if name not in OPTIONAL_INPUTS]:
        raise InputError(
            t"{Parameter('drop')} is {quote_values(unknown)}. "
            t"It must be one of {', '.join(OPTIONAL_INPUTS)}."
        )
    sources = [table for role, table in tables.items() if role != CATALOGUE]
    present = {role for role in OPTIONAL_INPUTS[:-1] if any(t.has_column(role) for t in sources)}
    if any(table.has_column("kind") for table in sources):
        present.add(SIGNAL)
    for name in sorted(_list_inputs(old) - present - {*tables, *dropped}):
        column_option = Parameter("columns", {name: "NAME"})
        if not old.log and "queries" not in tables:
            fix = t"Pass {Parameter('queries')}, or {column_option}"
        elif name == CATALOGUE:
            fix = t"Pass {Parameter('catalogue')}"
        else:
            fix = t"Name it with {column_option}"
        raise InputError(
            t"The window {quote_value(old.name)} was cut with {name}, which this recut lacks, so "
            t"its results would change in meaning. {fix}, or pass {Parameter('drop', name)}."
        )


def _list_inputs(window: Window) -> set[str]:
    if window.log:
        schema = window.log_schema
        inputs = {*window.sessions.columns} & {*schema.fields} - {*schema.identity_columns}
        if window.sessions.has_catalogue or CATALOGUE in window.definition.files:
            inputs.add(CATALOGUE)
        return inputs
    files = (
        window.snapshot_store.read_verified(name, window.get_digests(name)[0])
        for name in window.definition.files
    )
    columns = {column for file in files for column in pl.read_parquet_schema(file)}
    return columns & {USER, SESSION, TEXT}
