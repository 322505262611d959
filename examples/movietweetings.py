"""Replay the feed's profiles and the baselines on MovieTweetings, by Simon Dooms.

Usage: python examples/movietweetings.py DIRECTORY, with ratings.dat and movies.dat (or .gz).
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import unseat

WINDOW = {"start": "2013-08-18", "end": "2013-09-01"}
MODELS = ["chronological", "personalized", "popular", "trending"]


def read_table(directory, name, columns):
    """Read a `::`-delimited file. Ids stay strings, with their leading zeros."""
    (path,) = Path(directory).glob(f"{name}.dat*")
    lines = pl.read_csv(path, has_header=False, separator="\0", quote_char=None).to_series()
    return lines.str.split("::").list.to_struct(fields=columns).struct.unnest()


def run_replay(directory, workspace, *models):
    log = read_table(directory, "ratings", ["user_id", "item_id", "rating", "timestamp"])
    movies = read_table(directory, "movies", ["item_id", "title", "tags"])
    options = {"workspace": workspace}
    unseat.window.cut(
        "august", log=log, catalogue=movies, sample=0.5, reason="example", **WINDOW, **options
    )
    metrics = ["ndcg@10", "recall@10"]
    return unseat.replay(*models, window="august", metrics=metrics, refresh="1h", **options)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        print(run_replay(sys.argv[1], temporary_directory, *MODELS))
