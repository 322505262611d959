"""Standard streams that cannot be written."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from tests.support.samples import simulate_scored_table
from unseat.cli import app

FULL_DEVICE = Path("/dev/full")
COMPARE = ["compare", "old", "new", "--data", "t.csv"]
ERROR_PREFIX = "unseat: Standard output cannot be written (No space left on device)."

pytestmark = pytest.mark.skipif(not FULL_DEVICE.exists(), reason="requires /dev/full")


@pytest.mark.parametrize(
    "arguments",
    [
        *([name, "--help"] for name in app.commands),
        ["--version"],
        ["init"],
        COMPARE,
        [*COMPARE, "--json"],
        [*COMPARE, "--markdown"],
    ],
    ids=" ".join,
)
def test_full_stdout(cli, arguments):
    simulate_scored_table().write_csv("t.csv")
    with io.TextIOWrapper(io.FileIO(FULL_DEVICE, "w"), "utf-8") as stream, redirect_stdout(stream):
        result = cli(*arguments)
    assert result.code == 4
    assert result.err.startswith(ERROR_PREFIX)
    assert result.err.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "expected_code", "error_line_count"),
    [
        ("--version >/dev/null", 0, 0),
        ("--version >/dev/full", 4, 1),
        ("--version >/dev/full 2>&1", 4, 0),
        ("--unknown 2>/dev/full", 2, 0),
        ("--version >&- 2>&-", 0, 0),
    ],
)
def test_process_exit_code(suffix, expected_code, error_line_count):
    command = ["sh", "-c", f'"$0" -m unseat {suffix}', sys.executable]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr.count("\n")) == (expected_code, error_line_count)


@pytest.mark.slow
def test_broken_pipe_is_silent():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as pipe:
        command = [sys.executable, "-m", "unseat", "--help"]
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (process.returncode, process.stderr) == (130, b"")
