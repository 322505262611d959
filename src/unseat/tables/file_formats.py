"""The registry of input file formats. To add one, write a reader and list it in FILE_FORMATS."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, NoReturn
from weakref import finalize

from unseat.errors import InputError, quote_value
from unseat.parameters import Parameter
from unseat.tables import (
    decoding,
    delimited,
    json_documents,
    jsonl,
    limits,
    parquet,
    text,
    trec,
    workbooks,
)
from unseat.tables.input_file import InputFile
from unseat.tables.judgments import quepid_csv, svmlight
from unseat.tables.locations import PARQUET_SUFFIXES
from unseat.tables.part import Part

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".ods", ".xls")
DELIMITED_SUFFIXES = ("", ".csv", ".tsv", ".txt")
UNSUPPORTED_SUFFIXES = (
    *(".bz2", ".xz", ".zip"),
    *(".arrow", ".feather", ".npy", ".orc", ".pickle", ".pkl"),
)


class FileFormat(NamedTuple):
    """A reader, and the files that it is offered.

    Attributes:
        open_parts: Returns a file's parts, which are none if it is empty. Returns None if the
            content is in another format, and the next reader is then tried.
        suffixes: The suffixes to which the format applies, or None for all.
        is_line_based: Whether a live log in this format is repaired by skipping malformed lines.
    """

    open_parts: Callable[[InputFile], list[Part] | None]
    suffixes: tuple[str, ...] | None = None
    is_line_based: bool = True


def open_file(file: InputFile) -> list[Part]:
    """Open `file` with the first of FILE_FORMATS that accepts it, after decoding it."""
    file = replace(file, path=decoding.decode_file(file.path))
    try:
        parts = _open_decoded_file(file)
    except text.EncodingError as error:
        if file.suffix not in DELIMITED_SUFFIXES:
            raise
        file = replace(file, path=decoding.transcode_windows_1252(file.path, error))
        parts = _open_decoded_file(file)
    for part in parts:
        finalize(part.read, id, file)  # a temporary copy must exist for as long as `part.read`
    return [replace(p, name=p.name.replace(str(file.path), f"{file.path}")) for p in parts]


def _open_decoded_file(file: InputFile) -> list[Part]:
    if parquet.has_parquet_magic(file.path):
        return parquet.open_parquet_file(file)
    for file_format in _list_formats(file.suffix):
        if (parts := file_format.open_parts(file)) is not None:
            return parts
    raise InputError(
        t"{format(file.path)} has no header that names a known column, such as query_id or query; "
        t"it begins {quote_value(file.first_line)}. Add a header, or name your own column with "
        t"{Parameter('columns', {'ROLE': 'NAME'})}."
    )


def is_line_based(suffix: str) -> bool:
    """Return whether every format that applies to `suffix` is line-based."""
    return all(file_format.is_line_based for file_format in _list_formats(suffix))


def _list_formats(suffix: str) -> list[FileFormat]:
    return [entry for entry in FILE_FORMATS if entry.suffixes is None or suffix in entry.suffixes]


def _reject_workbook(file: InputFile) -> NoReturn:
    raise InputError(f"{file.path} is a workbook in an unsupported format. Save it as xlsx or CSV.")


def _reject_unsupported_file(file: InputFile) -> NoReturn:
    raise InputError(f"{file.path} has an unsupported format. Save it as Parquet or CSV.")


def _check_json_limits(file: InputFile) -> None:
    if file.suffix == ".json" or "".join(file.head).lstrip().startswith("["):
        limits.check_json_document(file.path)


def _open_blank_file(file: InputFile) -> list[Part] | None:
    has_content = file.first_line or any(block.strip() for block in text.read_blocks(file.path))
    return None if has_content else []


# In order of precedence. From `_open_blank_file` on, a file must be UTF-8 text.
FILE_FORMATS = (
    FileFormat(parquet.open_parquet_file, PARQUET_SUFFIXES, is_line_based=False),
    FileFormat(workbooks.open_workbook_file, (".xlsx", ".xlsm"), is_line_based=False),
    FileFormat(_reject_workbook, WORKBOOK_SUFFIXES, is_line_based=False),
    FileFormat(_reject_unsupported_file, UNSUPPORTED_SUFFIXES, is_line_based=False),
    FileFormat(_check_json_limits, JSON_SUFFIXES),  # must precede every JSON reader
    FileFormat(json_documents.open_json_file, JSON_SUFFIXES),
    FileFormat(_open_blank_file),
    FileFormat(jsonl.open_jsonl_file, JSON_SUFFIXES),
    FileFormat(svmlight.open_svmlight_file),
    FileFormat(quepid_csv.open_quepid_file),
    FileFormat(delimited.open_delimited_file),
    FileFormat(trec.open_topics_file),
    FileFormat(trec.open_trec_file),
)
