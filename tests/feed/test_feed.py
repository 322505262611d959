import pickle
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import log1p
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import raises_input_error
from tests.support.paths import ROOT
from unseat import ExperimentConfig, Feed, ProfileRegistry, RankingProfile
from unseat.feed.scoring import Request
from unseat.feed.values import to_epoch_micros

DAY = timedelta(days=1)
SIGNAL = {"user_id": 1, "item_id": 2, "kind": "hide", "at": "2026-01-01"}


def get_day(number):
    return datetime(2026, 1, 1, tzinfo=UTC) + number * DAY


@pytest.fixture
def feed():
    """Items a to f, created on days 0 to 5. a, c and e have the creator ann and the tag cats."""
    with Feed() as feed:
        for number, name in enumerate("abcdef"):
            creator, tag = [("ann", "cats"), ("bob", "dogs")][number % 2]
            feed.add_item(name, created_at=get_day(number), creator=creator, tags=[tag])
        yield feed


def retrieve_ranking(feed, user="u", limit=10, as_of=10, **settings):
    feed.profiles.register(RankingProfile("custom", **settings), replace=True)
    return "".join(feed.retrieve(user, profile="custom", limit=limit, as_of=get_day(as_of)))


def read_rows(path, table):
    with closing(sqlite3.connect(path)) as db:
        return sorted(db.execute(f"SELECT * FROM {table}"), key=str)


def test_chronological_ignores_signals(feed):
    for kind in ("click", "hide", "like"):
        feed.signal("u", "a", kind, at=get_day(6))
        feed.signal("u", "f", kind, at=get_day(6))
    assert feed.retrieve("u", profile="chronological") == list("fedcba")
    assert feed.retrieve("u", profile="chronological", limit=2, as_of=get_day(3)) == list("dc")
    assert feed.retrieve("u", profile="chronological", limit=0) == []


def test_chronological_equals_default_profile(feed):
    profile = feed.profiles["chronological"]
    assert profile == RankingProfile("chronological", pool=1, sort="newest", built_in=True)
    feed.profiles.register(replace(profile, name="copy", built_in=False))
    assert feed.retrieve("u", profile="copy") == feed.retrieve("u", profile="chronological")


def test_id_types_preserved():
    with Feed() as feed:
        for item in (0, "007", 7, 2**64 - 1):
            feed.add_item(item, created_at=get_day(0))
        assert feed.retrieve(1, profile="chronological") == [7, 2**64 - 1, "007", 0]
        feed.signal("1", "7", "Hide", at=get_day(1))
        assert set(feed.retrieve(1)) == {2**64 - 1, "007", 0}


def test_score_matches_formula(feed):
    profile = RankingProfile(
        "sum",
        boosts={"like": 2},
        affinity={"click": 1, "hide": -2},
        affinity_weight=5,
        penalties={"view": 3},
        freshness=7,
        half_life=2 * DAY,
        affinity_half_life=4 * DAY,
    )
    feed.signal("x", "c", "like", at=get_day(4))
    feed.signal("y", "c", "like", at=get_day(6))
    feed.signal("u", "a", "click", at=get_day(4))
    feed.signal("u", "b", "hide", at=get_day(8))
    feed.signal("u", "c", "view", at=get_day(6))
    request = Request(feed._reader, profile, "u", to_epoch_micros("", get_day(8)))
    affinity = (1 / 2) / (1 + 1 / 2 + 2)  # for ann, and again for cats
    expected = 2 * log1p(1 / 4 + 1 / 2) + 5 * 2 * affinity - 3 / 2 + 7 / 8
    assert request.score_item(feed._reader.get_item("c").key) == pytest.approx(expected)


def test_boost_decay(feed):
    for user in "xyz":
        feed.signal(user, "a", "like", at=get_day(1))
    feed.signal("x", "b", "like", at=get_day(9))
    assert retrieve_ranking(feed, boosts={"like": 1}) == "abfedc"
    assert retrieve_ranking(feed, boosts={"like": 1}, half_life=DAY) == "bafedc"
    assert retrieve_ranking(feed, boosts={"like": 1}, memory=1) == "bfedca"


def test_backdated_signal_invalidates_cache(feed):
    feed.signal("x", "b", "like", at=get_day(9))
    assert retrieve_ranking(feed, boosts={"like": 1})[0] == "b"
    for user in "xy":
        feed.signal(user, "a", "like", at=get_day(1))
    assert retrieve_ranking(feed, boosts={"like": 1})[0] == "a"


def test_affinity_per_user(feed):
    feed.signal("u", "a", "click", at=get_day(6))
    assert retrieve_ranking(feed, "u", affinity={"click": 1}) == "ecafdb"
    assert retrieve_ranking(feed, "v", affinity={"click": 1}) == "fedcba"


