"""An A/B test as `pandas.read_sql`, a group-by and tea-tasting. It prints each gap and interval.

Usage: sql_peer.py QUERY_FILE, with the database in UNSEAT_DATABASE_URL.
"""

import os
import sys
from pathlib import Path

import pandas as pd
import tea_tasting as tea

SIGNALS = ["view", "click", "complete"]


def main(path):
    url = os.environ["UNSEAT_DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:", 1)
    events = pd.read_sql(Path(path).read_text(), url)
    return_window_start = events["timestamp"].max() - pd.Timedelta(days=7)
    events = events.assign(**{signal: events["signal"] == signal for signal in SIGNALS})
    users = events.groupby("user_id").agg(
        arm=("arm", "first"),
        first=("timestamp", "min"),
        last=("timestamp", "max"),
        **{signal: (signal, "sum") for signal in SIGNALS},
    )
    returned = (users["first"] < return_window_start) & (users["last"] >= return_window_start)
    metrics = {
        "ctr": tea.RatioOfMeans("click", "view"),
        "completion_rate": tea.RatioOfMeans("complete", "view"),
        "return_rate": tea.Mean("returned"),
    }
    experiment = tea.Experiment(**metrics, sample_ratio=tea.SampleRatio(), variant="arm")
    results = experiment.analyze(users.assign(returned=returned.astype(int)), control="control")
    for result in map(results.get, metrics):
        print(result.effect_size, result.effect_size_ci_lower, result.effect_size_ci_upper)


if __name__ == "__main__":
    main(*sys.argv[1:])
