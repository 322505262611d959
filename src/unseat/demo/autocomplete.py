"""A simulated query log of eight weeks, with queries that trend temporarily."""

from datetime import UTC, datetime
from itertools import product

import numpy as np
import polars as pl

from unseat.demo.search import MODIFIERS, PRODUCTS

SESSION_COUNT, DAY_COUNT = 30_000, 56
FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
WINDOW = datetime(2026, 1, 22, tzinfo=UTC), datetime(2026, 1, 29, tzinfo=UTC)
QUERY_SUFFIXES = ["", " sale", " set", " cover", " legs", " ideas"]
TREND_DAYS = 6  # how long a query stays near its peak


def generate_autocomplete_files() -> dict[str, str]:
    """Return the log, by file name."""
    log, _ = simulate_query_log()
    return {"log.csv": log.write_csv(datetime_format="%F %T")}


def simulate_query_log(
    seed: int = 11, day_count: int = DAY_COUNT, session_count: int = SESSION_COUNT
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a log of one search per session, and each query's true probability on each day."""
    rng = np.random.default_rng(seed)
    queries = rng.permutation(
        [
            f"{modifier} {product_name}{suffix}"
            for modifier, product_name, suffix in product(MODIFIERS, PRODUCTS, QUERY_SUFFIXES)
        ]
    )
    base_weight = 1 / np.arange(5, len(queries) + 5)
    peak_day = rng.uniform(0, day_count, len(queries))
    peak_weight = rng.pareto(1.5, len(queries)) / 100
    sampled_queries, probabilities = [], []
    day = np.sort(rng.uniform(0, day_count, session_count))
    for today, count in enumerate(np.bincount(day.astype(int))):
        weights = base_weight + peak_weight * np.exp(-(((today - peak_day) / TREND_DAYS) ** 2))
        # A third of the queries do not exist until shortly before their peak.
        weights *= (today > peak_day - TREND_DAYS) | (np.arange(len(queries)) % 3 > 0)
        probabilities.append(weights / weights.sum())
        sampled_queries.append(rng.choice(queries, count, p=probabilities[-1]))
    log = pl.DataFrame(
        {
            "session_id": [f"s{index:05}" for index in range(session_count)],
            "timestamp": (FIRST_DAY.timestamp() + day * 86_400).astype(int),
            "query": np.concatenate(sampled_queries),
            "device": rng.choice(["mobile", "desktop"], session_count, p=[0.6, 0.4]),
        }
    )
    day_starts = int(FIRST_DAY.timestamp()) + np.arange(len(probabilities)) * 86_400
    distribution = pl.DataFrame(
        {
            "timestamp": np.repeat(day_starts, len(queries)),
            "query": np.tile(queries, len(probabilities)),
            "weight": np.concatenate(probabilities),
        }
    )
    timestamp = pl.from_epoch("timestamp").dt.replace_time_zone("UTC")
    return log.with_columns(timestamp), distribution.with_columns(timestamp)


def train_suggester(log: pl.DataFrame) -> pl.DataFrame:
    """Train a suggester: each prefix's ten most searched queries."""
    scores = log.group_by("query").len("score")
    lengths = pl.int_ranges(1, pl.col("query").str.len_chars() + 1)
    rows = (
        scores.with_columns(length=lengths)
        .explode("length")
        .sort("score", "query", descending=True)
    )
    prefix = pl.col("query").str.head("length").alias("prefix")
    return rows.group_by(prefix).agg(items=pl.col("query").head(10)).sort("prefix")
