from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import unseat
from tests.support.errors import raises_input_error
from unseat import ExperimentConfig, Feed, assign_group
from unseat.demo.feed import EXPERIMENT, simulate_feed

START, DAY = datetime(2026, 1, 10, tzinfo=UTC), timedelta(days=1)
CONFIG = ExperimentConfig("test", started_at=START)
USERS = range(60)


@pytest.fixture
def feed():
    with Feed() as feed:
        yield feed


def count_views(report):
    return report.control.views + report.treatment.views


def add_views(feed, at):
    for user in USERS:
        feed.signal(user, "a", "view", at=at)


def test_personalized_profile_wins(feed):
    _, signals = simulate_feed(feed, users=300)
    report = feed.experiment_report(EXPERIMENT, range(300))
    assert report.verdict == "better"
    assert report.lifts["ctr"].lift_low > 0
    treated = signals.filter(unseat.assign_groups(signals["user_id"], EXPERIMENT) == "treatment")
    counts = dict(treated["signal"].value_counts().iter_rows())
    assert report.treatment.ctr == counts["click"] / counts["view"]
    alone = unseat.split(signals, experiment=EXPERIMENT).lifts["ctr"]
    assert (alone.low, alone.high) == pytest.approx((report.results[0].low, report.results[0].high))


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["chronological", "personalized"])
def test_same_profile_has_no_lift(feed, profile):
    config = replace(EXPERIMENT, control_profile=profile, treatment_profile=profile)
    simulate_feed(feed, config, users=300)
    ctr = feed.experiment_report(config, range(300)).lifts["ctr"]
    assert ctr.low < 0 < ctr.high


def test_group_and_profile_match_assignment(feed):
    for user in USERS:
        group = feed.experiment_group(user, CONFIG)
        assert group == assign_group(user, CONFIG)
        profile = {"control": "chronological", "treatment": "personalized"}[group]
        assert feed.experiment_profile(user, CONFIG) == profile


def test_unknown_profile(feed):
    config = replace(CONFIG, treatment_profile="new", treatment_fraction=0.01)
    with raises_input_error("no profile 'new'"):
        feed.experiment_profile(1, config)
    assert feed.experiment_profile(1, CONFIG)  # the rejected config was not recorded


@pytest.mark.parametrize("start", [START, None])
@pytest.mark.parametrize(
    "change", [{"hash": "fnv1a"}, {"treatment_fraction": 0.6}, {"control_profile": "personalized"}]
)
def test_config_change_rejected_after_reopen(start, change):
    config = replace(CONFIG, started_at=start)
    with Feed("feed") as feed:
        feed.experiment_group(1, config)
    changed = replace(config, **change)
    with Feed("feed") as feed:
        for call in (
            lambda: feed.experiment_profile(1, changed),
            lambda: feed.experiment_report(changed, USERS),
            lambda: feed.experiment_report(replace(changed, started_at=START + DAY), USERS),
        ):
            with raises_input_error(f"began with {next(iter(change))}"):
                call()


def test_report_filters_users_and_period(feed):
    add_views(feed, START - timedelta(microseconds=1))
    add_views(feed, START)
    add_views(feed, START + 2 * DAY)
    feed.signal("a stranger", "a", "view", at=START)
    assert count_views(feed.experiment_report(CONFIG, [*USERS, *map(str, USERS)])) == 2 * 60
    assert count_views(feed.experiment_report(CONFIG, USERS, as_of=START + DAY)) == 60


def test_default_start_is_first_assignment(feed):
    config = ExperimentConfig("test")
    add_views(feed, START)
    feed.experiment_group(0, config)
    add_views(feed, START + DAY)
    add_views(feed, START - DAY)  # history, loaded late
    assert count_views(feed.experiment_report(config, USERS)) == 60


def test_raised_fraction_ends_period(feed):
    raised = CONFIG.raised_to(0.6, at=START + DAY)
    for config, times in ((CONFIG, 1), (raised, 2)):
        feed.experiment_group(0, config)
        for _ in range(times):
            add_views(feed, config.started_at)
    assert [count_views(feed.experiment_report(c, USERS)) for c in (CONFIG, raised)] == [60, 120]


def test_inactive_user_counted(feed):
    add_views(feed, START + 10 * DAY)
    for user in range(20):
        feed.signal(user, "a", "view", at=START)
    report = feed.experiment_report(CONFIG, range(100))
    assert report.control.users + report.treatment.users == 100
    assert report.control.returned + report.treatment.returned == 20


def test_no_traffic_inconclusive(feed):
    report = feed.experiment_report(CONFIG, USERS)
    assert (report.verdict, count_views(report)) == ("inconclusive", 0)
    assert "no signal from these users since it began, at 2026-01-10" in repr(report).replace(
        "\n", " "
    )


def test_derived_arms_check_only_if_unrecorded(feed):
    add_views(feed, START)

    def doubted():
        return "derived_arms" in [c.name for c in feed.experiment_report(CONFIG, USERS).checks]

    assert doubted()
    feed.experiment_group(0, CONFIG)
    assert not doubted()
