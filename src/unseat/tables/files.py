"""Resolution of a path, directory or glob to table parts."""

import glob
import os
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote
from zipfile import BadZipFile

import polars as pl

from unseat.errors import InputError, NoDataError
from unseat.parameters import Parameter
from unseat.tables import decoding, parquet, remote
from unseat.tables.file_formats import open_file
from unseat.tables.frames import open_lazy_part
from unseat.tables.input_file import InputFile
from unseat.tables.locations import PARQUET_SUFFIXES, Selector, check_local_path
from unseat.tables.part import Part, TableKind
from unseat.tables.table_formats import DataFile, list_content_paths, resolve_data_files
from unseat.tables.temporary_files import create_temporary_copy


def list_local_files(source: str) -> list[Path]:
    """Return the local files that determine the content of a path or glob."""
    return list(map(Path, list_content_paths(_list_data_files(source))))


def _list_data_files(source: str) -> list[DataFile]:
    if not source:
        raise NoDataError("'' names no file. Check the path.")
    path = Path(source).expanduser()
    if path.is_dir():
        selector = Selector(f"{path}/")
    elif path.exists():
        selector = Selector(f"{path.parent}/", glob.escape(path.name))
    else:
        engine = Parameter("engine", "spark")
        fix = t"Use a local path or s3://, or read Parquet at that URL with {engine}."
        check_local_path(source, "An input", fix)
        selector = Selector.parse_glob(str(path))
    root = Path(selector.root)
    matches = glob.glob(selector.pattern, root_dir=root, recursive=True)  # noqa: PTH207
    candidates: set[Path] = set()
    for match in map(root.joinpath, matches) if selector.pattern else [root]:
        candidates.update(match.rglob("*") if match.is_dir() else [match])
    paths = (file.relative_to(root).as_posix() for file in candidates if not file.is_dir())
    absolute_root = root.resolve().as_posix().rstrip("/") + "/"
    files = resolve_data_files(
        selector,
        absolute_root,
        filter(selector.matches_path, paths),
        _list_directory,
        lambda name: Path(name).read_bytes(),
    )
    if not files:
        reason = "contains no files" if path.exists() else "names no file"
        raise NoDataError(f"{source!r} {reason}. Check the path.")
    for file in files:
        if not (file.delta or Path(file.path).is_file()):
            raise InputError(f"{file.path} is not a regular file. Save its contents to one first.")
    return sorted(files, key=lambda file: Path(file.path))


def _list_directory(directory: str) -> list[str]:
    try:
        return os.listdir(directory)  # noqa: PTH208
    except FileNotFoundError, NotADirectoryError, PermissionError:
        return []


def list_source_files(source: str) -> list[DataFile]:
    """Return the data files of a local or S3 path, directory or glob."""
    with translate_read_errors(source):
        return (remote.list_data_files if remote.is_remote(source) else _list_data_files)(source)


def open_file_parts(
    source: str, kind: TableKind, is_known_column: Callable[[str], bool]
) -> list[Part]:
    """Open every non-empty file of `source`. `is_known_column` identifies a header."""
    if source == decoding.STDIN:
        with translate_read_errors(decoding.STDIN_NAME):
            return open_file(InputFile(decoding.copy_stdin(sys.stdin), kind, is_known_column))
    is_remote = remote.is_remote(source)
    files = list_source_files(source)
    storage_options = remote.get_storage_options(files[0].path) if is_remote else None
    parts = []
    for file in files:
        path = file.path if is_remote else str(Path(file.path))
        with translate_read_errors(path):
            if file.delta or (is_remote and path.lower().endswith(PARQUET_SUFFIXES)):
                file_parts = [parquet.open_parquet_part(path, storage_options, file.delta)]
            elif is_remote:
                file_parts = _open_downloaded_file(path, kind, is_known_column)
            else:
                file_parts = open_file(InputFile(Path(path), kind, is_known_column))
        parts += [add_partition_columns(part, file.partition_directories) for part in file_parts]
    return parts


def _open_downloaded_file(
    url: str, kind: TableKind, is_known_column: Callable[[str], bool]
) -> list[Part]:
    """Open a temporary copy of `url`, which is deleted once none of its parts is in use."""
    copy = create_temporary_copy(url, url.rpartition("/")[2])
    remote.download_object(url, copy)
    return open_file(InputFile(copy, kind, is_known_column))


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert an I/O, decompression or Polars error to an `InputError` that names `name`."""
    try:
        yield
    except (
        OSError,
        EOFError,
        zlib.error,
        ZstdError,
        BadZipFile,
        pl.exceptions.PolarsError,
    ) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise InputError(
            f"{name} cannot be read: {cause}. Check that it is complete, and that its extension "
            "matches its format."
        ) from error


def add_partition_columns(part: Part, directories: tuple[str, ...]) -> Part:
    """Add a column for each Hive partition directory, such as `device=mobile`."""
    pairs = (directory.split("=", 1) for directory in directories if "=" in directory)
    partition_values = {
        key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
        if key not in part.columns
    }
    literals = [pl.lit(value, pl.String).alias(key) for key, value in partition_values.items()]
    if not literals:
        return part
    if part.plan is not None:
        extended = open_lazy_part(part.plan.with_columns(literals), part.name)
        weakref.finalize(extended.read, id, part)  # `part` may own a temporary copy
        return extended

    def read_typed() -> Iterator[pl.DataFrame]:
        return (chunk.with_columns(literals) for chunk in part.read_all_columns())

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        stored_columns = [key for key in columns if key not in partition_values]
        for chunk in part.read(stored_columns or part.columns[:1]):
            yield chunk.with_columns(literals)

    columns = [*part.columns, *partition_values]
    return replace(part, columns=columns, read=read, read_typed=read_typed, read_lines=None)
