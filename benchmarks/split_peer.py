"""A split test as a Polars group-by followed by tea-tasting. It prints each gap and interval.

Usage: split_peer.py TABLE [ARM CONTROL [SLICE]]
"""

import sys
from datetime import timedelta

import polars as pl
import tea_tasting as tea


def aggregate_by_user(events, attributes):
    return_window_start = events.select(pl.col("timestamp").max()).collect().item() - timedelta(
        days=7
    )
    signals = "view", "click", "complete"
    users = events.group_by("user_id").agg(
        pl.col(attributes).first(),
        *((pl.col("signal") == signal).sum().alias(signal) for signal in signals),
        first=pl.col("timestamp").min(),
        last=pl.col("timestamp").max(),
    )
    returned = (pl.col("first") < return_window_start) & (pl.col("last") >= return_window_start)
    return users.with_columns(returned=returned.cast(int))


def main(path, arm="arm", control="control", *slice_columns):
    is_parquet = path.endswith(".parquet")
    rows = pl.scan_parquet(path) if is_parquet else pl.read_csv(path, try_parse_dates=True).lazy()
    metrics = {"revenue": tea.Mean("revenue")}
    if "signal" in rows.collect_schema():
        rows = aggregate_by_user(rows, [arm, *slice_columns])
        metrics = {
            "ctr": tea.RatioOfMeans("click", "view"),
            "completion_rate": tea.RatioOfMeans("complete", "view"),
            "return_rate": tea.Mean("returned"),
        }
    experiment = tea.Experiment(**metrics, sample_ratio=tea.SampleRatio(), variant=arm)
    users = rows.collect()
    for subset in (users, *(users.partition_by(slice_columns) if slice_columns else ())):
        if subset[arm].value_counts()["count"].min() < 2 or subset[arm].n_unique() < 2:
            continue
        by_arm = experiment.analyze(subset, control=control, all_variants=True).values()
        for result in (results[metric] for metric in metrics for results in by_arm):
            print(result.effect_size, result.effect_size_ci_lower, result.effect_size_ci_upper)


if __name__ == "__main__":
    main(*sys.argv[1:])
