"""Stored model versions, and the verification of their files."""

import os
import sys
from pathlib import Path

import pandas as pd
import pytest

import unseat
from tests.support.gates import OFFLINE, create_project, run_gate, write_good_ranker, write_policy
from tests.support.samples import simulate_scored_table
from unseat import InputError, UserCodeError
from unseat.models.model import is_ordered_iterable

RANKER_SOURCE = "def rank(query_id):\n    return []\n"


@pytest.mark.slow
@pytest.mark.parametrize("by_tag", [False, True])
@pytest.mark.parametrize(("config", "expected"), [({}, "14 "), ({"k": "15", "j": "1"}, "15 1")])
def test_promote_hook_receives_submitted_config(by_tag, config, expected):
    create_project({"offline": OFFLINE})
    script = "echo '{artifact} {config.k} {config.j}' >values.txt"
    write_policy({"offline": OFFLINE, "commands": {"promote": ["sh", "-c", script]}})
    Path("w.bin").write_text("weights")
    tag = run_gate(model := write_good_ranker(), config={"k": "14"}, artifact="w.bin").model
    unseat.promote(tag if by_tag else model, config=config, reason="test")
    assert Path("values.txt").read_text() == f"w.bin {expected}\n"


def test_promote_by_tag_raises_on_version_mismatch():
    create_project({"offline": OFFLINE})
    Path("m.py").write_text(RANKER_SOURCE)
    tag = unseat.promote("m.py:rank", version="1", reason="test").champion.tag
    assert unseat.promote(tag, version="1", reason="test").champion.tag == tag
    with pytest.raises(InputError):
        unseat.promote(tag, version="2", reason="test")


@pytest.mark.parametrize("source", ["demoted_ranker.py:rank", "demoted_ranker:rank"])
def test_demote_requires_function_source_file(source, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    create_project({"offline": OFFLINE})
    (file := Path("demoted_ranker.py")).write_text(RANKER_SOURCE)
    tag = unseat.promote(source, version="1", reason="test").champion.tag
    unseat.promote(write_good_ranker(), reason="test")
    sys.modules.pop("demoted_ranker", None)  # as in a new process
    file.unlink()
    sys.path_importer_cache.pop(str(Path.cwd()), None)
    with pytest.raises(InputError):
        unseat.demote(reason="test")
    file.write_text(RANKER_SOURCE)
    sys.path_importer_cache.pop(str(Path.cwd()), None)
    assert unseat.demote(reason="test").champion.tag == tag


@pytest.mark.parametrize(
    ("owner", "function", "denied"), [(Path, "open", "w.bin"), (os, "scandir", "weights")]
)
def test_permission_error_distinct_from_modified_champion(monkeypatch, owner, function, denied):
    Path("weights").mkdir()
    Path("weights/w.bin").write_text("weights")
    create_project({"offline": OFFLINE}, champion={"artifact": "weights"})
    original = getattr(owner, function)

    def raise_permission_error(
        path, *arguments, **options
    ):  # the tests may run as root, which ignores modes
        if str(path).rstrip("/").endswith(denied):
            raise PermissionError(13, "Permission denied", str(path))
        return original(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(owner, function, raise_permission_error)
        patch.setattr(Path, "rglob", Path.rglob if function == "open" else lambda *_: [])
        with pytest.raises(InputError):
            run_gate(write_good_ranker())
    Path("weights/w.bin").write_text("other weights")
    with pytest.raises(UserCodeError):
        run_gate(write_good_ranker())
    Path("weights/w.bin").write_text("weights")
    assert run_gate(write_good_ranker()).outcome == "cleared"


def test_data_frame_is_invalid_ranker_output():
    frame = pd.DataFrame({"item_id": ["a", "b"]})
    assert (is_ordered_iterable(frame), is_ordered_iterable(frame["item_id"])) == (False, True)
    with pytest.raises(UserCodeError):
        unseat.compare("old", lambda query_id: frame, data=simulate_scored_table())
