"""A simulated shop search, in which a re-ranker helps on desktop and hurts on mobile."""

from itertools import product

import numpy as np
import polars as pl

QUERY_COUNT, USER_COUNT, CANDIDATE_COUNT = 1_200, 400, 20
MOBILE_SHARE = 0.25
MODIFIERS = [
    "oak",
    "steel",
    "folding",
    "small",
    "corner",
    "white",
    "tall",
    "round",
    "garden",
    "kids",
]
PRODUCTS = ["desk", "lamp", "shelf", "chair", "table", "mirror", "bench", "rug", "bed", "stool"]


def generate_search_files() -> dict[str, str]:
    """Return the champion's run, the challenger's, the labels and the queries, by file name."""
    rng = np.random.default_rng(7)
    user = rng.integers(0, USER_COUNT, QUERY_COUNT)
    is_mobile = (rng.random(USER_COUNT) < MOBILE_SHARE)[user]
    queries = pl.DataFrame(
        {
            "query_id": [f"q{index:04}" for index in range(QUERY_COUNT)],
            "query": rng.choice(
                [" ".join(words) for words in product(MODIFIERS, PRODUCTS)], QUERY_COUNT
            ),
            "user_id": [f"u{index:03}" for index in user],
            "device": np.where(is_mobile, "mobile", "desktop"),
            "searches": rng.geometric(0.3, QUERY_COUNT),
        }
    )
    shape = (QUERY_COUNT, CANDIDATE_COUNT)
    label = rng.choice(4, shape, p=[0.7, 0.15, 0.1, 0.05])
    item = rng.integers(0, 9_000, (QUERY_COUNT, 1)) + 37 * np.arange(CANDIDATE_COUNT)
    pairs = queries["query_id"].gather(np.arange(item.size) // CANDIDATE_COUNT).to_frame()
    pairs = pairs.with_columns(
        unused=pl.lit("Q0"), item=pl.format("sku{}", pl.Series(item.ravel()))
    )

    shared_noise = rng.normal(size=shape)
    label_weights = {"bm25": np.full(QUERY_COUNT, 0.6), "reranker": np.where(is_mobile, 0.48, 0.78)}
    tables = {}
    for name, label_weight in label_weights.items():
        score = label_weight[:, None] * label + shared_noise + 0.5 * rng.normal(size=shape)
        rank = (-score).argsort(axis=1).argsort(axis=1) + 1
        run = pairs.with_columns(rank=rank.ravel(), score=score.ravel(), tag=pl.lit("simulated"))
        tables[f"{name}.run"] = run.sort("query_id", "rank")
    tables["qrels.txt"] = pairs.with_columns(label=label.ravel())
    files = {
        name: table.write_csv(separator=" ", include_header=False, float_precision=4)
        for name, table in tables.items()
    }
    return {**files, "queries.csv": queries.write_csv()}
