"""Local shards: one in memory if the rows fit, and otherwise many in a spill file."""

import pickle
import weakref
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from tempfile import TemporaryFile, gettempdir
from threading import Lock

import polars as pl

from unseat.errors import InputError
from unseat.execution import DatabaseUrl, Engine, Frames, Progress, Shards, Stream, partitions
from unseat.execution.threads import map_in_threads

MAX_IN_MEMORY_BYTES = 256 << 20  # larger inputs are spilled
PARTITION_COUNT = 256
MIN_OUT_OF_BAND_BYTES = 64 << 10  # a smaller array is pickled in-band, which saves a read
MAX_CONCURRENT_SHARDS = 2  # each shard also uses its own threads

type ByteRange = tuple[int, int]  # offset and length


@dataclass(frozen=True)
class EmbeddedEngine(Engine):
    """The default engine."""

    progress: Progress = lambda _: None
    name: str = "embedded"
    database: DatabaseUrl = field(default=None, repr=False, kw_only=True)

    def parallelize[U](self, values: Sequence[U]) -> LocalShards[U]:
        return LocalShards(self, [partial(_identity, value) for value in values])

    def store_shards[U](self, values: Iterable[U]) -> LocalShards[U]:
        """Create a shard for each of `values`, holding at most two in memory at a time."""
        stream = iter(values)
        if len(first := list(islice(stream, 2))) < 2:
            return self.parallelize(first)
        spill_file = SpillFile()
        return LocalShards(
            self, [spill_file.store_value(value) for value in chain(drain_list(first), stream)]
        )

    def shuffle(
        self, key: str, streams: Mapping[str, Stream], is_uniform: bool = False
    ) -> LocalShards[Frames]:
        chunk_streams = {
            name: chain.from_iterable(stream.collect(partitions.iterate_chunks))
            for name, stream in streams.items()
        }
        buffered, free_bytes = {}, MAX_IN_MEMORY_BYTES
        for name, chunk_stream in chunk_streams.items():
            buffered[name], free_bytes = buffer_chunks(chunk_stream, free_bytes)
        if free_bytes > 0:
            return self.parallelize(
                [{name: pl.concat(chunks, rechunk=True) for name, chunks in buffered.items()}]
            )
        full_streams = {
            name: chain(drain_list(buffered[name]), chunk_stream)
            for name, chunk_stream in chunk_streams.items()
        }
        return self.spill_streams(key, full_streams, is_uniform)

    def spill_streams(
        self,
        key: str,
        chunk_streams: Mapping[str, Iterable[pl.DataFrame]],
        is_uniform: bool = False,
    ) -> LocalShards[Frames]:
        """Append each batch's partitions to a spill file. A shard reads a group of partitions."""
        spill_file, sizes = SpillFile(), [0] * PARTITION_COUNT
        empty_ranges: dict[str, ByteRange] = {}
        byte_ranges: dict[tuple[str, int], list[ByteRange]] = defaultdict(list)

        def partition_batch(batch: pl.DataFrame) -> tuple[bytes, list[partitions.PartitionChunk]]:
            chunks = partitions.serialize_partitions(batch, key, PARTITION_COUNT, is_uniform)
            return partitions.serialize_frame(batch.clear()), chunks

        for name, chunk_stream in chunk_streams.items():
            batches = partitions.coalesce_chunks(chunk_stream)
            for empty, chunks in map_in_threads(partition_batch, batches, MAX_CONCURRENT_SHARDS):
                empty_ranges[name] = spill_file.write(empty)
                for chunk in chunks:
                    byte_ranges[name, chunk.partition_index].append(spill_file.write(chunk.payload))
                    sizes[chunk.partition_index] += chunk.size

        def load_shard(partition_indices: list[int]) -> Frames:
            frames = {}
            for name, empty_range in empty_ranges.items():
                ranges = [r for index in partition_indices for r in byte_ranges[name, index]]
                payloads = map(spill_file.read, ranges or [empty_range])
                frames[name] = partitions.deserialize_frames(payloads)
            return frames

        return LocalShards(self, [partial(load_shard, group) for group in _group_partitions(sizes)])


def _group_partitions(sizes: list[int]) -> list[list[int]]:
    """Group the indices of the non-empty partitions into shards of about SHARD_BYTES."""
    groups: list[list[int]] = [[]]
    for index in filter(sizes.__getitem__, range(len(sizes))):
        group_bytes = sum(sizes[member] for member in groups[-1])
        if groups[-1] and group_bytes + sizes[index] > partitions.SHARD_BYTES:
            groups.append([])
        groups[-1].append(index)
    return groups


