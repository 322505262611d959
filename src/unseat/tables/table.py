"""A table from any source, read as typed chunks whose rows can be traced back."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from datetime import datetime
from functools import partial, reduce
from typing import Any

import polars as pl

from unseat.errors import InputError, NoDataError, quote_value, quote_values, suggest_close_match
from unseat.execution import Engine, Shards, merge_results
from unseat.execution.embedded import EmbeddedEngine
from unseat.execution.threads import map_in_threads
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.columns import ROLES, find_column, normalize_column_name
from unseat.tables.files import translate_read_errors
from unseat.tables.frames import open_lazy_part
from unseat.tables.id_formats import check_id_format
from unseat.tables.numerals import is_all_point_grouped
from unseat.tables.part import ROW, Part
from unseat.tables.times import parse_time_cells
lazy from unseat.tables.spark_frames import distribute_row_ranges, limit_to_first_row

PART_SHIFT = 40  # a row's number carries the index of its file above this bit
ID_ROLES = frozenset(role for role in ROLES if role.endswith("_id"))


class CellError(InputError):
    """An invalid cell. `rows` numbers the rows with that error, unless it is the column's."""

    rows: pl.Series | None = None


@dataclass(frozen=True)
class Field:
    """A role or column to read, and the function from the `cells` module that converts it."""

    name: str
    convert: Callable[[pl.Series], pl.Series]
    verbatim: bool = False  # whether surrounding whitespace is preserved

    @property
    def is_id(self) -> bool:
        """Whether the column holds ids. Arms and models are names, which may be versions."""
        is_read_as_id = self.convert in (cells.parse_ids, cells.parse_optional_ids)
        return self.name in ID_ROLES or (is_read_as_id and self.name not in ("arm", "model"))

    @property
    def is_entity_id(self) -> bool:
        """Whether the ids are generated, unlike a query or an item, which may be `null`."""
        return self.is_id and self.name not in ("query_id", "item_id", "query", "prefix")

    @property
    def null_markers(self) -> tuple[str, ...]:
        """The text values that mean null in any file format. An arm may be named `None`."""
        if self.is_entity_id and normalize_column_name(self.name).endswith("id"):
            return cells.ID_NULLS
        return cells.SQL_NULLS if self.is_entity_id or self.name == "arm" else ()


