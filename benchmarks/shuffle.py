"""The spill shuffle against Polars' partitioned sink and DuckDB's partitioned COPY.

Each implementation takes a stream of simulated frames, writes hash partitions to TMPDIR, and reads
them back as Polars frames, in its own process. The CPU time of generating the input is subtracted.

    .venv/bin/python benchmarks/shuffle.py [ROW_COUNT]
"""

import os
import subprocess
import sys
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source
lazy import duckdb
lazy import pyarrow as pa

lazy from unseat.execution.embedded import EmbeddedEngine

PEERS_PYTHON = Path(__file__).parents[1] / ".venv-peers/bin/python"
KEY = "query_id"
CHUNK_ROWS = 250_000
PARTITION_COUNT = 256  # as in unseat.execution.embedded
SHARD_ROWS = 1_100_000  # about unseat.execution.partitions.SHARD_BYTES


def generate_chunks(row_count):
    rng = np.random.default_rng(0)
    for start in range(0, row_count, CHUNK_ROWS):
        size = min(CHUNK_ROWS, row_count - start)
        yield pl.DataFrame(
            {
                KEY: pl.Series(rng.integers(10**6, size=size)).cast(pl.String),
                "item_id": pl.Series(rng.integers(10**7, size=size)).cast(pl.String),
                "score": rng.random(size),
                "row": np.arange(start, start + size),
            }
        )


def read_shards(directory, read_files, row_count):
    group_size = max(1, PARTITION_COUNT * SHARD_ROWS // row_count)
    for partitions in batched(sorted(directory.iterdir()), group_size, strict=False):
        paths = [path for partition in partitions for path in sorted(partition.iterdir())]
        yield read_files(paths, hive_partitioning=False).collect().rechunk()


def shuffle_with_unseat(chunks, *_):
    return (shard["rows"] for shard in EmbeddedEngine().spill_streams(KEY, {"rows": chunks}))


def shuffle_with_polars(chunks, directory, row_count):
    rows = register_io_source(lambda *_: chunks, schema=next(generate_chunks(1)).schema)
    key = (pl.col(KEY).hash() % PARTITION_COUNT).alias("part")
    rows.sink_ipc(pl.PartitionBy(directory, key=key, include_key=False), mkdir=True)
    return read_shards(directory, pl.scan_ipc, row_count)


def shuffle_with_duckdb(chunks, directory, row_count):
    batches = (batch for chunk in chunks for batch in chunk.to_arrow().to_batches())
    reader = pa.RecordBatchReader.from_batches(next(generate_chunks(1)).to_arrow().schema, batches)
    with duckdb.connect() as connection:
        connection.register("chunks", reader)
        connection.execute(f"SET partitioned_write_max_open_files = {PARTITION_COUNT}")
        connection.execute(
            f"COPY (SELECT *, hash({KEY}) % {PARTITION_COUNT} AS part FROM chunks) "
            f"TO '{directory}' (FORMAT parquet, COMPRESSION uncompressed, PARTITION_BY part)"
        )
    return read_shards(directory, pl.scan_parquet, row_count)


IMPLEMENTATIONS = {
    "input": lambda chunks, *_: chunks,
    "unseat": shuffle_with_unseat,
    "polars": shuffle_with_polars,
    "duckdb": shuffle_with_duckdb,
}


def run_implementation(name, row_count):
    with TemporaryDirectory() as directory:
        shards = IMPLEMENTATIONS[name](
            generate_chunks(row_count), Path(directory, "partitions"), row_count
        )
        assert sum(shard["row"].sum() for shard in shards) == row_count * (row_count - 1) // 2


def measure_process(name, row_count):
    """Return the CPU seconds and peak resident megabytes of one implementation."""
    python = PEERS_PYTHON if name == "duckdb" else sys.executable
    with subprocess.Popen([python, __file__, str(row_count), name]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed with exit code {os.waitstatus_to_exitcode(status)}.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(row_count=10_000_000, name=None):
    if name:
        run_implementation(name, int(row_count))
        return
    input_seconds, input_megabytes = measure_process("input", row_count)
    print(f"{int(row_count):,} rows. Input: {input_seconds:.2f} CPU s, {input_megabytes:,.0f} MB")
    for name in ("unseat", "polars", "duckdb"):
        seconds, megabytes = measure_process(name, row_count)
        print(f"{name}: {seconds - input_seconds:.2f} CPU s, peak {megabytes:,.0f} MB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
