"""Model names, and hook values that begin with a dash."""

import re

import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gates import (
    COMMANDS,
    OFFLINE,
    create_project,
    list_event_kinds,
    read_hook_calls,
    run_gate,
    write_good_ranker,
    write_policy,
    write_ranker,
)
from unseat.promotion.hook_arguments import expand_arguments


@pytest.mark.slow
def test_name_kept_and_renaming_keeps_rejection(cli):
    create_project({"offline": OFFLINE}, {"name": "bm25"}, commands=COMMANDS)
    tag = cli("gate", write_ranker("bad", []), "--untrained", "--name", "ltr.v2", "--json").json[
        "model"
    ]
    assert re.fullmatch(r"ltr\.v2-[0-9a-f]{6}", tag)
    assert read_hook_calls() == ["promote bm25", "reject ltr.v2"]
    for options in ({}, {"name": "other"}):
        decision = run_gate("bad.json", **options)
        assert (decision.outcome, decision.model) == ("rejected", tag)
    assert list_event_kinds("judged") == ["judged"]
    assert unseat.report("other").model == tag
    assert unseat.promote("old.json", reason="t").champion.name == "bm25"


@pytest.mark.parametrize("name", ["", "-f", "a b", "../a", "a;b", "a\n", "a" * 65])
def test_unsafe_name_refused(name):
    with raises_input_error("--name"):
        unseat.gate("new.json", name=name)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/solr/cisi/select?q={query}", "solr-cisi"),
        ("/products/_search", "products"),
        ("", "127.0.0.1"),
    ],
)
@pytest.mark.slow
def test_url_default_name(path, expected):
    write_policy({"offline": OFFLINE})
    status = unseat.promote(f"http://127.0.0.1:39201{path}", version="1", reason="t")  # no request
    assert status.champion.name == expected


@pytest.mark.parametrize(
    ("templates", "value", "expected"),
    [
        (["{source}"], "-a.run", ["./-a.run"]),
        (["--version={version}"], "--force", ["--version=--force"]),
        (["--", "{version}"], "--force", ["--", "--force"]),
        (["{version}"], "-0.5", ["-0.5"]),
    ],
)
def test_dash_value_stays_value(templates, value, expected):
    assert expand_arguments(templates, {"source": value, "version": value}) == expected


@pytest.mark.slow
def test_option_like_value_never_reaches_hook():
    commands = {"promote": [*COMMANDS["promote"], "{experiment}{version}"]}
    write_policy({"offline": OFFLINE}, commands=commands)
    with raises_input_error("begins with a dash"):
        unseat.promote(write_good_ranker(), version="--force", reason="t")
    write_policy({"offline": OFFLINE})
    unseat.promote("new.json", version="--force", reason="t")
    unseat.promote(write_ranker("old", []), reason="t")
    write_policy({"offline": OFFLINE}, commands=commands)
    status = unseat.promote("new.json", reason="t")
    assert ([check.name for check in status.checks], read_hook_calls()) == (["command"], [])
