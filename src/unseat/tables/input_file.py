"""What a file format's reader is given."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from unseat.tables import text
from unseat.tables.part import TableKind

JSON_START_BYTES = 256
JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix before any `.gz` or `.zst`, or `.json` for JSON without one."""
    suffix = Path(path.name.lower().removesuffix(".gz").removesuffix(".zst")).suffix
    if not suffix:
        with suppress(EOFError), text.open_bytes(path) as file:
            if JSON_START.match(file.read(JSON_START_BYTES)):
                return ".json"
    return suffix


@dataclass(frozen=True)
class InputFile:
    """A local file, the kind of table that it should hold, and a predicate for header names."""

    path: Path
    kind: TableKind
    is_known_column: Callable[[str], bool]

    @cached_property
    def suffix(self) -> str:
        """The suffix that identifies the format."""
        return get_format_suffix(self.path)

    @cached_property
    def head(self) -> list[str]:
        """The first lines. Accessing them raises `InputError` if they are not UTF-8."""
        return text.read_head_lines(self.path)

    @cached_property
    def first_line(self) -> str | None:
        """The first line of `head` that is not blank."""
        return next((line for line in self.head if line.strip()), None)
