"""Simulated A/B test logs."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

import unseat
from unseat import ExperimentConfig

T0, DAY = datetime(2026, 3, 1, tzinfo=UTC), timedelta(days=1)
CONFIG = ExperimentConfig("exp")


def simulate_event_log(users=400, lift=0.0, seed=0):
    """Return 14 days of simulated events, with arms assigned by `CONFIG`."""
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), rng.integers(1, 20, users))
    arm = unseat.assign_groups(user, CONFIG).astype(str)
    click = rng.random(len(user)) < 0.3 + lift * (arm == "treatment")
    signal = np.where(
        click, rng.choice(["click", "complete", "share"], len(user), p=[0.7, 0.2, 0.1]), "view"
    )
    return pl.DataFrame(
        {
            "user_id": user,
            "timestamp": [T0 + DAY * day for day in rng.uniform(0, 14, len(user))],
            "signal": signal,
            "arm": arm,
            "device": np.where(user % 3, "web", "app"),
            "latency_ms": rng.lognormal(4, 0.5, len(user)),
            "revenue": np.where(signal == "complete", rng.exponential(20, len(user)), np.nan),
        }
    )


LOG = simulate_event_log()


def make_user_table(control, treatment, **columns):
    arm = ["control"] * len(control) + ["treatment"] * len(treatment)
    return pl.DataFrame(
        {"user_id": range(len(arm)), "arm": arm, "y": [*control, *treatment], **columns},
        strict=False,
    )


def list_result_values(record):
    return [x for r in record.results for x in (r.units, r.champion, r.challenger, r.low, r.high)]
