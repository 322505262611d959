"""CLI output formats and exit codes."""

import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from markdown_it import MarkdownIt

import unseat
from tests.support.samples import compare_ranks, simulate_scored_table, write_file
from unseat.render import progress
from unseat.render.page import Bar
from unseat.results import serialize

COMMAND = ["compare", "old", "new", "--data", "t.csv"]
MARKUP_TEXT = "<script>[red]x|y`*z* \x1b[2J\n# @team [a](http://e.example)"


@pytest.fixture(autouse=True)
def _write_table(_use_temporary_directory):
    write_file(
        "t.csv",
        simulate_scored_table().with_columns(band=pl.col("query_id").str.tail(1) < "5").write_csv(),
    )


def test_json_matches_python_record(cli):
    options = "-m map -m P@5 --slice band --margin -0.01 --mix band=true:0.7,false:0.3 --json"
    output = cli(*COMMAND, *options.split()).json
    mix = {"band": {True: 0.7, False: 0.3}}
    record = unseat.compare(
        "old", "new", data="t.csv", metrics=["map", "P@5"], slices="band", margin=-0.01, mix=mix
    )
    assert output == record.to_dict()
    first = output["results"][0]
    assert output["schema"] == 1
    assert (first["model"], first["metric"], first["slice"]) == ("new", "map", {})
    assert record.to_frame()["slice"].to_list()[1:3] == [None, "band=false"]


def test_serialize_non_finite_floats():
    assert serialize([float("inf"), float("-inf"), float("nan")]) == ["inf", "-inf", None]


@pytest.mark.parametrize(
    ("challenger", "margin", "headline"),
    [
        ([1] * 20, 0, "Better: challenger beats champion."),
        ([1] * 20, 0.1, "Better: challenger beats champion by more than 0.1."),
        ([1] * 20, -0.1, "No worse: challenger is at most 0.1 behind champion."),
        ([1] * 20, 0.9, "Below the margin: challenger does not beat champion by 0.9."),
        ([3] * 20, 0, "Worse: challenger loses to champion."),
        ([1, 9] * 10, 0, "Not shown: challenger may be no better than champion."),
    ],
)
def test_headline_is_first_line(challenger, margin, headline):
    assert repr(compare_ranks([2] * 20, challenger, margin=margin)).splitlines()[0] == headline


@pytest.mark.parametrize("width", [40, 80, 200])
def test_terminal_width_truncates_no_number(cli, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    output = cli(*COMMAND, "--slice", "band").out
    for result in cli(*COMMAND, "--slice", "band", "--json").json["results"]:
        assert re.search(
            f"{result['low']:.3f} to {result['high']:.3f} .*●.* {result['verdict']}", output
        )


def test_bar_crosses_zero_only_if_interval_contains_zero():
    assert Bar(0.001, 0.5, 1, 0, "good").render_characters(9) == "    │━●━━"
    assert Bar(-0.001, 0.5, 1, 0, "unsure").render_characters(9) == "   ━┿━●━━"


def test_user_text_is_escaped():
    record = compare_ranks(
        [2], [1], queries={"qid": ["q0"], "query": [MARKUP_TEXT]}, names=["a", MARKUP_TEXT]
    )
    assert "<script>[red]x|y`*z* \\x1b[2J\\n#" in repr(record)
    from_markdown = MarkdownIt().enable("table").render(record.to_markdown())
    for page in (from_markdown, record.to_html(), record._repr_html_()):
        assert "&lt;script&gt;[red]x|y`*z* \\x1b[2J\\n#" in page
        assert not re.search("<script|<a |<em>|<h1|\x1b", page)
    assert "<code>@team</code>" in from_markdown


def test_markdown_and_html(cli):
    run = cli(*COMMAND, "--markdown", "--html", "page.html")
    assert run.out.startswith("### Better: new beats old.\n")
    assert "\n| ndcg@10 | 0." in run.out
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.startswith("<!doctype html>")
    assert "<svg" in page


@pytest.mark.parametrize(
    ("name", "read"),
    [("q.csv", pl.read_csv), ("q.parquet", pl.read_parquet), ("q.jsonl", pl.read_ndjson)],
)
def test_per_query_file(cli, name, read):
    gap = cli(*COMMAND, "--per-query", name, "--json").json["results"][0]["gap"]
    assert read(name)["gap"].mean() == pytest.approx(gap)
    assert {path.name for path in Path().iterdir()} == {"t.csv", name}


def test_csv_formula_is_escaped(cli):
    write_file("t.csv", "query_id,item_id,label,old,new\n=1+1,a,1,1,1\n-7,a,1,1,1\n")
    cli(*COMMAND, "--per-query", "q.csv")
    assert pl.read_csv("q.csv")["query_id"].to_list() == ["-7", "'=1+1"]


def test_progress_on_stderr_after_delay(cli, monkeypatch):
    assert cli(*COMMAND).err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    run = cli(*COMMAND, "--json")
    assert "rows read from t.csv" in run.err
    assert run.json["schema"] == 1


def test_internal_and_user_code_errors_exit_4(cli, monkeypatch):
    write_file("broken.py", "def metric(ranked):\n    raise KeyError('x')\n")
    assert cli(*COMMAND, "-m", "broken.py:metric").code == 4
    monkeypatch.setattr("unseat.comparison.ranking.compare.evaluate_hypothesis", None)
    assert cli(*COMMAND).code == 4


def run_python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_help_imports_no_large_dependency():
    imported = run_python("-X", "importtime", "-m", "unseat", "compare", "--help").stderr
    assert not re.search(r"\b(numpy|polars|scipy|rich)\b", imported)


@pytest.mark.slow
def test_output_independent_of_thread_count(cli, monkeypatch):
    expected = cli(*COMMAND, "--json").out
    for threads in "14":
        monkeypatch.setenv("POLARS_MAX_THREADS", threads)
        assert run_python("-m", "unseat", *COMMAND, "--json").stdout == expected
