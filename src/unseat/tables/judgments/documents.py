"""The JSON exports of Quepid, OpenSearch's Search Relevance Workbench and RRE."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from unseat.errors import InputError, quote_value
from unseat.tables.judgments.ratings import Judgment, open_judgments_part
from unseat.tables.part import Part

type JsonObject = dict[str, Any]


class _ExportError(Exception):
    """An export that is well-formed but unusable. The message has the cause and the fix."""


class DocumentFormat(NamedTuple):
    """An export whose top-level `list_key` lists objects, of which some have `entry_key`."""

    title: str
    list_key: str
    entry_key: str
    read_judgments: Callable[[JsonObject], Iterator[Judgment]]

    def matches(self, document: JsonObject) -> bool:
        """Return whether `document` has this format."""
        entries = document.get(self.list_key)
        return isinstance(entries, list) and any(
            isinstance(entry, dict) and self.entry_key in entry for entry in entries
        )


def open_judgment_document(document: Any, source_name: str) -> Part | None:
    """Open a parsed JSON export as labels, or return None if it has none of DOCUMENT_FORMATS."""
    if not isinstance(document, dict):
        return None
    document = _unwrap_search_response(document, source_name)
    export = next((entry for entry in DOCUMENT_FORMATS if entry.matches(document)), None)
    if export is None:
        return None
    try:
        judgments = list(export.read_judgments(document))
    except _ExportError as error:
        problem = str(error)
    except KeyError as error:
        problem = f"an entry has no key {error}. Add it, or export the file again."
    except AttributeError, TypeError:
        problem = "an entry has the wrong JSON type. Export the file again."
    else:
        return open_judgments_part(judgments, source_name)
    raise InputError(f"{source_name} was read as {export.title}, but {problem}")


def _unwrap_search_response(document: JsonObject, source_name: str) -> Any:
    """Return the judgment list in a response of the Workbench's GET endpoint, or `document`."""
    match document:
        case {"hits": {"hits": [{"_source": {"judgmentRatings": _} as source}, *other_hits]}}:
            if other_hits:
                raise InputError(
                    f"{source_name} has {len(other_hits) + 1} judgment lists, whose scales may "
                    "differ. Request one by its id."
                )
            return source
    return document


def _read_workbench_list(document: JsonObject) -> Iterator[Judgment]:
    if (status := document.get("status", "COMPLETED")) != "COMPLETED":
        raise _ExportError(f"its status is {quote_value(status)}. Export it once it is COMPLETED.")
    for entry in document["judgmentRatings"]:
        for rating in entry["ratings"]:
            yield Judgment(entry["query"], rating["docId"], [rating["rating"]])


def _read_quepid_book(document: JsonObject) -> Iterator[Judgment]:
    for pair in document["query_doc_pairs"]:
        ratings = [
            judgment.get("rating")
            for judgment in pair.get("judgements") or ()
            if not (judgment.get("unrateable") or judgment.get("judge_later"))
        ]
        yield Judgment(pair["query_text"], pair["doc_id"], ratings)


def _read_quepid_case(document: JsonObject) -> Iterator[Judgment]:
    for entry in document["queries"]:
        query = entry["query"] if "query" in entry else entry["query_text"]
        ratings = entry.get("ratings") or []
        if isinstance(ratings, dict):
            yield from (Judgment(query, item, [rating]) for item, rating in ratings.items())
            continue
        ratings_by_item: dict[Any, dict[Any, Any]] = defaultdict(dict)
        for record in ratings:
            item, rating = record["doc_id"], record["rating"]
            if rating is None:
                continue
            if ratings_by_item[item].setdefault(record.get("user_email"), rating) != rating:
                raise _ExportError(
                    f"item {quote_value(item)} has two ratings from one rater for query "
                    f"{quote_value(query)}. Keep one."
                )
        for item, rating_by_rater in ratings_by_item.items():
            yield Judgment(query, item, rating_by_rater.values())


def _read_rre_ratings(document: JsonObject) -> Iterator[Judgment]:
    # The levels `topics` and `query_groups` are optional.
    groups = [
        group
        for topic in document.get("topics", [document])
        for group in topic.get("query_groups", [topic])
    ]
    has_variants = any(g.get("relevant_documents") and len(g["queries"]) > 1 for g in groups)
    placeholders_by_query: dict[str, JsonObject] = {}
    group_id_by_query: dict[str, str] = {}
    for group_number, group in enumerate(groups, 1):
        for entry in group["queries"]:
            query = _get_rre_query(placeholders := entry["placeholders"])
            if placeholders_by_query.setdefault(query, placeholders) != placeholders:
                raise _ExportError(
                    f"query {quote_value(query)} has two different sets of placeholders. "
                    "Queries are keyed by their text, so keep one."
                )
            shared_documents = group.get("relevant_documents") or {}
            group_id = f"group {group_number}" if shared_documents else query
            group_id = group_id_by_query.setdefault(query, group_id)
            for item, gain in _read_rre_gains(entry.get("relevant_documents") or shared_documents):
                yield Judgment(query, item, [gain], group_id if has_variants else None)


def _get_rre_query(placeholders: JsonObject) -> str:
    if "$query" not in placeholders and len(placeholders) != 1:
        raise _ExportError(
            f"a query has the placeholders {quote_value(', '.join(placeholders))}. Name the one "
            "that holds its text $query."
        )
    return str(placeholders.get("$query", next(iter(placeholders.values()))))


def _read_rre_gains(documents: JsonObject) -> Iterator[tuple[Any, Any]]:
    """Yield (item, gain) from `{gain: [item]}` or `{item: {"gain": gain}}`."""
    for key, value in documents.items():
        if isinstance(value, list):
            yield from ((item, key) for item in value)
        else:
            yield key, value["rating" if "rating" in value and "gain" not in value else "gain"]


DOCUMENT_FORMATS = (
    DocumentFormat("a Workbench judgment list", "judgmentRatings", "query", _read_workbench_list),
    DocumentFormat("a Quepid book", "query_doc_pairs", "query_text", _read_quepid_book),
    DocumentFormat("RRE ratings", "topics", "query_groups", _read_rre_ratings),
    DocumentFormat("RRE ratings", "topics", "queries", _read_rre_ratings),
    DocumentFormat("RRE ratings", "query_groups", "queries", _read_rre_ratings),
    DocumentFormat("RRE ratings", "queries", "placeholders", _read_rre_ratings),
    DocumentFormat("a Quepid case", "queries", "query_text", _read_quepid_case),
    DocumentFormat("Quepid ratings", "queries", "ratings", _read_quepid_case),
)
