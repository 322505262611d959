"""One file or frame of a table, in any format."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

# Determines how input without column names is parsed.
type TableKind = Literal["run", "labels", "queries", "training", "table"]

ROW = "\0row"  # the column that numbers rows for messages; no user's column has this name
LINE = "\0line"
CHUNK_ROWS = 250_000


@dataclass(frozen=True)
class Part:
    """A source of raw rows. `read` takes column names and yields chunks that hold them."""

    name: str
    columns: list[str]
    read: Callable[[list[str]], Iterable[pl.DataFrame]]
    row_noun: str = "row"
    first_row_number: int = 1  # the number of the first row in error messages
    has_padded_cells: bool = False  # cells may be padded with spaces
    is_semicolon_separated: bool = False  # suggests a locale in which 1.500 means 1500
    nested_columns: frozenset[str] = frozenset()  # columns of lists or objects, where that is known
    read_typed: Callable[[], Iterable[pl.DataFrame]] | None = None  # if `read` loses columns' types
    read_lines: Callable[[], Iterable[pl.DataFrame]] | None = None  # raw JSON Lines, in LINE
    has_nested_field: Callable[[str], bool] | None = None  # whether `read` accepts a name like a.b
    plan: pl.LazyFrame | None = None  # through which Polars can use a file's statistics
    frame: Any = None  # a Spark DataFrame, whose rows have no numbers

    def list_columns(self, names: Iterable[str]) -> list[str]:
        """Return `columns`, and those of `names` that are nested fields."""
        paths = (name for name in dict.fromkeys(names) if "." in name and name not in self.columns)
        return [
            *self.columns,
            *(filter(self.has_nested_field, paths) if self.has_nested_field else ()),
        ]

    def read_numbered_chunks(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        """Yield chunks of `columns`, with each row's number in ROW."""
        if ROW in self.columns:  # the rows already have order-independent ids
            yield from self.read([*columns, ROW])
            return
        row_number, row_count = self.first_row_number, 0
        buffered: list[pl.DataFrame] = []
        for chunk in self.read(columns):
            buffered.append(chunk)
            row_count += chunk.height
            # Large chunks amortize the overhead of a Polars call, except with nested columns.
            has_nested = any(dtype.is_nested() for dtype in chunk.dtypes)
            if row_count > CHUNK_ROWS // (32 if has_nested else 2):
                yield pl.concat(buffered).with_row_index(ROW, row_number)
                buffered, row_number, row_count = [], row_number + row_count, 0
        if row_count:
            yield pl.concat(buffered).with_row_index(ROW, row_number)

    def read_all_columns(self) -> Iterable[pl.DataFrame]:
        """Yield chunks of all columns, with their stored types."""
        return self.read_typed() if self.read_typed else self.read(self.columns)
