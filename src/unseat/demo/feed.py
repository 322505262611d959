"""Simulated feed users with topic preferences.

Their behavior depends only on the items shown, not on their arm or profile.
"""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from unseat.abtest.assignment import ExperimentConfig
from unseat.feed.feed import Feed
from unseat.tables.times import MICROSECONDS_PER_DAY, TIME_TYPE

USER_COUNT, DAY_COUNT, PAGE_SIZE = 600, 14, 10
ITEMS_PER_DAY, CREATOR_COUNT, BACKLOG_DAYS = 40, 48, 5
TOPICS = ["art", "cars", "food", "games", "music", "pets", "science", "travel"]
EXPERIMENT = ExperimentConfig("feed-v1", started_at=datetime(2026, 3, 2, tzinfo=UTC))


def simulate_feed(
    feed: Feed, config: ExperimentConfig = EXPERIMENT, users: int = USER_COUNT, seed: int = 3
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Run an experiment on user ids 0 to `users` - 1, and return its items and signals."""
    assert config.started_at
    rng, start = np.random.default_rng(seed), round(config.started_at.timestamp() * 1e6)
    item_count = ITEMS_PER_DAY * (BACKLOG_DAYS + DAY_COUNT)
    creator, quality = rng.integers(CREATOR_COUNT, size=item_count), rng.uniform(0.5, 1, item_count)
    topic = creator % len(TOPICS)
    created = start + np.sort(
        rng.integers(
            -BACKLOG_DAYS * MICROSECONDS_PER_DAY, DAY_COUNT * MICROSECONDS_PER_DAY, item_count
        )
    )
    items = pl.DataFrame(
        {
            "item_id": np.arange(item_count),
            "created_at": pl.Series(created // 10**6 * 10**6).cast(TIME_TYPE),
            "creator": [f"c{number:02}" for number in creator],
            "tags": np.take(TOPICS, topic),
        }
    )
    feed.add_items(items, progress=False)

    preferences = rng.dirichlet([0.3] * len(TOPICS), users)
    was_clicked = np.zeros((users, item_count), bool)
    visit_probability = np.full(users, 0.35)  # per day
    days = []
    for day in range(DAY_COUNT):
        rows = []
        for user in np.flatnonzero(rng.random(users) < visit_probability).tolist():
            now = config.started_at + timedelta(days=day, seconds=int(rng.integers(86_000)))
            profile = feed.experiment_profile(user, config)
            shown = np.array(feed.retrieve(user, profile=profile, limit=PAGE_SIZE, as_of=now))
            relevance = preferences[user, topic[shown]] * quality[shown] * ~was_clicked[user, shown]
            clicked = rng.random(len(shown)) < 0.02 + 0.7 * relevance
            completed = clicked & (rng.random(len(shown)) < 0.2 + 0.7 * relevance)
            was_clicked[user, shown[clicked]] = True
            visit_probability[user] += 0.5 * (
                0.1 + 0.15 * min(int(completed.sum()), 3) - visit_probability[user]
            )
            for step, (signal, item_ids) in enumerate(
                {"view": shown, "click": shown[clicked], "complete": shown[completed]}.items()
            ):
                timestamp = now + timedelta(seconds=1 + 30 * step)
                rows += [(user, item, signal, timestamp) for item in item_ids.tolist()]
        days.append(pl.DataFrame(rows, ["user_id", "item_id", "signal", "timestamp"], orient="row"))
        feed.add_signals(days[-1], progress=False)
    return items, pl.concat(days).sort("timestamp", maintain_order=True)
