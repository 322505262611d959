"""The translation of option names to policy keys in error messages."""

import json
import re

import pytest

import unseat
from tests.support.gates import OFFLINE, create_project
from tests.support.samples import write_file
from unseat.parameters import Parameter
from unseat.promotion.option_names import translate_option_errors, translate_options


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("No events. Check --from and --as-of.", "No events."),
        (
            "Bad. Check --fraction or --share, and the log.",
            "Bad. Check split.fraction, and the log.",
        ),
        ("Users that --hash and --fraction omit.", "Users that the hash and split.fraction omit."),
        ("Bad. Log two, and --control is one.", "Bad. Log two, and 'control' is one."),
        ("Bad. Pass --column arm=NAME.", 'Bad. Set split.columns.arm = "NAME".'),
        ("Bad. Pass --version or --artifact.", "Bad. Pass --version or --artifact."),
    ],
)
def test_translate_options(message, expected):
    assert translate_options(message, "split") == expected


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("metrics"), "Bad. Set offline.metric."),
        (Parameter("scan", False), "Bad. Set offline.scan = false."),
        (Parameter("protected", {"head": 0.1}), "Bad. Set offline.protected.head = 0.1."),
        (Parameter("training_data"), "Bad. Pass --training-data."),
        (Parameter("concurrency"), "Bad."),
    ],
)
def test_error_names_policy_key(parameter, expected):
    with pytest.raises(unseat.InputError) as raised, translate_option_errors("offline"):
        raise unseat.InputError(t"Bad. Pass {parameter}.")
    assert str(raised.value) == expected


def test_cli_error_names_policy_key(cli):
    create_project({"offline": OFFLINE})
    result = cli("gate", write_file("few.json", json.dumps({"q1": ["hit"]})), "--untrained")
    assert (result.code, "offline.missing" in result.err, re.findall(r"--\w+", result.err)) == (
        2,
        True,
        [],
    )
