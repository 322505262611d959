"""A split test with exposures as a Polars join and group-by, followed by tea-tasting.

Usage: exposures_peer.py EVENTS EXPOSURES. It prints each gap and interval.
"""

import sys
from datetime import timedelta

import polars as pl
import tea_tasting as tea


def main(events_path, exposures_path):
    events, time = pl.scan_parquet(events_path), pl.col("timestamp")
    window_start = events.select(time.max()).collect().item() - timedelta(days=7)
    exposures = pl.scan_parquet(exposures_path).group_by("user_id", "arm").agg(exposed=time.min())
    totals = (
        events.join(exposures, "user_id")
        .filter(time >= pl.col("exposed"))
        .group_by("user_id")
        .agg(
            *((pl.col("signal") == s).sum().alias(s) for s in ("view", "click", "complete")),
            last=time.max(),
        )
    )
    returned = (pl.col("exposed") < window_start) & (pl.col("last") >= window_start)
    users = exposures.join(totals, "user_id", "left").with_columns(returned=returned.cast(int))
    metrics = {
        "ctr": tea.RatioOfMeans("click", "view"),
        "completion_rate": tea.RatioOfMeans("complete", "view"),
        "return_rate": tea.Mean("returned"),
    }
    experiment = tea.Experiment(**metrics, sample_ratio=tea.SampleRatio(), variant="arm")
    results = experiment.analyze(users.fill_null(0).collect(), control="control")
    for result in (results[metric] for metric in metrics):
        print(result.effect_size, result.effect_size_ci_lower, result.effect_size_ci_upper)


if __name__ == "__main__":
    main(*sys.argv[1:])
