"""Shards on Spark, using only the API that Spark Connect supports.

A shard is a Spark partition. Rows are sent as Arrow IPC chunks and values as pickles, so Spark
shuffles and stores them without row conversion.
"""

import io
import os
import pickle
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import StorageLevel, cloudpickle
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from unseat.errors import InputError, UnseatError, UserCodeError
from unseat.execution import DatabaseUrl, Engine, Frames, Progress, Shards, Stream, partitions

PARTITION_COUNT = 2_048
CELL_BYTES = 16 << 20
VALUE_MARKER, EMPTY_FRAME_MARKER, ERROR_MARKER = -1, -2, -3  # in place of a partition index
USER_FILE_MODULE = re.compile(r"unseat\.models\.import_scopes\.\w+\.file-")  # see `import_file`
SCHEMA = "partition_index long, stream string, size long, payload binary"
SPARK_ENVIRONMENT_VARIABLES = (
    "SPARK_REMOTE",
    "MASTER",
    "SPARK_CONF_DIR",
    "PYSPARK_SUBMIT_ARGS",
    "PYSPARK_GATEWAY_PORT",
)
# A recomputed partition may have its rows in another order, which changes no result.
RETRY_ON_CHECKSUM_MISMATCH = "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch"
LOCAL_MODE = {
    "spark.master": "local[*]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "4g",
    "spark.ui.enabled": "false",
    "spark.log.level": "ERROR",
    "spark.executorEnv.POLARS_MAX_THREADS": "1",
}

type Row = tuple[int, str, int, bytes]
type Batches = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class SparkEngine(Engine):
    """A Spark session, and the DataFrames that one run has persisted on it."""

    session: Any
    progress: Progress
    persisted_frames: list[Any] = field(default_factory=list)
    name: str = "spark"
    database: DatabaseUrl = field(default=None, repr=False, kw_only=True)

    def parallelize[U](self, values: Sequence[U]) -> SparkShards[U]:
        def load(batches: Batches) -> Iterator[U]:
            return (values[index] for batch in batches for index in batch["id"].to_pylist())

        frame = self.session.range(len(values), numPartitions=len(values))
        return SparkShards(self, frame, load, len(values))

    def read(self, frame: Any) -> SparkShards[Iterator[pl.DataFrame]]:
        """Create a shard for each partition of `frame`. Batch boundaries are arbitrary."""
        return SparkShards(self, frame, lambda batches: iter([map(pl.DataFrame, batches)]), 2)

    def shuffle(
        self, key: str, streams: Mapping[str, Stream], is_uniform: bool = False
    ) -> Shards[Frames]:
        emitted = (
            _as_spark_shards(stream).emit_rows(partial(_emit_partitions, name, key, is_uniform))
            for name, stream in streams.items()
        )
        partitioned = self.persist_frame(reduce(lambda a, b: a.union(b), emitted))
        partition = sql.col("partition_index")
        marker_payload = sql.first(sql.when(partition < 0, sql.col("payload")))
        sums = partitioned.groupBy(sql.least(partition, sql.lit(0)), "stream").agg(
            sql.sum("size"), marker_payload
        )
        summary_rows = list(_iterate_checked_rows(self.collect_frame(sums).to_batches()))
        empty_frames = {
            name: empty_frame
            for marker, name, _, empty_frame in summary_rows
            if marker == EMPTY_FRAME_MARKER
        }
        size = sum(size for _, _, size, _ in summary_rows)

        def build_frames(rows: Iterable[Row]) -> Frames:
            payloads = defaultdict(list)
            for _, name, _, payload in rows:
                payloads[name].append(payload)
            return {
                name: partitions.deserialize_frames(payloads[name] or [empty_frame])
                for name, empty_frame in empty_frames.items()
            }

        def load(batches: Batches) -> Iterator[Frames]:
            shard = build_frames(_iterate_checked_rows(batches))
            return iter([shard] if any(map(len, shard.values())) else [])

        if not size:
            return self.parallelize([build_frames([])])
        shard_count = compute_shard_count(size)
        shuffled = partitioned.where(partition >= 0).repartition(shard_count, partition)
        return SparkShards(self, shuffled, load, shard_count)

    def to_spark_frame(
        self, shards: Shards[Iterable[pl.DataFrame]], empty_frame: pl.DataFrame
    ) -> Any:
        """Return `shards` as a DataFrame with the schema of `empty_frame`, named c0, c1, ..."""
        names, oldest = [f"c{index}" for index in range(empty_frame.width)], pl.CompatLevel.oldest()
        columns = empty_frame.rename(dict(zip(empty_frame.columns, names, strict=True)))
        schema = from_arrow_schema(columns.to_arrow(compat_level=oldest).schema, True)
        arrow_schema = to_arrow_schema(schema, timezone="UTC")

        def to_batches(chunks: Iterable[pl.DataFrame]) -> Batches:
            for chunk in chunks:
                chunk = chunk.rename(dict(zip(chunk.columns, names, strict=True)))
                yield from chunk.to_arrow(compat_level=oldest).cast(arrow_schema).to_batches(50_000)

        spark_shards = _as_spark_shards(shards)
        return spark_shards.frame.mapInArrow(spark_shards.build_task(to_batches), schema)

    @contextmanager
    def override_setting(self, name: str, value: str) -> Iterator[None]:
        """Set the session's option `name` to `value`, and restore it on exit."""
        previous = self.session.conf.get(name, None)
        self.session.conf.set(name, value)
        try:
            yield
        finally:
            if previous is None:
                self.session.conf.unset(name)
            else:
                self.session.conf.set(name, previous)

    def persist_frame(self, frame: Any) -> Any:
        """Persist `frame` on the executors' disks until the run ends."""
        self.persisted_frames.append(frame.persist(StorageLevel.DISK_ONLY))
        return self.persisted_frames[-1]

    def collect_frame(self, frame: Any) -> pa.Table:
        """Collect `frame` to the driver. All data reaches the driver through this method."""
        self.progress("waiting for Spark")
        with translate_spark_errors():
            return frame.toArrow()


