"""`window audit` and `exclude` on exports with reformatted ids or text."""

from datetime import timedelta

import polars as pl
import pytest

from tests.support.errors import raises_input_error
from tests.support.leak_logs import simulate_log
from tests.support.replays import END, START, cut_window
from tests.support.windows import exclude_and_audit
from unseat import window

LOG = simulate_log()
ID, QUERY, TIME = pl.col("session_id"), pl.col("query"), pl.col("timestamp")
IS_IOS = pl.col("app") == "ios"
REFORMATTED_IDS = {
    "prefixed": "train-" + ID,
    "upper case": ID.str.to_uppercase(),
    "hashed": ID.hash().cast(pl.String),
    "renumbered": pl.format("s{}", ID.str.tail(-1).cast(int) + 1),
}


def cut_sample(log, sample=0.08):
    """Return the log with the column `is_held`."""
    cut_window(log, sample=sample)
    held_out_keys = window.ids("w")
    if "session_id" in held_out_keys:
        return log.with_columns(is_held=ID.is_in(held_out_keys["session_id"].implode()))
    numbered = log.with_row_index()
    return log.with_columns(
        is_held=~numbered["index"].is_in(exclude_and_audit(numbered)["index"].implode())
    )


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["all", "window", "one app"])
@pytest.mark.parametrize("id_format", REFORMATTED_IDS)
def test_reformatted_ids_matched_by_content(id_format, scope):
    log = cut_sample(LOG)
    is_reformatted = {"all": pl.lit(True), "window": pl.col("is_held"), "one app": IS_IOS}[scope]
    log = log.with_columns(
        session_id=pl.when(is_reformatted).then(REFORMATTED_IDS[id_format]).otherwise(ID)
    )
    assert window.audit(log.filter(is_reformatted | ~pl.col("is_held"))).status == "fail"
    kept = exclude_and_audit(log)
    assert not kept["is_held"].any()
    if id_format != "renumbered":  # which gives other sessions the window's ids
        assert kept.equals(log.filter(~pl.col("is_held")))
    if id_format != "renumbered" or scope != "one app":
        assert window.audit(log.filter(~pl.col("is_held"))).status == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["all", "window"])
@pytest.mark.parametrize("has_ids", [True, False])
def test_reformatted_text_matched(has_ids, scope):
    log = cut_sample(LOG if has_ids else LOG.drop("session_id"))
    is_reformatted = pl.col("is_held") | (scope == "all")
    log = log.with_columns(
        pl.when(is_reformatted).then(column + " ?").otherwise(column).name.keep()
        for column in ([QUERY, ID] if has_ids else [QUERY])
    )
    assert window.audit(log).status == "fail"
    assert exclude_and_audit(log).equals(log.filter(~pl.col("is_held")))


@pytest.mark.slow
@pytest.mark.parametrize("resolution_seconds", [1, 3_600, 86_400])
@pytest.mark.parametrize("has_ids", [True, False])
def test_late_sessions_pass(has_ids, resolution_seconds):
    log = simulate_log(resolution_seconds=resolution_seconds)
    late = simulate_log(1, 200, resolution_seconds, "late")
    log, late = (rows if has_ids else rows.drop("session_id") for rows in (log, late))
    cut_window(log, sample=0.08)
    if not has_ids:  # without ids, a row with the window's time and query is the window's
        late = exclude_and_audit(late.vstack(log)).head(late.height - 20)
    assert window.audit(exclude_and_audit(log).vstack(late)).status == "pass"


@pytest.mark.parametrize("resolution_seconds", [3_600, 86_400])
def test_reformatted_ids_with_coarse_times(resolution_seconds):
    log = cut_sample(simulate_log(resolution_seconds=resolution_seconds))
    log = log.with_columns(session_id="x" + ID)
    assert window.audit(log).status == "fail"
    assert window.audit(log.filter(~pl.col("is_held"))).status == "pass"
    assert not exclude_and_audit(log)["is_held"].any()


def test_copy_with_other_ids_and_times_inconclusive():
    log = cut_sample(LOG)
    copy = log.filter("is_held").with_columns(TIME + timedelta(hours=2), session_id="x" + ID)
    clean = log.filter(~pl.col("is_held"))
    assert window.audit(clean.vstack(copy)).status == "inconclusive"


@pytest.mark.parametrize("column", ["timestamp", "query"])
def test_unknown_ids_without_content_inconclusive(column):
    log = cut_sample(LOG).drop(column)
    log = log.with_columns(session_id=pl.when("is_held").then("x" + ID).otherwise(ID))
    assert window.audit(log).status == "inconclusive"
    assert window.audit(log.filter(~pl.col("is_held"))).status == "pass"


def test_content_matches_shard_invariant(small_shards):
    log = cut_sample(simulate_log(session_count=600), 0.3)
    log = log.with_columns(session_id=pl.when(IS_IOS).then("x" + ID).otherwise(ID))
    expected = window.audit(log).checks
    small_shards(16)
    assert window.audit(log).checks == expected
    assert expected[0].values == {"leaked": log.filter("is_held")["session_id"].n_unique()}


def test_reserve_without_window_requires_session_ids(cli):
    window.reserve(0.2, start=START)
    LOG.drop("session_id").write_csv("anonymous.csv")
    assert cli("window", "audit", "anonymous.csv").code == 3
    with raises_input_error("--no-session-ids"):
        exclude_and_audit("anonymous.csv")
    assert window.audit(LOG.drop("session_id").filter(TIME < START)).status == "pass"
    assert exclude_and_audit(LOG).height < LOG.height

    cli("window", "reserve", "0.2", "--from", START.date(), "--no-session-ids")
    assert exclude_and_audit("anonymous.csv").height < LOG.height
    assert window.audit(LOG).status == "inconclusive"


def test_reserve_with_reformatted_ids_inconclusive():
    cut_window(LOG)
    window.reserve(0.2, start=END)
    clean = exclude_and_audit(LOG)
    assert window.audit(clean.with_columns(session_id="x" + ID)).status == "inconclusive"
