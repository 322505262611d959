"""Time the embedded feed against bare SQLite, and print its table in docs/speed.md."""

import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import unseat
from unseat.feed import store

ITEM_COUNT, SIGNAL_COUNT, CALL_COUNT = 1_000_000, 10_000_000, 2_000
START, DAYS = datetime(2026, 1, 1, tzinfo=UTC), 100
NEWEST = "SELECT id FROM items WHERE created_at <= ? ORDER BY created_at DESC LIMIT 20"


def simulate_tables(share):
    """Return items, and signals on recent ones from users of very unequal activity."""
    rng, span = np.random.default_rng(8), DAYS * 86_400 * 10**6
    item_count, signal_count = int(ITEM_COUNT * share), int(SIGNAL_COUNT * share)
    created = np.sort(rng.integers(span, size=item_count))
    timestamps = np.sort(rng.integers(span, size=signal_count))
    item_lag = (rng.pareto(0.7, signal_count) * 20).clip(max=item_count).astype(int)
    origin = int(START.timestamp() * 1e6)
    item_rows = pl.select(
        item_id=pl.format("item-{}", pl.int_range(item_count)),
        created_at=pl.Series(origin + created).cast(pl.Datetime),
        creator=pl.format("creator-{}", pl.Series(rng.integers(item_count // 50, size=item_count))),
        tags=pl.format(
            "topic-{}|kind-{}", *map(pl.Series, rng.integers(200, size=(2, item_count)))
        ),
    )
    signal_rows = pl.select(
        user_id=pl.format(
            "user-{}", pl.Series((rng.random(signal_count) ** 2 * signal_count / 100).astype(int))
        ),
        item_id=pl.format(
            "item-{}", pl.Series((np.searchsorted(created, timestamps) - 1 - item_lag).clip(0))
        ),
        kind=pl.Series(["view"] * 16 + ["click", "click", "complete", "like"]).gather(
            rng.integers(20, size=signal_count)
        ),
        at=pl.Series(origin + timestamps).cast(pl.Datetime),
    )
    return item_rows, signal_rows


def time_call(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def time_sqlite_load(path, items, signals, indexes):
    """Return the seconds to insert prebuilt tuples into the feed's schema, a commit per table."""
    tables = {
        "items": items.select(pl.col("created_at").dt.epoch(), "item_id", 0, "creator", "tags"),
        "signals": signals.with_columns(pl.col("at").dt.epoch()),
    }
    elapsed = 0
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA cache_size=-65536"
        )
        for definition in [*(f"TABLE {table}" for table in store.TABLES), *indexes]:
            db.execute(f"CREATE {definition}")
        for name, table in tables.items():
            statement = f"INSERT INTO {name} VALUES ({','.join('?' * table.width)})"
            elapsed += time_call(db.executemany, statement, table.rows()) + time_call(db.commit)
    path.unlink()
    return elapsed


def sample_requests(signals, seed):
    """Return users in proportion to their activity, each at a time in the last ten days."""
    days = DAYS - 10 * np.random.default_rng(seed).random(CALL_COUNT)
    users = signals["user_id"].sample(CALL_COUNT, seed=seed)
    return [(user, START + timedelta(days=day)) for user, day in zip(users, days, strict=True)]


def print_row(title, unseat_seconds, peer_seconds, target=""):
    def format_duration(seconds):
        return f"{seconds:.1f} s" if seconds > 0.5 else f"{seconds * 1e6:,.0f} µs"

    durations = " | ".join(map(format_duration, (unseat_seconds, peer_seconds)))
    ratio = unseat_seconds / peer_seconds
    print(f"| {title} | {durations} | {ratio:.2f}x | {target} |", flush=True)


def main(directory):
    print("| Work | unseat | Against | Takes | Target |\n|---|--:|--:|--:|--:|")
    (items, signals), (small_items, small_signals) = simulate_tables(1), simulate_tables(0.1)
    with unseat.Feed(directory / "large") as large, unseat.Feed(directory / "small") as small:
        small.add_items(small_items, progress=False)
        small.add_signals(small_signals, progress=False)
        load_seconds = time_call(large.add_items, items, progress=False)
        load_seconds += time_call(large.add_signals, signals, progress=False)
        indexes = [
            *store.ITEM_INDEXES,
            *(f"INDEX {n} ON {on}" for n, on in store.SIGNAL_INDEXES.items()),
        ]
        baseline_seconds = time_sqlite_load(directory / "bare", items, signals, indexes)
        print_row(
            "bulk loading, against `executemany` with the same indexes",
            load_seconds,
            baseline_seconds,
            "2x",
        )
        baseline_seconds = time_sqlite_load(
            directory / "bare", items, signals, ["INDEX by_user ON signals (user)"]
        )
        print_row("the same, against one index, on the user", load_seconds, baseline_seconds)

        with closing(sqlite3.connect(directory / "large")) as db:
            pairs = []
            for user, now in sample_requests(signals, 1):
                parameters = (round(now.timestamp() * 1e6),)
                db.execute(
                    NEWEST, parameters
                ).fetchall()  # both sides then read from their own caches
                large.retrieve(user, profile="chronological", as_of=now)
                unseat_seconds = time_call(large.retrieve, user, profile="chronological", as_of=now)
                pairs.append(
                    (
                        unseat_seconds,
                        time_call(lambda at: db.execute(NEWEST, at).fetchall(), parameters),
                    )
                )
        print_row("`chronological`, against the bare query", *np.median(pairs, axis=0), "3x")

        medians = [
            statistics.median(
                time_call(feed.retrieve, user, as_of=now) for user, now in sample_requests(log, 2)
            )
            for feed, log in ((large, signals), (small, small_signals))
        ]
        print_row("`personalized`, against itself at a tenth of the size", *medians, "2x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
