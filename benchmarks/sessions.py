"""The cost of sessionization in `window cut` and `window exclude`, on a simulated query log.

The baseline is the same commands on the same file, with sessionization disabled, so that each row
is a session. Each command runs in its own process, and is timed after its imports.

    .venv/bin/python benchmarks/sessions.py [ROW_COUNT]
"""

import json
import subprocess
import sys
import time
from contextlib import chdir
from datetime import UTC, datetime
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from unseat import window
from unseat.windows import cutting

FIRST_TIME, DAY_COUNT = datetime(2026, 3, 1, tzinfo=UTC), 28
ROWS_PER_VISIT, ROWS_PER_USER = 3, 20


def simulate_log(row_count):
    rng = np.random.default_rng(0)
    visit_count = row_count // ROWS_PER_VISIT
    visits = rng.integers(visit_count, size=row_count)
    starts = rng.integers(DAY_COUNT * 86_400, size=visit_count)
    rows = pl.DataFrame(
        {
            "seconds": starts[visits] + rng.integers(900, size=row_count),
            "user": rng.integers(row_count // ROWS_PER_USER, size=visit_count)[visits],
            "rank": rng.zipf(1.2, row_count) % 1_000_003,
        }
    )
    return rows.sort("seconds").select(
        timestamp=FIRST_TIME + pl.duration(seconds="seconds"),
        user_id=pl.format("user-{}", "user"),
        query=pl.format("query {}", "rank"),
    )


def time_command(command, mode):
    options = {"log": "log.parquet", "workspace": mode, "progress": False}
    if mode == "baseline":
        read_log = cutting.read_log
        cutting.read_log = lambda table, schema, **_: read_log(table, schema)
        cutting._resolve_session_gap = lambda *_, **__: None
    run_command = getattr(window, command)
    if command == "cut":
        options |= {"name": "w", "reason": "benchmark", "sample": 0.5}
        options |= {"start": "2026-03-15", "end": "2026-03-22"}
    else:
        options["out"] = f"{mode}.parquet"
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    run_command(**options)
    return time.process_time() - cpu_start, time.perf_counter() - wall_start


def run_benchmark(row_count):
    with TemporaryDirectory() as directory, chdir(directory):
        simulate_log(row_count).write_parquet("log.parquet")
        for command in ("cut", "exclude"):
            baseline, sessionized = (
                json.loads(subprocess.check_output([sys.executable, __file__, command, mode]))
                for mode in ("baseline", "sessionized")
            )
            for clock, before, after in zip(("CPU", "wall"), baseline, sessionized, strict=True):
                print(
                    f"{command}, {row_count:,} rows, {clock}: {before:.2f} s, "
                    f"sessionized {after:.2f} s ({after / before - 1:+.0%})"
                )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(time_command(*sys.argv[1:])))
    else:
        run_benchmark(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
