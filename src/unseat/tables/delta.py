"""Delta tables: the data files of the current version, from the transaction log."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

import polars as pl

from unseat.errors import InputError, import_extra, quote_values

SUPPORTED_READER_FEATURES = frozenset(
    {
        "columnMapping",  # unless it is enabled, which is checked separately
        "deletionVectors",
        "timestampNtz",
        "typeWidening",
        "v2Checkpoint",
        "vacuumProtocolCheck",
        "variantType",
    }
)
ROW_INDEX = "\0index"


@dataclass(frozen=True)
class DeltaFile:
    """What the log records about one data file."""

    schema: pl.Schema
    partition_values: Mapping[str, Any]
    deleted_rows: pl.Series | None
    commit_path: str  # the log entry of the current version

    def apply_log(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Drop the deleted rows, and conform the file's columns to the table's schema."""
        stored_schema = rows.collect_schema()
        if self.deleted_rows is not None:
            is_deleted = pl.col(ROW_INDEX).is_in(self.deleted_rows.implode())
            rows = rows.with_row_index(ROW_INDEX).filter(~is_deleted)
        columns = [
            pl.selectors.by_name(name).cast(dtype)
            if name in stored_schema and name not in self.partition_values
            else pl.lit(self.partition_values.get(name), dtype).alias(name)
            for name, dtype in self.schema.items()
        ]
        return rows.with_columns(columns).select(pl.selectors.by_name(self.schema.names()))


def read_delta_log(root: str, storage_options: dict[str, str] | None) -> dict[str, DeltaFile]:
    """Return the current data files of the table at `root`, which ends with a slash, by path."""
    if not find_spec("deltalake"):
        raise InputError(
            f"{root} is a Delta table, and reading its transaction log requires deltalake. Run: "
            "pip install 'unseat[delta]', or in a clone pip install '.[delta]'"
        )
    deltalake = import_extra("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(root, storage_options=storage_options)
        _check_features(root, table)
        actions = pl.DataFrame(table.get_add_actions()).to_dicts()
        deleted_rows = _read_deletion_vectors(table, actions)
        schema = pl.Schema(table.schema())
    except (deltalake.exceptions.DeltaError, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"The log of the Delta table {root} cannot be read: {cause}") from error
    if any(action["path"].startswith("/") or ":/" in action["path"] for action in actions):
        raise _build_unsupported_error(root, ["absolute file paths"])
    commit_path = f"{root}_delta_log/{table.version():020}.json"
    return {
        root + unquote(action["path"]): DeltaFile(
            schema, action.get("partition") or {}, deleted_rows.get(action["path"]), commit_path
        )
        for action in actions
    }


def _check_features(root: str, table: Any) -> None:
    unsupported = set(table.protocol().reader_features or ()) - SUPPORTED_READER_FEATURES
    if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        unsupported.add("columnMapping")
    if unsupported:
        raise _build_unsupported_error(root, sorted(unsupported))


def _build_unsupported_error(root: str, features: list[str]) -> InputError:
    return InputError(
        f"The Delta table {root} uses {quote_values(features)}, which is not supported. Export it "
        "to Parquet, or in Python pass deltalake.DeltaTable(path).scan() or a Spark DataFrame."
    )


def _read_deletion_vectors(table: Any, actions: list[dict[str, Any]]) -> dict[str, pl.Series]:
    """Return the indexes of the deleted rows, by the `path` of each action that has any."""
    paths = {unquote(a["path"]): a["path"] for a in actions if a.get("deletion_vector")}
    if not paths:
        return {}
    root = unquote(table.table_uri).rstrip("/") + "/"
    deleted_rows = {}
    for batch in table.deletion_vectors():
        uris, keep_masks = pl.DataFrame(batch)["filepath", "selection_vector"]
        for uri, keep_mask in zip(uris, keep_masks, strict=True):
            deleted_rows[unquote(uri).removeprefix(root)] = (~keep_mask).arg_true()
    if paths.keys() - deleted_rows.keys():
        raise OSError(f"no deletion vector for {quote_values(paths.keys() - deleted_rows.keys())}")
    return {logged_path: deleted_rows[path] for path, logged_path in paths.items()}
