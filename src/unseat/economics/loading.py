"""Loading a result that is passed as a record, a dict or a JSON file."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any

from unseat.economics import stored_checks  # noqa: F401
from unseat.errors import InputError, quote_values
from unseat.loadtest.result import Shadow
from unseat.options import StrPath
from unseat.results import SCHEMA_VERSION, Record, deserialize
from unseat.results.catalogue import CATALOGUE
from unseat.results.migration import migrate_records
from unseat.settings import read_text_file
lazy from unseat.abtest.result import ExperimentReport
lazy from unseat.backtest.result import Replay

MAX_RESULT_BYTES = 256 << 20

type ResultSource = Record | Mapping[str, Any] | StrPath


def load_record(source: ResultSource, name: str) -> tuple[Record, str]:
    """Return the record, and its name for error messages: its path, or else `name`."""
    if isinstance(source, Record):
        return source, name
    content: Any = source
    if isinstance(source, str | PathLike):
        name = str(source)
        try:
            content = json.loads(read_text_file(name, MAX_RESULT_BYTES))
        except json.JSONDecodeError, RecursionError:
            content = None
    if not isinstance(content, Mapping) or "results" not in content:
        raise InputError(f"{name} is not a result of unseat's. Save one with --json.")
    if content.get("schema", SCHEMA_VERSION) != SCHEMA_VERSION:
        raise InputError(f"{name} was written by a later unseat. Upgrade to read it.")
    try:
        return _deserialize_record(migrate_records({"checks": [], **content})), name
    except InputError as error:
        raise InputError(f"{name}: {error} Save the result again with --json.") from None


def _deserialize_record(content: dict[str, Any]) -> Record:
    """Deserialize `content` as the record type that its keys identify."""
    record_type: type[Record] = Record
    match content:
        case {"pools": _}:
            record_type = Shadow
        case {"results": [{"lift": _}, *_]}:
            record_type = ExperimentReport
        case {"sessions": int()}:
            record_type = Replay
    record = deserialize(record_type, content, strict=True)
    blocker_names = {name for result in record.results for name in result.blocked_by}
    if unknown_names := sorted(blocker_names - CATALOGUE.keys()):
        raise InputError(f"blocked_by has the unknown checks {quote_values(unknown_names)}.")
    if isinstance(record, Shadow) and not all(pool.loads for pool in record.pools):
        raise InputError("One of pools has no loads.")
    return record
