"""Simulated inputs for the benchmarks, seeded and written once."""

import pickle
from collections import defaultdict
from pathlib import Path
from uuid import UUID

import numpy as np
import polars as pl

MODELS = {"champion": 1.0, "challenger": 1.1}  # how strongly each model's score follows the label
DAY = 86_400_000_000  # microseconds
WINDOW = (20_000 * DAY, 20_007 * DAY)
SUGGESTERS = """
import gc, pathlib, pickle
gc.disable()
OLD, NEW = pickle.loads(pathlib.Path(__file__).with_suffix(".pickle").read_bytes())
gc.freeze()
gc.enable()
def champion(prefix): return OLD.get(prefix, [])
def challenger(prefix): return NEW.get(prefix, [])
"""


def write_trec_runs(directory: Path, queries: int, depth: int, labelled: int) -> None:
    """Write two runs, best first as engines write them, with `labelled` labels per query."""
    rng = np.random.default_rng(0)
    rows = queries * depth
    position = np.tile(np.arange(depth), queries)
    pool = pl.DataFrame(
        {
            "query": np.repeat(rng.choice(1_200_000, queries, replace=False), depth),
            "item": (np.repeat(rng.integers(0, 8_000_000, queries), depth) + position * 7_919)
            % 8_841_823,
            "label": np.where(position == 0, 1, rng.integers(0, 4, rows) * (position < labelled)),
        }
    )
    labels = pool.filter(position < labelled).select("query", pl.lit(0), "item", "label")
    labels.write_csv(directory / "qrels.txt", separator=" ", include_header=False)
    for model, signal_strength in MODELS.items():
        score = (
            12 + 2.5 * signal_strength * np.sqrt(pool["label"].to_numpy()) + rng.normal(size=rows)
        )
        order = np.lexsort((-score, np.arange(rows) // depth))
        run = pool.with_columns(score=score)[order].select(
            "query",
            pl.lit("Q0"),
            "item",
            pl.Series("rank", position + 1),
            "score",
            tag=pl.lit("run"),
        )
        run.write_csv(
            directory / f"{model}.run", separator=" ", include_header=False, float_precision=6
        )


def simulate_lists(lists: int) -> pl.DataFrame:
    """Return lists of 3 to 37 items with text ids, a label and a score column per model."""
    rng = np.random.default_rng(1)
    sizes = rng.integers(3, 38, lists)
    query = np.repeat(np.arange(lists), sizes)
    position = np.arange(len(query)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    label = rng.choice(4, len(query), p=[0.8, 0.1, 0.06, 0.04])
    return pl.DataFrame(
        {
            "query_id": query,
            "item_id": (rng.integers(0, 2_000_000, lists)[query] + position * 7_919) % 2_000_003,
            "label": label,
            **{
                m: signal_strength * label / 2 + rng.normal(size=len(query))
                for m, signal_strength in MODELS.items()
            },
        }
    ).with_columns(query_id=pl.format("q{}", "query_id"), item_id=pl.format("item-{}", "item_id"))


def write_query_log(directory: Path, queries: int) -> None:
    """Write three weeks of a million sessions each, and two suggesters backed by dictionaries.

    Popularity follows Zipf's law, and a fifth of the queries first appear as the weeks go by. The
    champion was trained on the first week, and the challenger on all three.
    """
    rng = np.random.default_rng(3)
    sessions, letters = 3_000_000, np.array(list("etaoinshrdlcumwfgypbvk"))
    letter_weights = 1 / np.arange(3, len(letters) + 3)
    words = [
        "".join(rng.choice(letters, n, p=letter_weights / letter_weights.sum()))
        for n in rng.integers(3, 9, 8_000)
    ]
    texts = (
        " ".join(words[w] for w in rng.integers(0, len(words), n))
        for n in rng.choice([1, 2, 3], 2 * queries, p=[0.1, 0.6, 0.3])
    )
    vocabulary = pl.Series(list(dict.fromkeys(texts))[:queries])
    time = np.sort(rng.integers(WINDOW[0] - 7 * DAY, WINDOW[1] + 7 * DAY, sessions))
    zipf = 1 / np.arange(1, queries + 1)
    query = rng.choice(queries, sessions, p=zipf / zipf.sum())
    first_seen_at = np.where(rng.random(queries) < 0.2, rng.choice(time, queries), 0)
    query = np.where(
        first_seen_at[query] > time,
        rng.choice(np.flatnonzero(first_seen_at == 0)[:1_000], sessions),
        query,
    )
    log = pl.DataFrame({"timestamp": time, "query": vocabulary.gather(query)}).select(
        pl.format("session-{}", pl.int_range(sessions)).alias("session_id"),
        pl.col("timestamp").cast(pl.Datetime("us", "UTC")),
        "query",
    )
    log.write_parquet(directory / "log.parquet")

    models = []
    for training in (log.filter(time < WINDOW[0]), log):
        lists = defaultdict(list)
        for text, _ in (
            training["query"].value_counts().sort("count", "query", descending=True).rows()
        ):
            for length in range(1, len(text) + 1):
                if len(top := lists[text[:length]]) < 20:
                    top.append(text)
        models.append(dict(lists))
    (directory / "suggesters.pickle").write_bytes(pickle.dumps(models))
    (directory / "suggesters.py").write_text(SUGGESTERS)


def write_events(directory: Path, uuids: bool) -> None:
    """Write four weeks of events sorted by time: 50 million, from 2 million skewed users."""
    rng, users, parts, size = np.random.default_rng(4), 2_000_000, 10, 5_000_000
    ids = pl.Series(rng.choice(10**9, users, replace=False))
    if uuids:
        ids = pl.Series([str(UUID(bytes=rng.bytes(16))) for _ in range(users)])
    activity, treated = rng.lognormal(0, 1, users), rng.integers(0, 2, users)
    frames = []
    for part in range(parts):
        user = rng.permutation(
            np.repeat(np.arange(users), rng.multinomial(size, activity / activity.sum()))
        )
        draw = rng.random(size) / (1 + 0.02 * treated[user])
        time = WINDOW[0] + ((part + np.sort(rng.random(size))) * 28 * DAY / parts).astype(int)
        columns = {
            "user_id": ids.gather(user),
            "timestamp": pl.Series(time).cast(pl.Datetime("us", "UTC")),
            "signal": pl.Series(["complete", "click", "view"]).gather(
                np.digitize(draw, [0.04, 0.15])
            ),
            "arm": pl.Series(["control", "treatment"]).gather(treated[user]),
        }
        frames.append(pl.DataFrame(columns))
    pl.concat(frames).write_parquet(directory / "events.parquet")


def write_exposures(directory: Path, events_path: Path) -> None:
    """Write the events without arms, and an exposure in the first two weeks for 90% of users."""
    rng, events = np.random.default_rng(6), pl.scan_parquet(events_path)
    users = events.select("user_id", "arm").unique().sort("user_id").collect()
    users = users.filter(rng.random(users.height) < 0.9)
    time = pl.Series(WINDOW[0] + rng.integers(14 * DAY, size=users.height))
    exposures = users.with_columns(timestamp=time.cast(pl.Datetime("us", "UTC")))
    exposures.sort("timestamp").write_parquet(directory / "exposures.parquet")
    events.drop("arm").sink_parquet(directory / "events.parquet")


def write_predictions(directory, users, rows=10_000_000):
    """Write two classifiers' scores. With `users`, add user ids and round the scores into ties."""
    rng = np.random.default_rng(9)
    label = rng.random(rows) < 0.1
    shared = rng.normal(size=rows)
    scores = {
        name: 1 / (1 + np.exp(2 - signal_strength * label - shared - 0.5 * rng.normal(size=rows)))
        for name, signal_strength in (("champion", 1.0), ("challenger", 1.05))
    }
    frame = pl.DataFrame({"label": label, **scores})
    if users:
        user = pl.format("user-{}", pl.Series(rng.integers(users, size=rows)))
        frame = frame.with_columns(pl.col(list(scores)).round(3), user_id=user)
    frame.write_parquet(directory / "rows.parquet")
