"""The shell steps of examples/github-actions.yml, run against stubs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT

WORKFLOW = (ROOT / "examples/github-actions.yml").read_text()
STEPS = dict(re.findall(r"- name: (.*)\n((?: {8}.*\n)+)", WORKFLOW))


def run_step(name, exit_code=0, attempt=1):
    """Return whether a step succeeds when `unseat` exits with `exit_code`."""
    stubs = {"unseat": f'[ "$1" = window ] || exit {exit_code}', "train": 'mkdir "$2"', "pip": ""}
    for program, body in stubs.items():
        Path(program).write_text(f"#!/bin/sh\n{body}\n")
        Path(program).chmod(0o755)
    Path("models").mkdir(exist_ok=True)
    environment = {
        "PATH": f"{Path.cwd()}:{os.environ['PATH']}",
        "GITHUB_STEP_SUMMARY": "summary.md",
        "GITHUB_RUN_ID": "7",
        "GITHUB_RUN_ATTEMPT": str(attempt),
        "UNSEAT_WORKSPACE": "workspace",
    }
    script = STEPS[name].partition("run: ")[2].removeprefix("|")
    return subprocess.run(["bash", "-ec", script], env=environment).returncode == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Install", [0]),
        ("Advance", [0, 1, 3]),
        ("Monitor", [0, 1]),
        ("Train and submit", [0, 1, 3]),
    ],
)
def test_step_passes_only_on_verdict_exit_codes(name, expected):
    codes = (0, 1, 2, 3, 4, 127, 130)
    assert [code for code in codes if run_step(name, code, attempt=code)] == expected


def test_rerun_writes_new_weights():
    assert [run_step("Train and submit", attempt=attempt) for attempt in (1, 2)] == [True, True]


def test_no_run_or_check_is_dropped():
    assert "\n  queue: max" in WORKFLOW
    assert "git push" not in WORKFLOW
    for name in ("Advance", "Monitor"):
        assert "!cancelled() && steps.install.outcome == 'success'" in STEPS[name]


@pytest.mark.parametrize("module", ["click", "sqlalchemy"])
def test_import_error_exits_4(module):
    Path(f"{module}.py").write_text("raise ImportError('broken')")
    result = subprocess.run([sys.executable, "-m", "unseat", "gate"], capture_output=True)
    assert result.returncode == 4
