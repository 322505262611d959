"""A snapshot of the files of a live log, so that every pass reads the same rows."""

import shutil
import time
import zlib
from collections.abc import Callable
from compression.zstd import ZstdError
from contextlib import suppress
from dataclasses import replace
from gzip import BadGzipFile
from pathlib import Path
from zipfile import BadZipFile

import polars as pl

from unseat.errors import InputError
from unseat.tables import files, limits, remote, text
from unseat.tables.file_formats import JSON_SUFFIXES, is_line_based, open_file
from unseat.tables.input_file import InputFile, get_format_suffix
from unseat.tables.live_lines import copy_records
from unseat.tables.locations import PARQUET_SUFFIXES
from unseat.tables.parquet import has_parquet_magic, open_parquet_part
from unseat.tables.part import Part
from unseat.tables.skipped_rows import SkipCounts
from unseat.tables.table_formats import DataFile

TEMPORARY_SUFFIXES = (".tmp", ".inprogress", ".partial")
MUTABLE_SECONDS = 25 * 3_600  # an older Parquet file is assumed to be final, and is not copied


def snapshot_parts(
    source: str, directory: Path, is_known_column: Callable[[str], bool], counts: SkipCounts
) -> list[Part]:
    """Open the readable files of `source`. Those that may change are copied to `directory`."""
    data_files = _list_files(source)
    options = remote.get_storage_options(data_files[0].path) if remote.is_remote(source) else None
    parts = []
    for index, file in enumerate(data_files):
        name = file.path.lower()
        if name.endswith(TEMPORARY_SUFFIXES) and len(data_files) > 1:
            counts.open_file_count += 1
            continue
        (file_directory := directory / str(index)).mkdir()
        try:
            with files.translate_read_errors(file.path):
                if file.delta or name.endswith(PARQUET_SUFFIXES):
                    file_parts = _open_parquet(file, file_directory, options, counts)
                else:
                    file_parts = _open_text(file.path, file_directory, is_known_column, counts)
        except InputError:
            if file.path in {listed.path for listed in _list_files(source)}:
                raise  # such as denied access, or a full disk
            counts.open_file_count += 1
            continue
        parts += [(replace(p, name=file.path), file.partition_directories) for p in file_parts]
    json_keys = [key for part, _ in parts if part.read_lines for key in part.columns]
    return [
        files.add_partition_columns(_add_missing_keys(part, json_keys), directories)
        for part, directories in parts
    ]


def _list_files(source: str) -> list[DataFile]:
    with suppress(InputError):  # a file may be renamed during the first listing
        return files.list_source_files(source)
    return files.list_source_files(source)


def _open_parquet(
    file: DataFile, directory: Path, storage_options: dict[str, str] | None, counts: SkipCounts
) -> list[Part]:
    path = file.path
    if file.delta:  # its log lists only committed files
        return [open_parquet_part(path, storage_options, file.delta)]
    if not storage_options and time.time() - Path(path).stat().st_mtime < MUTABLE_SECONDS:
        path = str(shutil.copyfile(path, directory / "snapshot.parquet"))
    try:
        return [open_parquet_part(path, storage_options)]
    except pl.exceptions.ComputeError:  # the footer is written last
        counts.open_file_count += 1
        return []


def _open_text(
    source: str, directory: Path, is_known_column: Callable[[str], bool], counts: SkipCounts
) -> list[Part]:
    path = Path(source)
    if remote.is_remote(source):
        remote.download_object(source, path := directory / f"download-{path.name}")
    suffix = get_format_suffix(path)
    is_json = suffix in JSON_SUFFIXES
    snapshot = directory / ("snapshot.jsonl" if is_json else f"snapshot{suffix}")
    try:
        with suppress(EOFError, BadGzipFile, zlib.error, ZstdError):  # `copy_records` counts these
            limits.check_compression_ratio(path)
        is_binary = not is_line_based(suffix) or has_parquet_magic(path)
        if is_binary or (is_json and _is_json_array(path)):
            snapshot = path
        elif not copy_records(path, snapshot, is_json, is_known_column, counts):
            return []
        return open_file(InputFile(snapshot, "table", is_known_column))
    except InputError as error:
        counts.file_errors.append(error.cli_message.replace(str(snapshot), source))
    except BadZipFile as error:
        counts.file_errors.append(f"{source} is incomplete or corrupt ({error}).")
    return []


def _is_json_array(path: Path) -> bool:
    with suppress(EOFError, OSError, ZstdError), text.open_bytes(path) as file:
        return file.read(1) == b"["
    return False


def _add_missing_keys(part: Part, keys: list[str]) -> Part:
    """A new JSON Lines file may not yet have a line with each optional key."""
    missing = [key for key in dict.fromkeys(keys) if key not in part.columns]
    if not (part.read_lines and missing):
        return part
    return replace(part, columns=[*part.columns, *missing])  # the reader returns null for them
