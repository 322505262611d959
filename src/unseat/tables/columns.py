"""Resolution of roles, such as `query_id`, to column names."""

import re
from collections.abc import Mapping

from unseat.errors import InputError, quote_value, quote_values, suggest_close_match
from unseat.parameters import Parameter

# Each role's normalized aliases, in priority order. They cover PyTerrier (whose `docid` is
# internal, so `docno` takes precedence), ir_measures, ranx and BEIR.
ROLES = {
    "query_id": ("queryid", "qid", "topicid", "requestid", "query"),
    "item_id": ("itemid", "docno", "docid", "corpusid", "documentid", "item", "suggestion"),
    "items": ("items", "suggestions"),
    "score": ("score",),
    "rank": ("rank",),
    "label": ("label", "relevance", "rel", "grade", "click", "clicked", "clicks"),
    "rater": ("rater", "raterid", "judge", "judgeid", "annotator", "annotatorid", "assessor"),
    "position": ("position", "pos"),
    "user_id": ("userid", "user"),
    "session_id": ("sessionid", "session"),
    "query": ("query", "querytext", "text"),
    "timestamp": (
        *("timestamp", "@timestamp", "datetime", "eventtime", "querytime"),
        *("ts", "time", "date", "at"),
    ),
    "prefix": ("prefix",),
    "signal": ("signal", "event", "eventtype", "eventname"),
    "arm": ("arm", "variant", "group", "version"),
    "experiment_id": ("experimentid",),
    "model": ("model",),
    "latency_ms": ("latencyms",),
    "error": ("error",),
    "status": ("status", "statuscode", "httpstatus"),
    "request_id": ("requestid",),
    "creator": ("creator", "creatorid"),
    "tags": ("tags", "tag"),
}
# Aliases that are too ambiguous alone, and apply only to a table that has all those of one entry.
EXPORT_ALIASES = (
    {"item_id": "productid", "label": "escilabel"},  # Amazon's ESCI
    {"query_id": "query", "item_id": "docid", "label": "rating"},  # Quepid
    {"query_id": "querytext", "item_id": "docid", "label": "rating"},
)


def normalize_column_name(name: str) -> str:
    """Remove case and word separators, so that `Query-ID` equals `query_id`."""
    return re.sub(r"[\s_-]", "", name.casefold())


def get_column_aliases(name: str) -> tuple[str, ...]:
    """Return the normalized aliases of a role, or the normalized name of any other column."""
    return ROLES.get(name) or (normalize_column_name(name),)


def check_roles(renamed: Mapping[str, str]) -> None:
    """Raise `InputError` if a key of the parameter `columns` is an unknown role."""
    for role in renamed:
        if role not in ROLES:
            raise InputError(
                t"{Parameter('columns')} has no role {quote_value(role)}. The roles are "
                t"{', '.join(ROLES)}.{suggest_close_match(role, ROLES)}"
            )


def find_column(
    name: str, columns: list[str], renamed: Mapping[str, str], source_name: str
) -> str | None:
    """Return the column that matches the role or column `name`, or None. Raise if several do."""
    overrides = [(renamed[name], normalize_column_name(renamed[name]))] if name in renamed else []
    aliases = [(name, alias) for alias in get_column_aliases(name)]
    aliases += [(name, alias) for alias in _list_export_aliases(name, columns)]
    for exact_name, normalized_name in overrides + aliases:
        matches = [column for column in columns if normalize_column_name(column) == normalized_name]
        if matches.count(exact_name) == 1:
            return exact_name
        if len(matches) > 1:
            raise InputError(
                f"{source_name} has more than one column that could be {name}: "
                f"{quote_values(matches)}. Rename one."
            )
        if matches:
            return matches[0]
    return None


def _list_export_aliases(role: str, columns: list[str]) -> list[str]:
    if not (exports := [aliases for aliases in EXPORT_ALIASES if role in aliases]):
        return []
    names = set(map(normalize_column_name, columns))
    if {"score", "rating"} <= names:  # the score may be the label, and the rating an item's field
        return []
    return [aliases[role] for aliases in exports if names.issuperset(aliases.values())]
