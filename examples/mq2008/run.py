"""A linear ranker against LightGBM's LambdaRank, on the five folds of LETOR 4.0's MQ2008.

Usage: python run.py DIRECTORY, which holds S1.txt to S5.txt (or .gz). Each fold trains on three
partitions, stops early on the fourth and is scored on the fifth, so every query is held out once.
"""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import Ridge

import unseat

FEATURES = [f"f{number}" for number in range(1, 47)]


def read_partition(directory, number):
    (path,) = directory.glob(f"S{number}.txt*")
    features, label, query = load_svmlight_file(str(path), n_features=len(FEATURES), query_id=True)
    rows = pl.DataFrame(features.toarray(), FEATURES)
    # Item ids break ties, and the row order is not random, so the ids are shuffled.
    item = np.random.default_rng(number).permutation(len(label))
    return rows.with_columns(query_id=query, item_id=item, label=label)


def build_dataset(rows):
    sizes = rows["query_id"].rle().struct.field("len")
    return lightgbm.Dataset(
        rows[FEATURES].to_numpy(), rows["label"].to_numpy(), group=sizes.to_numpy()
    )


def score_fold(partitions):
    train, validation, test = pl.concat(partitions[:3]), partitions[3], partitions[4]
    linear = Ridge().fit(train[FEATURES].to_numpy(), train["label"].to_numpy())
    settings = {"objective": "lambdarank", "eval_at": 10, "learning_rate": 0.05, "verbose": -1}
    trees = lightgbm.train(
        settings | {"deterministic": True, "num_threads": 1},
        build_dataset(train),
        num_boost_round=1_000,
        valid_sets=[build_dataset(validation)],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    features = test[FEATURES].to_numpy()
    return test.drop(FEATURES).with_columns(
        linear=linear.predict(features), lambdarank=trees.predict(features)
    )


if __name__ == "__main__":
    partitions = [read_partition(Path(sys.argv[1]), number) for number in range(1, 6)]
    rows = pl.concat(score_fold(partitions[fold:] + partitions[:fold]) for fold in range(5))
    print(unseat.compare("linear", "lambdarank", data=rows, metrics=["ndcg@10", "map"]))
