"""Small simulated inputs, and helpers that compare them and read the results."""

from pathlib import Path

import numpy as np
import polars as pl

import unseat


def write_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def compute_metric(metric, results, labels):
    """Return a metric's value for one list."""
    run = {"q": results}
    return unseat.compare(run, run, labels={"q": labels}, metrics=metric).results[0].champion


def make_run(ranks, depth=10):
    """Return a run in which query i has its one relevant item at ranks[i]; None omits the query."""
    return {
        f"q{query}": [
            "hit" if position == rank else f"x{position}" for position in range(1, depth + 1)
        ]
        for query, rank in enumerate(ranks)
        if rank
    }


def make_labels(queries):
    return {f"q{query}": {"hit": 1} for query in range(queries)}


def compare_ranks(champion, *challengers, **options):
    runs = map(make_run, (champion, *challengers))
    return unseat.compare(*runs, labels=make_labels(len(champion)), **{"metrics": "mrr", **options})


def simulate_scored_table(queries=40, seed=0):
    """Return ragged lists with graded labels, and scores that often tie."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 15, queries)
    query = np.repeat(np.arange(queries), sizes)
    label = rng.choice(4, len(query), p=[0.5, 0.2, 0.2, 0.1])
    return pl.DataFrame(
        {
            "query_id": [f"q{index}" for index in query],
            "item_id": [f"d{item}" for size in sizes for item in rng.permutation(30)[:size]],
            "label": label,
            "old": (0.3 * label + rng.normal(size=len(query))).round(1),
            "new": (0.9 * label + rng.normal(size=len(query))).round(1),
        }
    )


def select_run(rows, model):
    return rows.select("query_id", "item_id", score=model)


def select_labels(rows):
    return rows.select("query_id", "item_id", "label")


def to_nested_dict(rows):
    lists = {}
    for query, item, value in rows.iter_rows():
        lists.setdefault(query, {})[item] = value
    return lists


def list_estimates(record):
    return [(r.metric, r.units, r.champion, r.challenger, r.low, r.high) for r in record.results]


def get_check(record, name):
    return next(check for check in record.checks if check.name == name)


def get_statuses(record):
    return {check.name: check.status for check in record.checks}


def get_overall_result(record, metric):
    return next(r for r in record.results if r.metric == metric and not r.slice)
