"""The type of every input table."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from unseat.options import StrPath

if TYPE_CHECKING:
    from unseat.tables.table import Table
else:  # option validation evaluates `TableSource`, and must not import the readers
    Table = Any


class DataFrame(Protocol):
    """A Polars, pandas, Arrow or Spark frame."""

    @property
    def columns(self) -> Any: ...


class ArrowStream(Protocol):
    """An object that exports Arrow's C stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


# A file, directory, glob, URL or `.sql` file; a frame; a nested dict; columns; or records.
type TableSource = StrPath | DataFrame | ArrowStream | Mapping[Any, Any] | Sequence[Any] | Table
