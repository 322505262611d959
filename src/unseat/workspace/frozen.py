"""Frozen tables: Parquet files named by their own hash, and checked against it on every read."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import polars as pl

from unseat import hashing
from unseat.errors import InputError
from unseat.parameters import Parameter
from unseat.tables import remote
from unseat.tables.locations import check_local_path
from unseat.tables.write import ZSTD_LEVEL, create_directory, replace_file_atomically

FORMAT = 2  # in 1, a table had one file and a window no prefix


class TableManifest(NamedTuple):
    """The files written for one table. Values from shards can be merged."""

    digests: list[str]
    columns: set[str]
    rows: int
    content: int  # the sum of the rows' hashes


@dataclass(frozen=True)
class SnapshotStore:
    """One window's files: those named `prefix*` in `store`, a directory or an S3 prefix."""

    store: str
    prefix: str

    def write(self, name: str, rows: pl.DataFrame) -> TableManifest:
        """Write `rows` as one file of the table `name`. An empty frame writes no file."""
        if not rows.height:
            return TableManifest([], set(), 0, 0)
        metadata = {"unseat_format": str(FORMAT)}
        rows.write_parquet(buffer := io.BytesIO(), compression_level=ZSTD_LEVEL, metadata=metadata)
        digest = sha256(buffer.getbuffer()).hexdigest()
        if remote.is_remote(location := self._get_file_path(name, digest)):
            remote.write_object(location, buffer.getvalue())
        else:
            check_local_path(
                location, Parameter("store"), "Use a local directory or an s3:// prefix."
            )
            with replace_file_atomically(path := Path(location)) as temporary_path:
                create_directory(path.parent)
                temporary_path.write_bytes(buffer.getbuffer())
        columns = sorted(rows.columns, key=str.lower)
        content_hash = int(hashing.compute_row_hashes(rows[columns]).sum())
        return TableManifest([digest], set(map(str.lower, columns)), rows.height, content_hash)

    def read_verified(self, name: str, digest: str) -> bytes:
        """Return a frozen file's bytes. Raise `InputError` if it is missing or `digest` differs."""
        if remote.is_remote(path := self._get_file_path(name, digest)):
            content = remote.read_object(path)
        else:
            content = Path(path).read_bytes() if Path(path).is_file() else None
        if content is None or sha256(content).hexdigest() != digest:
            raise InputError(
                f"The frozen file {path} {'is gone' if content is None else 'has changed'}: it "
                "does not match the fingerprint in the ledger. Restore it from a backup."
            )
        return content

    def check_shared(self, written: Mapping[str, TableManifest]) -> None:
        """Raise `InputError` if this machine cannot see the files that the executors wrote."""
        paths = (
            self._get_file_path(name, digest)
            for name, table in written.items()
            for digest in table.digests
        )
        if not (remote.is_remote(self.store) or all(Path(path).is_file() for path in paths)):
            raise InputError(
                t"The executors do not share the directory {self.store} with this machine. Pass a "
                t"{Parameter('store')} that all of them can access."
            )

    def clear(self) -> None:
        """Delete the files of a window that was never recorded in the ledger."""
        if remote.is_remote(self.store):
            remote.delete_objects(f"{self.store.rstrip('/')}/{self.prefix}")
            return
        for path in Path(self.store).glob(f"*{self.prefix}*"):  # including temporary files
            path.unlink()

    def _get_file_path(self, name: str, digest: str) -> str:
        return f"{self.store.rstrip('/')}/{self.prefix}{name}-{digest[:16]}.parquet"


def compute_tables_fingerprint(tables: Mapping[str, TableManifest]) -> str:
    """Hash the content of `tables`, independently of row order, sharding and Parquet encoding."""
    summaries = [
        (n, sorted(t.columns), t.rows, t.content % 2**64) for n, t in sorted(tables.items())
    ]
    return sha256(repr(summaries).encode()).hexdigest()


def extend_fingerprint(fingerprint: str, added_rows: pl.DataFrame) -> str:
    """Hash `fingerprint` together with `added_rows`, independently of their order."""
    content_hash = int(hashing.compute_row_hashes(added_rows).sum()) % 2**64
    return sha256(repr((fingerprint, added_rows.height, content_hash)).encode()).hexdigest()