@dataclass(frozen=True)
class SparkShards[T](Shards[T]):
    """A DataFrame, and the function that loads shards from a partition's batches."""

    engine: SparkEngine
    frame: Any
    load: Callable[[Batches], Iterator[T]]
    count: int  # an upper bound, or any number above 1 if unknown

    def __len__(self) -> int:
        return self.count

    def map[U](self, function: Callable[[T], U]) -> SparkShards[U]:
        load = self.load  # `self` holds a DataFrame, which cannot be sent to executors
        return SparkShards(self.engine, self.frame, lambda b: map(function, load(b)), self.count)

    def persist(self) -> SparkShards[T]:
        frame = self.engine.persist_frame(self.emit_rows(_pickle_to_rows))
        return replace(self, frame=frame, load=_unpickle_rows)

    def collect[U](self, function: Callable[[T], U]) -> Iterator[U]:
        rows = self.engine.collect_frame(self.map(function).emit_rows(_pickle_to_rows))
        return _unpickle_rows(iter(rows.to_batches()))

    def emit_rows(self, emit: Callable[[T], Iterable[list[Row]]]) -> Any:
        """Return a DataFrame of the rows that `emit` produces from each shard.

        An `UnseatError` is returned as a row, since Spark would retry the task and then wrap the
        error.
        """
        task = self.build_task(lambda shard: map(_build_record_batch, filter(None, emit(shard))))

        def run_guarded(batches: Batches) -> Batches:
            try:
                yield from task(batches)
            except UnseatError as error:
                yield _build_record_batch([(ERROR_MARKER, "", 0, pickle.dumps(error))])

        return self.frame.mapInArrow(run_guarded, SCHEMA)

    def build_task(
        self, emit: Callable[[T], Iterable[pa.RecordBatch]]
    ) -> Callable[[Batches], Batches]:
        """Return the function that an executor runs, in the driver's working directory."""
        load, driver_build, working_directory = self.load, _get_build_fingerprint(), Path.cwd()
        for name, module in list(sys.modules.items()):
            if USER_FILE_MODULE.match(name):  # a metric's file is not on the executors
                cloudpickle.register_pickle_by_value(module)  # type: ignore[no-untyped-call]

        def run_task(batches: Batches) -> Batches:
            if _get_build_fingerprint() != driver_build:
                raise InputError(
                    f"An executor has {_get_build_fingerprint()[0]}, and the driver "
                    f"{driver_build[0]}. Install the same builds on both."
                )
            with chdir(working_directory) if working_directory.is_dir() else nullcontext():
                for shard in load(batches):
                    yield from emit(shard)

        return run_task


