"""Policy validation, and the templates of `unseat init`."""

import json
import re
import tomllib
from pathlib import Path

import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gates import (
    OFFLINE,
    write_policy,
)
from tests.support.samples import write_file
from unseat import InputError
from unseat.promotion.policy import Policy
from unseat.promotion.policy_validation import find_cross_field_errors


def test_all_policy_errors_reported_together():
    offline = OFFLINE | {"metric": "ndgc@10", "marginn": 0, "labels": "clicks"}
    split = {"log": "x", "metric": "ctr", "horizon": "a week", "guardrails": {"errors": -1}}
    write_policy(
        {
            "offline": offline,
            "split": split,
            "commands": {"reject": "stop {model}", "promote": ["{modle}"]},
        }
    )
    with pytest.raises(InputError) as raised:
        unseat.gate()
    error_lines = str(raised.value).splitlines()
    assert [re.match(r"unseat.toml: ([\w.]*\w)", line)[1] for line in error_lines] == [
        "offline.metric",
        "offline.marginn",
        "split.horizon",
        "split.money_margin",
        "split.guardrails.errors",
        "commands.reject",
        "commands.promote",
        "offline.position_bias",
        "costs",
    ]
    assert "Did you mean 'ndcg'?" in error_lines[0]
    assert "Did you mean 'margin'?" in error_lines[1]


def test_empty_policy_raises():
    write_file("unseat.toml", "# nothing\n")
    with raises_input_error("offline is missing"):
        unseat.gate()


@pytest.mark.parametrize("kind", ["search", "autocomplete", "feed"])
def test_init_policy_valid_with_and_without_optional_keys(cli, kind):
    assert [cli("init", kind).code for _ in range(2)] == [0, 2]
    text = Path("unseat.toml").read_text()
    for policy_text in (text, re.sub(r"^# (?=\[|\w+ = )", "", text, flags=re.MULTILINE)):
        content = tomllib.loads(policy_text)
        assert Policy.model_validate(content).offline.window == "main"
        assert list(find_cross_field_errors(content)) == []
    assert json.loads(Path("unseat.schema.json").read_text())["required"] == ["offline"]
