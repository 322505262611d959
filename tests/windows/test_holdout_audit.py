"""`window audit` and `exclude` on copies of a judged holdout, and its recut."""

import numpy as np
import polars as pl
import pytest

from tests.support.errors import raises_input_error
from tests.support.windows import exclude_and_audit
from unseat import window

ID, QUERY, TIME = pl.col("session_id"), pl.col("query"), pl.col("timestamp")


def simulate_labels(query_ids, seed, item_count=30):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "query_id": str(query_id),
            "query": f"café {seed} what's topic {query_id}?".replace("topic", f"topic{seed}"),
            "item_id": f"d{item}",
            "label": int(index % 4 if item_count > 1 else 1),
        }
        for query_id in query_ids
        for index, item in enumerate(rng.choice(2_000, item_count, replace=False))
    )


LABELS = simulate_labels(range(100_001, 100_041), 0)
OTHER_LABELS = simulate_labels(range(500, 700), 1)
RENUMBERED = pl.col("query_id").rank("dense").cast(pl.String)
COPIES = {
    "renumbered": LABELS.drop("query").with_columns(RENUMBERED),
    "renumbered and binarized": LABELS.drop("query")
    .filter(pl.col("label") > 1)
    .with_columns(RENUMBERED),
    "renumbered and paraphrased": LABELS.with_columns(RENUMBERED, query=QUERY.str.reverse()),
    "prefixed ids": LABELS.select(query_id="dl-" + pl.col("query_id")),
    "question mark": LABELS.select(RENUMBERED, QUERY + " ?"),
    "accents": LABELS.select(QUERY.str.replace("é", "e").str.replace("'", "")),
    "instruction prefix": LABELS.select(query="query: " + QUERY),
    "task prompt": LABELS.select(query="Instruct: Given a query, find passages\nQuery: " + QUERY),
    "sentence prompt": LABELS.select(query="Represent this sentence for searching: " + QUERY),
    "truncated under its id": LABELS.select("query_id", QUERY.str.head(13)),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", COPIES)
def test_holdout_copies_found(case):
    window.cut("w", labels=LABELS, reason="test")
    clean = OTHER_LABELS.select(COPIES[case].columns)
    assert window.audit(clean).status == "pass"
    assert window.audit(clean.vstack(COPIES[case])).leaked == 40
    assert exclude_and_audit(clean.vstack(COPIES[case])).equals(clean)


def test_renumbered_single_label_queries_inconclusive():
    labels = simulate_labels(range(100, 140), 0, item_count=1).drop("query")
    window.cut("w", labels=labels, reason="test")
    assert window.audit(labels.with_columns(RENUMBERED)).status == "inconclusive"
    assert (
        window.audit(simulate_labels(range(200, 400), 1, item_count=1).drop("query")).status
        == "pass"
    )


def test_related_queries_pass():
    window.cut("w", labels=LABELS, reason="test")
    related = LABELS.head(60).drop("query").with_columns(RENUMBERED)
    assert window.audit(OTHER_LABELS.drop("query").vstack(related)).status == "pass"


def test_same_id_with_other_text_passes():
    window.cut("w", labels=simulate_labels(range(40), 0), reason="test")
    training = simulate_labels([1, 2], 1)
    assert exclude_and_audit(training).equals(training)
    assert window.audit(training.drop("query")).leaked == 2


def test_dl19_reformatted_copies_found(public_data_directory):
    options = {"has_header": False, "infer_schema": False}
    labels = pl.read_csv(public_data_directory / "trec-dl19/qrels.txt", separator=" ", **options)
    labels = labels.select(query_id=pl.nth(0), item_id=pl.nth(2), label=pl.nth(3).cast(int))
    topics = pl.read_csv(public_data_directory / "trec-dl19/topics.tsv", separator="\t", **options)
    topics = topics.select(query_id=pl.nth(0), query=pl.nth(1))
    window.cut("w", labels=labels, queries=topics, reason="test")
    assert window.audit(labels.with_columns(RENUMBERED)).leaked == 43
    assert window.audit(topics.select(QUERY + " ?")).leaked == 43


def test_holdout_recut_requires_queries_table():
    queries = LABELS.select("query_id", visitor=pl.col("query_id").str.tail(1)).unique()
    window.cut("w", labels=LABELS, queries=queries, columns={"user_id": "visitor"}, reason="test")
    options = {"labels": LABELS, "reason": "test", "margin": 0, "override": True}
    with raises_input_error("--drop user_id"):
        window.recut("w", **options)
    old, new = window.recut("w", **options, queries=queries).windows
    assert old.fingerprint == new.fingerprint
