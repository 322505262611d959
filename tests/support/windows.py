"""A simulated log for the tests of `unseat.window`, and helpers for its commands."""

import polars as pl

from tests.support.replays import END, START, simulate_query_log
from unseat import window

LOG = simulate_query_log(sessions=600)
LOG_WITHOUT_IDS = LOG.drop("session_id")
SESSION_START = pl.col("timestamp").min().over("session_id")
IN_WINDOW = SESSION_START.is_between(START, END, closed="left")
CUT_ARGUMENTS = ["--from", "2026-03-05", "--to", "2026-03-09", "--reason", "test"]


def exclude_held_out(log, **options):
    """Return the rows of `log` that `window.exclude` keeps."""
    window.exclude(log=log, out="train.parquet", **options)
    return pl.read_parquet("train.parquet")


def exclude_and_audit(log):
    """Return the rows that `exclude` keeps, and assert that their audit passes."""
    kept = exclude_held_out(log)
    assert window.audit("train.parquet").status == "pass"
    return kept
