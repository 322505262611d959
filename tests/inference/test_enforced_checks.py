"""A blocking check withholds a win, wherever the analysis added it."""

from dataclasses import replace

import pytest

from tests.support.samples import compare_ranks
from unseat import Check, Status
from unseat.inference.verdicts import enforce_checks


@pytest.mark.parametrize(
    ("status", "verdict", "blocked_by"),
    [(Status.FAIL, "inconclusive", ("query_ids",)), (Status.PASS, "better", ())],
)
def test_check_added_after_inference(status, verdict, blocked_by):
    record = compare_ranks([2] * 50, [1] * 50)
    record = enforce_checks(replace(record, checks=(Check("query_ids", status, "simulated"),)))
    assert (record.verdict, record.blocked_by) == (verdict, blocked_by)