def test_candidate_sources(feed):
    feed.signal("u", "a", "click", at=get_day(6))
    feed.signal("x", "b", "like", at=get_day(6))
    feed.signal("x", "not added", "like", at=get_day(6))
    settings = {"pool": 1, "limit": 1, "boosts": {"like": 1}, "affinity": {"click": 1}}
    rankings = [
        retrieve_ranking(feed, candidates=s, **settings) for s in ("newest", "boosted", "creators")
    ]
    assert rankings == ["f", "b", "e"]


def test_gates_ignore_memory_limit(feed):
    for number, item in enumerate("fed"):
        feed.signal("u", item, "hide", at=get_day(6 + number))
    assert retrieve_ranking(feed, gates=["hide"], memory=1, pool=1, limit=2) == "cb"
    assert retrieve_ranking(feed, blocked_tags="dogs") == "eca"
    assert retrieve_ranking(feed, max_age=7 * DAY) == "fed"


def test_max_per_creator(feed):
    for name in "ghi":
        feed.add_item(name, created_at=get_day(7), creator="ann")
    assert retrieve_ranking(feed, max_per_creator=2) == "ihfdgebca"


def test_exploration_fraction_and_determinism():
    with Feed(profiles=[RankingProfile("exploring", exploration=0.25)]) as feed:
        feed.add_items({"item_id": range(200), "created_at": [get_day(n) for n in range(200)]})
        lists = [
            feed.retrieve(user, profile="exploring", limit=8, as_of=get_day(300)) for user in "uuv"
        ]
    assert lists[0] == lists[1] != lists[2]
    assert lists[0][:3] + lists[0][4:7] == [199, 198, 197, 196, 195, 194]


HOURS = st.integers(0, 40)
ITEMS = st.lists(st.tuples(HOURS, st.sampled_from("xyz"), st.sampled_from("pq")), max_size=15)
KINDS = st.sampled_from(["view", "click", "complete", "like", "hide"])
SIGNALS = st.lists(st.tuples(HOURS, st.integers(0, 2), st.integers(0, 14), KINDS), max_size=40)


@given(ITEMS, SIGNALS, HOURS)
def test_as_of_ignores_later_data(items, signals, cut):
    def retrieve_all(last, order):
        with Feed() as feed:
            tight = {"name": "tight", "pool": 2, "memory": 2, "max_age": DAY, "built_in": False}
            feed.profiles.register(replace(feed.profiles["personalized"], **tight))
            for name, (hour, creator, tag) in order(list(enumerate(items))):
                if hour <= last:
                    feed.add_item(name, created_at=get_day(hour / 24), creator=creator, tags=tag)
            for hour, user, item, kind in order(signals):
                if hour <= last:
                    feed.signal(user, item, kind, at=get_day(hour / 24))
            feed.retrieve(0, as_of=get_day(last / 24))  # fills the caches, which must not leak
            return [
                feed.retrieve(user, profile=profile, limit=limit, as_of=get_day(cut / 24))
                for user in range(3)
                for profile in feed.profiles
                for limit in (3, 15)
            ]

    assert retrieve_all(cut, list) == retrieve_all(40, reversed)


def test_built_in_profiles_immutable():
    registry, custom = ProfileRegistry(), RankingProfile("custom", boosts={"Like": 1})
    for profile in (RankingProfile("chronological"), replace(custom, built_in=True)):
        with raises_input_error("built-in"):
            registry.register(profile, replace=True)
    with raises_input_error("built in"):
        registry.remove("personalized")
    with pytest.raises(TypeError):
        registry["personalized"].boosts["click"] = 9
    registry.register(custom)
    registry.register(pickle.loads(pickle.dumps(custom)))
    with raises_input_error("replace=True"):
        registry.register(RankingProfile("custom"))
    assert dict(registry["custom"].boosts) == {"like": 1}
    registry.remove("custom")
    assert "custom" not in registry


@pytest.mark.parametrize(
    "settings",
    [
        {"exploration": 2},
        {"boosts": {"like": float("nan")}},
        {"penalties": {"view": -1}},
        {"half_life": 3},
        {"candidates": "boosted"},
        {"candidates": ()},
        {"max_per_creator": 0},
        {"sort": "newest", "penalties": {"view": 1}},
    ],
)
def test_invalid_profile_field(settings):
    with raises_input_error(f"^{next(iter(settings))} is"):
        RankingProfile("bad", **settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda feed: feed.retrieve("u", profile="personalised"), "Did you mean 'personalized'"),
        (lambda feed: feed.retrieve("u", limit=-1), "limit is -1"),
        (lambda feed: feed.retrieve(None), "user_id is None"),
        (lambda feed: feed.retrieve("u", as_of="soon"), "as_of is 'soon'"),
        (lambda feed: feed.signal("u", 1.0, "click"), "item_id is 1.0"),
        (lambda feed: feed.signal("u", "a", " "), "kind is ' '"),
        (
            lambda feed: feed.add_item("a", creator="bob", tags="cats"),
            "already, with a different creator",
        ),
        (lambda feed: feed.retrieve("u", as_of=pd.NaT), "as_of is 'NaT'"),
        (lambda feed: feed.add_signals([{**SIGNAL, "user_id": "1.0"}]), "without .0"),
        (lambda feed: feed.add_signals([{**SIGNAL, "count": 5}]), "a row is one signal"),
        (lambda feed: feed.close() or feed.retrieve("u"), "is closed"),
    ],
)
def test_invalid_arguments(feed, call, message):
    with raises_input_error(message):
        call(feed)


