"""`window add-labels` on a window whose files are in S3."""

from pathlib import Path

import unseat


def test_added_labels_stored_remotely(bucket):
    store = f"s3://{bucket.name}/frozen"
    unseat.window.cut("w", labels={"q1": {"a": 1}}, store=store, reason="t")
    added = [
        unseat.window.add_labels("w", labels={"q1": {"b": 0}}, reason="t").added for _ in range(2)
    ]
    assert added == [1, 0]
    assert len(list(bucket.objects.all())) == 2
    assert list(Path(".unseat").rglob("*.parquet")) == []
