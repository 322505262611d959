"""Hash assignment of users to arms."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import combinations
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import raises_input_error
from unseat import (
    ExperimentConfig,
    ExperimentGroup,
    InputError,
    assign_group,
    assign_groups,
    bucket_of,
)
from unseat.abtest.assignment import compute_buckets

CONFIG = ExperimentConfig("exp-1")
HASHES = st.sampled_from(["fnv1a", "fnv1a-mixed"])


@pytest.mark.parametrize(
    ("experiment", "user", "plain", "mixed"),
    [
        ("exp-1", 0, 1914, 3583),
        ("exp-1", 1, 1323, 3404),
        ("ranker-v1", 42, 7184, 3845),
        ("exp-1", 2**64 - 1, 2322, 6657),
        ("exp-1", -1, 2322, 6657),
    ],
)
def test_bucket_reference_vectors(cli, experiment, user, plain, mixed):
    assert bucket_of(user, ExperimentConfig(experiment, hash="fnv1a")) == plain
    arm = "treatment" if mixed < 5_000 else "control"
    assert cli("assign", experiment, user, "--json").json["assignments"] == [
        {"user": str(user), "bucket": mixed, "arm": arm}
    ]


@pytest.mark.parametrize(
    "user", ["007", "+7", "-0", " 7", "7\n", "\u0667", "é", 2**64, -(2**63) - 1]
)
def test_non_integer_id_hashed_as_text(user):
    state = 0xCBF29CE484222325
    for byte in f"exp-1\0{user}".encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    config = ExperimentConfig("exp-1", hash="fnv1a")
    assert (
        bucket_of(user, config)
        == compute_buckets(pl.Series([str(user)]), config)[0]
        == state % 10_000
    )


@pytest.mark.slow
@given(st.lists(st.integers(-(2**65), 2**65).map(str) | st.text(min_size=1), min_size=1), HASHES)
def test_vectorized_strings_match_scalar(users, hash):
    config = ExperimentConfig("exp-1", hash=hash)
    expected = [assign_group(user, config) for user in users]
    for container in (users, pl.Series(users), pd.Series(users)):
        assert assign_groups(container, config).tolist() == expected


@given(st.sampled_from(["i1", "u2", "i4", "i8", "u8"]), HASHES, st.data())
def test_vectorized_integers_match_scalar(kind, hash, data):
    users = data.draw(st.lists(st.integers(np.iinfo(kind).min, np.iinfo(kind).max)))
    config = ExperimentConfig("exp-1", hash=hash)
    for container in (array := np.array(users, kind), pl.Series(array)):
        assert compute_buckets(container, config).tolist() == [
            bucket_of(user, config) for user in users
        ]


def test_assignment_deterministic_without_heavy_imports():
    assert {assign_group(42, CONFIG) for _ in range(1_000)} == {assign_group("42", CONFIG)}
    code = (
        "import sys, unseat; c = unseat.ExperimentConfig('exp-1'); "
        "print(unseat.assign_group('ada', c), 'numpy' in sys.modules); "
        "import numpy; unseat.assign_groups(numpy.arange(9), c); "
        "print({'polars', 'scipy'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert output == f"{assign_group('ada', CONFIG)} False\nset()\n"


def compute_treated(config, users=10_000):
    return assign_groups(np.arange(users), config) == ExperimentGroup.TREATMENT


def test_arms_balanced_and_experiments_independent():
    weeks = [compute_treated(ExperimentConfig(f"week-{n}")) for n in range(20)]
    assert all(4_750 <= week.sum() <= 5_250 for week in weeks)
    assert max(abs(np.corrcoef(*pair)[0, 1]) for pair in combinations(weeks, 2)) < 4 / 10_000**0.5


def test_raised_fraction_keeps_treated_users():
    raised = CONFIG.raised_to(0.57, datetime(2026, 5, 1))
    assert compute_treated(raised)[compute_treated(CONFIG)].all()
    assert (raised.treated_buckets, raised.started_at) == (5_700, datetime(2026, 5, 1, tzinfo=UTC))
    with raises_input_error("new id"):
        raised.raised_to(0.2)


def test_config_reports_all_invalid_fields():
    with pytest.raises(InputError) as error_info:
        ExperimentConfig(
            "",
            float("nan"),
            click_signals=[],
            return_window=timedelta(),
            hash="md5",
            started_at="May",
        )
    field_names = [line.split()[0] for line in str(error_info.value).splitlines()]
    assert field_names == [
        "experiment_id",
        "treatment_fraction",
        "click_signals",
        "return_window",
        "hash",
        "started_at",
    ]


@pytest.mark.parametrize("user", [None, "", 7.0, True, b"7"])
def test_invalid_user_id(user):
    with pytest.raises(InputError):
        assign_group(user, CONFIG)
    with pytest.raises(InputError):
        assign_groups(pl.Series([user]), CONFIG)


def test_uuid_hashed_as_text():
    assert bucket_of(UUID(int=7), CONFIG) == bucket_of(str(UUID(int=7)), CONFIG)
