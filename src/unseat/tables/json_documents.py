"""A file that is one JSON value: a list of records, a dict of columns or a nested dict."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from unseat.errors import InputError, quote_value
from unseat.tables import text
from unseat.tables.frames import open_memory_part
from unseat.tables.input_file import InputFile
from unseat.tables.judgments.documents import open_judgment_document
from unseat.tables.judgments.ratings import add_query_id_column
from unseat.tables.part import Part


def open_json_file(file: InputFile) -> list[Part] | None:
    """Open a JSON document, or return None if the file must be read as JSON Lines."""
    is_document = file.suffix == ".json" or "".join(file.head).lstrip().startswith("[")
    if not is_document or (document := _load_json_document(file.path)) is None:
        return None
    is_judged = file.kind in ("labels", "training")
    if is_judged and (part := open_judgment_document(document, str(file.path))):
        # Training data has no query_id, so that an audit never compares its text with ids.
        return [add_query_id_column(part) if file.kind == "labels" else part]
    if isinstance(document, list) and not all(isinstance(record, dict) for record in document):
        raise InputError(
            f'{file.path} lists bare values. Write an object for each, as in {{"query": "a"}}.'
        )
    return [open_memory_part(document, str(file.path), file.kind)]


def _load_json_document(path: Path) -> Any:
    """Return the file's single JSON value, or None if it has none or several."""

    def build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            keys = pl.Series([key for key, _ in pairs])
            duplicate_key = keys.filter(keys.is_duplicated())[0]
            raise InputError(
                f"{path} has the key {quote_value(duplicate_key)} twice in one object. Keep one."
            )
        return mapping

    try:
        with text.open_bytes(path) as file:
            return json.load(file, object_pairs_hook=build_unique_dict)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" or not error.doc.strip():
            return None
        raise InputError(f"{path}, line {error.lineno}: {error.msg}. Fix the JSON.") from None
    except UnicodeDecodeError, RecursionError:
        return None
