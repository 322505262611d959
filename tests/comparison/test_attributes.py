"""Columns that no option names: alternative units and the default harm scan. Data is simulated."""

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.samples import get_check, get_statuses, make_labels, make_run
from unseat import window


def simulate_rankers(win_rates, queries_per_user=20, seed=0):
    """Return a table in which the challenger wins on each user's queries at that user's rate."""
    user = np.repeat(np.arange(len(win_rates)), queries_per_user)
    wins = np.random.default_rng(seed).random(len(user)) < np.take(win_rates, user)
    queries = pl.DataFrame({"query_id": np.arange(len(user)), "owner": user, "wins": wins})
    rows = queries.join(pl.DataFrame({"item_id": ["a", "b"], "label": [1, 0]}), how="cross")
    is_first = pl.col("wins") == (pl.col("label") == 1)
    return rows.with_columns(new=is_first * 2, old=~is_first * 2).drop("wins")


CLUSTERED, INDEPENDENT = [1.0] * 13 + [0.0] * 7, [0.65] * 20


@pytest.mark.parametrize("column", ["visitor_id", "customerId", "visitor", "account_uuid"])
def test_win_must_hold_with_an_id_column_as_unit(column):
    rows = simulate_rankers(CLUSTERED).rename({"owner": column})
    record = unseat.compare("old", "new", data=rows)
    assert record.blocked_by == ("unit_choice",)
    assert get_check(record, "unit_choice").values["column"] == column
    assert record.results[0].low == get_check(record, "unit_choice").values["low"] < 0
    assert unseat.compare("old", "new", data=rows, unit="query_id").verdict == "better"


def test_id_column_without_correlation_keeps_the_win():
    rows = simulate_rankers(INDEPENDENT).rename({"owner": "visitor_id"})
    record = unseat.compare("old", "new", data=rows)
    assert (record.verdict, get_check(record, "unit_choice").status) == ("better", "pass")
    assert "visitor_id" not in record.per_query().columns


def test_alternative_unit_is_read_from_queries():
    rows = simulate_rankers(CLUSTERED)
    queries = rows.select("query_id", visitor_id="owner").unique()
    record = unseat.compare("old", "new", data=rows.drop("owner"), queries=queries)
    assert record.blocked_by == ("unit_choice",)


def test_alternative_unit_does_not_hide_harm():
    rows = simulate_rankers(CLUSTERED).rename({"owner": "visitor_id"})
    assert unseat.compare("new", "old", data=rows).verdict == "worse"


@pytest.mark.parametrize(
    "values",
    [
        pl.col("owner") // 3,  # under 10 values
        pl.col("query_id"),  # groups nothing
        pl.col("owner") + pl.col("label"),  # varies within a query
        pl.col("owner") + pl.col("label") * (pl.col("query_id") == 399),
    ],
)
def test_non_grouping_column_ignored(values, small_batches):
    rows = simulate_rankers(CLUSTERED).with_columns(seller_id=values).drop("owner")
    record = unseat.compare("old", "new", data=rows)
    assert record.verdict == "better"
    assert "unit_choice" not in get_statuses(record)


def simulate_forecasts(day_count, shared_noise, seed, challenger_scale=1.0):
    rng = np.random.default_rng(seed)
    day, user = np.divmod(np.arange(day_count * 30), 30)
    old, new = shared_noise * rng.normal(size=(2, day_count))[:, day] + rng.normal(
        size=(2, len(day))
    )
    columns = {"user_id": user, "date": (20_000 + day).astype("datetime64[D]"), "label": 0.0}
    return pl.DataFrame(columns | {"old": old, "new": new * challenger_scale})


@pytest.mark.parametrize("day_count", [30, 100])
def test_day_correlated_errors_block_win(day_count):
    tables = [simulate_forecasts(day_count, 2, seed) for seed in range(12)]
    records = [unseat.compare("old", "new", data=rows, task="regression") for rows in tables]
    assert sum(record.verdict == "better" for record in records) <= 1
    assert sum(record.blocked_by == ("unit_choice",) for record in records) >= 2
    assert get_check(records[0], "unit_choice").values["units"] == {30: 30, 100: 10}[day_count]


def test_better_forecaster_wins_with_a_date_column():
    rows = simulate_forecasts(30, 0, 0, challenger_scale=0.7)
    timestamps = pl.format("{}T{}:00:00", "date", pl.col("user_id") % 10 + 10)
    for table in (rows, rows.with_columns(date=timestamps)):
        record = unseat.compare("old", "new", data=table, task="regression")
        assert (record.verdict, get_check(record, "unit_choice").values["units"]) == ("better", 30)


DEVICES = ["mobile"] * 40 + ["desktop"] * 160
CHAMPION = make_run([2] * 200)
HARMFUL = make_run([2, 3, 4, 3] * 10 + [1] * 160)


def compare_with_columns(challenger, columns, **options):
    queries = {"query_id": list(make_labels(200)), **columns}
    return unseat.compare(CHAMPION, challenger, labels=make_labels(200), queries=queries, **options)


def test_scan_reports_only_the_harmed_slice():
    record = compare_with_columns(HARMFUL, {"device": DEVICES, "locale": ["en", "fr"] * 100})
    assert (record.verdict, get_check(record, "slice_harm").status) == ("better", "fail")
    assert [result.slice for result in record.results] == [{}, {"device": "mobile"}]


def test_scan_passes_a_clean_run():
    columns = {"device": DEVICES, "band": [f"b{index % 20}" for index in range(200)]}
    record = compare_with_columns(make_run([1] * 200), columns)
    assert len(record.results) == 1
    assert set(get_statuses(record).values()) == {"pass"}


def test_scan_of_small_slices_adds_no_check():
    queries = {"query_id": list(make_labels(20)), "band": list("abcd") * 5}
    runs = make_run([2] * 20), make_run([1] * 20)
    assert "slice_harm" not in get_statuses(
        unseat.compare(*runs, labels=make_labels(20), queries=queries)
    )


@pytest.mark.parametrize("column", ["shop_id", "query", "searches", "weight", "label", "title"])
def test_scan_skips_ids_text_weights_and_labels(column):
    record = compare_with_columns(HARMFUL, {column: [1] * 40 + [2] * 160})
    assert "slice_harm" not in get_statuses(record)


def test_scan_skips_over_20_values_and_can_be_disabled():
    bands = ["mobile"] * 40 + [f"b{index % 20}" for index in range(160)]
    assert "slice_harm" not in get_statuses(compare_with_columns(HARMFUL, {"band": bands}))
    record = compare_with_columns(HARMFUL, {"device": DEVICES}, scan=False)
    assert "slice_harm" not in get_statuses(record)


def test_scan_tolerates_a_loss_within_a_negative_margin():
    record = compare_with_columns(HARMFUL, {"device": DEVICES}, margin=-0.3)
    assert get_check(record, "slice_harm").status == "pass"


def test_scan_reads_data_and_windows():
    device = pl.when(pl.col("owner") < 4).then(pl.lit("app")).otherwise(pl.lit("web"))
    rows = simulate_rankers([0.1] * 4 + [0.9] * 16).with_columns(device=device).drop("owner")
    record = unseat.compare("old", "new", data=rows)
    assert get_check(record, "slice_harm").values["harmed"] == ["device=app"]
    queries = {"query_id": list(make_labels(200)), "device": DEVICES}
    window.cut("main", labels=make_labels(200), queries=queries, reason="test")
    record = unseat.compare(CHAMPION, HARMFUL, window="main")
    assert get_check(record, "slice_harm").values["harmed"] == ["device=mobile"]
