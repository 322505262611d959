"""Simulated logs of production: mirrored traffic, and a split test."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from unseat.abtest.assignment import ExperimentConfig, assign_groups
from unseat.tables.times import TIME_TYPE

DEVICES, MOBILE_SHARE = ["desktop", "mobile"], 0.6  # the share of users on mobile
MEAN_VIEWS = 12  # per user


def simulate_shadow_log(
    medians: Mapping[str, float], start: datetime, rate: float, seconds: int = 60
) -> pl.DataFrame:
    """Return a row per request and model, from each model's median latency in ms."""
    rng, request_count = np.random.default_rng(5), round(rate * seconds)
    requests = pl.DataFrame(
        {
            "request_id": np.arange(request_count),
            "timestamp": _build_timestamps(start, np.sort(rng.uniform(0, seconds, request_count))),
            "device": np.take(DEVICES, rng.random(request_count) < MOBILE_SHARE),
            "status": 200,
        }
    )
    return pl.concat(
        requests.with_columns(
            model=pl.lit(tag),
            latency_ms=(median_ms * rng.lognormal(0, 0.25, request_count)).round(1),
        )
        for tag, median_ms in medians.items()
    )


def simulate_ab_test_log(
    config: ExperimentConfig,
    length: timedelta,
    users: int,
    ctr: float,
    lifts: tuple[float, float],
    medians: tuple[float, float] = (20, 20),
    seed: int = 8,
) -> pl.DataFrame:
    """Return views and clicks. `lifts` are by device, and `medians` are each arm's latency."""
    assert config.started_at
    rng = np.random.default_rng(seed)
    is_treated = assign_groups(np.arange(users), config) == "treatment"
    is_mobile, click_propensity = rng.random(users) < MOBILE_SHARE, rng.gamma(8, 1 / 8, users)
    user = np.repeat(np.arange(users), rng.poisson(MEAN_VIEWS, users))
    click_probability = ctr * click_propensity * (1 + is_treated * np.take(lifts, is_mobile))
    views = pl.DataFrame(
        {
            "user_id": user,
            "timestamp": _build_timestamps(
                config.started_at, rng.uniform(0, length.total_seconds() * 1.001, len(user))
            ),
            "arm": pl.Series(["control", "treatment"]).gather(is_treated[user].astype(int)),
            "device": pl.Series(DEVICES).gather(is_mobile[user].astype(int)),
            "signal": "view",
            "latency_ms": (
                np.take(medians, is_treated[user]) * rng.lognormal(0, 0.25, len(user))
            ).round(1),
        }
    )
    clicks = views.filter(rng.random(len(user)) < click_probability[user]).with_columns(
        signal=pl.lit("click")
    )
    return pl.concat([views, clicks.drop("latency_ms")], how="diagonal")


def _build_timestamps(start: datetime, seconds: np.typing.NDArray[np.float64]) -> pl.Series:
    return pl.Series(((start.timestamp() + seconds) * 1e6).astype(np.int64)).cast(TIME_TYPE)
