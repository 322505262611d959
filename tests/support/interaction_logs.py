"""Simulated logs of users, items and times."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

START, HOUR = datetime(2026, 1, 5, tzinfo=UTC), timedelta(hours=1)


def simulate_interactions(signals=("click",), rows=900):
    rng = np.random.default_rng(4)
    hours = np.sort(rng.uniform(-96, 48, rows))
    items = (hours + 96) // 4 - rng.geometric(0.3, rows) + 20
    return pl.DataFrame(
        {
            "user_id": [f"u{user}" for user in rng.integers(40, size=rows)],
            "item_id": [f"{'Aa'[int(item) % 2]}{int(item) // 2:03}" for item in items],
            "timestamp": [(START + hour * HOUR).replace(microsecond=0) for hour in hours],
            "signal": rng.choice(signals, rows),
        }
    )
