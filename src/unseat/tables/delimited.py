"""CSV and TSV. Every cell is read as text, so that ids are preserved verbatim."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from unseat.errors import InputError
from unseat.tables import decoding, text
from unseat.tables.cells import CSV_NULL
from unseat.tables.input_file import InputFile
from unseat.tables.part import Part

SEPARATORS = ",\t;|"
MAX_HEADER_LINE = 50  # the number of lines that are searched for the header


@dataclass(frozen=True)
class Header:
    """The number of lines before the first row, the separator and the column names."""

    line_count: int
    separator: str
    names: list[str]


def open_delimited_file(file: InputFile) -> list[Part] | None:
    """Open a file that has a header, or return None."""
    header = find_header(file.head, file.is_known_column)
    return [open_delimited_part(file.path, header)] if header else None


def find_header(head: list[str], is_known_column: Callable[[str], bool]) -> Header | None:
    """Return the line and separator that give the most known column names, or None."""
    candidates = [
        Header(line_number, separator, _split_header_line(line, separator, is_known_column))
        for line_number, line in enumerate(head[:MAX_HEADER_LINE], 1)
        for separator in SEPARATORS
    ]
    scored = [(len(set(filter(is_known_column, header.names))), header) for header in candidates]
    # One known word among numbers is a row of data, such as that of a run whose tag is "rank".
    scored = [
        (n, header) for n, header in scored if n > 1 or not any(map(str.isdigit, header.names))
    ]
    best_count, best_header = max(scored, key=lambda pair: pair[0], default=(0, None))
    return best_header if best_count else None


def _split_header_line(
    line: str, separator: str, is_known_column: Callable[[str], bool]
) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    names = [cell.strip() for cell in cells]
    # In `# query_id` the hash is a comment marker, and in `# of Orders` it is part of the name.
    if names and names[0].startswith("#") and not is_known_column(names[0]):
        uncommented = names[0][1:].strip()
        if is_known_column(uncommented) and uncommented not in names:
            names[0] = uncommented
    return names


def open_delimited_part(path: Path, header: Header) -> Part:
    """Open the rows that follow `header`."""
    is_tsv = header.separator == "\t"
    column_count = len(header.names)

    def read(columns: list[str], null_marker: str | None = CSV_NULL) -> Iterator[pl.DataFrame]:
        nonlocal path
        row_count = 0
        try:
            for chunk in read_rows(columns, null_marker, 0):
                row_count += chunk.height
                yield chunk
        except text.EncodingError as error:  # the rows so far are ASCII, or this raises again
            path = decoding.transcode_windows_1252(path, error)
            yield from read_rows(columns, null_marker, row_count)

    def read_rows(
        columns: list[str], null_marker: str | None, offset: int
    ) -> Iterator[pl.DataFrame]:
        # All columns and one extra are parsed, to detect cells shifted by a stray separator.
        with text.open_bytes(path) as file:
            line_terminator = "\r" if text.has_cr_line_endings(file.read(text.HEAD_BYTES)) else "\n"
        rows = pl.scan_csv(
            path,
            glob=False,
            has_header=False,
            skip_lines=header.line_count,
            separator=header.separator,
            eol_char=line_terminator,
            quote_char=None if is_tsv else '"',
            schema={str(index): pl.String for index in range(column_count + 1)},
            missing_columns="insert",
            null_values=null_marker,
        )
        cells = {name: pl.col(str(header.names.index(name))) for name in columns}
        try:
            for chunk in (rows.slice(offset) if offset else rows).collect_batches():
                if chunk[str(column_count)].drop_nulls().str.strip_chars().ne("").any():
                    _raise_for_malformed_line(path, header)
                frame = chunk.select([cell.alias(name) for name, cell in cells.items()])
                yield pl.DataFrame(map(_unquote_cells, frame)) if is_tsv else frame
        except pl.exceptions.PolarsError:
            _raise_for_malformed_line(path, header)
            raise

    return Part(
        f"{path}",
        header.names,
        read,
        first_row_number=header.line_count + 1,
        has_padded_cells=True,
        read_typed=lambda: read(header.names, None),  # a copy keeps its null markers
        is_semicolon_separated=header.separator == ";",
    )


def _unquote_cells(cells: pl.Series) -> pl.Series:
    """Unquote only fully quoted cells: in TSV a quote is often a literal character."""
    if not cells.str.starts_with('"').any():
        return cells
    inner = cells.str.extract(r'^"((?:[^"]|"")*)"$').str.replace_all('""', '"', literal=True)
    return inner.fill_null(cells)


def _raise_for_malformed_line(path: Path, header: Header) -> None:
    lines = islice(text.read_text_lines(path), header.line_count, None)
    is_tsv = header.separator == "\t"
    record_lines: list[str] = []
    reader = csv.reader(
        (record_lines.append(line) or line for line in lines),  # type: ignore[func-returns-value]
        delimiter=header.separator,
        quoting=csv.QUOTE_NONE if is_tsv else csv.QUOTE_MINIMAL,
        strict=True,
    )
    line_number, message = header.line_count + 1, None
    try:
        for cells in reader:
            if len(cells) > len(header.names) + 1 or "".join(cells[len(header.names) :]).strip():
                message = f"has {len(cells)} cells under a header of {len(header.names)}"
                break
            if not is_tsv and sum(line.count('"') for line in record_lines) % 2:
                raise csv.Error
            line_number += len(record_lines)
            record_lines.clear()
    except csv.Error:
        message = "has a quote that is unmatched or misplaced"
    if message:
        fix = "Remove the tab from the cell, or save the table as CSV or Parquet."
        if not is_tsv:
            fix = "Quote each cell that contains a separator or a quote, and double inner quotes."
        raise InputError(f"{path}, line {line_number} {message}. {fix}") from None
