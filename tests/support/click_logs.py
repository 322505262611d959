"""Simulated click logs."""

import numpy as np
import polars as pl


def simulate_click_log(requests=6_000, candidates=10, shown=10, seed=0):
    """Return the champion's log, and the true gap in clicks@10 to a less noisy challenger."""
    rng = np.random.default_rng(seed)
    relevance = rng.beta(1, 4, (requests, candidates))
    scores = [relevance + rng.normal(0, noise, relevance.shape) for noise in (0.4, 0.1)]
    old, new = ((-score).argsort(axis=1).argsort(axis=1) + 1 for score in scores)
    true_gap = (relevance * ((new <= 10) / new - (old <= 10) / old)).sum(axis=1).mean()
    log = pl.DataFrame(
        {
            "request_id": np.arange(relevance.size) // candidates,
            "item_id": np.arange(relevance.size) % candidates,
            "position": old.ravel(),
            "click": (rng.random(relevance.shape) < relevance / old).ravel(),
            "old": scores[0].ravel(),
            "new": scores[1].ravel(),
        }
    )
    return log.with_columns(
        pl.when(pl.col("position") <= shown).then(pl.col("position", "click"))
    ), true_gap
