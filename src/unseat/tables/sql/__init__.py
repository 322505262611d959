"""Inputs that are SQL queries. See docs/sql.md."""

import os
from typing import TypeGuard

from unseat.options import StrPath


def is_query_file(source: object) -> TypeGuard[StrPath]:
    """Return whether `source` is the path of a `.sql` file."""
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".sql")
