"""Hash partitioning of rows by key. Any set of whole partitions can serve as a shard."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

SHARD_BYTES = 64 << 20  # processing a shard takes several times this much memory
VIEW_BYTES = 16  # the overhead of a string cell


class PartitionChunk(NamedTuple):
    """A serialized chunk of one partition."""

    partition_index: int
    size: int  # in bytes, when deserialized
    payload: bytes


def estimate_frame_bytes(rows: pl.DataFrame) -> int:
    """Estimate the memory size of `rows` in bytes."""
    return int(rows.estimated_size()) + VIEW_BYTES * rows.height * rows.dtypes.count(pl.String())


def iterate_chunks(rows: pl.DataFrame | Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Iterate over `rows`, treating a single frame as one chunk."""
    return iter([rows] if isinstance(rows, pl.DataFrame) else rows)


def coalesce_chunks(chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Concatenate chunks into batches of SHARD_BYTES. An empty chunk is kept for its schema."""
    batch, size = [], 0
    for chunk in chunks:
        batch.append(chunk)
        if (size := size + estimate_frame_bytes(chunk)) >= SHARD_BYTES:
            yield pl.concat(batch)
            batch, size = [], 0
    if batch:
        yield pl.concat(batch)


def partition_by_hash(
    rows: pl.DataFrame, key: str, partition_count: int, is_uniform: bool = False
) -> list[pl.DataFrame]:
    """Return the rows of each partition, in their original order."""
    keys = (rows[key] if is_uniform else rows[key].hash()).to_numpy()
    index_type = np.min_scalar_type(partition_count)
    partition_indices = ((keys >> 32) * partition_count >> 32).astype(index_type)
    ordered = rows.rechunk()[np.argsort(partition_indices, kind="stable")]
    sizes = np.bincount(partition_indices, minlength=partition_count).tolist()
    return list(map(ordered.slice, (np.cumsum(sizes) - sizes).tolist(), sizes, strict=True))


def serialize_partitions(
    rows: pl.DataFrame, key: str, partition_count: int, is_uniform: bool
) -> list[PartitionChunk]:
    """Partition `rows` by `key`, and serialize each partition that is not empty."""
    if not rows.height:
        return []
    row_bytes = estimate_frame_bytes(rows) // rows.height
    frames = enumerate(partition_by_hash(rows, key, partition_count, is_uniform))
    return [
        PartitionChunk(index, row_bytes * len(frame), serialize_frame(frame))
        for index, frame in frames
        if len(frame)
    ]


def serialize_frame(rows: pl.DataFrame) -> bytes:
    """Serialize to Arrow IPC. The oldest layout omits the unused parts of shared string buffers."""
    return rows.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()


def deserialize_frames(payloads: Iterable[bytes]) -> pl.DataFrame:
    """Deserialize and concatenate Arrow IPC streams."""
    return pl.concat(map(pl.read_ipc_stream, payloads), rechunk=True)


class LazyPayload:
    """Rarely used rows that are pickled with a shard, and deserialized only on access."""

    def __init__(self, rows: pl.DataFrame | NDArray[np.uint8]) -> None:
        self._payload = rows

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(payload := self._payload, pl.DataFrame):
            payload = np.frombuffer(serialize_frame(payload), np.uint8)
        return LazyPayload, (payload,)

    @property
    def rows(self) -> pl.DataFrame:
        if isinstance(self._payload, pl.DataFrame):
            return self._payload
        return deserialize_frames([self._payload.tobytes()])
