"""Atomic file writes that never overwrite an input."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import polars as pl

from unseat.errors import InputError
from unseat.tables.files import list_local_files
from unseat.tables.input_file import get_format_suffix
from unseat.tables.locations import PARQUET_SUFFIXES, check_local_path
from unseat.tables.part import LINE

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".csv.gz", ".tsv.gz", ".jsonl.gz", *PARQUET_SUFFIXES)
SPARK_FILE_PATTERN = re.compile(r"_SUCCESS|part-\d+-.*\.parquet")
ZSTD_LEVEL = 1  # twice as fast as the default to write and to read, and no larger on logs


def check_output_path(
    path: Path, inputs: Iterable[str], is_table: bool = False, is_directory: bool = False
) -> None:
    """Raise, before any work is done, if `path` is not writable or overlaps one of `inputs`."""
    check_local_path(path, "The output path", "Write to a local path.")
    if is_table and not path.name.lower().endswith(TABLE_SUFFIXES):
        raise InputError(
            f"{path} has an unknown extension. Use one of {', '.join(TABLE_SUFFIXES)}."
        )
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: create the directory {path.parent} first.")
    if is_directory and path.is_dir():
        if not all(SPARK_FILE_PATTERN.fullmatch(entry.name) for entry in path.iterdir()):
            raise InputError(f"{path} has files that exclude did not write. Use another directory.")
    elif path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Name a file to write.")
    for source in inputs:
        overlaps_input = path.resolve().is_relative_to(Path(source).resolve())
        overlaps_input |= is_directory and any(
            f.resolve().is_relative_to(path.resolve()) for f in _list_input_files(source)
        )
        if overlaps_input or (path.exists() and any(map(path.samefile, _list_input_files(source)))):
            raise InputError(f"{path} would become part of the input {source}. Write elsewhere.")


def _list_input_files(source: str) -> list[Path]:
    try:
        return list_local_files(source)
    except InputError, OSError:  # a model may be a column, a function or an address
        return []


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A write-only directory cannot be opened, and some network file systems sync only files.
        if not (path.is_dir() and error.errno in (errno.EACCES, errno.EINVAL, errno.ENOTSUP)):
            raise


def create_directory(path: Path) -> None:
    """Create a directory and its missing parents, and sync the entry of each."""
    missing = [directory for directory in (path, *path.parents) if not directory.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for directory in missing:
        sync_path(directory.parent)


@contextmanager
def replace_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and atomically rename it to `path` on success."""
    target = path.resolve()
    temporary_path = target.with_name(f".{target.name}.{os.getpid()}.draft")
    try:
        yield temporary_path
        sync_path(temporary_path)
        temporary_path.replace(target)
        sync_path(target.parent)
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be written: {cause}. Write elsewhere.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def replace_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a directory that replaces `path`. A failure restores the old."""
    target = path.resolve()
    staging_directory = target.with_name(f".{target.name}.{os.getpid()}.draft")
    try:
        staging_directory.mkdir()
        yield staging_directory / "new"
        if target.exists():
            target.rename(staging_directory / "old")
        (staging_directory / "new").rename(target)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Write elsewhere.") from error
    finally:
        if (staging_directory / "old").exists() and not target.exists():
            (staging_directory / "old").rename(target)
        shutil.rmtree(staging_directory, ignore_errors=True)


def write_table(rows: pl.DataFrame | pl.LazyFrame, path: Path, escape_formulas: bool) -> None:
    """Write `rows` in the format of `path`'s suffix. `escape_formulas` affects CSV and TSV."""
    frame, schema, suffix = rows.lazy(), rows.collect_schema(), get_format_suffix(path)
    is_gzip = path.name.lower().endswith(".gz")
    options: Any = {"compression": "gzip", "check_extension": False} if is_gzip else {}
    with replace_file_atomically(path) as temporary_path:
        if suffix in PARQUET_SUFFIXES:
            frame.sink_parquet(temporary_path, compression_level=ZSTD_LEVEL)
        elif schema.names() == [LINE]:
            frame.sink_csv(temporary_path, include_header=False, quote_style="never", **options)
        elif suffix == ".jsonl":
            frame.sink_ndjson(temporary_path, **options)
        elif any(dtype.is_nested() for dtype in schema.dtypes()):
            raise InputError(f"{path} cannot hold columns of lists. Write .parquet or .jsonl.")
        else:
            frame = _escape_formulas(frame) if escape_formulas else frame
            frame.sink_csv(temporary_path, separator="\t" if suffix == ".tsv" else ",", **options)


def _escape_formulas(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    cell = pl.col(pl.String)
    is_formula = cell.str.contains(r"^\s*[-=+@]") & ~cell.str.contains(r"^-[0-9]+$")
    escaped = pl.when(is_formula).then(cell.str.replace("^", "'")).otherwise(cell)
    return frame.with_columns(escaped).rename(lambda n: f"'{n}" if n[:1] in "-=+@" else n)
