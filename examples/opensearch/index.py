"""Create and fill one of the example's indexes. It fails if the index exists.

Usage: python index.py URL documents FILE, where the CSV file has `item_id` and `text`
       python index.py URL suggestions FILE, where it has a row per search, with `query`
"""

import csv
import json
import sys
from collections import Counter
from itertools import batched
from pathlib import Path
from urllib.request import Request, urlopen

BULK_SIZE = 2_000
MAPPINGS = {
    "documents": {
        "text": {"type": "text", "fields": {"english": {"type": "text", "analyzer": "english"}}}
    },
    "suggestions": {"suggestion": {"type": "completion", "analyzer": "keyword"}},
}


def send_json_lines(method, url, *objects):
    body = "".join(json.dumps(value) + "\n" for value in objects).encode()
    request = Request(url, body, {"Content-Type": "application/json"}, method=method)
    with urlopen(request, timeout=120) as response:
        return json.load(response)


def create_index(index_url, properties, documents, shard_count=1):
    """Create the index at `index_url`, and add `documents`, a dict from id to source."""
    settings = {"number_of_shards": shard_count, "number_of_replicas": 0}
    send_json_lines(
        "PUT", index_url, {"settings": settings, "mappings": {"properties": properties}}
    )
    for batch in batched(documents.items(), BULK_SIZE, strict=False):
        lines = [line for key, source in batch for line in ({"index": {"_id": key}}, source)]
        response = send_json_lines("POST", f"{index_url}/_bulk", *lines)
        for item in response["items"]:
            if "error" in item["index"]:
                raise RuntimeError(f"{index_url}: bulk indexing failed: {item['index']}")
    # One segment fixes the order of tied hits, which a background merge could otherwise change.
    send_json_lines("POST", f"{index_url}/_forcemerge?max_num_segments=1")
    send_json_lines("POST", f"{index_url}/_refresh")


def index_file(url, kind, path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    if kind == "documents":
        documents = {row["item_id"]: {"text": row["text"]} for row in rows}
    else:
        counts = Counter(row["query"] for row in rows if row["query"])
        documents = {
            str(index): {"suggestion": {"input": query, "weight": count}}
            for index, (query, count) in enumerate(counts.items())
        }
    create_index(f"{url}/example-{kind}", MAPPINGS[kind], documents)


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[2] not in MAPPINGS:
        sys.exit(__doc__)
    index_file(*sys.argv[1:])
