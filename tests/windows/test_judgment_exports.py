"""Windows of simulated labels that are keyed by query text, or have several raters."""

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error


def build_labels(**columns):
    return pl.DataFrame({"item_id": ["a", "b"], "label": [1, 0], **columns})


@pytest.mark.parametrize(
    ("window_columns", "training_columns", "expected_status"),
    [
        ({"query": "red lamp"}, {"query_id": "7"}, "inconclusive"),
        ({"query": "lamp"}, {"query_id": "7"}, "inconclusive"),
        ({"query_id": "red lamp"}, {"query_id": "7"}, "inconclusive"),
        ({"query": "red lamp"}, {"query_id": "blue mug"}, "pass"),
        ({"query": "red lamp"}, {"query": "mug"}, "pass"),
        ({"query": "red lamp"}, {"query_id": "7", "query": "mug"}, "pass"),
        ({"query": "red lamp"}, {"query_id": "7", "query": "Red Lamp"}, "fail"),
        ({"query_id": "8", "query": "red lamp"}, {"query_id": "7"}, "pass"),
        ({"query": "q8"}, {"query_id": "q7"}, "pass"),
        ({"query": "q8"}, {"query_id": "q8", "query": "mug"}, "fail"),
    ],
)
def test_audit_of_text_keyed_window(window_columns, training_columns, expected_status):
    unseat.window.cut("w", labels=build_labels(**window_columns), reason="test")
    audit = unseat.window.audit(build_labels(**training_columns))
    assert [check.status for check in audit.checks if check.name == "held_out"] == [expected_status]


def test_text_keyed_window_passes_text_to_a_model():
    unseat.window.cut("w", labels=build_labels(query="red lamp"), reason="test")

    def search(query):
        return {"red lamp": ["a"]}[query]

    assert unseat.compare({"red lamp": ["b"]}, search, window="w").results[0].challenger == 1


def test_raters_are_averaged_in_the_window_and_in_added_labels():
    columns = {"rater": "worker"}

    def build_ratings(item, workers=("x", "y")):
        return build_labels(query_id="q", item_id=item, worker=list(workers))

    def add_labels(labels):
        return unseat.window.add_labels("w", labels=labels, columns=columns, reason="test")

    unseat.window.cut("w", labels=build_ratings("a"), columns=columns, reason="test")
    assert add_labels(build_ratings("a")).identical == 2
    assert add_labels(build_ratings("b")).added == 1
    with raises_input_error("an earlier row"):
        add_labels(build_ratings("c", ("x", "x")))
    result = unseat.compare({"q": ["a", "b"]}, {"q": ["b", "a"]}, window="w").results[0]
    assert (result.champion, result.challenger) == (1, 1)  # both items have the mean 0.5