@pytest.mark.parametrize("large", [False, True])
def test_bulk_load_matches_single_writes(monkeypatch, small_batches, large):
    monkeypatch.setattr("unseat.feed.store.BULK_LOAD_ROWS", 100 if large else 10**9)
    Path("items.csv").write_text(
        'Item ID;Created At;Creator;Tags\n007;2026-01-01;ann;"é|b, b"\nx;2 January 2026;;\n',
        "utf-8",
    )
    signals = [(user, "007", "Click", get_day(user % 5)) for user in range(300)] * 2
    with Feed("bulk") as bulk, Feed("single") as single:
        assert bulk.add_items("items.csv") == bulk.add_items("items.csv") == 2
        frame = pd.DataFrame(signals, columns=["user_id", "item_id", "did", "at"])
        assert bulk.add_signals(frame, columns={"kind": "did"}) == 600
        assert bulk.add_signals([]) == 0
        single.add_item("007", created_at="2026-01-01", creator="ann", tags="{b,é}")
        single.add_item("x", created_at=get_day(1).timestamp())
        for *signal, at in signals:
            single.signal(*signal, at=at.replace(tzinfo=None))
    for table in ("items", "signals", "(SELECT sql FROM sqlite_master)"):
        assert read_rows("bulk", table) == read_rows("single", table)


def test_invalid_row_rolls_back_load(monkeypatch, small_batches):
    monkeypatch.setattr("unseat.feed.store.BULK_LOAD_ROWS", 10)
    rows = {"user_id": range(500), "item_id": ["a"] * 500, "kind": ["view"] * 499 + [None]}
    with Feed("feed") as feed:
        indexes = read_rows("feed", "sqlite_master")
        with raises_input_error("row 500: 'kind' is empty"):
            feed.add_signals(pl.DataFrame(rows).with_columns(at=get_day(0)))
        with raises_input_error("row 2: the item 'a' is in the feed already"):
            feed.add_items({"item_id": ["a", "a"], "created_at": [get_day(0), get_day(1)]})
    assert read_rows("feed", "signals") == read_rows("feed", "items") == []
    assert read_rows("feed", "sqlite_master") == indexes


def test_committed_write_survives_kill():
    writer = (
        "import itertools, unseat\nfeed = unseat.Feed('feed')\nfor n in itertools.count():\n"
        "    feed.add_item(n); feed.signal('u', n, 'view'); print(n, flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", writer], stdout=subprocess.PIPE) as child:
        acknowledged = [int(child.stdout.readline()) for _ in range(300)]
        child.kill()
        acknowledged += map(int, child.stdout.read().split())
    with Feed("feed") as feed:
        assert set(feed.retrieve("u", profile="chronological", limit=100_000)) >= {*acknowledged}
    assert {int(row[1]) for row in read_rows("feed", "signals")} >= {*acknowledged}


def test_concurrent_writes():
    def write_and_retrieve(number):
        feed = feeds[number % 2]
        feed.add_item(number, creator=number % 7)
        feed.signal(number % 5, number, "click")
        return number not in feeds[1 - number % 2].retrieve(number % 5)

    with Feed("feed") as one, Feed("feed") as other, ThreadPoolExecutor(8) as pool:
        feeds = one, other
        assert all(pool.map(write_and_retrieve, range(300)))
    assert len(read_rows("feed", "items")) == len(read_rows("feed", "signals")) == 300


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "a later unseat"),
        ("PRAGMA application_id = 0", "another application"),
    ],
)
def test_incompatible_file_not_modified(statement, message):
    Feed("feed").close()
    with closing(sqlite3.connect("feed")) as db:
        db.execute(statement)
    before = Path("feed").read_bytes()
    with raises_input_error(message):
        Feed("feed")
    assert Path("feed").read_bytes() == before


def test_format_1_opens():
    config = ExperimentConfig("first", started_at=get_day(2))
    with Feed(shutil.copy(ROOT / "tests/stored/feed-1.sqlite", ".")) as feed:
        assert feed.retrieve(0, profile="chronological") == [7, "007"]
        feed.add_item("007", created_at=get_day(0), creator="ann", tags=["cats", "é"])
        report = feed.experiment_report(config, range(40))
        assert report.control.views + report.treatment.views == 40
        with raises_input_error(r"began with treatment_fraction 0\.5"):
            feed.experiment_group(0, replace(config, treatment_fraction=0.2))
