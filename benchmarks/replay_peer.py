"""A replay as a plain Python loop: every keystroke of every session, for each of two models.

It prints the gap in mrr@10 and its t interval.
Usage: replay_peer.py LOG HOLDOUT FROM TO [DIRECTORY]. Times are epoch microseconds. The models
are those of suggesters.py in DIRECTORY, or else popular and trending.
"""

import sys
from collections import defaultdict

import numpy as np
import polars as pl
from inputs import DAY

K, HALF_LIFE = 10, 7 * DAY


def fit_baseline(history, half_life):
    """Return the top K completions of every prefix, from a list of (time, query)."""
    scores = defaultdict(float)
    for time, query in history:
        scores[query] += 2 ** ((time - history[-1][0]) / half_life) if half_life else 1
    lists = defaultdict(list)
    for query in sorted(scores, key=lambda query: (scores[query], query), reverse=True):
        for length in range(1, len(query) + 1):
            if len(top := lists[query[:length]]) < K:
                top.append(query)
    return lambda prefix: lists.get(prefix, [])


def main(path, holdout, start, end, directory=None):
    log = (
        pl.read_parquet(path)
        if path.endswith(".parquet")
        else pl.read_csv(path, try_parse_dates=True)
    )
    log = log.with_columns(pl.col("query").str.to_lowercase()).sort("timestamp")
    holdout, window = set(pl.read_parquet(holdout)["session_id"]), range(int(start), int(end))
    first_logged, history, scores, day = {}, [], [], None
    rows = log.select("session_id", pl.col("timestamp").dt.epoch("us"), "query").rows()
    for _, time, query in rows:
        first_logged.setdefault(query, time)
    if directory:
        sys.path.append(directory)
        from suggesters import challenger, champion

        models = champion, challenger
    for session, time, query in rows:
        if not directory and time in window and day != time // DAY:
            day, models = (
                time // DAY,
                [fit_baseline(history, half_life) for half_life in (None, HALF_LIFE)],
            )
        if session not in holdout:
            history.append((time, query))
            continue
        totals = [0.0, 0.0]
        for length in range(1, len(query) + 1):
            for index, model in enumerate(models):
                shown = [s for s in model(query[:length]) if first_logged.get(s, 0) < time][:K]
                if query in shown:
                    totals[index] += 1 / (shown.index(query) + 1)
        scores.append((totals[1] - totals[0]) / len(query))
    gap, half_width = np.mean(scores), 1.96 * np.std(scores, ddof=1) / len(scores) ** 0.5
    print(gap, gap - half_width, gap + half_width)


if __name__ == "__main__":
    main(*sys.argv[1:])
