"""Simulated logs of mirrored traffic."""

import numpy as np
import polars as pl

RNG = np.random.default_rng


def simulate_mirrored_log(request_count=4_000, latency_factor=1.0):
    """Return a log of both models, at 100 requests a second."""
    rng = RNG(2)
    shared = {
        "request_id": np.arange(request_count),
        "timestamp": 1_767_225_600 + np.arange(request_count) / 100,
        "device": np.where(np.arange(request_count) % 2, "web", "mobile"),
        "status": 200,
    }
    return pl.concat(
        pl.DataFrame(shared).with_columns(
            model=pl.lit(name), latency_ms=rng.gamma(4, 5 * factor, request_count)
        )
        for name, factor in (("champion", 1), ("challenger", latency_factor))
    )
