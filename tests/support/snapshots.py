"""Snapshots of outputs, in tests/snapshots. `UPDATE_SNAPSHOTS=1 make test` rewrites them."""

import json
import os
import re

from tests.support.paths import ROOT
from tests.support.scenarios import assert_records_equal

SNAPSHOTS = ROOT / "tests" / "snapshots"
MESSAGE_KEYS = ("reason", "note", "notes")
RUN_SPECIFIC_TEXT = re.compile(r"\b\d{4}-\d\d-\d\dT\S+|\b(?=\d*[a-f])[0-9a-f]{6,}\b")


def load_snapshot(filename, actual_text):
    path = SNAPSHOTS / filename
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(actual_text, encoding="utf-8")
    return path.read_text(encoding="utf-8")


def assert_text_snapshot(name, text):
    assert text == load_snapshot(f"{name}.md", text)


def assert_json_snapshot(name, value):
    """Compare every key, name and number, but no message, timestamp or hash."""
    actual = json.loads(json.dumps(remove_messages(value), default=str))
    lines = ",\n".join(json.dumps(item) for item in actual)
    assert_records_equal(actual, json.loads(load_snapshot(f"{name}.json", f"[\n{lines}\n]\n")))


def remove_messages(value):
    if isinstance(value, dict):
        return {k: remove_messages(item) for k, item in value.items() if k not in MESSAGE_KEYS}
    if isinstance(value, list | tuple):
        return [remove_messages(item) for item in value]
    if isinstance(value, str):
        return "" if value.count(" ") > 3 else RUN_SPECIFIC_TEXT.sub("", value)
    return float(f"{value:.12g}") if isinstance(value, float) else value
