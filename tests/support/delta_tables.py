"""Deletion vectors, which deltalake reads and does not write."""

import json
import struct
from base64 import z85encode
from pathlib import Path

from deltalake import DeltaTable

DELETION_VECTORS = {"delta.enableDeletionVectors": "true"}
BITMAP_ARRAY_MAGIC, ROARING_COOKIE = 1681511377, 12346


def delete_leading_rows(root, row_count):
    """Commit an inline deletion vector for the first rows of each file of version 0."""
    header = struct.pack("<IQI", BITMAP_ARRAY_MAGIC, 1, 0)
    container = struct.pack(
        f"<IIHHI{row_count}H", ROARING_COOKIE, 1, 0, row_count - 1, 16, *range(row_count)
    )
    bitmap = header + container
    vector = {
        "storageType": "i",
        "pathOrInlineDv": z85encode(bitmap + bytes(-len(bitmap) % 4)).decode(),
        "sizeInBytes": len(bitmap),
        "cardinality": row_count,
    }
    actions = []
    for line in Path(root, f"_delta_log/{0:020}.json").read_text().splitlines():
        if added := json.loads(line).get("add"):
            actions.append({"remove": {"path": added["path"], "dataChange": True}})
            actions.append({"add": {**added, "deletionVector": vector}})
    commit_path = Path(root, f"_delta_log/{DeltaTable(root).version() + 1:020}.json")
    commit_path.write_text("\n".join(map(json.dumps, actions)))
