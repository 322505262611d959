"""Command output and exit codes."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, TextIO

lazy import polars as pl

from unseat.errors import InputError
from unseat.redaction import redact
from unseat.render.page import escape_unprintable
lazy from unseat.render.terminal import print_page
lazy from unseat.results import Record
lazy from unseat.tables.write import check_output_path, replace_file_atomically, write_table


class ExitCode(IntEnum):
    """Exit codes."""

    SUCCESS = 0  # the command completed, whatever its verdict
    REJECTED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    INTERNAL_ERROR = 4
    INTERRUPTED = 130


class GuardedStream:
    """A text stream that stores a write failure in `error`, so that a command runs to its end."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        """Write `text`, and return its length even on failure."""
        try:
            self._stream.write(text)
        except OSError as error:
            self.error = error
        return len(text)

    def flush(self) -> None:
        """Flush the stream."""
        try:
            self._stream.flush()
        except OSError as error:
            self.error = error


@dataclass(frozen=True)
class Output:
    """The requested output formats and files."""

    json: bool
    markdown: bool = False
    html: Path | None = None
    table: Path | None = None

    def validate_targets(self, inputs: Sequence[str | None]) -> None:
        """Raise InputError for conflicting formats or invalid output paths, before any work."""
        if self.json and self.markdown:
            raise InputError("--json and --markdown both print to standard output. Choose one.")
        for path in filter(None, (self.html, self.table)):
            check_output_path(path, filter(None, inputs), is_table=path is self.table)

    def write_record(
        self, record: Record, get_rows: Callable[[], pl.DataFrame] | None = None
    ) -> None:
        """Print `record`, and write the requested HTML page and table of `get_rows()`."""
        if self.table and get_rows:
            write_table(get_rows(), self.table, escape_formulas=True)
        if self.html:
            with replace_file_atomically(self.html) as temporary_path:
                temporary_path.write_text(record.to_html(), encoding="utf-8")
        if self.json:
            print(json.dumps(record.to_dict(), indent=2, allow_nan=False))
        elif self.markdown:
            print(record.to_markdown(), end="")
        else:
            print_page(record.build_page())


def print_error(message: str) -> None:
    """Print `message` to stderr, with secrets redacted."""
    for line in redact(message).split("\n"):
        print(f"unseat: {escape_unprintable(line)}", file=sys.stderr)
