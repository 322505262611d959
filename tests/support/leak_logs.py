"""Simulated query logs with popular queries and a long tail, and suggesters trained on them."""

from collections import defaultdict
from datetime import timedelta

import numpy as np
import polars as pl

from tests.support.replays import T0


def simulate_log(seed=0, session_count=4_000, resolution_seconds=1, id_prefix="s"):
    """Return twelve days of sessions with one or two searches, with Zipf-distributed queries."""
    rng = np.random.default_rng(seed)
    sessions = np.repeat(np.arange(session_count), rng.choice([1, 2], session_count, p=[0.7, 0.3]))
    seconds = rng.integers(12 * 86_400, size=session_count)[sessions]
    seconds += 30 * (np.diff(sessions, prepend=-1) == 0)
    ranks = rng.zipf(1.25, len(sessions)) % 1_000_003
    return pl.DataFrame(
        {
            "session_id": [f"{id_prefix}{session}" for session in sessions],
            "timestamp": [T0 + timedelta(seconds=int(s - s % resolution_seconds)) for s in seconds],
            "query": [f"{rank * 7_919 % 1_000_003:x} q" for rank in ranks],
            "app": np.where(sessions % 16, "web", "ios"),
        }
    )


def train_suggester(log, depth=10):
    """Return the most frequent queries for each prefix."""
    suggestions = defaultdict(list)
    for query in log["query"].value_counts().sort("count", "query", descending=True)["query"]:
        for length in range(1, len(query) + 1):
            if len(suggestions[query[:length]]) < depth:
                suggestions[query[:length]].append(query)
    return dict(suggestions)
