"""Excel workbooks. The sheet that has a header is converted to CSV, and parsed as such."""

import re
import zipfile
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import polars as pl
lazy import fastexcel

from unseat.errors import InputError, quote_values
from unseat.tables import delimited, limits
from unseat.tables.cells import cast_to_text
from unseat.tables.input_file import InputFile
from unseat.tables.judgments.quepid_csv import open_quepid_file
from unseat.tables.part import Part
from unseat.tables.temporary_files import create_temporary_copy

MAX_SHEET_CELLS = 30_000_000  # the reader allocates the bounding box of the non-empty cells
MAX_EXACT_NUMBER = 1e15  # Excel keeps 15 significant digits
NON_EMPTY_CELL = re.compile(rb"""\sr=["']([A-Z]{1,7})(\d{1,10})["'][^<>]*(?<!/)>""")
ERROR_CELL = re.compile(rb'(<(?:\w+:)?c\s[^<>]*\bt=)"e"')


def open_workbook_file(file: InputFile) -> list[Part]:
    """Open the only visible sheet that has a header."""
    _check_workbook_size(file.path)
    parts = {}
    try:
        workbook = fastexcel.read_excel(_convert_errors_to_text(file.path))
        for name in workbook.sheet_names:
            copy = create_temporary_copy(f"{file.path}", "sheet.csv")
            _read_sheet(workbook, name).write_csv(copy, include_header=False)
            sheet = replace(file, path=copy)
            if sheet_parts := open_quepid_file(sheet) or delimited.open_delimited_file(sheet):
                parts[name] = sheet_parts[0]
    except fastexcel.FastExcelError as error:
        raise OSError(str(error)) from error
    if len(parts) != 1:
        raise InputError(
            f"{file.path} has {len(parts)} sheets with a header that names a known column, such "
            f"as query_id, among {quote_values(list(parts) or workbook.sheet_names)}. Save one "
            "such sheet in its own file."
        )
    return list(parts.values())


def _convert_errors_to_text(path: Path) -> bytes:
    """Return the workbook with values such as `#DIV/0!` as text, which would be read as null."""
    with (
        zipfile.ZipFile(path) as source,
        zipfile.ZipFile(buffer := BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        for name in source.namelist():
            content = source.read(name)
            has_errors = b't="e"' in content
            target.writestr(name, ERROR_CELL.sub(rb'\1"str"', content) if has_errors else content)
    return buffer.getvalue()


def _read_sheet(workbook: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """Return every cell as text, or no rows for a hidden sheet."""

    def load_sheet(dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
        return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)

    sheet = load_sheet("string")
    if sheet.visible != "visible" or not sheet.width:
        return pl.DataFrame()
    frames = sheet.to_polars(), load_sheet("float").to_polars(), load_sheet("boolean").to_polars()
    return pl.DataFrame(list(map(_format_cells, *frames, strict=True)))


def _format_cells(texts: pl.Series, numbers: pl.Series, booleans: pl.Series) -> pl.Series:
    """Restore the digits of numeric cells, which the reader rounds to 9 decimals as text."""
    # Only numeric and Boolean cells convert to Booleans, so the text cell `007` is unchanged.
    is_number = booleans.is_not_null() & texts.cast(pl.Float64, strict=False).is_not_null()
    formatted = cast_to_text(numbers)
    # In scientific notation, an id that has lost digits is rejected by `check_id_format`.
    indices = (is_number & (numbers.abs() >= MAX_EXACT_NUMBER)).arg_true()
    if len(indices):
        formatted.scatter(indices, [f"{number:.16E}" for number in numbers.gather(indices)])
    return formatted.zip_with(is_number, texts).alias(texts.name)


def _check_workbook_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        limits.check_decompressed_size(path, sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            row_count, column_count, tail = 0, 0, b""
            with archive.open(name) as stream:
                for block in limits.read_decompressed_blocks(path, stream):
                    if references := NON_EMPTY_CELL.findall(tail + block):
                        columns, rows = map(set, zip(*references, strict=True))
                        row_count = max(row_count, *map(int, rows))
                        column_count = max(column_count, *map(_parse_column_letters, columns))
                    tail = block[-200:]
            if row_count * column_count > MAX_SHEET_CELLS:
                raise InputError(
                    f"{path} has a sheet of {row_count:,} rows and {column_count:,} columns, and "
                    f"the limit is {MAX_SHEET_CELLS:,} cells. Save the sheet as CSV."
                )


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**index for index, letter in enumerate(letters[::-1]))