@contextmanager
def open_spark_engine(
    session: Any, progress: Progress, database: DatabaseUrl = None
) -> Iterator[SparkEngine]:
    """Yield the engine of a session, by default the active or configured one, or a local one."""
    with translate_spark_errors(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*pandas", FutureWarning)  # pandas is not used
        session = session or SparkSession.getActiveSession() or _start_session()
        engine = SparkEngine(session, progress, database=database)
        try:
            with engine.override_setting(RETRY_ON_CHECKSUM_MISMATCH, "false"):
                yield engine
        finally:
            for frame in reversed(engine.persisted_frames):
                with suppress(PySparkException, Py4JError, OSError):
                    frame.unpersist()


@contextmanager
def translate_spark_errors() -> Iterator[None]:
    """Translate Spark's exceptions into unseat's, without the Java stack trace."""
    try:
        yield
    except (PySparkException, Py4JError, pickle.PicklingError) as error:
        message = str(error).strip()
        causes = re.findall(
            r"^\s*(?:Caused by: |: )?([\w.]+(?:Error|Exception): .+)", message, re.M
        )
        cause = (causes[-1] if causes else message.partition("\n")[0])[:500]
        if "SPARK_JOB_CANCELLED" in message:  # PySpark reports Ctrl-C this way
            raise KeyboardInterrupt from error
        if "JAVA_GATEWAY_EXITED" in cause:
            raise InputError(
                "Spark did not start. It needs Java 17 or later, on the path or in JAVA_HOME."
            ) from error
        if "No module named" in cause:
            raise InputError(
                f"An executor failed: {cause}. Install unseat[spark] there, and point "
                "PYSPARK_PYTHON at that Python."
            ) from error
        error_type = InputError if isinstance(error, AnalysisException) else UserCodeError
        raise error_type(f"Spark failed: {cause}") from error


def compute_shard_count(size: int) -> int:
    """Return the shard count for `size` bytes."""
    return min(size // partitions.SHARD_BYTES + 1, PARTITION_COUNT)


def _start_session() -> Any:
    builder = SparkSession.builder
    defaults = Path(os.environ.get("SPARK_HOME", os.devnull), "conf", "spark-defaults.conf")
    if not (any(map(os.environ.get, SPARK_ENVIRONMENT_VARIABLES)) or defaults.is_file()):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        progress_config = {"spark.ui.showConsoleProgress": str(sys.stderr.isatty()).lower()}
        builder = builder.config(map={**LOCAL_MODE, **progress_config})
    return builder.getOrCreate()


@cache
def _get_build_fingerprint() -> tuple[str, list[int]]:
    """Return versions and sample hashes. Partitioning needs the same hash on every machine."""
    hashes = [pl.Series([value]).hash()[0] for value in ("a key of some length", 7)]
    return f"unseat {version('unseat')} with Polars {pl.__version__}", hashes


def _as_spark_shards[U](shards: Shards[U]) -> SparkShards[U]:
    assert isinstance(shards, SparkShards)
    return shards


def _emit_partitions(name: str, key: str, is_uniform: bool, rows: Any) -> Iterator[list[Row]]:
    for batch in partitions.coalesce_chunks(partitions.iterate_chunks(rows)):
        yield [(EMPTY_FRAME_MARKER, name, 0, partitions.serialize_frame(batch.clear()))]
        chunks = partitions.serialize_partitions(batch, key, PARTITION_COUNT, is_uniform)
        yield [(chunk.partition_index, name, chunk.size, chunk.payload) for chunk in chunks]


def _pickle_to_rows(value: object) -> Iterator[list[Row]]:
    content = pickle.dumps(value, -1)
    for start in range(0, len(content), CELL_BYTES):
        yield [(VALUE_MARKER, "", 0, content[start : start + CELL_BYTES])]


def _unpickle_rows(batches: Batches) -> Iterator[Any]:
    content = b"".join(row[-1] for row in _iterate_checked_rows(batches))
    stream = io.BytesIO(content)
    while stream.tell() < len(content):
        yield pickle.load(stream)


def _build_record_batch(rows: list[Row]) -> pa.RecordBatch:
    arrow_types = pa.int64(), pa.string(), pa.int64(), pa.binary()
    columns = list(map(pa.array, zip(*rows, strict=True), arrow_types, strict=True))
    return pa.record_batch(columns, ["partition_index", "stream", "size", "payload"])


def _iterate_checked_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    """Yield the rows of `batches`, and raise any error that is encoded in one."""
    for batch in batches:
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            if row[0] == ERROR_MARKER:
                raise pickle.loads(row[-1])
            yield row
