"""scikit-learn's two values of AUC, with no interval. It prints their gap."""

import sys

import polars as pl
from sklearn.metrics import roc_auc_score

rows = pl.read_parquet(
    sys.argv[1], columns=["label", *(sys.argv[2:] or ["champion", "challenger"])]
)
label, *scores = (column.to_numpy() for column in rows)
champion, challenger = (roc_auc_score(label, score) for score in scores)
print(challenger - champion)
