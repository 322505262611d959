"""A simulated query log with users and no session ids, whose true visits are known."""

from datetime import timedelta

import numpy as np
import polars as pl

from tests.support.replays import T0


def simulate_visits(user_count=60, seed=0):
    """Return a visit per user on each of twelve days, with three searches 20 minutes apart.

    The third search repeats the first. Every tenth user is anonymous. `visit` is the true session.
    """
    rng, rows = np.random.default_rng(seed), []
    for visit in range(12 * user_count):
        day, user = divmod(visit, user_count)
        start = T0 + timedelta(days=day, seconds=int(rng.integers(3_600, 72_000)))
        first, second = (f"query {number}" for number in rng.choice(200, 2, replace=False))
        rows += [
            (start + timedelta(minutes=20 * index), f"u{user}" if user % 10 else None, query, visit)
            for index, query in enumerate([first, second, first])
        ]
    return pl.DataFrame(rows, ["timestamp", "user_id", "query", "visit"], orient="row")