@dataclass(frozen=True)
class LocalShards[T](Shards[T]):
    """Shards, each represented by a function that loads it."""

    engine: EmbeddedEngine
    loaders: Sequence[Callable[[], T]]

    def __len__(self) -> int:
        return len(self.loaders)

    def __iter__(self) -> Iterator[T]:
        return (load() for load in self.loaders)

    def map[U](self, function: Callable[[T], U]) -> LocalShards[U]:
        if len(self) == 1:
            return self.engine.parallelize([function(self.loaders[0]())])
        return LocalShards(
            self.engine, [partial(_load_and_apply, function, load) for load in self.loaders]
        )

    def persist(self) -> LocalShards[T]:
        with closing(self.collect(_identity)) as values:  # so that no thread outlives a failure
            return self.engine.store_shards(values)

    def collect[U](self, function: Callable[[T], U]) -> Generator[U]:
        if len(self) == 1:
            yield function(self.loaders[0]())
            return
        process = partial(_load_and_apply, function)
        with closing(map_in_threads(process, self.loaders, MAX_CONCURRENT_SHARDS)) as results:
            for done_count, result in enumerate(results, 1):
                self.engine.progress(f"{done_count:,} of {len(self):,} shards processed")
                yield result


class SpillFile:
    """An anonymous temporary file, which is removed even if the process is killed."""

    def __init__(self) -> None:
        with self._translate_os_errors():
            self._file = TemporaryFile()  # noqa: SIM115
        self._lock, self._end = Lock(), 0
        weakref.finalize(self, _close_quietly, self._file.close)

    def write(self, content: bytes | memoryview) -> ByteRange:
        """Append `content`, and return its offset and length."""
        with self._lock, self._translate_os_errors():
            start = self._file.seek(self._end)
            self._end += self._file.write(content)
        return start, len(content)

    def read(self, byte_range: ByteRange) -> bytes:
        with self._lock, self._translate_os_errors():
            self._file.seek(byte_range[0])
            return self._file.read(byte_range[1])

    def store_value[U](self, value: U) -> Callable[[], U]:
        """Pickle `value`, and return its loader. Large arrays are written without a copy."""
        buffer_ranges: list[ByteRange] = []

        def is_in_band(array: pickle.PickleBuffer) -> bool:
            """Write a large buffer out of band, and return True for a small one."""
            if array.raw().nbytes < MIN_OUT_OF_BAND_BYTES:
                return True
            buffer_ranges.append(self.write(array.raw()))
            return False

        pickle_range = self.write(pickle.dumps(value, 5, buffer_callback=is_in_band))
        return lambda: pickle.loads(self.read(pickle_range), buffers=map(self.read, buffer_ranges))

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"The rows do not fit in memory, and spilling them to {gettempdir()} failed: "
                f"{error.strerror}. Set TMPDIR to a disk with space for the uncompressed rows."
            ) from error


def buffer_chunks(
    chunks: Iterator[pl.DataFrame], free_bytes: int
) -> tuple[list[pl.DataFrame], int]:
    """Read `chunks` until they end or exceed `free_bytes`. Also return the bytes left."""
    buffered = []
    while free_bytes > 0 and (chunk := next(chunks, None)) is not None:
        buffered.append(chunk)
        free_bytes -= partitions.estimate_frame_bytes(chunk)
    return buffered, free_bytes


def collect_if_fits(
    chunks: Iterable[pl.DataFrame], limit_factor: int = 1
) -> list[pl.DataFrame] | None:
    """Return all `chunks`, or None if they exceed `limit_factor` times the memory limit."""
    buffered, free_bytes = buffer_chunks(iter(chunks), limit_factor * MAX_IN_MEMORY_BYTES)
    return buffered if free_bytes > 0 else None


def batch_by_key(
    chunks: Iterable[pl.DataFrame], key: str, batch_rows: int
) -> Iterator[pl.DataFrame]:
    """Yield frames that each hold whole keys, of about `batch_rows` rows unless they spill."""
    stream = iter(chunks)
    # The limit is doubled because only a few batches are processed at once.
    buffered, free_bytes = buffer_chunks(stream, 2 * MAX_IN_MEMORY_BYTES)
    if free_bytes <= 0:
        shards = EmbeddedEngine().spill_streams(key, {key: chain(drain_list(buffered), stream)})
        yield from (shard[key] for shard in shards)
        return
    partition_count = sum(map(len, buffered)) // batch_rows + 1
    partition = partial(partitions.partition_by_hash, key=key, partition_count=partition_count)
    partitioned = list(map_in_threads(partition, drain_list(buffered)))
    yield from filter(len, map(pl.concat, zip(*partitioned, strict=True)))


def drain_list[U](values: list[U]) -> Iterator[U]:
    """Yield and remove each item of `values`, so that its memory can be freed."""
    while values:
        yield values.pop(0)


def _close_quietly(close: Callable[[], None]) -> None:
    with suppress(OSError):  # on a full disk, the final flush fails again
        close()


def _identity[U](value: U) -> U:
    return value


def _load_and_apply[U, T](function: Callable[[T], U], load: Callable[[], T]) -> U:
    return function(load())
