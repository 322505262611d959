"""A frozen window against a forward replay, on a simulated log whose popularity drifts."""

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.cost_configs import make_cost_config
from tests.support.leak_logs import train_suggester
from tests.support.replays import DAY, T0, cut_window
from tests.support.samples import get_check
from tests.support.windows import exclude_held_out

WEEK, TIME = 7 * DAY, pl.col("timestamp")
WINDOW_START, CHAMPION_CUTOFF, REFRESH_CUTOFF = (T0 + n * WEEK for n in (2, 4, 5))


def simulate_drifting_log(sessions_per_week=1_500, query_count=40):
    """Return six weeks. Some rare queries peak in week 2, and others are popular from week 4."""
    rng, weeks = np.random.default_rng(0), []
    queries = [f"{chr(ord('a') + index % 4)}{index:02}" for index in range(query_count)]
    for week in range(6):
        weights = 1 / np.arange(1, query_count + 1)
        if week == 2:
            weights[-4:] = 0.8
        if week >= 4:
            weights[-8:-4] = 1
        seconds = rng.integers(7 * 86_400, size=sessions_per_week)
        rows = {
            "session_id": [f"s{week}-{index}" for index in range(sessions_per_week)],
            "timestamp": int((T0 + week * WEEK).timestamp()) + seconds,
            "query": rng.choice(queries, sessions_per_week, p=weights / weights.sum()),
        }
        weeks.append(pl.DataFrame(rows))
    return pl.concat(weeks).with_columns(pl.from_epoch(TIME).dt.replace_time_zone("UTC"))


LOG = simulate_drifting_log()


@pytest.fixture
def training_log():
    cut_window(LOG, start=WINDOW_START, end=WINDOW_START + WEEK, sample=0.5)
    return exclude_held_out(LOG)


@pytest.fixture
def champion(training_log):
    return train_suggester(training_log.filter(TIME < CHAMPION_CUTOFF))


@pytest.fixture
def tuned_model(training_log):
    return train_suggester(training_log.filter(TIME.is_between(WINDOW_START, WINDOW_START + WEEK)))


def replay_pair(champion, challenger, cutoff, **options):
    cutoffs = {"old": CHAMPION_CUTOFF, "new": cutoff}
    options |= {"names": ["old", "new"], "trained_through": cutoffs, "missing": "zero"}
    return unseat.replay(champion, challenger, prefixes=1, **options)


def replay_next_week(champion, challenger, cutoff):
    return replay_pair(champion, challenger, cutoff, log=LOG, start=cutoff, end=cutoff + WEEK)


def test_model_tuned_to_window_is_blocked_and_loses_next_week(champion, tuned_model):
    record = replay_pair(champion, tuned_model, CHAMPION_CUTOFF, window="w")
    check = get_check(record, "hindsight")
    assert (record.verdict, record.blocked_by) == ("inconclusive", ("hindsight",))
    assert (check.values["clears_margin"], check.values["hindsight_margin"]) == (True, None)
    assert "--from 2026-03-29 " in check.reason

    forward = replay_next_week(champion, tuned_model, CHAMPION_CUTOFF)
    assert (forward.verdict, get_check(forward, "hindsight").status) == ("worse", "pass")


def test_weekly_refresh_wins_only_next_week(champion, training_log):
    refreshed = train_suggester(training_log.filter(TIME < REFRESH_CUTOFF))
    record = replay_pair(champion, refreshed, REFRESH_CUTOFF, window="w")
    assert not get_check(record, "hindsight").values["clears_margin"]
    assert "hindsight" not in record.blocked_by

    non_inferior = replay_pair(champion, refreshed, REFRESH_CUTOFF, window="w", margin=-0.1)
    assert non_inferior.blocked_by == ("hindsight",)
    assert replay_next_week(champion, refreshed, REFRESH_CUTOFF).verdict == "better"


def test_hindsight_never_hides_loss(champion, tuned_model):
    record = replay_pair(tuned_model, champion, CHAMPION_CUTOFF, window="w")
    assert (record.verdict, get_check(record, "hindsight").status) == ("worse", "inconclusive")


@pytest.mark.slow
def test_cost_inherits_hindsight(champion, tuned_model):
    costs = make_cost_config({"mrr@10": 100}, requests_per_session=8)
    content = replay_pair(champion, tuned_model, CHAMPION_CUTOFF, window="w").to_dict()
    assert unseat.cost(costs, content).blocked_by == ("hindsight",)

    # In 0.1.0 the check was advisory, and had no values.
    content["results"][0] |= {"verdict": "better", "blocked_by": [], "reason": None}
    content["checks"] = [check | {"values": {}} for check in content["checks"]]
    del content["time_range"]
    assert unseat.cost(costs, content).blocked_by == ("hindsight",)

    forward = replay_next_week(tuned_model, champion, CHAMPION_CUTOFF)
    assert unseat.cost(costs, forward.to_dict()).verdict == "better"
