"""Simulated predictions of classifiers and regressors."""

from datetime import date, timedelta

import numpy as np
import polars as pl
from scipy import signal, stats

RNG = np.random.default_rng


def simulate_churn(rows=2_000, seed=0, signal_strengths=(1.0, 1.4), decimals=2):
    rng = RNG(seed)
    label, shared = rng.random(rows) < 0.2, rng.normal(size=rows)
    scores = (
        strength * label + 0.7 * shared + 0.7 * rng.normal(size=rows)
        for strength in signal_strengths
    )
    old, new = (stats.norm.cdf(score - 1).round(decimals) for score in scores)
    return pl.DataFrame({"label": label, "old": old, "new": new}).with_columns(
        plan=rng.choice(["free", "paid"], rows), visits=rng.integers(0, 4, rows)
    )


def simulate_sales(days=365, seed=0, noise=(1.0, 1.0), autocorrelation=0.6):
    """Return daily forecasts with AR(1) absolute errors, whose coefficient is `autocorrelation`."""
    rng = RNG(seed)
    error_series = signal.lfilter(
        [(1 - autocorrelation**2) ** 0.5], [1, -autocorrelation], rng.normal(size=(2, days))
    )
    label = rng.uniform(50, 150, days)
    old, new = (
        label + (10 + errors) * size for errors, size in zip(error_series, noise, strict=True)
    )
    dates = [date(2026, 1, 1) + timedelta(days=day) for day in range(days)]
    return pl.DataFrame({"date": dates, "label": label, "old": old, "new": new})
