"""`window add-labels`."""

import json
import shutil
import sqlite3
from contextlib import closing

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.paths import ROOT
from tests.support.samples import list_estimates, write_file
from unseat.workspace import ledger

HEADER = "query_id,item_id,label\n"
LABELS = {"q1": {"001": 1, "002": 0}, "q2": {"001": 0, "003": 2}}


def add_csv_labels(text):
    return unseat.window.add_labels("w", labels=write_file("new.csv", HEADER + text), reason="more")


def test_rows_counted_and_addition_recorded(cli):
    (before,) = unseat.window.cut("w", labels=LABELS, reason="t").windows
    result = add_csv_labels("q1,003,2\nq1,003,2\nq1,001,1\nq2,002,\nq9,001,1\n")
    assert (result.added, result.identical, result.empty, result.other_queries) == (1, 2, 1, 1)
    assert add_csv_labels("q1,003,2\n").added == 0
    shown = unseat.window.show("w")
    assert [(entry["added"], entry["reason"]) for entry in shown.label_additions] == [(1, "more")]
    assert shown.windows[0].expires == before.expires
    assert shown.windows[0].fingerprint == result.fingerprint != before.fingerprint
    assert "1 added: more" in cli("history").out
    assert "Labels added" in cli("window", "show", "w").out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("q1,003,1\nq1,001,0\n", "labelled 0 .* 1 in the window"),
        ("q1,003,1\nq1,003,0\n", "1 in an earlier row"),
        ("q9,003,1\n", "no query of the window"),
        ("q1,3,1\n", "converted to a number"),
        ("q1,1.23457E+17,1\n", "converted to a number"),
        ("q1,003,inf\n", "finite"),
    ],
)
@pytest.mark.slow
def test_invalid_file_adds_nothing(text, message):
    unseat.window.cut("w", labels=LABELS, reason="t")
    with raises_input_error(message):
        add_csv_labels(text)
    assert unseat.window.show("w").label_additions == ()


def test_click_window_refused():
    unseat.window.cut(
        "w", labels=write_file("c.csv", "query_id,item_id,click\nq1,a,1\n"), reason="t"
    )
    with raises_input_error("holds clicks"):
        add_csv_labels("q1,b,1\n")


@pytest.mark.slow
def test_comparison_equals_merged_labels_and_keeps_use_count():
    rows = pl.DataFrame(
        [
            (f"q{i}", item, (i + j) % 3, f"u{i // 2}")
            for i in range(40)
            for j, item in enumerate("abc")
        ],
        ["query_id", "item_id", "label", "user_id"],
        orient="row",
    )
    runs = [{f"q{i}": list(order) for i in range(40)} for order in ("ab", "ca")]
    unseat.window.cut("w", labels=rows.filter(pl.col("item_id") != "c"), reason="t")
    unseat.compare(*runs, window="w")
    unseat.window.add_labels("w", labels=rows.drop("user_id"), reason="t")
    assert unseat.window.show("w").windows[0].challengers == 1
    actual, expected = unseat.compare(*runs, window="w"), unseat.compare(*runs, labels=rows)
    assert (list_estimates(actual), actual.unit) == (list_estimates(expected), expected.unit)


@pytest.mark.slow
def test_audit_finds_renumbered_copy_of_each_version():
    def build_labels(prefix, item_count, item_prefix="d"):
        pairs = [
            (f"{prefix}{q}", f"{item_prefix}{q}x{i}", 1)
            for q in range(8)
            for i in range(item_count)
        ]
        return pl.DataFrame(pairs, ["query_id", "item_id", "label"], orient="row")

    unseat.window.cut("w", labels=build_labels("q", 10), reason="t")
    unseat.window.add_labels("w", labels=build_labels("q", 25), reason="t")
    assert [unseat.window.audit(build_labels("copy", n)).leaked for n in (10, 25)] == [8, 8]
    training = pl.concat([build_labels("copy", 10), build_labels("other", 10, "e")])
    assert unseat.window.exclude(log=training, out="train.csv").rows_kept == 80
    assert unseat.window.audit("train.csv").status == "pass"


@pytest.mark.parametrize("directory", ["format-1", "format-2"])
@pytest.mark.slow
def test_only_added_labels_lock_out_earlier_release(directory):
    shutil.copytree(ROOT / "tests" / "stored" / directory, ".unseat")
    query_id = unseat.window.ids("judged")["query_id"][0]
    with closing(sqlite3.connect(".unseat/ledger.sqlite")) as database:
        query = "SELECT version_num FROM alembic_version"
        assert database.execute(query).fetchall() == [(ledger.INITIAL_REVISION,)]
        assert (
            unseat.window.add_labels("judged", labels={query_id: {"z": 1}}, reason="t").added == 1
        )
        assert database.execute(query).fetchall() == [("2",)]
    assert len(unseat.window.show("judged").label_additions) == 1


def test_show_ids_escapes_terminal_controls(cli):
    query_id = "a\x1b[2J\x9b"
    unseat.window.cut("w", labels={query_id: {"d": 1}}, reason="t")
    result = cli("window", "show", "w", "--ids")
    assert (result.out, bool(result.err)) == ("query_id\na\\x1b[2J\\x9b\n", True)
    encoded = cli("window", "show", "w", "--ids", "--json").out
    assert encoded.isascii()
    assert json.loads(encoded)["ids"] == [{"query_id": query_id}]


def test_esci_letters_added():
    unseat.window.cut("w", labels=LABELS, reason="t")
    path = write_file("esci.csv", "query_id,product_id,esci_label\nq1,004,E\nq2,004,I\n")
    assert unseat.window.add_labels("w", labels=path, reason="t").added == 2
