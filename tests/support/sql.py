"""Helpers for `.sql` inputs, on any database."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.paths import ROOT
from unseat.execution.embedded import EmbeddedEngine
from unseat.tables.opening import open_table


def write_query(text, name="query.sql"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def open_query(text, database):
    return open_table(write_query(text), "", "table", {}, EmbeddedEngine(database=database))


def read_query(text, database):
    (part,) = open_query(text, database).parts  # its files are deleted with it
    return pl.concat(part.read_all_columns())


def check_documented_query(execute, database):
    """Fill the tables with `execute`, and compare the query of docs/sql.md with their design."""
    user_count = 400
    rng = np.random.default_rng(0)
    views = rng.integers(0, 6, user_count)  # some users have no event after their exposure
    clicks = rng.binomial(views, 0.3)
    arms = np.array(["control", "treatment"] * (user_count // 2))
    exposures = ["(0, 'treatment', 'rerank', '2026-03-02 12:00:00')"]  # user 0 is in both arms
    events = []
    for user, arm in enumerate(arms):
        exposures += [f"({user}, '{arm}', 'rerank', '2026-03-0{day} 12:00:00')" for day in (2, 4)]
        exposures += [f"({user}, 'other', 'earlier', '2026-03-01 00:00:00')"]
        events += [f"({user}, 'click', 99, '2026-03-01 12:00:00')"]  # before the exposure
        events += [f"({user}, 'view', NULL, '2026-03-02 12:00:00')"] * views[user]
        events += [f"({user}, 'click', 1.125, '2026-03-05 12:00:00')"] * clicks[user]
    execute(f"""
        CREATE TABLE exposures (user_id bigint, arm text, experiment_id text, exposed_at timestamp);
        CREATE TABLE events (
            user_id bigint, signal text, revenue numeric(9, 3), occurred_at timestamp
        );
        INSERT INTO exposures VALUES {", ".join(exposures)};
        INSERT INTO events VALUES {", ".join(events)};
    """)
    (text,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text("utf-8"), re.DOTALL)

    report = unseat.split(write_query(text), metrics=["ctr", "revenue"], database=database)

    control, treatment = slice(2, None, 2), slice(1, None, 2)
    ctr = [clicks[arm].sum() / views[arm].sum() for arm in (control, treatment)]
    revenue = [1.125 * clicks[arm].mean() for arm in (control, treatment)]
    expected_gaps = [ctr[1] - ctr[0], revenue[1] - revenue[0]]
    assert [result.gap for result in report.results] == pytest.approx(expected_gaps)
    assert {check.name: check.status for check in report.checks}["sample_ratio"] == "pass"
