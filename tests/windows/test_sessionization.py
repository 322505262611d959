"""Windows of query logs with users and no session ids."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.interaction_logs import simulate_interactions
from tests.support.replays import DAY, END, START, T0, cut_window
from tests.support.samples import select_labels, simulate_scored_table
from tests.support.visit_logs import simulate_visits
from tests.support.windows import LOG, exclude_held_out
from unseat import window
from unseat.windows.events import ReserveEvent
from unseat.workspace.ledger import Ledger

VISITS = simulate_visits()
IDENTIFIED = VISITS.drop_nulls("user_id")
TIME, USER, MINUTE = pl.col("timestamp"), pl.col("user_id"), timedelta(minutes=1)
IN_RANGE = TIME.is_between(START, END, closed="left")


def make_log(*rows):
    """Return a log from tuples of minutes after START, user and query."""
    records = [(START + minutes * MINUTE, user, query) for minutes, user, query in rows]
    return pl.DataFrame(records, ["timestamp", "user_id", "query"], orient="row")


def exclude_and_verify(log):
    kept = exclude_held_out(log)
    assert {check.status for check in window.audit(kept).checks} == {"pass"}
    return kept


def list_visit_sizes(rows):
    return rows.drop_nulls("user_id")["visit"].value_counts()["count"].unique().to_list()


def read_revision():
    with closing(sqlite3.connect(".unseat/ledger.sqlite")) as database:
        return database.execute("SELECT version_num FROM alembic_version").fetchone()[0]


@pytest.mark.parametrize(("gap", "size"), [(None, 4), ("29m", 5), ("31m", 3)])
def test_gap_delimits_sessions(gap, size):
    earlier_visit = [(-10, "early", "a"), (10, "early", "b")]
    anonymous = [(0, None, "a"), (1, None, "b")]
    log = make_log((0, "u", "a"), (30, "u", "b"), (61, "u", "c"), *earlier_visit, *anonymous)
    assert cut_window(log, session_gap=gap).windows[0].size == size


def test_sample_keeps_visits_whole():
    (cut,) = cut_window(IDENTIFIED, sample=0.5).windows
    kept = exclude_and_verify(IDENTIFIED.reverse())
    assert list_visit_sizes(kept) == [3]
    assert IDENTIFIED.height - kept.height == 3 * cut.size
    assert cut.size == pytest.approx(4 * 54 / 2, rel=0.2)
    assert unseat.replay("popular", "trending", window="w", log=IDENTIFIED).sessions == cut.size


@pytest.mark.parametrize("session_columns", [{}, {"session_id": "visit"}], ids=["no ids", "ids"])
@pytest.mark.slow
def test_sample_by_user(session_columns):
    log = IDENTIFIED.with_columns(**session_columns)
    cut_window(log, sample=0.5, sample_by="user")
    row_counts = exclude_and_verify(log).filter(IN_RANGE)["user_id"].value_counts()["count"]
    assert row_counts.unique().to_list() == [4 * 3]
    assert 15 < len(row_counts) < 39


def test_partial_visit_is_leak():
    cut_window(VISITS)
    assert window.audit(VISITS.filter(IN_RANGE).gather_every(3, offset=1)).leaked == 4 * 60


def test_late_rows_of_held_out_visit_excluded():
    others = [(100 + index, f"u{index}", f"q{index}") for index in range(60)]
    cut_window(make_log((5, "u", "a"), (200, "v", "a"), *others))
    late = make_log((-25, "u", "x"), (230, "v", "y"), (231, "v", "z"), (230, "other", "y"))
    assert window.audit(late[1:]).leaked == 1
    assert exclude_and_verify(pl.concat([make_log(*others), late[1:]])).equals(late[2:])
    assert window.audit(late[:1]).leaked == 1


def test_other_users_twin_is_clean():
    log = make_log(*((5, f"u{index}", "popular") for index in range(40)))
    (cut,) = cut_window(log, sample=0.5).windows
    assert exclude_and_verify(log).height == 40 - cut.size > 0


def test_visit_belongs_to_first_segment():
    log = make_log((0, "u", "a"), (5, "u", "b"), (0, "v", "c"), (5, "v", "d"))
    log = log.with_columns(device=pl.Series(["web", "app", "app", "web"]))
    cut_window(log, where={"device": "web"})
    assert exclude_and_verify(log).equals(log[2:])


@pytest.mark.slow
def test_missing_or_reformatted_users():
    cut_window(VISITS, sample=0.5)
    kept = exclude_and_verify(VISITS)
    assert window.audit(VISITS.drop("user_id")).status == "fail"
    assert window.audit(kept.drop("user_id")).status == "inconclusive"
    assert window.audit(VISITS.with_columns(USER + "x")).status == "fail"
    assert exclude_and_verify(VISITS.with_columns(USER + "x")).height == kept.height
    assert window.ids("w").columns == ["timestamp", "query", "user_id"]


@pytest.mark.slow
def test_bot_has_daily_sessions():
    log = make_log(*((minutes, "bot", "a") for minutes in range(-2_000, 12_000, 10)))
    assert cut_window(log).windows[0].size == 4
    assert window.audit(log.filter(TIME < START + DAY / 2)).status == "pass"
    # The sessions run from 23:30 on the first day. Three rows on each side are near-duplicates.
    assert log.height - exclude_and_verify(log).height == 4 * 144 + 2 * 3


def test_reserve_keeps_visits_whole():
    window.reserve(0.3, start=START, session_ids=False)
    kept = exclude_and_verify(VISITS)
    assert list_visit_sizes(kept) == [3]
    reserved = VISITS.filter(IN_RANGE).height - kept.filter(IN_RANGE).height
    cut_window(VISITS)
    assert window.audit(kept).status == "pass"
    assert window.audit(VISITS).checks[0].values["leaked"] == reserved > 0
    assert window.audit(kept.drop("user_id")).checks[1].status == "inconclusive"


def test_partly_reserved_visit_not_cut():
    window.reserve(0.5, start=START, session_ids=False)
    window.reserve(0, start=START + 100 * MINUTE)
    log = make_log(*((m, f"u{user}", f"q{m}") for user in range(20) for m in (0, 90, 110)))
    kept = exclude_held_out(log)
    assert cut_window(log).windows[0].size == (log.height - kept.height) / 2
    assert window.audit(kept).status == "pass"


@pytest.mark.slow
def test_stored_reserve_keeps_row_identity_and_warns():
    with Ledger(".unseat").begin_append() as (_, append):
        append("reserve", ReserveEvent(share=0.3, start=T0, session_ids=False).to_body())
    kept = exclude_held_out(IDENTIFIED)
    with raises_input_error("single rows"):
        cut_window(IDENTIFIED, session_gap="30m")
    assert cut_window(IDENTIFIED).windows[0].session_gap_seconds is None
    assert read_revision() == "1"
    window.reserve(0.3, start=END)
    later = exclude_held_out(IDENTIFIED)
    assert later.filter(TIME < END).equals(kept.filter(TIME < END))
    assert list_visit_sizes(later.filter(TIME >= END)) == [3]


def test_near_duplicates_warn_without_sessionization():
    log = make_log(
        (-10, "u", "a"), (-21, "u", "a"), (-10, "u", "b"), (-9, "v", "a"), (10, "u", "a")
    )
    log = log.with_row_index("session_id")
    cut_window(log)
    audit = window.audit(exclude_held_out(log))
    check = audit.checks[-1]
    assert (audit.status, check.name, check.status) == ("pass", "near_duplicates", "warn")
    assert check.values["near_duplicates"] == 1
    assert window.audit(log[1:4]).checks[-1].status == "pass"


def test_recut_keeps_settings():
    cut_window(VISITS, sample=0.5, session_gap="1h", sample_by="user")
    options = {"start": END, "end": END + DAY, "reason": "test", "margin": 0, "override": True}
    recut = window.recut("w", log=VISITS, **options).windows[-1]
    assert (recut.session_gap_seconds, recut.sample_by) == (3_600, "user")


@pytest.mark.slow
def test_ledger_revision_never_decreases():
    cut_window(VISITS)
    labels = select_labels(simulate_scored_table(12))
    window.cut("judged", labels=labels[1:], reason="test")
    assert window.add_labels("judged", labels=labels, reason="test").added == 1
    assert read_revision() == "3"


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG, {"session_gap": "30m"}, "has session_id"),
        (VISITS.drop("user_id"), {"session_gap": "30m"}, "no user_id"),
        (LOG, {"sample_by": "user"}, "no user_id"),
        (simulate_interactions(("click",)), {"session_gap": "30m"}, "interactions"),
        (VISITS, {"session_gap": "2d"}, "at most 1d"),
        (VISITS, {"sample_by": "row"}, "user or session"),
    ],
)
def test_invalid_options(log, options, message):
    with raises_input_error(message):
        cut_window(log, **options)


@pytest.mark.parametrize(
    "user_ids", [USER + ".0", pl.lit(None, pl.String)], ids=["reformatted", "empty"]
)
def test_later_export_with_other_user_ids_is_inconclusive(user_ids):
    window.reserve(0.3, start=START, session_ids=False)
    cut_window(IDENTIFIED.filter(TIME < END))
    later = IDENTIFIED.filter(IN_RANGE).with_columns(TIME + 30 * DAY)
    assert 0 < exclude_and_verify(later).height < later.height
    assert window.audit(later.with_columns(user_id=user_ids)).status == "inconclusive"
    with raises_input_error("user_id values"):
        exclude_held_out(later.with_columns(user_id=user_ids))


@pytest.mark.parametrize("has_frozen_rows", [True, False])
def test_late_row_with_reformatted_user_is_inconclusive(has_frozen_rows):
    offsets = (-300, -200) if has_frozen_rows else (-2_880, -1_440)
    frozen_rows = [(minutes, f"u{user}", f"q{user}") for minutes in offsets for user in range(40)]
    cut_window(make_log(*frozen_rows, (5, "u0", "a")))
    other_rows = frozen_rows if has_frozen_rows else [(500, f"u{n}", "b") for n in range(40)]
    leaked, clean = (
        make_log(*other_rows, (minutes, "u0", "late")).with_columns(USER + ".0")
        for minutes in (10, 100)
    )
    assert window.audit(leaked).status == "inconclusive"
    assert window.audit(clean).status == "pass"
