"""Time and memory at two sizes, for the table in docs/speed.md. It needs 30 GB of disk.

Usage: python benchmarks/large.py [CASE...] [--spark] [--small]
"""

import sys
import tempfile
from functools import partial

import numpy as np
import polars as pl
from run import DATA, METRICS, ensure_inputs, measure_process

FILE_COUNT = 10


def write_shuffled_lists(directory, rows):
    """Write lists of 20 items. Each file has two items of every query, shuffled."""
    queries = rows // 20
    for file in range(FILE_COUNT):
        rng = np.random.default_rng(file)
        query, item = np.divmod(rng.permutation(2 * queries), 2)
        label = rng.choice(4, len(query), p=[0.8, 0.1, 0.07, 0.03]).astype(np.int8)
        pl.select(
            query_id=pl.format("query-{}", pl.Series(query)),
            item_id=pl.format("item-{}", pl.Series(query % 9_973 * 20 + 2 * file + item)),
            label=pl.Series(label),
            champion=pl.Series(0.5 * label + rng.normal(size=len(query))),
            challenger=pl.Series(0.6 * label + rng.normal(size=len(query))),
        ).write_parquet(directory / f"{file}.parquet")


def write_events(directory, rows):
    """Write two weeks of shuffled events, 100 per user."""
    for file in range(rows // 5_000_000):
        rng = np.random.default_rng(file)
        user = rng.integers(rows // 100, size=5_000_000)
        pl.select(
            user_id=pl.Series(user),
            arm=pl.Series(["control", "treatment"]).gather(user % 2),
            signal=pl.Series(["view"] * 17 + ["click"] * 2 + ["complete"]).gather(
                rng.integers(20, size=len(user))
            ),
            timestamp=pl.from_epoch(
                pl.Series(1_767_225_600 + rng.integers(14 * 86_400, size=len(user)))
            ),
        ).write_parquet(directory / f"{file}.parquet")


def write_requests(directory, rows):
    """Write the events of `write_events`, each with a latency and a device."""
    write_events(directory, rows)
    for number, file in enumerate(sorted(directory.glob("*.parquet"))):
        frame, rng = pl.read_parquet(file), np.random.default_rng(number)
        device = pl.Series(["app", "web", "tablet"]).gather(frame["user_id"] % 3)
        frame.with_columns(
            device=device, latency_ms=rng.lognormal(4, 0.5, len(frame))
        ).write_parquet(file)


def write_searches(directory, rows):
    """Write 91 days of shuffled searches, two per session, from a vocabulary of 300,000."""
    words = pl.format("query {}", pl.int_range(300_000) * 7_919 % 1_000_003)
    for file in range(rows // 5_000_000):
        rng = np.random.default_rng(file)
        session = rng.integers(rows // 2, size=5_000_000)
        session_start = session * 7_919 % (91 * 86_400)
        pl.select(
            session_id=pl.format("session-{}", pl.Series(session)),
            timestamp=pl.from_epoch(
                pl.Series(1_767_225_600 + session_start + rng.integers(60, size=len(session_start)))
            ),
            query=words.gather(rng.zipf(1.2, len(session)) % 300_000),
            device=pl.Series(["app", "web"]).gather(session % 2),
        ).write_parquet(directory / f"{file}.parquet")


COMPARE = f"compare champion challenger {' '.join(METRICS)} --data {{input}}"
WORKSPACE = "--workspace {workspace}"
WEEK = "--from 2026-03-01 --to 2026-03-08 --sample 0.5 --reason benchmark"
# Each case's input writer, larger row count, and commands by title.
CASES = {
    "compare": (write_shuffled_lists, 100_000_000, {"`compare --data`": COMPARE}),
    "labels": (
        write_shuffled_lists,
        100_000_000,
        {"the same, with `--labels`": COMPARE + " --labels {input}"},
    ),
    "split": (write_events, 500_000_000, {"`split`": "split {input}"}),
    "requests": (
        write_requests,
        200_000_000,
        {
            "`split` with a slice, retention and a p95": "split {input} -m ctr -m retention_7 "
            "-m p95(latency_ms) --slice device"
        },
    ),
    "log": (
        write_searches,
        100_000_000,
        {
            "`window cut`": f"window cut w --log {{input}} {WEEK} {WORKSPACE}",
            "`window exclude`": "window exclude --log {input} --out {workspace}.parquet "
            + WORKSPACE,
            "`window audit`": f"window audit {{workspace}}.parquet {WORKSPACE}",
            "`replay`, popular and trending": f"replay popular trending --window w {WORKSPACE}",
        },
    ),
}


def measure_case(name, rows, engine):
    """Return the seconds and megabytes of each of a case's commands."""
    write, _, commands = CASES[name]
    directory = ensure_inputs(f"large-{write.__name__}-{rows}", partial(write, rows=rows))
    measurements = {}
    with tempfile.TemporaryDirectory(dir=DATA) as temporary_directory:
        for title, command in commands.items():
            arguments = [
                word.format(input=directory, workspace=f"{temporary_directory}/w")
                for word in command.split()
            ]
            if not (engine and arguments[0] == "replay"):
                usage = measure_process("-m", "unseat", *arguments, *engine, "--json")
                measurements[title] = usage[:2]
    return measurements


def main(arguments):
    engine = ["--engine", "spark"] if "--spark" in arguments else []
    for name in [argument for argument in arguments if argument[0] != "-"] or CASES:
        row_count = CASES[name][1]
        sizes = [row_count // 10] if "--small" in arguments else [row_count // 10, row_count]
        runs = {rows: measure_case(name, rows, engine) for rows in sizes}
        for title in runs[sizes[0]]:
            cells = (
                f"{n // 10**6}M | {t[title][0]:.1f} s | {t[title][1]:,.0f} MB"
                for n, t in runs.items()
            )
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