@dataclass(frozen=True, eq=False)
class Table:
    """One input: a file, the files of a directory or glob, or an object in memory or on Spark."""

    name: str
    parts: list[Part]
    renamed: Mapping[str, str]
    engine: Engine
    # The formats of each id field so far. Executors start from those of the first chunk.
    id_suffixes: dict[str, dict[str, str]] = dataclass_field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the metadata that an executor needs to convert and locate rows."""
        cleared_fields = dict.fromkeys(
            ["read", "read_typed", "read_lines", "has_nested_field", "plan", "frame"]
        )
        parts = [replace(part, **cleared_fields) for part in self.parts]  # type: ignore[arg-type]
        return Table, (self.name, parts, self.renamed, None, self.id_suffixes)

    def resolve_column(self, name: str) -> str | None:
        """Return the column for the role or column `name`, from the first part that has one."""
        matches = (self._find_column(name, part) for part in self.parts)
        return next((column for column in matches if column is not None), None)

    def has_column(self, name: str) -> bool:
        """Return whether the table has the role or column `name`."""
        return self.resolve_column(name) is not None

    def choose_column_or_role(self, name: str, role: str) -> str:
        """Return `name` if that column exists and `role` is not renamed, or else `role`."""
        return name if self.has_column(name) and role not in self.renamed else role

    def list_scalar_columns(self) -> list[str]:
        """Return the named scalar columns that occur exactly once in every part."""
        names = self.renamed.values()
        columns = [c for c in self.parts[0].list_columns(names) if c not in ("", ROW)]
        for part in self.parts:
            scalar_counts = Counter(
                c for c in part.list_columns(names) if c not in part.nested_columns
            )
            columns = [column for column in columns if scalar_counts[column] == 1]
        return columns

    def get_max_time(self, name: str) -> datetime:
        """Return the maximum time in column `name`. Parquet statistics avoid a full scan."""
        parts = []
        for part in self.parts:
            column = self._require_column(name, part)
            if part.plan is not None and part.plan.collect_schema().get(column) == pl.Datetime:
                times = part.plan.select(pl.selectors.by_name(column))
                part = open_lazy_part(times.top_k(1, by=pl.first()), part.name)
            parts.append(part)
        chunks = replace(self, parts=parts).read_chunks({name: Field(name, parse_time_cells)})
        return max(chunks.aggregate(lambda chunk: chunk[name].top_k(1).to_list()))  # type: ignore[no-any-return]

    def format_location(self, row: int) -> str:
        """Format the source location of `row`, such as `qrels.txt, line 7`."""
        part = self.parts[row >> PART_SHIFT if len(self.parts) > 1 else 0]
        if not part.row_noun:
            return f"a row of {part.name}"
        return f"{part.name}, {part.row_noun} {row & ((1 << PART_SHIFT) - 1)}"

    def read_chunks(self, fields: Mapping[str, Field]) -> Chunks:
        """Return chunks with a typed column per field, and ROW. Empty rows are skipped."""
        part_columns = [
            {key: self._require_column(f.name, part) for key, f in fields.items()}
            for part in self.parts
        ]
        return Chunks(self, fields, part_columns)

    def read_typed_part(
        self, index: int, part: Part, fields: Mapping[str, Field], columns: Mapping[str, str]
    ) -> Iterator[pl.DataFrame]:
        """Yield the typed chunks of one part, or of a row range of it."""
        with translate_read_errors(part.name):
            raw = part.read_numbered_chunks(list(dict.fromkeys(columns.values())))
            convert = partial(self._convert_chunk, index, fields, columns)
            yield from filter(len, map_in_threads(convert, raw))

    def _convert_chunk(
        self, index: int, fields: Mapping[str, Field], columns: Mapping[str, str], raw: pl.DataFrame
    ) -> pl.DataFrame:
        values = raw.drop(ROW)
        if self.parts[index].has_padded_cells:
            verbatim = {columns[key] for key, field in fields.items() if field.verbatim}
            values = pl.DataFrame(map(cells.strip_whitespace, values))
            raw = raw.with_columns(column for column in values if column.name not in verbatim)
        if all(column.has_nulls() for column in values):
            raw = raw.filter(values.select(pl.any_horizontal(pl.all().is_not_null())).to_series())
        if not raw.height:
            return raw
        rows = raw[ROW].cast(pl.Int64) + (index << PART_SHIFT) if len(self.parts) > 1 else raw[ROW]
        typed = {}
        for key, field in fields.items():
            is_ambiguous = self.parts[index].is_semicolon_separated and not key.startswith("score")
            typed[key] = self._convert_column(field, raw, columns[key], rows, is_ambiguous)
        return pl.DataFrame({**typed, ROW: rows})

    def _convert_column(
        self, field: Field, raw: pl.DataFrame, column: str, rows: pl.Series, check_thousands: bool
    ) -> pl.Series:
        """Convert a column. With `check_thousands`, reject points that may separate thousands."""
        try:
            stored = cells.replace_null_markers(raw[column], field.null_markers)
            typed = field.convert(stored)
            # A field may also convert an id column to a flag or to a hash.
            if field.is_id and typed.dtype in (pl.String, stored.dtype):
                suffixes = self.id_suffixes.setdefault(field.name, {})
                check_id_format(typed, suffixes, field.is_entity_id)
            if check_thousands and typed.dtype.is_float() and is_all_point_grouped(raw[column]):
                message = (
                    "is {}, and among semicolons its point may be a thousands mark. Drop the marks "
                    "or, if they are decimal points, save the file with commas between its cells."
                )
                cells.reject_cells(raw[column], raw[column].is_not_null(), message)
            return typed
        except cells.InvalidCellError as cell_error:
            location = self.format_location(rows[cell_error.index])
            if not self.parts[0].row_noun:
                other_cells = raw.drop(ROW, column).row(cell_error.index, named=True)
                for name, cell in list(other_cells.items())[:2]:
                    location += f", with {quote_value(name)} {quote_value(cell)}"
            error = CellError(t"{location}: {quote_value(column)} {cell_error.reason}")
            error.rows = None if cell_error.indices is None else rows.gather(cell_error.indices)
            raise error from None

    def _find_column(self, name: str, part: Part) -> str | None:
        columns = part.list_columns([self.renamed.get(name, name)])
        return find_column(name, columns, self.renamed, part.name)

    def _require_column(self, name: str, part: Part) -> str:
        column = self._find_column(name, part)
        if column is None:
            option = Parameter("columns", {name: "NAME"})
            suggestion = suggest_close_match(name, part.columns)
            fix = t" Name yours with {option}." if name in ROLES else suggestion
            raise InputError(
                t"{part.name} has no column {quote_value(self.renamed.get(name, name))}; it has "
                t"{quote_values(part.columns, 12)}.{fix}"
            )
        return column


@dataclass(frozen=True)
class Chunks:
    """A table's typed rows. Each iteration rereads them, locally or on the table's engine."""

    table: Table
    fields: Mapping[str, Field]
    columns: Sequence[Mapping[str, str]]  # the column of each field, per part
    steps: tuple[Callable[[pl.DataFrame], pl.DataFrame], ...] = ()

    def map(self, step: Callable[[pl.DataFrame], pl.DataFrame]) -> Chunks:
        """Pass each chunk through a function."""
        return replace(self, steps=(*self.steps, step))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        table, row_count = self.table, 0
        for index, part in enumerate(table.parts):
            for chunk in self._read_part(index, part):
                row_count += chunk.height or 1
                table.engine.progress(f"{row_count:,} rows read from {table.name}")
                yield chunk
        if not row_count:
            raise NoDataError(f"{table.name} has no rows. Check that it was written in full.")

    def read_first_chunk(self) -> pl.DataFrame:
        """Return the first few rows."""
        table = self.table
        if not isinstance(table.engine, EmbeddedEngine):
            parts = [limit_to_first_row(part, table.engine) for part in table.parts]
            table = replace(table, parts=parts, engine=EmbeddedEngine())
        return next(iter(replace(self, table=table)))

    def to_shards(self) -> Shards[Iterable[pl.DataFrame]]:
        """Return the chunks as shards on the table's engine."""
        table = self.table
        if isinstance(table.engine, EmbeddedEngine):
            return table.engine.parallelize([self])
        self.read_first_chunk()  # fails fast on an empty table
        row_ranges = distribute_row_ranges(table.parts, table.engine, self.columns[0].values())
        return row_ranges.map(lambda row_range: self._read_part(*row_range))

    def aggregate[U](self, function: Callable[[pl.DataFrame], U]) -> U:
        """Apply `function` to every chunk, and merge the results."""
        return self.to_shards().aggregate(  # type: ignore[no-any-return]
            lambda chunks: reduce(merge_results, map(function, chunks), None)
        )

    def _read_part(self, index: int, part: Part) -> Iterator[pl.DataFrame]:
        for chunk in self.table.read_typed_part(index, part, self.fields, self.columns[index]):
            yield reduce(lambda rows, step: step(rows), self.steps, chunk)
