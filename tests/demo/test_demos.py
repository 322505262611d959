"""The demos, and their report in a real browser."""

import json
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import pytest

import unseat
from tests.support.gates import create_project, write_good_ranker
from tests.support.snapshots import assert_json_snapshot

# Measures the rendered page: horizontal overflow, visible SVG shapes and injected elements.
PROBE = """<iframe src="report.html" width="%d" height="900" onload="
const page = this.contentDocument;
const sized = s =>
  [...page.querySelectorAll(s)].filter(e => e.getBoundingClientRect().width > 0).length;
document.title = JSON.stringify({
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  lines: sized('polyline'), steps: sized('rect'), intervals: sized('circle'),
  injected: page.querySelectorAll('script, img, link').length,
  text: page.body.innerText })"></iframe>"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "trials"),
    [
        ("search", [("reranker", "split", "rejected")]),
        (
            "autocomplete",
            [
                ("leaky", "offline", "rejected"),
                ("tuned", "forward", "rejected"),
                ("refresh", "split", "promoted"),
            ],
        ),
        ("feed", [("personalized", "split", "promoted")]),
    ],
)
def test_scenario_outcome_and_project(cli, monkeypatch, scenario, trials):
    run = cli("demo", scenario, "--json")
    assert (run.code, run.json["outcome"]) == (0, trials[-1][2])
    assert "simulated" in run.err
    assert "simulated" in Path(run.json["report"]).read_text("utf-8")
    assert_json_snapshot(f"demo_{scenario}", run.json["checks"])
    failed_checks = {check["name"] for check in run.json["checks"] if check["status"] == "fail"}
    assert failed_checks == ({"slice_harm", "live_net"} if scenario == "search" else set())
    monkeypatch.chdir(shutil.move("unseat-demo", "moved"))
    assert [(t.model.split("-")[0], t.stage, t.outcome) for t in unseat.history().trials] == trials
    assert [cli(name).code for name in ("gate", "status", "report")] == [3, 0, 0]
    # The simulated logs end months ago, so a promoted champion's measurement is overdue.
    assert cli("monitor").code == (0 if scenario == "search" else 3)
    if scenario == "autocomplete":
        _, tuned, refresh = unseat.history().trials
        assert tuned.forward.high < 0 < tuned.offline.low
        assert abs(refresh.offline.gap) < 0.005 < refresh.forward.low
        check_names = {check.name for check in unseat.report("tuned").checks}
        assert {"no_future_evidence", "blind_spots"} <= check_names


@pytest.mark.slow
def test_rerun_overwrites_only_unmodified_files(cli):
    assert [cli("demo", scenario).code for scenario in ("search", "search", "autocomplete")] == [
        0
    ] * 3
    assert not Path("unseat-demo/bm25.run").exists()
    Path("unseat-demo/unseat.toml").write_text("mine")
    assert cli("demo").code == 2
    assert Path("unseat-demo/unseat.toml").read_text() == "mine"


def inspect_report(directory, width):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    (probe := Path(directory, "probe.html")).write_text(PROBE % width)
    flags = (
        "headless no-sandbox disable-gpu no-first-run disable-background-networking "
        "disable-component-update allow-file-access-from-files dump-dom"
    )
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={Path.cwd()}/browser",
    ]
    process = subprocess.run(
        [*command, probe.absolute().as_uri()], capture_output=True, text=True, timeout=120
    )
    return json.loads(unescape(re.search("<title>(.*)</title>", process.stdout)[1]))


@pytest.mark.slow
@pytest.mark.parametrize("width", [1_200, 375])
def test_report_layout_and_plots(cli, width):
    cli("demo", "search")
    page = inspect_report("unseat-demo", width)
    assert (page["overflow"], page["injected"], page["lines"]) == (0, 0, 2 + 2)
    assert (page["steps"], page["intervals"] > 5) == (3, True)
    for part in (
        "Rejected",
        "Checklist",
        "by slice",
        "Money",
        "by day",
        "Largest losses",
        "Challengers on",
    ):
        assert part in page["text"]


def test_report_escapes_user_text(cli):
    create_project()
    unseat.promote(write_good_ranker(), reason=(name := "<img src=x onerror=alert(1)>"))
    cli("report")
    page = inspect_report(".", 800)
    assert (page["injected"], name in page["text"]) == (0, True)
