"""Peer implementations of the benchmarks, written idiomatically with other libraries.

Each prints a line of gap, low and high per metric, so that both sides can be checked to agree.
"""

import sys
from pathlib import Path

import numpy as np

MEASURES = ["ndcg_cut_10", "map", "recip_rank", "recall_100"]
RESAMPLE_COUNT = 2_000


def compute_bootstrap_intervals(gaps):
    """Return the percentile interval of each row's mean. One draw serves all the metrics."""
    rng = np.random.default_rng(0)
    units = gaps.shape[1]
    means = [
        gaps.take(rng.integers(0, units, units), axis=1).mean(axis=1) for _ in range(RESAMPLE_COUNT)
    ]
    return np.column_stack([gaps.mean(axis=1), *np.quantile(means, [0.025, 0.975], axis=0)])


def print_paired_intervals(qrels, runs, slices=()):
    """Print the overall intervals, and then those of `slices`, each a list of query indices."""
    import pytrec_eval

    evaluator = pytrec_eval.RelevanceEvaluator(qrels, MEASURES)
    champion, *challengers = (
        np.array([[scores[query][measure] for query in qrels] for measure in MEASURES])
        for scores in map(evaluator.evaluate, runs)  # only one run is in memory at a time
    )
    gaps = (np.array(challengers) - champion).swapaxes(0, 1).reshape(-1, len(qrels))
    for subset in (gaps, *(gaps[:, rows] for rows in slices)):
        np.savetxt(sys.stdout, compute_bootstrap_intervals(subset))


def compare_trec_runs(champion, challenger, labels):
    import pytrec_eval

    def parse_file(path, parse):
        with Path(path).open() as file:
            return parse(file)

    runs = (parse_file(path, pytrec_eval.parse_run) for path in (champion, challenger))
    print_paired_intervals(parse_file(labels, pytrec_eval.parse_qrel), runs)


def read_table(path):
    import polars as pl

    return pl.read_parquet(path) if path.endswith(".parquet") else pl.read_csv(path)


def compare_table(path, models="champion challenger", slice_column=None):
    frame = read_table(path)
    queries, items = frame["query_id"].to_list(), frame["item_id"].to_list()

    def to_nested_dict(column):
        lists = {}
        for query, item, value in zip(queries, items, frame[column].to_list(), strict=True):
            lists.setdefault(query, {})[item] = value
        return lists

    slices = []
    if slice_column:
        lists = frame.unique("query_id", maintain_order=True).with_row_index()
        slices = [rows.to_numpy() for rows in lists.group_by(slice_column).agg("index")["index"]]
    print_paired_intervals(to_nested_dict("label"), map(to_nested_dict, models.split()), slices)


def compare_json_lines(champion, challenger, labels):
    import json

    def read_run(path):
        with Path(path).open() as file:
            return {
                line["query_id"]: {item: -float(n) for n, item in enumerate(line["items"])}
                for line in map(json.loads, file)
            }

    qrels = {}
    for query, item, label in read_table(labels).iter_rows():
        qrels.setdefault(query, {})[item] = label
    print_paired_intervals(qrels, map(read_run, (champion, challenger)))


def assign_user(experiment, user):
    """Assign one user, as a loop written from the specification of the hash would."""
    state = 0xCBF29CE484222325
    for byte in experiment.encode() + user.to_bytes(8, "little"):
        state = (state ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        state = (state ^ state >> 33) * multiplier & 0xFFFFFFFFFFFFFFFF
    return "treatment" if (state ^ state >> 33) % 10_000 < 5_000 else "control"


def compare_with_ranx(champion, challenger, labels):
    from ranx import Qrels, Run, compare

    metrics = ["ndcg@10", "map", "mrr", "recall@100"]
    runs = [Run.from_file(path, kind="trec", name=path) for path in (champion, challenger)]
    scores = compare(Qrels.from_file(labels, kind="trec"), runs, metrics).results
    np.savetxt(sys.stdout, [[scores[challenger][m] - scores[champion][m], 0, 0] for m in metrics])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
