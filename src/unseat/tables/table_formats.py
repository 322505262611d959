"""Table formats, whose directories also contain data files that are not part of the table."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from unseat.errors import InputError
from unseat.tables.delta import DeltaFile, read_delta_log
from unseat.tables.locations import PARQUET_SUFFIXES, Selector

# Each format's metadata directory, and the pattern of a file name that identifies it.
METADATA = {
    "Delta": ("_delta_log", re.compile(r"\d+\..+|_last_checkpoint")),
    "Hudi": (".hoodie", re.compile(r".+")),
    "Iceberg": ("metadata", re.compile(r"(v\d+|\d+-.+)(\.gz)?\.metadata\.json(\.gz)?")),
    "Paimon": ("snapshot", re.compile(r"snapshot-\d+")),
}
SINK_BATCH = re.compile(r"\d+(\.compact)?")

# Lists the names in a directory whose path ends with a slash: none if it is missing or forbidden.
type ListDirectory = Callable[[str], Iterable[str]]


@dataclass(frozen=True)
class DataFile:
    """One file of an input."""

    path: str
    partition_directories: tuple[str, ...]  # between the selector's root and the file or its table
    delta: DeltaFile | None = None


def iterate_parents(path: str) -> Iterator[str]:
    """Yield the directories that contain an absolute path or a URL, outermost first."""
    start = path.index("://") + 3 if "://" in path else 0
    return (path[: index + 1] for index in range(start, len(path)) if path[index] == "/")


def detect_table_format(list_directory: ListDirectory, directory: str) -> str | None:
    """Return the format of the table whose root is `directory`, if it is one."""
    for table_format, (name, pattern) in METADATA.items():
        if any(map(pattern.fullmatch, list_directory(f"{directory}{name}/"))):
            return table_format
    return None


def build_format_error(root: str, table_format: str) -> InputError:
    """Return the error for a table whose metadata cannot be read."""
    return InputError(
        f"{root} is a table in {table_format} format, so its data files may include deleted rows. "
        "Export it to Parquet, or in Python pass a DataFrame from a reader of that format."
    )


def resolve_data_files(
    selector: Selector,
    absolute_root: str,
    relative_paths: Iterable[str],
    list_directory: ListDirectory,
    read_file: Callable[[str], bytes],
    get_storage_options: Callable[[], dict[str, str] | None] = lambda: None,
) -> list[DataFile]:
    """Return the selected files, with those in a Delta table replaced by its current files.

    Args:
        selector: The input.
        absolute_root: `selector.root` as an absolute path without symbolic links, or as a URL.
        relative_paths: The existing files that `selector` matches.
        list_directory: Lists a table's metadata directory.
        read_file: Reads a metadata file.
        get_storage_options: Returns the options with which deltalake reads a log.
    """
    detect_format = cache(partial(detect_table_format, list_directory))
    relative_paths = list(relative_paths)
    read_sink_log = cache(partial(_list_committed_sink_files, list_directory, read_file))
    files, table_roots, uncommitted_paths = [], set(), set()
    if not selector.pattern and detect_format(absolute_root):
        table_roots.add(absolute_root)
    for path in relative_paths:
        is_parquet = path.lower().endswith(PARQUET_SUFFIXES)
        for parent in iterate_parents(absolute_root + path):
            if is_parquet and detect_format(parent):
                table_roots.add(parent)
            name = path.rpartition("/")[2]
            if name.startswith("part-") and (names := read_sink_log(parent)) and name not in names:
                uncommitted_paths.add(path)
    for root in sorted(table_roots):
        if (table_format := str(detect_format(root))) != "Delta":
            raise build_format_error(root, table_format)
        relative_root = root.removeprefix(absolute_root) if root.startswith(absolute_root) else ""
        directories = _split_directories(relative_root)
        for path, delta in read_delta_log(root, get_storage_options()).items():
            relative_path = path.removeprefix(absolute_root)
            if path.startswith(absolute_root) and selector.matches_path(relative_path):
                files.append(DataFile(selector.root + relative_path, directories, delta))
    files += [
        DataFile(selector.root + path, _split_directories(path))
        for path in relative_paths
        if path not in uncommitted_paths
        and not (absolute_root + path).startswith(tuple(table_roots))
    ]
    return files


def _list_committed_sink_files(
    list_directory: ListDirectory, read_file: Callable[[str], bytes], directory: str
) -> set[str]:
    """Return the file names that a Spark Structured Streaming sink has committed in `directory`.

    A batch that is retried leaves the files of its first attempt, which repeat its rows.
    """
    log_directory = f"{directory}_spark_metadata/"
    batches = [name for name in list_directory(log_directory) if SINK_BATCH.fullmatch(name)]
    names: set[str] = set()
    for batch in sorted(batches, key=lambda name: int(name.partition(".")[0]), reverse=True):
        lines = read_file(log_directory + batch).splitlines()[1:]  # the first is a version number
        try:
            names.update(json.loads(line)["path"].rpartition("/")[2] for line in lines)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{log_directory}{batch} is not a valid Spark sink log.") from error
        if batch.endswith(".compact"):  # it includes all earlier batches
            break
    return names


def list_content_paths(files: list[DataFile]) -> list[str]:
    """Return the paths whose bytes determine the rows. Deletion vectors change only the log."""
    commits = {f.delta.commit_path for f in files if f.delta and f.delta.deleted_rows is not None}
    return [*(file.path for file in files), *sorted(commits)]


def _split_directories(relative_path: str) -> tuple[str, ...]:
    return tuple(relative_path.split("/")[:-1])
